"""Each layer at random scales, against NumPy in float64. The inputs include the extreme codes."""

import math
import re

import numpy as np
import pytest

import irfront
from irfront import ir, ops
from tests.support import assert_same, ints, model, run_ort

SHAPE = (2, 3, 6, 40)
RNG = np.random.default_rng(0)
W, M = RNG.integers(-127, 128, (3, 3, 1, 1), np.int8), RNG.integers(-127, 128, (40, 5), np.int8)
STACK = RNG.integers(0, 256, (3, 40, 5), np.uint8)
GAMMA, BETA = RNG.normal(size=(2, 40)).astype(np.float32)
SCALES, ZEROS = np.float32([0.01, 0.002, 0.03]), np.uint8([0, 100, 255])
VISIBLE = np.tri(6, dtype=bool, k=-1)
ARRAYS = {
    "filters": W,
    "unsigned": W.view(np.uint8),
    "single": W[:, :1],
    "matrix": M,
    "stack": STACK,
    "vector": M[:, 0],
    "unit": np.float32(2**-7),
    "scales": SCALES,
    "zeros": ZEROS,
    "gamma": GAMMA,
    "beta": BETA,
    "last": ints(-1),
    "two": np.float32(2),
    "twice": np.float32([1, 1, 2, 2]),
    "other": ints(2, 3, 11, 17),
    "visible": VISIBLE,
    "infinite": np.where(VISIBLE, 0, -np.inf).astype(np.float32),
    "lowest": np.where(VISIBLE, 0, -3e38).astype(np.float32),
    "padding": np.where(np.arange(40) < 30, 0, -1e9).astype(np.float32),
    "shown": np.arange(40) % 3 > 0,
    "late": np.tri(6, 40, dtype=bool),
    "minus_infinity": np.float32(-np.inf),
    "bottom": np.float32(-3e38),
}
CONV = "w = DequantizeLinear(filters, unit) c = Conv(a, w)"


def conv(a, w=W / 128):
    return np.einsum("nchw,mc->nmhw", a, w.reshape(3, 3))


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def silu(x):
    return x * sigmoid(x)


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def log_softmax(x):
    below = x - x.max(-1, keepdims=True)
    return below - np.log(np.exp(below).sum(-1, keepdims=True))


def normalized(x, epsilon, axes=-1):
    return x / np.sqrt((x**2).mean(axes, keepdims=True) + epsilon)


def centred(x, axes=-1):
    return x - x.mean(axes, keepdims=True)


def attention(a, b, visible=True, change=lambda scores: scores):
    scores = change(a @ b.mT / math.sqrt(40))
    return softmax(np.where(visible, scores, -1e300)) @ b


def linear(x, *sizes):
    for axis, size in zip((2, 3), sizes, strict=True):
        old = np.arange(x.shape[axis])
        at = (np.arange(size) + 0.5) * len(old) / size - 0.5
        x = np.apply_along_axis(lambda row, at=at, old=old: np.interp(at, old, row), axis, x)
    return x


def per_channel(codes, axis):
    shape = [-1 if k == axis else 1 for k in range(codes.ndim)]
    return (codes - ZEROS.reshape(shape).astype(float)) * SCALES.reshape(shape)


