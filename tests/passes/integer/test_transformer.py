"""What transformers need beyond the sweep: masks, caches and poles. ONNX Runtime judges."""

import re

import numpy as np
import pytest

import irfront
from tests.support import assert_same, model, op_types, run, run_ort

RNG = np.random.default_rng(0)
ARRAYS = {
    "s": np.float32(0.02),
    "z": np.int8(3),
    "top": np.int8(127),
    "huge": np.float32(1.3e36),
    "large": np.float32(1e4 / 255),
    "zero": np.float32(0),
    "one": np.float32(1),
    "lowest": np.float32(-3e38),
    "low": np.float32(-1e4),
    "gamma": RNG.normal(size=8).astype(np.float32),
}
PADDING = np.arange(5) < np.reshape([5, 2, 0], (3, 1, 1, 1)) + np.zeros((5, 1), int)
INPUTS = {
    "q": RNG.integers(-128, 128, (3, 5, 8), np.int8),
    "k": RNG.integers(-128, 128, (3, 5, 8), np.int8),
    "past": RNG.integers(-128, 128, (3, 2, 2, 4), np.int8),
    "flags": PADDING,
    "codes": np.where(PADDING, 127, -128).astype(np.int8),
    "wide": np.int64([0, 1, -1, 2, 2**31, -(2**31) - 1, 2**62, -(2**63)]),
}
ATTENTION = "r = Attention<q_num_heads=2, kv_num_heads=2>(a, b, b, m)"


def convert(body, *, batch=3):
    text = f"""a = DequantizeLinear(q, s, z) b = DequantizeLinear(k, s) {body}
        y = QuantizeLinear(r, s, z)"""
    arrays, feeds = (
        {name: x for name, x in each.items() if re.search(rf"\b{name}[,)]", text)}
        for each in (ARRAYS, INPUTS)
    )
    inputs = ", ".join(f"{x.dtype}{list(x.shape)} {name}" for name, x in feeds.items())
    inputs = inputs.replace("[3,", f"[{batch},")
    proto = model(f"({inputs}) => (y) {{ {text} }}", **arrays)
    graph = irfront.to_integer(irfront.load(proto))
    assert not [node for node in graph.nodes if node.outputs[0].dtype.kind == "f"]
    (got,) = run(graph, feeds)
    assert_same(run_ort(irfront.to_onnx(graph), feeds), [got])
    return got.astype(int), run_ort(proto, feeds)[0]


@pytest.mark.parametrize(
    "body",
    [
        f"m = DequantizeLinear(codes, huge, top) {ATTENTION}",
        f"m = DequantizeLinear(codes, large, top) {ATTENTION}",
        f"m = Where(flags, zero, lowest) {ATTENTION}",
        f"n = Not(flags) m = Where(n, low, zero) {ATTENTION}",
        "m = DequantizeLinear(codes, huge, top)"
        " r = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(a, b, b, m)",
        "p = DequantizeLinear(past, s, z)"
        " r, keys, values = Attention<q_num_heads=2, kv_num_heads=2>(a, b, b, , p, p)",
        "t = Transpose<perm=[0,2,1]>(b) c = MatMul(a, t) p = Softmax(c) r = MatMul(p, b)",
        "r = com.microsoft.SkipLayerNormalization<epsilon=1e-3>(a, b, gamma, gamma)",
        "c = Cast<to=1>(wide) r = Sub(one, c)",
    ],
)
def test_within_a_step(body):
    got, expected = convert(body, batch="n")
    assert abs(got - expected).max() <= 1


def test_a_mask_on_a_mask_stays_in_float():
    """In a row that they hide between them, the key under the shallower mask gets the weight."""
    text = """(int8[2, 2] q, bool[2, 2] early, bool[2, 2] late) => (y) { a = DequantizeLinear(q, s)
        m = Where(early, zero, low) n = Where(late, zero, lowest) c = Add(a, n) d = Add(c, m)
        r = Softmax(d) y = QuantizeLinear(r, s) }"""
    proto = model(text, **{name: ARRAYS[name] for name in ("s", "zero", "low", "lowest")})
    feeds = {"q": np.zeros((2, 2), np.int8), "early": np.eye(2) > 0, "late": np.eye(2) == 0}
    assert_same(run(irfront.to_integer(irfront.load(proto)), feeds), run_ort(proto, feeds))


