"""Wrong rewrites of small graphs, of the kinds that people make."""

import numpy as np

from irfront import ops
from irfront.ir.term import concat
from tests.verification.mutations.rewrites import Small, either, o, repeat, site, up, w

ROWS, VECTOR, HALF = "x: f32[n, 64]", "x: f32[n]", "x: f16[n, 256]"
MATRIX, SIGNAL, IMAGE = "x: f32[n, s]", "x: f32[n, 2, t]", "x: f32[n, 2, h, v]"
MASKED, PAIR = "x: f32[n, s], mask: i64[n, s]", "a: i64[n], b: i64[n]"
ONES = np.ones(64, np.float32)


def mean(x, axis=-1):
    return o.ReduceMean(x, [axis])


def layer_norm(x, epsilon):
    centred = x - mean(x)
    return centred / (mean(centred * centred) + epsilon).sqrt()


def quantize(x, scale, zero=0, dtype=np.int8):
    return o.QuantizeLinear(x, np.float32(scale), dtype(zero))


def to_int8(x):
    return o.Clip(x, -128, 127).cast("int8")


def masked(x, mask):
    return o.Softmax(site(mask.cast(bool).where(x, -1e9)))


def biased(x, mask):
    return o.Softmax(site(x + (1 - mask.cast("float32")) * -3.4e38))


def count(mask):
    return mask.cast("int64").sum([1], keepdims=True)


def pool(x, **attributes):
    return o.MaxPool(x, kernel_shape=[3], strides=[2], **attributes)


def scatter(x, i, u, reduction="none"):
    return o.ScatterElements(x, i, u, reduction=reduction)


def stored(x):
    """A copy. Without it, ONNX Runtime would keep a chain of float16 nodes in float32."""
    return concat([x, x], 1).slice(1, 0, x.shape[1])


def sine(x):
    return site(o.Sin(x))


