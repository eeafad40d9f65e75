"""The routes to small targets."""

import numpy as np
import pytest

import irfront
from tests.support import assert_same, ints, model, node_model, op_types, run, run_ort

f32 = np.float32
X = f32([-np.inf, -3.5, -2.5, -0.49999997, -0.0, 0, 0.5, 1.5, 7, 2**23 + 1, np.inf, np.nan])
PAIRS = X[:, None], X
TRUTHS = np.array([[False], [True]]), np.array([False, True])
SIGNS = ints(-7, 7, -7, 7, -6), ints(3, -3, -3, 3, 3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "keep"),
    [
        ("Sub", PAIRS, {}, "Add"),
        ("Sub", (np.uint32([5, 0]), np.uint32([2, 1])), {}, "Add"),
        ("Neg", (X,), {}, "Mul"),
        ("Neg", (X,), {}, "Sub"),
        ("Neg", (ints(-3, 4),), {}, "Sub"),
        ("Div", (X[:, None], np.linspace(-7, 9, 300, dtype=f32)), {}, "Mul"),
        ("Mod", SIGNS, {"fmod": 1}, "Div Mul Sub"),
        ("Mod", SIGNS, {}, "Div Mul Sub Add Less Where"),
        ("Pow", (X, f32(3)), {}, "Mul"),
        ("Pow", (X, np.int64(13)), {}, "Mul"),
        ("Pow", (ints(-3, 5), np.int64(4)), {}, "Mul"),
        ("Pow", (X, f32(-2)), {}, "Mul Div"),
        ("Pow", (X, f32(-1)), {}, "Reciprocal"),
        ("Pow", (X, f32(0)), {}, "Expand"),
        ("Pow", (X, f32(0.5)), {}, "Sqrt Equal Abs Where"),
        ("Pow", (X, f32(-0.5)), {}, "Sqrt Equal Abs Where Div"),
        ("Pow", (X[1:], f32(0.5)), {}, "Sqrt"),
        ("Mean", (X, X[::-1], f32(1)), {}, "Add Mul"),
        ("Relu", (X,), {}, "Max"),
        ("Relu", (X,), {}, "Clip"),
        ("Max", (X, f32(0)), {}, "Relu"),
        ("Min", (X, f32(0)), {}, "Relu Neg"),
        ("Min", (X, f32(2)), {}, "Clip"),
        ("Min", PAIRS, {}, "Max Neg"),
        ("Max", PAIRS, {}, "Less Equal Where"),
        ("Min", SIGNS, {}, "Less Where"),
        ("Clip", (X, f32(-1), f32(1)), {}, "Max Min"),
        ("Abs", (X,), {}, "Max Mul"),
        ("Floor", (X,), {}, "Ceil Neg"),
        ("Round", (X,), {}, "Floor Add Sub Mul Less Equal And Or Where"),
        ("LeakyRelu", (X,), {"alpha": 0.2}, "Relu Mul Add"),
        ("Less", PAIRS, {}, "Greater"),
        ("Xor", TRUTHS, {}, "And Not"),
        ("And", TRUTHS, {}, "Or Not"),
    ],
)
def test_a_route(op, inputs, attributes, keep):
    proto, feeds = node_model(op, *inputs, **attributes)
    lowered = irfront.lower(irfront.load(proto), keep=keep.split())
    assert set(op_types(lowered)) <= set(keep.split())
    assert_same(run(lowered, feeds), run_ort(proto, feeds), rtol=1e-6, atol=0)


def test_many_operands_become_pairs():
    proto, feeds = node_model("Max", X, X[::-1], f32(1), fed=3)
    lowered = irfront.lower(irfront.load(proto), keep=[("Max", lambda node: len(node.inputs) == 2)])
    assert op_types(lowered) == ["Max", "Max"]
    assert_same(run(lowered, feeds), run_ort(proto, feeds))


@pytest.mark.parametrize(
    ("op", "inputs", "keep", "reason"),
    [
        ("Div", (ints(7), ints(2)), "Mul", "only a division of floats"),
        ("Div", (X, f32(0)), "Mul", "not a normal number"),
        ("Div", (X, f32(3e38)), "Mul", "not a normal number"),
        ("Div", (X, f32(1e-40)), "Mul", "not a normal number"),
        ("Div", (np.float16([1]), np.float16(30000)), "Mul", "not a normal number"),
        ("Pow", (X, f32(2.5)), "Mul Sqrt", "not one small whole constant"),
        ("Pow", (ints(2), np.int64(-1)), "Mul Div", "not one small whole constant"),
        ("Pow", (X, f32([[2]])), "Mul", "not one small whole constant"),
        ("Max", (X, f32(1)), "Relu", "Max"),
        ("Max", (X, f32([[0]])), "Relu", "Max"),
        ("Min", SIGNS, "Max Neg", "Min"),
    ],
)
def test_a_rule_that_would_be_wrong(op, inputs, keep, reason):
    with pytest.raises(irfront.LoweringError, match=reason):
        irfront.lower(irfront.load(node_model(op, *inputs)[0]), keep=keep.split())


def test_a_size_is_not_multiplied_by_a_rounded_reciprocal():
    text = "(float[n] x) => (float[1] y) { s = Shape(x) f = Cast<to=1>(s) y = Div(f, by) }"
    keep = ["Shape", "Cast", "Mul"]
    assert "Mul" in op_types(irfront.lower(irfront.load(model(text, by=f32(4))), keep=keep))
    with pytest.raises(irfront.LoweringError, match="it divides a size"):
        irfront.lower(irfront.load(model(text, by=f32(41))), keep=keep)
