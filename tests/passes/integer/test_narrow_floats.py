"""Layers that round to float16 or bfloat16 on the way. The interpreter runs the original."""

import re

import ml_dtypes
import numpy as np
import pytest

import irfront
from tests.passes.integer.test_sweep import is_integer
from tests.support import model, op_types, run

RNG = np.random.default_rng(0)
SHAPE = [2, 4, 16, 16]
WEIGHTS = {
    "filters": RNG.integers(-127, 128, (4, 4, 3, 3), np.int8),
    "matrix": RNG.integers(-127, 128, (16, 16), np.int8),
}
LAYERS = [
    "r = Sub(a, b)",
    "c = Add(a, offset) r = Sub(c, offset)",
    "c = Mul(a, a) d = Mul(b, b) r = Sub(c, d)",
    "c = Sub(a, b) r = Tanh(c)",
    "c = Add(a, b) d = Add(c, offset) e = Abs(d) r = Sub(e, offset)",
    "c = Sub(a, b) d = Relu(c) r = MaxPool<kernel_shape=[2,2]>(d)",
    "r = Conv(a, filters)",
    "c = Conv(a, filters) d = Conv(b, filters) r = Sub(c, d)",
    "c = Conv(a, filters) s = Sigmoid(c) r = Mul(c, s)",
    "r = ConvTranspose(a, filters)",
    "r = MatMul(a, matrix)",
    "r = MatMul(a, b)",
    "f = Flatten<axis=3>(a) r = Gemm<transB=1>(f, matrix)",
    "r = Softmax(a)",
    "r = GlobalAveragePool(a)",
]


def layer(body, dtype, scale, *, casts, codes=np.int8):
    """`body` in `dtype`: between Casts, or with quantizers that work in that type themselves."""
    to = {np.float16: 10, ml_dtypes.bfloat16: 16}[dtype]
    real = np.float32 if casts else dtype
    sources = {"a": "p, first", "b": "q, second"} | {k: f"{k}_codes, unit" for k in WEIGHTS}
    text = ""
    for name, operands in sources.items():
        if re.search(rf"\b{name}[,)]", body):
            text += f"{name}0 = DequantizeLinear({operands}) "
            text += f"{name} = Cast<to={to}>({name}0) " if casts else f"{name} = Identity({name}0) "
    text += f"{body} wide = {'Cast<to=1>' if casts else 'Identity'}(r) "
    text += "y = QuantizeLinear(wide, step, zero)"
    numbers = {"first": 0.031, "second": 0.03102, "unit": 0.003, "step": scale}
    arrays = {k: np.array(v, real) for k, v in numbers.items()}
    arrays |= {f"{k}_codes": v for k, v in WEIGHTS.items()}
    arrays |= {"zero": codes(3), "offset": np.array(50, dtype)}
    used = {k: v for k, v in arrays.items() if re.search(rf"\b{k}[,)]", text)}
    return irfront.load(model(f"(int8{SHAPE} p, int8{SHAPE} q) => (y) {{ {text} }}", **used))


def check(graph):
    """Whether it became integer. Both inputs are the same, so that differences cancel."""
    feeds = dict.fromkeys("pq", np.random.default_rng(0).integers(-128, 128, SHAPE, np.int8))
    with irfront.remarks() as log:
        integer = irfront.to_integer(graph)
    assert abs(run(integer, feeds)[0].astype(int) - run(graph, feeds)[0]).max() <= 1
    assert is_integer(integer) or any("f16" in r.reason for r in log if not r.applied)
    return is_integer(integer)


@pytest.mark.parametrize("casts", [True, False])
@pytest.mark.parametrize("body", LAYERS)
@pytest.mark.slow(sample=1)
def test_within_a_step_or_in_float(body, casts):
    converted = [check(layer(body, np.float16, s, casts=casts)) for s in (1e-4, 3e-3, 0.02, 0.4)]
    assert converted[-1]
    check(layer(body, ml_dtypes.bfloat16, 0.02, casts=casts))
    check(layer(body, np.float16, 1e-3, casts=casts, codes=np.int16))


@pytest.mark.parametrize("casts", [True, False])
def test_a_function_of_codes_stays_one_table(casts):
    graph = layer("r = Tanh(a)", np.float16, 1e-4, casts=casts)
    assert check(graph) and op_types(irfront.simplify(irfront.to_integer(graph))) == ["Lookup"]


@pytest.mark.parametrize("casts", [True, False])
@pytest.mark.parametrize(
    "body", ["r = Conv(a, filters)", "t = Transpose(matrix) r = MatMul(a, t)", "r = MatMul(a, b)"]
)
def test_a_model_in_float32_has_no_such_limit(body, casts):
    graph = layer(body, np.float16, 1e-3, casts=casts)
    assert not check(graph) and check(irfront.convert_types(graph, {"float16": "float32"}))


@pytest.mark.parametrize("channels", [16, 64, 512])
def test_a_long_sum_in_float16_converts(channels):
    rng = np.random.default_rng(channels)
    weights = rng.normal(0, 35, (8, channels, 3, 3)).clip(-127, 127).astype(np.int8)
    text = f"""(int8[n, {channels}, 6, 6] x) => (y) {{
        a = DequantizeLinear(x, first) h = Cast<to=10>(a)
        b = DequantizeLinear(weights, unit) w = Cast<to=10>(b)
        r = Conv(h, w) wide = Cast<to=1>(r) y = QuantizeLinear(wide, step, zero) }}"""
    scales = {"first": 0.02, "unit": 0.01, "step": 0.02 * channels**0.5}
    scales = {name: np.float32(number) for name, number in scales.items()}
    graph = irfront.load(model(text, weights=weights, zero=np.int8(0), **scales))
    integer = irfront.to_integer(graph)
    assert is_integer(integer)
    noise = rng.integers(-128, 128, (8, channels, 6, 6), np.int8)
    for x in noise, np.where(noise < 0, -128, 127).astype(np.int8), np.full_like(noise, 127):
        assert abs(run(integer, {"x": x})[0].astype(int) - run(graph, {"x": x})[0]).max() <= 1