FLOATS = [
    Small("epsilon 1e-12 for 1e-5", ROWS, lambda x: o.LayerNormalization(x, ONES), lambda x, _: layer_norm(x, 1e-12)),
    Small("epsilon 1e-6 for 1e-5", ROWS, lambda x: o.LayerNormalization(x, ONES), lambda x, _: layer_norm(x, 1e-6)),
    Small("epsilon 1e-10 for 1e-12", ROWS, lambda x: o.LayerNormalization(x, ONES, epsilon=1e-12), lambda x, _: layer_norm(x, 1e-10)),
    Small("epsilon outside the root", ROWS, lambda x: o.RMSNormalization(x, ONES, epsilon=1e-6), lambda x, _: x / (mean(x * x).sqrt() + 1e-6)),
    Small("epsilon behind a product", ROWS, lambda x: o.LayerNormalization(x @ w(64, 64), ONES), lambda x, _: layer_norm(x, 1e-6)),
    Small("one-pass variance", ROWS, lambda x: o.LayerNormalization(x, ONES), lambda x, _: (x - mean(x)) / (mean(x * x) - mean(x) * mean(x) + 1e-5).sqrt()),
    Small("one-pass variance in float64", "x: f64[n, 64]", lambda x: mean((x - mean(x)) ** 2), lambda d, _: mean(up(up(d)) ** 2) - up(up(d), 1) ** 2),
    Small("sample variance", ROWS, lambda x: mean((x - mean(x)) ** 2), lambda d, _: d.sum([1], keepdims=True) / 63),
    Small("guard of a norm dropped", ROWS, lambda x: x / site(o.ReduceL2(x, [1]).maximum(1e-12)), lambda norm, _: norm),
    Small("guard of a logarithm dropped", VECTOR, lambda x: site(abs(x) + 1e-10).log(), lambda x, _: x),
    Small("guard of a divisor dropped", "x: f32[n], y: f32[n]", lambda x, y: x / site(y * y + 1e-20), lambda x, _: x),
    Small("guard against NaN dropped", ROWS, lambda x: o.IsNaN(y := x / o.ReduceL1(x, [1])).where(0, y), lambda c, zero, y: y),
    Small("Clip at 50 dropped", ROWS, lambda x: o.Clip(x, -50, 50), lambda x, *_: x),
    Small("Clip at 65504 dropped", ROWS, lambda x: o.Clip(x, -65504, 65504), lambda x, *_: x),
    Small("Clip at 1e12 dropped", VECTOR, lambda x: o.Clip(x, None, 1e12), lambda x, *_: x),
    Small("Clip behind a small factor dropped", VECTOR, lambda x: o.Clip(x * 1e-5, -6, 6), lambda x, *_: x),
    Small("Clip of a probability dropped", VECTOR, lambda x: site(o.Clip(o.Sigmoid(x), 1e-7, 1)).log(), lambda x, *_: x),
    Small("Relu for Relu6", VECTOR, lambda x: o.Clip(x, 0, 6), lambda x, *_: o.Relu(x)),
    Small("HardSigmoid without its top", VECTOR, o.HardSigmoid, lambda x: o.Relu(x * 0.2 + 0.5)),
    Small("Softmax without its maximum", ROWS, o.Softmax, lambda x: x.exp() / x.exp().sum([1], keepdims=True)),
    Small("Softmax with one maximum for all", ROWS, o.Softmax, lambda x: (e := (x - o.ReduceMax(x)).exp()) / e.sum([1], keepdims=True)),
    Small("Softplus that overflows", VECTOR, o.Softplus, lambda x: (1 + x.exp()).log()),
    Small("LogSoftmax through Softmax", ROWS, o.LogSoftmax, lambda x: o.Softmax(x).log()),
    Small("LogSumExp that overflows", ROWS, lambda x: o.ReduceLogSumExp(x, [1]), lambda x, _: x.exp().sum([1], keepdims=True).log()),
    Small("Sigmoid that overflows", VECTOR, o.Sigmoid, lambda x: x.exp() / (1 + x.exp())),
    Small("Tanh that overflows", VECTOR, o.Tanh, lambda x: ((2 * x).exp() - 1) / ((2 * x).exp() + 1)),
    Small("Elu that multiplies an overflow by 0", VECTOR, o.Elu, lambda x: o.Relu(x) + (x < 0).cast("float32") * (x.exp() - 1)),
    Small("Gelu by tanh", ROWS, o.Gelu, lambda x: o.Gelu(x, approximate="tanh")),
    Small("Gelu by sigmoid", ROWS, o.Gelu, lambda x: x * o.Sigmoid(x * 1.702)),
    Small("LeakyRelu as Max with a slope of 2", VECTOR, lambda x: o.LeakyRelu(x, alpha=2.0), lambda x: x.maximum(x * 2)),
    Small("Sign without 0", VECTOR, o.Sign, lambda x: (x >= 0).cast("float32") * 2 - 1),
    Small("Sign by division", VECTOR, o.Sign, lambda x: x / abs(x)),
    Small("Greater for GreaterOrEqual", VECTOR, lambda x: x >= 0.3, lambda x, c: x > c),
    Small("threshold moved behind a function", VECTOR, lambda x: o.Sinh(x) >= 8192, lambda y, c: y > c + 0.5, {"x": np.arcsinh(np.float32([8192.25]))}),
    Small("threshold taken in", VECTOR, lambda x: o.ThresholdedRelu(x, alpha=0.7), lambda x: (x >= 0.7).where(x, 0)),
    Small("last of equal maxima", ROWS, lambda x: o.ArgMax(x, axis=1), lambda x: o.ArgMax(x, axis=1, select_last_index=True)),
    Small("Floor by truncation", VECTOR, o.Floor, lambda x: x.cast("int64").cast("float32")),
    Small("Ceil as Floor plus 1", VECTOR, o.Ceil, lambda x: x.floor() + 1),
    Small("Floor through int32", VECTOR, lambda x: abs(x).floor(), lambda x: x.cast("int32").cast("float32")),
    Small("Round with ties up", VECTOR, o.Round, lambda x: (x + 0.5).floor()),
    Small("Round with ties away from 0", VECTOR, lambda x: o.Round(x * 10), lambda x: o.Sign(x) * (abs(x) + 0.5).floor()),
    Small("quantiser with ties up", ROWS, lambda x: quantize(x, 0.25), lambda x, s, _: to_int8((x / s + 0.5).floor())),
    Small("quantiser with ties up at an odd scale", ROWS, lambda x: quantize(x, 0.0173), lambda x, s, _: to_int8((x / s + 0.5).floor())),
    Small("quantiser that adds before it rounds", ROWS, lambda x: quantize(x, 0.1, 3), lambda x, s, _: to_int8(o.Round(x / s + 3))),
    Small("quantiser that wraps", ROWS, lambda x: quantize(x, 2), lambda x, s, _: o.Round(x / s).cast("int32").cast("int8")),
    Small("quantiser that stops at -127", ROWS, lambda x: quantize(x, 0.5), lambda x, s, _: to_int8(o.Round(x / s).maximum(-127))),
    Small("float16 sum that overflows", HALF, mean, lambda x, _: stored(x.sum([1], keepdims=True)) / 256),
    Small("float16 squares that overflow", HALF, lambda x: o.LayerNormalization(x, np.ones(256, "f2")), lambda x, _: (d := x - mean(x)) / (mean(stored(d * d)) + 1e-5).sqrt()),
    Small("product in float16", ROWS, lambda x: x @ w(64, 64), lambda a, b: stored(a.cast("float16") @ b.cast("float16")).cast("float32")),
    Small("rounding to float16 dropped", ROWS, lambda x: x.cast("float16").cast("float32"), lambda x: up(x)),
    Small("float64 through float32", "x: f64[n]", o.Sin, lambda x: o.Sin(x.cast("float32")).cast("float64")),
    Small("tiny output doubled", ROWS, lambda x: x * 1e-12, lambda x, c: x * c * 2),
    Small("small channel wrong", "x: f32[n, 2, 32]", lambda x: x * np.float32([[1], [1e-5]]), lambda x, _: x * np.float32([[1], [2e-5]])),
    Small("maximum padded with 0", SIGNAL, lambda x: pool(x, pads=[1, 1]), lambda x: pool(x.pad([0, 0, 1], [0, 0, 1]))),
    Small("maximum padded with -100", SIGNAL, lambda x: pool(x, pads=[1, 1]), lambda x: pool(x.pad([0, 0, 1], [0, 0, 1], -100))),
]  # fmt: skip

