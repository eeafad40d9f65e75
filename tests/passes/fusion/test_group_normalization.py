import pytest

import irfront
from tests.support import assert_same, ints, model, normal, op_types, run, run_ort

WEIGHTS = {"groups": ints(0, 2, -1), "scale": normal(2), "bias": normal(2, seed=1)}
WEIGHTS |= {"ones": normal(2) * 0 + 1, "zeros": normal(2) * 0, "tokens": ints(0, 6, -1)}
WEIGHTS |= {"gamma": normal(6, 1, 1), "beta": normal(1, 6, 1, 1, seed=1), "row": normal(6)}
WEIGHTS |= {"one_sample": ints(1, 2, -1), "flat": ints(0, -1)}
FEEDS = {"x": normal(2, 6, 3, 6)}


def fused(ending, grouping="groups", parameters="ones, zeros"):
    text = f"""(float[n, 6, h, 6] x) => (y) {{ g = Reshape(x, {grouping}) shape = Shape(x)
        negated = Neg(scale) i = InstanceNormalization<epsilon=0.1>(g, {parameters}) {ending} }}"""
    proto = model(text, **WEIGHTS)
    graph, expected = irfront.fuse(irfront.load(proto)), run_ort(proto, FEEDS)
    assert_same(run(graph, FEEDS), expected, atol=1e-5)
    assert_same(run_ort(irfront.to_onnx(graph), FEEDS), expected, atol=1e-5)
    return op_types(graph)


AFFINE = "r = Reshape(i, shape) m = Mul(r, gamma) y = Add(beta, m)"


def test_it_becomes_one_node():
    assert fused(AFFINE) == ["GroupNormalization"]


def test_parameters_for_each_group_are_repeated():
    assert fused(AFFINE, parameters="scale, bias") == ["GroupNormalization", "Mul", "Add"]


def test_parameters_may_be_computed():
    ending = "r = Reshape(i, shape) f = Neg(gamma) y = Mul(r, f)"
    assert "Mul" not in fused(ending)
    assert "GroupNormalization" in fused(ending, parameters="negated, bias")


def test_a_factor_along_another_axis_stays():
    assert fused("r = Reshape(i, shape) y = Mul(r, row)") == ["GroupNormalization", "Mul"]


@pytest.mark.parametrize("shape", ["tokens", "flat"])
def test_the_result_may_have_another_shape(shape):
    assert "GroupNormalization" in fused(f"y = Reshape(i, {shape})")


def test_groups_that_span_samples_stay():
    assert "InstanceNormalization" in fused(AFFINE, grouping="one_sample")