LAYERS = {
    "r = Add(a, b)": lambda a, b: a + b,
    "r = Sub(a, b)": lambda a, b: a - b,
    "r = Mul(a, b)": lambda a, b: a * b,
    "r = Mul(a, gamma)": lambda a, b: a * GAMMA,
    "e = Abs(b) d = Add(e, two) r = Div(a, d)": lambda a, b: a / (abs(b) + 2),
    "m = ReduceMean(a, last) d = Sub(a, m) s = Pow(d, two) r = ReduceMean(s, last)": lambda a, b: (
        a.var(-1, keepdims=True)
    ),
    f"{CONV} r = Identity(c)": lambda a, b: conv(a),
    f"{CONV} s = Sigmoid(c) r = Mul(c, s)": lambda a, b: silu(conv(a)),
    f"{CONV} s = Sigmoid(c) t = Mul(c, s) r = Add(t, b)": lambda a, b: silu(conv(a)) + b,
    f"{CONV} d = Add(c, beta) r = Tanh(d)": lambda a, b: np.tanh(conv(a) + BETA),
    f"{CONV} r = Gelu(c)": lambda a, b: (
        conv(a) * (1 + np.vectorize(math.erf)(conv(a) / 2**0.5)) / 2
    ),
    "w = DequantizeLinear(matrix, unit) r = MatMul(a, w)": lambda a, b: a @ M / 128,
    "w = DequantizeLinear<axis=0>(stack, scales, zeros) r = MatMul(a, w)": lambda a, b: (
        a @ per_channel(STACK, 0)
    ),
    "w = DequantizeLinear<axis=1>(unsigned, scales, zeros) r = ConvTranspose(a, w)": lambda a, b: (
        conv(a, per_channel(W.view(np.uint8), 1).reshape(3, 3).T)
    ),
    "w = DequantizeLinear<axis=0>(single, scales) r = ConvTranspose<group=3>(a, w)": lambda a, b: (
        a * W[:, 0] * SCALES[:, None, None]
    ),
    "t = Transpose<perm=[0,1,3,2]>(b) r = MatMul(a, t)": lambda a, b: a @ b.mT,
    "r = Softmax(a)": lambda a, b: softmax(a),
    "r = Softmax<axis=1>(a)": lambda a, b: softmax(a, 1),
    "s = Add(a, padding) r = Softmax(s)": lambda a, b: softmax(a + ARRAYS["padding"]),
    "s = Where(shown, a, minus_infinity) r = Softmax(s)": lambda a, b: softmax(
        np.where(ARRAYS["shown"], a, -np.inf)
    ),
    "s = Where(late, bottom, a) r = Softmax<axis=2>(s)": lambda a, b: softmax(
        np.where(ARRAYS["late"], -3e38, a), 2
    ),
    "r = LogSoftmax(a)": lambda a, b: log_softmax(a),
    "r = LayerNormalization<epsilon=1e-12>(a, gamma, beta)": lambda a, b: (
        normalized(centred(a), 1e-12) * GAMMA + BETA
    ),
    "r = LayerNormalization<axis=2>(a, gamma)": lambda a, b: (
        normalized(centred(a, (2, 3)), 1e-5, (2, 3)) * GAMMA
    ),
    "r = RMSNormalization(a, gamma)": lambda a, b: normalized(a, 1e-5) * GAMMA,
    "s = Add(a, b) r = RMSNormalization<epsilon=0.01>(s, gamma)": lambda a, b: (
        normalized(a + b, 0.01) * GAMMA
    ),
    'r = Resize<mode="linear">(a, , twice)': lambda a, b: linear(a, 12, 80),
    'r = Resize<mode="linear">(a, , , other)': lambda a, b: linear(a, 11, 17),
    "r = Attention(a, b, b)": attention,
    "r = Attention<is_causal=1>(a, b, b)": lambda a, b: attention(a, b, np.tri(6, dtype=bool)),
    "r = Attention(a, b, b, visible)": lambda a, b: (
        attention(a, b, VISIBLE) * VISIBLE.any(1)[:, None]
    ),
    "r = Attention(a, b, b, infinite)": lambda a, b: (
        attention(a, b, VISIBLE) * VISIBLE.any(1)[:, None]
    ),
    "r = Attention(a, b, b, lowest)": lambda a, b: attention(a, b, VISIBLE),
    "r = Attention<softcap=3.0>(a, b, b)": lambda a, b: attention(
        a, b, change=lambda scores: 3 * np.tanh(scores / 3)
    ),
}