@pytest.mark.parametrize("depth", [1e4, 1e7, 1e9, 3e38])
@pytest.mark.parametrize(
    "mask",
    ["Where(flags, zero, fill)", "DequantizeLinear(codes, step, top)", "Identity(constant)"],
)
@pytest.mark.parametrize(
    "layer", ["d = Add(a, m) r = Softmax(d)", "r = Attention<scale=0.01>(a, a, v, m)"]
)
def test_a_hidden_row_has_only_the_digits_that_float32_leaves(layer, mask, depth):
    visible = np.tri(4, k=-1, dtype=bool)
    text = f"""(int8[1, 8, 4, 4] q, bool[4, 4] flags, int8[4, 4] codes) => (y) {{
        a = DequantizeLinear(q, coarse) v = DequantizeLinear(q, s)
        m = {mask} {layer} y = QuantizeLinear(r, fine, z) }}"""
    numbers = {"coarse": 0.4, "fine": 0.004, "fill": -depth, "step": depth / 255}
    arrays = ARRAYS | {name: np.float32(number) for name, number in numbers.items()}
    arrays["constant"] = np.float32(np.where(visible, 0, -depth))
    proto = model(text, **{k: x for k, x in arrays.items() if re.search(rf"\b{k}[,)]", text)})
    feeds = {"q": np.random.default_rng(0).integers(-20, 20, (1, 8, 4, 4), np.int8)}
    feeds |= {"flags": visible, "codes": np.where(visible, 127, -128).astype(np.int8)}
    graph = irfront.load(proto)
    (got,) = run(irfront.to_integer(graph), feeds)
    assert abs(got.astype(int) - run(graph, feeds)[0]).max() <= 1


def test_a_constant_mask_that_hides_no_row_may_have_any_depth():
    text = """(int8[4, 4] q) => (y) { a = DequantizeLinear(q, s) d = Add(a, m) r = Softmax(d)
        y = QuantizeLinear(r, step) }"""
    mask = np.float32(np.where(np.tri(4), 0, -1e9))
    proto = model(text, s=np.float32(0.4), m=mask, step=np.float32(1 / 255))
    graph, feeds = irfront.to_integer(irfront.load(proto)), {"q": INPUTS["q"][0, :4, :4] // 16}
    assert "IntegerSoftmax" in op_types(graph)
    assert abs(run(graph, feeds)[0].astype(int) - run_ort(proto, feeds)[0]).max() <= 1


def test_a_written_out_normalization_is_taken_once_it_is_fused():
    text = """(int8[3, 5, 8] q) => (y) { a = DequantizeLinear(q, s, z)
        m = ReduceMean(a, last) d = Sub(a, m) p = Pow(d, two) v = ReduceMean(p, last)
        e = Add(v, epsilon) root = Sqrt(e) n = Div(d, root) g = Mul(n, gamma) r = Add(g, gamma)
        y = QuantizeLinear(r, s, z) }"""
    arrays = {"last": np.int64([-1]), "two": np.float32(2), "epsilon": np.float32(1e-5)}
    proto = model(text, **arrays, **{name: ARRAYS[name] for name in ("s", "z", "gamma")})
    graph, feeds = irfront.to_integer(irfront.fuse(irfront.load(proto))), {"q": INPUTS["q"]}
    assert op_types(graph)[0] == "IntegerLayerNormalization" and len(graph.nodes) <= 7
    assert abs(run(graph, feeds)[0].astype(int) - run_ort(proto, feeds)[0]).max() <= 1


def test_a_division_by_zero_saturates():
    got, expected = convert("c = Relu(b) d = Sqrt(c) r = Div(a, d)")
    is_number = INPUTS["q"] != ARRAYS["z"]
    assert abs(got - expected)[is_number].max() <= 1


def test_a_wide_integer_that_does_not_saturate_stays_in_float():
    text = "(int64[8] wide) => (y) { c = Cast<to=1>(wide) y = QuantizeLinear(c, huge) }"
    graph = irfront.load(model(text, huge=np.float32(1e8)))
    feeds = {"wide": INPUTS["wide"]}
    assert_same(run(irfront.to_integer(graph), feeds), run(graph, feeds))


def test_a_softmax_of_symbolic_length_gets_a_limit():
    text = """(int8[n] q) => (y) { a = DequantizeLinear(q, s) r = Softmax(a)
        y = QuantizeLinear(r, step) }"""
    proto = model(text, s=np.float32(0.1), step=np.float32(1 / 255))
    graph = irfront.to_integer(irfront.load(proto))
    assert list(map(str, graph.requirements)) == ["n <= 32768"]
    for size in (0, 1, 32768):
        feeds = {"q": np.where(np.arange(size) == 0, 0, -104).astype(np.int8)}
        assert np.all(abs(run(graph, feeds)[0].astype(int) - run_ort(proto, feeds)[0]) <= 1)
