"""Correct rewrites of small graphs that round differently, or are right only in their context."""

import numpy as np

from irfront.ir.term import concat
from tests.verification.mutations.rewrites import Small, either, o, repeat, site, up, w
from tests.verification.mutations.wrong import (
    HALF,
    IMAGE,
    MASKED,
    MATRIX,
    ONES,
    PAIR,
    ROWS,
    SIGNAL,
    VECTOR,
    biased,
    layer_norm,
    masked,
    mean,
    pool,
    quantize,
    to_int8,
)


def softmax(x):
    powers = (x - o.ReduceMax(x, [-1])).exp()
    return powers * (1 / powers.sum([-1], keepdims=True))


def split_product(a, b):
    return a.slice(1, 0, 24) @ b.slice(0, 0, 24) + a.slice(1, 24, None) @ b.slice(0, 24, None)


def fake_quantized(x):
    product = site(x @ w(64, 64))
    return o.DequantizeLinear(quantize(product, 0.003, 0, np.int16), np.float32(0.003)) @ w(64, 64)


def floored(x):
    return site(x / 41 * 41).floor() * 0.37


def original(quotient, _):
    return up(quotient) * 1


CORRECT = [
    Small("Gelu by erf", VECTOR, o.Gelu, lambda x: x * 0.5 + x * 0.5 * o.Erf(x * 0.70710678)),
    Small("Gelu of one number", "x: f32[1]", o.Gelu, lambda x: x * 0.5 * (1 + o.Erf(x / 1.41421356))),
    Small("Tanh by sigmoid", ROWS, o.Tanh, lambda x: 2 * o.Sigmoid(2 * x) - 1),
    Small("Sigmoid by tanh", ROWS, o.Sigmoid, lambda x: o.Tanh(x / 2) / 2 + 0.5),
    Small("Sigmoid by exp", ROWS, o.Sigmoid, lambda x: 1 / (1 + (-x).exp())),
    Small("Elu by exp", VECTOR, o.Elu, lambda x: o.Relu(x) + x.minimum(0).exp() - 1),
    Small("stable Softplus", VECTOR, o.Softplus, lambda x: o.Relu(x) + (1 + (-abs(x)).exp()).log()),
    Small("Mish by its definition", VECTOR, o.Mish, lambda x: x * o.Tanh(o.Softplus(x))),
    Small("HardSwish by Clip", VECTOR, o.HardSwish, lambda x: x * o.Clip(x + 3, 0, 6) / 6),
    Small("Relu by Abs", VECTOR, o.Relu, lambda x: (x + abs(x)) / 2),
    Small("Cos by Sin", VECTOR, o.Cos, lambda x: 1 - 2 * o.Sin(x / 2) ** 2),
    Small("Softmax by a reciprocal", MATRIX, o.Softmax, softmax),
    Small("Softmax by LogSoftmax", ROWS, o.Softmax, lambda x: o.LogSoftmax(x).exp()),
    Small("LogSoftmax by LogSumExp", ROWS, o.LogSoftmax, lambda x: (y := x - o.ReduceMax(x, [1])) - o.ReduceLogSumExp(y, [1])),
    Small("two-pass variance", ROWS, lambda x: o.LayerNormalization(x, ONES), lambda x, _: layer_norm(x, 1e-5)),
    Small("two-pass variance with epsilon 1e-12", "x: f32[n, 3]", lambda x: o.LayerNormalization(x, ONES[:3], epsilon=1e-12), lambda x, _: layer_norm(x, 1e-12)),
    Small("one-pass variance mended", ROWS, lambda x: mean(x * x) - mean(x) * mean(x), lambda a, _: mean((up(up(a)) - mean(up(up(a)))) ** 2)),
    Small("naive Softmax mended", ROWS, lambda x: (e := x.exp()) / e.sum([1], keepdims=True), lambda e, _: o.Softmax(up(e))),
    Small("naive Softplus mended", VECTOR, lambda x: (x.exp() + 1).log(), lambda y: o.Softplus(up(up(y)))),
    Small("float16 norm widened", HALF, lambda x: x / (mean(x * x) + 1e-3).sqrt(), lambda x, _: o.RMSNormalization(x, np.ones(256, "f2"), epsilon=1e-3)),
    Small("float16 mean in float32", HALF, mean, lambda x, _: (x.cast("float32").sum([1], keepdims=True) / 256).cast("float16")),
    Small("float16 Gelu by erf", HALF, o.Gelu, lambda x: x * 0.5 * (1 + o.Erf(x * 0.7071))),
    Small("sum in float64", MATRIX, lambda x: x.sum([1]), lambda x, _: x.cast("float64").sum([1]).cast("float32")),
    Small("sum in reverse", VECTOR, lambda x: x.sum([0]), lambda x, _: x.slice(0, None, None, -1).sum([0])),
    Small("sum in tiles", MATRIX, lambda x: x.sum([1]), lambda x, _: x.slice(1, 0, x.shape[1] // 8 * 8).sum([1]) + x.slice(1, x.shape[1] // 8 * 8, None).sum([1])),
    Small("mean of three as a product", "x: f32[3]", mean, lambda x, _: (x * (1 / 3)).sum([0], keepdims=True)),
    Small("product split in two", ROWS, lambda x: x @ w(64, 1), split_product),
    Small("products reassociated", ROWS, lambda x: x @ w(64, 16) @ w(16, 8), lambda y, b: up(y) @ (up(y, 1) @ b)),
    Small("factor distributed", "x: f32[n], y: f32[n]", lambda x, y: (x - y) * 0.3, lambda d, c: up(d) * c - up(d, 1) * c),
    Small("division by a reciprocal", "x: f32[n], y: f32[n]", lambda x, y: x / y, lambda x, y: x * (1 / y)),
    Small("scale folded into a convolution", IMAGE, lambda x: o.Conv(x, w(4, 2, 3, 3)) * 0.37, lambda y, c: o.Conv(up(y), up(y, 1) * c)),
    Small("average as a convolution", SIGNAL, lambda x: o.AveragePool(x, kernel_shape=[3]), lambda x: o.Conv(x, np.full((2, 1, 3), 1 / 3, "f4"), group=2)),
    Small("maximum padded with -inf", SIGNAL, lambda x: pool(x, pads=[1, 1]), lambda x: pool(x.pad([0, 0, 1], [0, 0, 1], -np.inf))),
    Small("scale moved into attention", "x: f32[s, 64]", lambda x: o.Softmax(site(x @ (x @ w(64, 64)).transpose(1, 0) / 7)) @ x, lambda y, c: up(y) / c @ up(y, 1)),
    Small("Abs after Relu dropped", VECTOR, lambda x: abs(o.Relu(x)), lambda x: x),
    Small("Clip after Sigmoid dropped", VECTOR, lambda x: o.Clip(o.Sigmoid(x), 0, 1), lambda x, *_: x),
    Small("shift before Softmax dropped", ROWS, lambda x: o.Softmax(site(x + 3)), lambda x, _: x),
    Small("Sigmoid before a comparison dropped", ROWS, lambda x: site(x * 2) > 0, lambda x, _: x),
    Small("exp of log dropped", VECTOR, lambda x: x.log().exp(), lambda y: up(y)),
    Small("square of a root dropped", VECTOR, lambda x: x.sqrt() ** 2, lambda y, _: up(y)),
    Small("Where as arithmetic", "x: f32[n], y: f32[n]", lambda x, y: (x > y).where(x, y), lambda c, x, y: (k := c.cast("float32")) * x + (1 - k) * y),
    Small("mask bias by Where", MASKED, biased, lambda x, bias: (bias < -1).where(-3.4e38, x)),
    Small("mask negated", MASKED, masked, lambda m, x, c: (~m).where(c, x)),
    Small("quantiser spelled out", ROWS, lambda x: quantize(x, 0.0173), lambda x, s, _: to_int8(o.Round(x / s))),
    Small("quantiser by a reciprocal", ROWS, lambda x: quantize(x, 0.0173), lambda x, s, _: to_int8(o.Round(x * (1 / s)))),
    Small("rounding before a quantiser", ROWS, fake_quantized, split_product),
    Small("rounding before ArgMax", ROWS, lambda x: o.ArgMax(site(x @ w(64, 9)), axis=1), split_product),
    Small("rounding before Floor", VECTOR, floored, original),
    Small("rounding before Floor in a loop", VECTOR, lambda x: repeat(x, floored), original),
    Small("rounding before a quantiser in a loop", ROWS, lambda x: repeat(x, fake_quantized), split_product),
    Small("rounding before a quantiser in an arm", "x: f32[n, 64], on: bool[]", lambda x, on: either(on, x, fake_quantized, abs), split_product),
    Small("integer doubling undone", "a: i64[n]", lambda a: a * 1000 / 1000, lambda y, _: up(y)),
    Small("integer sums reassociated", PAIR, lambda a, b: a + b + a, lambda y, a: a * 2 + up(y, 1)),
    Small("int32 division through float64", "a: i32[n]", lambda a: a / 7, lambda a, _: (a.cast("float64") / 7).cast("int32")),
    Small("indices as int32", "x: f32[s], i: i64[n]", lambda x, i: x.gather(i), lambda x, i: x.gather(i.cast("int32"))),
    Small("cast through a wider integer", VECTOR, lambda x: x.cast("int32"), lambda x: x.cast("int64").cast("int32")),
    Small("Tile as Concat", MATRIX, lambda x: o.Tile(x, [1, 2]), lambda x, _: concat([x, x], 1)),
]  # fmt: skip