def case(body, dtype, seed, decades):
    """A model, its feeds and the right codes. The scales are up to `decades` from usual ones."""
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    arrays, feeds, reals = dict(ARRAYS), {}, []
    for name in "ab":
        codes = rng.integers(limits.min, limits.max, SHAPE, dtype, endpoint=True)
        codes[0, 0, 0], codes[0, 0, 1], codes[0, 0, 2:4] = limits.min, limits.max, limits.min
        codes[0, 0, 2, 0], codes[0, 0, 3, 0] = limits.max, limits.min + 1
        codes[0, 1] = rng.choice([limits.min, limits.max], SHAPE[2:])
        scale = np.float32(8 / 2**limits.bits * 10 ** rng.uniform(-decades, decades))
        zero = rng.choice([limits.min, limits.max, *codes[1, 0, 0, :4]]).astype(dtype)
        arrays |= {f"{name}_scale": scale, f"{name}_zero": zero}
        feeds[f"{name}_codes"] = codes
        reals.append((codes.astype(float) - zero) * scale)
    exact = LAYERS[body](*reals)
    scale = np.float32((abs(exact).max() or 1) / 2**limits.bits * 10 ** rng.uniform(-decades, 0.3))
    zero = dtype(rng.integers(limits.min, limits.max))
    inputs = ", ".join(f"{dtype.__name__}{list(SHAPE)} {name}" for name in feeds)
    text = f"""({inputs}) => (y) {{ a = DequantizeLinear(a_codes, a_scale, a_zero)
        b = DequantizeLinear(b_codes, b_scale, b_zero) {body} y = QuantizeLinear(r, s_y, z_y) }}"""
    arrays |= {"s_y": scale, "z_y": zero}
    used = {name: array for name, array in arrays.items() if re.search(rf"\b{name}[,)]", text)}
    expected = np.clip(np.rint(exact / scale) + zero, limits.min, limits.max)
    return irfront.load(model(text, **used)), feeds, expected


def is_integer(graph):
    return all(
        v.dtype.kind != "f" and v.dtype.itemsize <= 4 for n in graph.nodes for v in n.outputs
    )


def run_as_hardware(graph, feeds):
    """The result, after checking what TOSA requires of each node."""
    graph = irfront.lower(graph, [(ir.Op, lambda node: not node.op.op_type.startswith("Integer"))])
    values = [v for node in graph.nodes for v in node.outputs]
    results = irfront.run(irfront.extract(graph, None, values), feeds_of(graph, feeds))
    arrays = {graph[name]: array for name, array in feeds.items()} | dict(
        zip(values, results, strict=True)
    )
    for node in graph.nodes:
        operands = [arrays.get(v, v.constant).astype(np.int64) for v in node.inputs if v]
        match node.op:
            case ops.accelerator.Requantize():
                x, zero_point, multiplier, shift, _ = operands
                assert multiplier.min() >= 0 and shift.min() >= 2 and node.op.rounding == "half_up"
                assert np.all(abs(x - zero_point) < 1 << (shift - 1))
            case ops.accelerator.MulShift():
                assert abs(operands[0] * operands[1] >> node.op.shift).max() < 2**31 - 1
            case ops.Add() | ops.Sub() | ops.Mul():
                assert np.array_equal(node.op.compute(*operands), arrays[node.outputs[0]])
            case ops.Cast() if node.op.to.kind != "b":
                assert np.array_equal(operands[0], arrays[node.outputs[0]])
    return arrays[graph.outputs[0]]


def feeds_of(graph, feeds):
    return {name: array for name, array in feeds.items() if graph.users(name)}


@pytest.mark.parametrize("dtype", [np.int8, np.uint16])
@pytest.mark.parametrize("body", LAYERS)
def test_usual_scales_leave_no_float(body, dtype):
    graph, feeds, expected = case(body, dtype, 0, 0.2)
    integer = irfront.to_integer(graph, rounding="half_up")
    assert is_integer(integer) or (dtype, "Attention" in body) == (np.uint16, True)
    if is_integer(integer):
        got = run_as_hardware(integer, feeds)
        assert abs(got - expected).max() <= 1
        assert_same(run_ort(irfront.to_onnx(integer), feeds), [got])


@pytest.mark.parametrize("body", LAYERS)
def test_extreme_scales_are_within_a_step_or_have_a_reason(body):
    for seed, dtype in enumerate([np.uint8, np.int8, np.int16], start=1):
        check_extreme(body, dtype, seed)


def check_extreme(body, dtype, seed, decades=4):
    graph, feeds, expected = case(body, dtype, seed, decades)
    with irfront.remarks() as log:
        integer = irfront.to_integer(graph, rounding="half_up")
    if is_integer(integer):
        assert abs(run_as_hardware(integer, feeds) - expected).max() <= 1
    else:
        assert any("int32" in remark.reason for remark in log if not remark.applied)
    return is_integer(integer)