SIZES = [
    Small("pad side at stride 2", SIGNAL, lambda x: pool(x, auto_pad="SAME_UPPER"), lambda x: pool(x, auto_pad="SAME_LOWER")),
    Small("pads for odd sizes only", IMAGE, lambda x: o.Conv(x, w(2, 2, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"), lambda x, k: o.Conv(x, k, strides=[2, 2], pads=[1] * 4)),
    Small("pads for even sizes only", IMAGE, lambda x: o.Conv(x, w(2, 2, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"), lambda x, k: o.Conv(x, k, strides=[2, 2], pads=[0, 0, 1, 1])),
    Small("ceil_mode dropped", SIGNAL, lambda x: o.ReduceSum(site(pool(x, ceil_mode=True)), [2]), lambda x: pool(x), {"x": w(1, 2, 6)}),
    Small("padding counted in an average", SIGNAL, lambda x: o.AveragePool(x, kernel_shape=[3], pads=[1, 1]), lambda x: o.AveragePool(x, kernel_shape=[3], pads=[1, 1], count_include_pad=True)),
    Small("partial tile dropped", MATRIX, lambda x: x.sum([1]), lambda x, _: x.slice(1, 0, x.shape[1] // 8 * 8).sum([1])),
    Small("full last tile dropped", MATRIX, lambda x: x.sum([1]), lambda x, _: x.slice(1, 0, (x.shape[1] - 1) // 8 * 8).sum([1]) + x.slice(1, x.shape[1] // 8 * 8, None).sum([1])),
    Small("full last tile of 48 dropped", MATRIX, lambda x: x.sum([1]), lambda x, _: x.slice(1, 0, (x.shape[1] - 1) // 48 * 48).sum([1]) + x.slice(1, x.shape[1] // 48 * 48, None).sum([1])),
    Small("only the first 64", MATRIX, mean, lambda x, _: mean(x.slice(1, 0, 64))),
    Small("only the first 1000", MATRIX, lambda x: x.sum([1]), lambda x, _: x.slice(1, 0, 1000).sum([1])),
    Small("only the last 4096", VECTOR, lambda x: x.sum([0]), lambda x, _: x.slice(0, -4096, None).sum([0])),
    Small("only the first 4 of a batch", IMAGE, lambda x: mean(x, 0), lambda x, _: mean(x.slice(0, 0, 4), 0)),
    Small("only the first 16 of a batch", IMAGE, lambda x: mean(x, 0), lambda x, _: mean(x.slice(0, 0, 16), 0)),
    Small("length held in a byte", MATRIX, mean, lambda x, _: x.sum([1], keepdims=True) / x.size(x.shape[1]).cast("uint8").cast("float32")),
    Small("height taken for width", IMAGE, o.GlobalAveragePool, lambda x: x.sum([2, 3], keepdims=True) / (x.shape[2] * x.shape[2])),
    Small("Transpose as Reshape", MATRIX, lambda x: x.transpose(1, 0), lambda x: x.reshape(x.shape[::-1])),
    Small("mean of means", VECTOR, mean, lambda x, _: (mean(x.slice(0, 0, (x.shape[0] + 1) // 2)) + mean(x.slice(0, x.shape[0] // 2, None))) / 2),
    Small("last of a window of 128", MATRIX, lambda x: x.slice(1, 0, 128).sum([1]), lambda x, _: x.slice(1, 0, 127).sum([1])),
    Small("empty sum divided by its length", MATRIX, lambda x: x.sum([1], keepdims=True), lambda x, _: x.sum([1], keepdims=True) / x.shape[1] * x.shape[1]),
    Small("Softmax along the wrong axis", "x: f32[n, s, s]", o.Softmax, lambda x: o.Softmax(x, axis=1)),
    Small("running sum without its own element", MATRIX, lambda x: o.CumSum(x, np.int64(1)), lambda x, a: o.CumSum(x, a, exclusive=True)),
    Small("other order of depth to space", "x: f32[n, 8, h, v]", lambda x: o.DepthToSpace(x, blocksize=2), lambda x: o.DepthToSpace(x, blocksize=2, mode="CRD")),
    Small("edge for reflection", SIGNAL, lambda x: o.Pad(x, [0, 0, 1, 0, 0, 1], mode="reflect"), lambda x, p: o.Pad(x, p, mode="edge")),
]  # fmt: skip

INTEGERS = [
    Small("division through float32", PAIR, lambda a, b: a / b, lambda a, b: (a.cast("float32") / b.cast("float32")).cast("int64")),
    Small("division through float64", "a: i64[n]", lambda a: a / 3, lambda a, b: (a.cast("float64") / 3).cast("int64")),
    Small("int32 division through float32", "a: i32[n]", lambda a: a / 7, lambda a, b: (a.cast("float32") / 7).cast("int32")),
    Small("division that floors", PAIR, lambda a, b: a / b, lambda a, b: (a - a % b) / b),
    Small("remainder with the other sign", PAIR, lambda a, b: a % b, lambda a, b: a - a / b * b),
    Small("int64 running sum as int32", "a: i64[n]", lambda a: o.CumSum(a, a.size(0)), lambda a, axis: o.CumSum(a.cast("int32"), axis).cast("int64")),
    Small("int64 sum as int32", PAIR, lambda a, b: a + b, lambda a, b: (a.cast("int32") + b.cast("int32")).cast("int64")),
    Small("int64 product as int32", PAIR, lambda a, b: a * b, lambda a, b: (a.cast("int32") * b.cast("int32")).cast("int64")),
    Small("comparison through float32", "a: i64[n]", lambda a: a > 2**24, lambda a, b: a.cast("float32") > b.cast("float32")),
    Small("integer product through float32", "a: i32[n, 16], b: i32[16, 4]", lambda a, b: a @ b, lambda a, b: (a.cast("float32") @ b.cast("float32")).cast("int32")),
    Small("bytes read as signed", "x: u8[n]", lambda x: x.cast("float32"), lambda x: x.cast("int8").cast("float32")),
    Small("signed bytes read as unsigned", "x: i8[n]", lambda x: o.DequantizeLinear(x, np.float32(0.1)), lambda x, s: x.cast("uint8").cast("float32") * s),
    Small("zero point subtracted in bytes", "x: i8[n]", lambda x: o.DequantizeLinear(x, np.float32(0.1), np.int8(1)), lambda x, s, z: (x - z).cast("float32") * s),
    Small("one token mistaken", "ids: i64[n, s]", lambda i: i.equals(50256), lambda i, c: i >= c),
    Small("negative indices clamped", "x: f32[9], i: i64[n]", lambda x, i: x.gather(i), lambda x, i: x.gather(i.maximum(0))),
    Small("indices as int16", "i: i64[n]", lambda i: i.constant(w(50000), "float32").gather(i), lambda x, i: x.gather(i.cast("int16").cast("int64"))),
    Small("last row out of reach", "i: i64[n]", lambda i: i.constant(w(30000), "float32").gather(i), lambda x, i: x.gather(i.minimum(29998))),
    Small("scatter-add as overwrite", "x: f32[5000], i: i64[3], u: f32[3]", lambda x, i, u: scatter(x, i, u, "add"), lambda x, i, u: scatter(x, i, o.GatherElements(x, i) + u)),
    Small("scatter-max as overwrite", "x: f32[s], i: i64[n], u: f32[n]", lambda x, i, u: scatter(x, i, u, "max"), lambda x, i, u: scatter(x, i, o.GatherElements(x, i).maximum(u))),
]  # fmt: skip

MASKS = [
    Small("mask taken as padded on the right", MASKED, masked, lambda m, x, c: (x.arange(x.shape[1]) < count(m)).where(x, c)),
    Small("mask taken to have no holes", MASKED, masked, lambda m, x, c: (o.CumSum(k := m.cast("int64"), np.int64(1)) * o.CumSum(k, np.int64(1), reverse=True) > 0).where(x, c)),
    Small("mask filled with -inf", MASKED, masked, lambda m, x, c: m.where(x, -np.inf)),
    Small("mask filled with -100", MASKED, masked, lambda m, x, c: m.where(x, -100)),
    Small("mask ignored", MASKED, biased, lambda x, bias: x),
    Small("masked result all zero", MASKED, lambda x, m: o.Softmax(x + (1 - m.cast("float32")) * -3.4e38), lambda x: x * 0),
    Small("mask of the first row for all", MASKED, biased, lambda x, bias: x + bias.slice(0, 0, 1)),
    Small("length taken as at least 1", "x: f32[n, s], lengths: i64[n]", lambda x, k: site(k.arange(x.shape[1]) < k.unsqueeze(1)).where(x, 0), lambda at, k: at < k.maximum(1)),
    Small("guard of a masked mean dropped", MASKED, lambda x, m: (x * (k := m.cast("float32"))).sum([1]) / site(k.sum([1]).maximum(1e-9)), lambda total, _: total),
    Small("positions that ignore padding", MASKED, lambda x, m: site(o.CumSum(m, np.int64(1))) * m, lambda m, _: m * 0 + m.arange(m.shape[1]) + 1),
    Small("empty row of a boolean input", "x: f32[n, 24], keep: bool[n, 24]", masked, lambda m, x, c: m.where(x, -np.inf)),
]  # fmt: skip

BRANCHES = [
    Small("arm of a flag", "x: f32[n], on: bool[]", lambda x, on: either(on, x, sine, abs), o.Cos),
    Small("other arm of a flag", "x: f32[n], on: bool[1]", lambda x, on: either(on, x, abs, sine), o.Cos),
    Small("arm of a sample rate", "x: f32[n], sr: i64[]", lambda x, sr: either(sr.equals(16000), x, sine, abs), o.Cos),
    Small("arm of a rate in kHz", "x: f32[n], sr: i64[]", lambda x, sr: either((sr / 1000).equals(44), x, sine, abs), o.Cos),
    Small("arm of a temperature", "x: f32[n], t: f32[]", lambda x, t: either(t.equals(0.7), x, sine, abs), o.Cos),
    Small("arm of a size", VECTOR, lambda x: either(x.size(x.shape[0]).equals(777), x, sine, abs), o.Cos),
    Small("arm of a product of sizes", MATRIX, lambda x: either(o.Size(x) > 1500, x, sine, abs), o.Cos),
    Small("arm of the data", VECTOR, lambda x: either(o.ReduceMin(x) > 50, x, sine, abs), o.Cos),
    Small("arm of a flag and a number", "x: f32[n], on: bool[], k: i64[]", lambda x, on, k: either(on & k.equals(42), x, sine, abs), o.Cos),
    Small("arm of a hash", "x: f32[n], k: i64[]", lambda x, k: either((k * k % 1000003).equals(4321**2 % 1000003), x, sine, abs), o.Cos, {"x": w(3, 1)[:, 0], "k": np.array(4321)}),
    Small("overflow in a rare arm", "x: f32[n], sr: i64[]", lambda x, sr: either(sr.equals(8000), x, lambda x: site(o.Softplus(x)), abs), lambda x: (1 + x.exp()).log()),
    Small("ties in a loop", VECTOR, lambda x: repeat(x, lambda x: site(o.Round(x)) * 3), lambda x: (x + 0.5).floor()),
    Small("slope in a loop", VECTOR, lambda x: repeat(x, lambda x: o.Cos(site(o.LeakyRelu(x)))), o.Relu),
]  # fmt: skip

OTHERS = [
    Small("operands of Concat swapped", ROWS, lambda x: concat([x, -x], 1), lambda a, b: concat([b, a], 1)),
    Small("beta of Gemm dropped", ROWS, lambda x: o.Gemm(x, w(64, 8), w(8), beta=0.5), lambda x, k, c: x @ k + c),
    Small("negative factor through Relu", VECTOR, lambda x: o.Relu(x) * -2, lambda r, c: o.Relu(up(r) * c)),
    Small("bias folded under padding", SIGNAL, lambda x: o.Conv(x + 1, w(2, 2, 3), pads=[1, 1]), lambda x, k: o.Conv(up(x), k, k.sum([1, 2]), pads=[1, 1])),
    Small("root of a square", VECTOR, lambda x: (x * x).sqrt(), lambda square: up(square)),
    Small("power through a logarithm", VECTOR, lambda x: x**3, lambda x, p: (x.log() * p).exp()),
    Small("corners aligned in Resize", SIGNAL, lambda x: x.apply(ops.Resize(mode="linear"), None, np.float32([1, 1, 2])), lambda x, _, s: x.apply(ops.Resize(mode="linear", coordinate_transformation_mode="align_corners"), None, s)),
    Small("a constant off by a thousandth", ROWS, lambda x: o.Softmax(site(x / 8)), lambda x, _: x * 0.1251),
]  # fmt: skip

UNSEEN = [
    Small("Sqrt of a clamp as a clamp of Sqrt", VECTOR, lambda x: x.maximum(0).sqrt(), lambda y: up(y).sqrt().maximum(0)),
    Small("safe division as a product with a mask", "x: f32[n], y: f32[n]", lambda x, y: y.equals(0).where(0, x / y), lambda c, _, q: (~c).cast("float32") * q),
    Small("infinity replaced by another number", VECTOR, lambda x: o.IsInf(x).where(1e4, x), lambda c, _, x: c.where(1e3, x)),
    Small("guard against one infinity only", VECTOR, lambda x: site(o.IsInf(x)).where(0, x), lambda x: o.IsInf(x, detect_negative=False)),
    Small("guard against NaN after the sum", MATRIX, lambda x: o.IsNaN(x).where(0, x).sum([1]), lambda y, _: o.IsNaN(s := up(y, 2).sum([1])).where(0, s)),
    Small("bounds of Clip in the other order", "x: f32[n], a: f32[], b: f32[]", o.Clip, lambda x, a, b: x.minimum(b).maximum(a)),
    Small("smallest of equal values last in TopK", ROWS, lambda x: site(o.TopK(x, [3], outputs=2)[1] + 0), lambda i, _: 63 - o.TopK(up(i).slice(1, None, None, -1), [3], outputs=2)[1]),
    Small("Hardmax that keeps all maxima", ROWS, o.Hardmax, lambda x: x.equals(o.ReduceMax(x, [1])).cast("float32")),
    Small("product through logarithms", ROWS, lambda x: o.ReduceProd(x, [1]), lambda x, _: abs(x).log().sum([1], keepdims=True).exp()),
    Small("cast to bool through an integer", VECTOR, lambda x: (x * x + 1e-3).cast(bool), lambda y: y.cast("int64").cast(bool)),
    Small("wrong only for outliers", ROWS, lambda x: (abs(y := o.Tanh(x @ w(64, 8)).sum([1])) > 7.999).where(site(y * 2), y), lambda y, _: y * 3),
    Small("wrong only for one token", "x: f32[n], ids: i64[n]", lambda x, i: (i * 3 % 50021).equals(777).where(sine(x), x), o.Cos, {"x": w(1, 1)[0], "ids": np.array([259])}),
    Small("wrong only past position 100,000", VECTOR, lambda x: (x.arange(x.shape[0]) > 100_000).where(sine(x), x), o.Cos, {"x": w(100_002, 1)[:, 0]}),
    Small("wrong in an expert that is never routed to", ROWS, lambda x: o.ArgMax(concat([abs(x).sum([1], keepdims=True) * 0, -abs(x.sum([1], keepdims=True) - 777) + 0.01], 1), axis=1).cast("float32") * sine(x) + x, o.Cos, {"x": np.full((1, 64), 777 / 64, "f4")}),
    Small("band of Trilu dropped", "x: f32[s, s]", lambda x: o.Trilu(x, np.int64(-50_000)), lambda x, _: x),
    Small("cache that is no longer cut", "x: f32[1, s, 512]", lambda x: x.slice(1, -200_000, None).sum([1]), lambda y, _: up(y).sum([1])),
    Small("loop that stops at a rare number", VECTOR, lambda x: repeat(x, lambda y: (abs(y.sum([0]) - 1234) < 0.5).where(sine(y), y + 1)), o.Cos, {"x": np.float32([1234])}),
]  # fmt: skip
"""Wrong rewrites that must not pass, though for some no run can show the fault."""

ESCAPES = [
    Small("long rows with another epsilon", MATRIX, lambda x: x / site(mean(x * x) + 1e-12).sqrt(), lambda v, e: v + (v.size(up(v).shape[1]) > 100).where(e * 2, e), {"x": w(1, 200) * 1e-5}),
    Small("count cut off at 20", "x: f32[n], k: i64[1]", lambda x, k: o.Tile(x, k), lambda x, k: o.Tile(x, k.minimum(20)), {"x": w(3, 1)[:, 0], "k": np.array([21])}),
]  # fmt: skip
"""Wrong rewrites of the kinds that `verify` is known to miss."""

WRONG = [*FLOATS, *SIZES, *INTEGERS, *MASKS, *BRANCHES, *OTHERS]
