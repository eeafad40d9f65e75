import numpy as np
import onnx
import pytest

import irfront
from irfront import Pattern, ops
from tests.support import assert_same, ints, model, normal, op_types, run, run_ort

NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "zero": 0, "eps": 0.01}
NUMBERS |= {"root2": 2**0.5, "cubic": 0.044715, "root2_pi": 0.7978846, "quick": 1.702}
WEIGHTS = {name: np.float32(number) for name, number in NUMBERS.items()}
WEIGHTS |= {"last": ints(-1), "middle": ints(1), "g": normal(4), "h": normal(4, seed=1)}
WEIGHTS |= {"wide_half": np.full((1, 1, 1, 1), 0.5, np.float32), "column": normal(3, 1)}

CENTRE = "m = ReduceMean(x, last) d = Sub(x, m) q = Pow(d, two) v = ReduceMean(q, last)"
ROOT = "e = Add(v, eps) r = Sqrt(e)"
ERF = "a = Div(x, root2) e = Erf(a) p = Add(one, e)"


def load(body, outputs="y"):
    proto = model(f"(float[n, 3, 4] x) => ({outputs}) {{ {body} }}", **WEIGHTS)
    return proto, irfront.load(proto)


def fused(body, outputs="y"):
    proto, graph = load(body, outputs)
    feeds = {"x": normal(2, 3, 4) * 3}
    assert_same(run(irfront.fuse(graph), feeds), run_ort(proto, feeds), atol=1e-5)
    return op_types(irfront.fuse(graph))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{CENTRE} {ROOT} y = Div(d, r)", "LayerNormalization"),
        (f"{CENTRE} {ROOT} t = Div(d, r) u = Mul(g, t) y = Add(u, h)", "LayerNormalization"),
        (f"{CENTRE} {ROOT} t = Div(d, r) u = Add(t, h) y = Mul(u, g)", "LayerNormalization Mul"),
        (f"{CENTRE} {ROOT} t = Div(d, r) y = Mul(t, column)", "LayerNormalization Mul"),
        (
            f"{CENTRE} {ROOT} i = Reciprocal(r) s = Mul(i, g) a = Mul(x, s) b = Mul(m, s) "
            "c = Sub(h, b) y = Add(a, c)",
            "LayerNormalization",
        ),
        (
            f"q = Mul(x, x) v = ReduceMean(q, last) {ROOT} i = Div(one, r) "
            "t = Mul(x, i) y = Mul(g, t)",
            "RMSNormalization",
        ),
        (f"{ERF} t = Mul(x, p) y = Mul(t, half)", "Gelu"),
        (f"{ERF} t = Mul(half, x) y = Mul(p, t)", "Gelu"),
        (
            "c = Pow(x, three) k = Mul(c, cubic) s = Add(x, k) a = Mul(s, root2_pi) t = Tanh(a) "
            "p = Add(t, one) u = Mul(x, half) y = Mul(u, p)",
            "Gelu",
        ),
        ("s = Sigmoid(x) y = Mul(s, x)", "Swish"),
        ("a = Mul(quick, x) s = Sigmoid(a) y = Mul(x, s)", "Swish"),
        ("s = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, s)", "HardSwish"),
        ("a = Add(x, three) c = Clip(a, zero, six) t = Mul(x, c) y = Div(t, six)", "HardSwish"),
    ],
)
def test_it_fuses(body, expected):
    assert fused(body) == expected.split()


@pytest.mark.parametrize(
    "body",
    [
        f"{CENTRE.replace('last', 'middle')} {ROOT} y = Div(d, r)",
        f"{ERF} t = Mul(x, p) y = Mul(t, wide_half)",
        f"{ERF.replace('root2', 'two')} t = Mul(x, p) y = Mul(t, half)",
        "z = Neg(x) s = Sigmoid(z) y = Mul(s, x)",
        "s = HardSigmoid(x) y = Mul(x, s)",
    ],
)
def test_it_leaves_lookalikes(body):
    assert fused(body) == op_types(load(body)[1])


def test_means_over_different_axes_are_no_layer_normalization():
    body = f"{CENTRE.replace('last', 'middle', 1)} {ROOT} y = Div(d, r)"
    assert fused(body) == ["ReduceMean", "Sub", "RMSNormalization"]


def test_it_leaves_a_formula_whose_parts_are_used_elsewhere():
    assert fused("s = Sigmoid(x) y = Mul(s, x)", "y, s") == ["Sigmoid", "Mul"]


def test_a_pattern_matches_commuted_operands_and_says_why_it_does_not():
    _, graph = load("[gate] s = Sigmoid(x) y = Mul(s, x) z = Mul(s, half) w = Sub(x, s)", "y, z, w")
    x = Pattern.value("x")
    gate = Pattern.op(ops.Sigmoid, x)
    match = (x * gate).match(graph["y"])
    assert match["x"] is graph["x"]
    assert [node.op for node in match.nodes] == [ops.Mul(), ops.Sigmoid()]
    reasons = {
        '"s" is also used outside the match': (x * gate).match(graph["y"], alone_in=graph),
        'x would have to be both "half" and "x"': (x * gate).match(graph["z"]),
        '"half" is 0.5, not 2': (gate * 2).match(graph["z"]),
        '"x" has no producer, not Sigmoid': (gate - x).match(graph["w"]),
    }
    for reason, failed in reasons.items():
        assert (bool(failed), failed.why_not) == (False, reason)


@pytest.mark.parametrize(("exponent", "is_fused"), [(2, True), (2.002, False)])
def test_the_float_next_to_2_makes_no_square(exponent, is_fused):
    text = "q = Pow(x, p) v = ReduceMean(q, last) e = Add(v, eps) r = Sqrt(e) y = Div(x, r)"
    numbers = {"p": np.float16(exponent), "eps": np.float16(0.01), "last": ints(-1)}
    graph = irfront.load(model(f"(float16[2, 4] x) => (y) {{ {text} }}", **numbers))
    assert (op_types(irfront.fuse(graph)) == ["RMSNormalization"]) == is_fused


@pytest.mark.parametrize(("alpha", "is_fused"), [(1.75, True), (1.702, False)])
def test_a_float64_number_is_not_rounded_to_an_attribute(alpha, is_fused):
    text = "(double[20, 4] x) => (y) { a = Mul(x, alpha) s = Sigmoid(a) y = Mul(x, s) }"
    graph = irfront.load(model(text, alpha=np.float64(alpha)))
    assert (op_types(irfront.fuse(graph)) == ["Swish"]) == is_fused
    assert irfront.verify(graph, irfront.fuse(graph))


@pytest.mark.parametrize("centre", [CENTRE, "d = Neg(x) q = Mul(d, d) v = ReduceMean(q, last)"])
def test_a_float64_normalization_keeps_its_precision(centre):
    numbers = {"two": np.float64(2), "eps": np.float64(2**-20), "last": ints(-1)}
    text = f"(double[2, 4] x) => (double[2, 4] y) {{ {centre} {ROOT} y = Div(d, r) }}"
    proto, feeds = model(text, **numbers), {"x": normal(2, 4, dtype=np.float64)}
    graph = irfront.fuse(irfront.load(proto))
    assert graph.nodes[-1].op.stash_type == np.float64
    for opset in (13, 23):
        exported = irfront.to_onnx(graph, opset=opset)
        onnx.checker.check_model(exported, full_check=True)
        assert_same(run_ort(exported, feeds), run_ort(proto, feeds), rtol=1e-12, atol=0)
