"""Wrong rules that are right on their example. The search was developed against these.

Where a case names a report, it makes that report's mistake with irfront's classes. The others have
no report: they make mistakes of the same kinds.
"""

import numpy as np
from attrs import evolve

import irfront
from irfront import Pattern, formula, ops, rule
from tests.verification.rules.cases import (
    collector,
    constants,
    is_all,
    is_float,
    keeps_shape,
    made_by,
    reshaped,
)

CASES = []
case = collector(CASES)

X = "(float[2, 3] x) => (y) "
CUBE = "(float[2, 3, 4] x) => (y) "
IMAGE = "(float[1, 2, 6, 6] x) => (y) "
PADS = [0, 0, 1, 1, 0, 0, 1, 1]
NORM = {"s": (4,), "o": (4,), "mean": (4,), "var": (4,)}


def spatial_zero_pads(x):
    """The input and the spatial pads of the Pad that computes `x`, if it pads those with zeros."""
    pad = made_by(x, ops.Pad)
    if not pad or pad.op.mode != "constant" or len(pad.inputs) > 2 or not constants(pad.inputs[1]):
        return None
    pads = pad.inputs[1].constant.reshape(2, -1)
    if pads[:, :2].any() or (pads < 0).any():
        return None
    return pad.inputs[0], pads[:, 2:].ravel()


def norm_as_affine(node):
    if node.op.training_mode or not (arrays := constants(*node.inputs[1:])):
        return None
    scale, offset, mean, variance = (array.astype(float) for array in arrays)
    if (variance + node.op.epsilon <= 0).any():
        return None
    factor = scale / np.sqrt(variance + node.op.epsilon)
    return factor, offset - mean * factor


@case(
    X + "{ t = Transpose<perm=[1, 0]>(x) y = Gemm(t, w) }",
    "microsoft/onnxruntime#32228",
    guard=lambda node: getattr(getattr(node.inputs[0].producer, "op", 0), "perm", 0) == (1, 0),
    w=(2, 4),
)
@rule(ops.Gemm)
def any_transpose_into_gemm(b, node):
    if t := made_by(node.inputs[0], ops.Transpose):
        return b.emit(evolve(node.op, transA=not node.op.transA), t.inputs[0], *node.inputs[1:])


@case(
    X + "{ t = Gemm(x, w, c) y = BatchNormalization(t, s, o, mean, var) }",
    "microsoft/onnxscript#3027",
    w=(3, 4),
    c=(4,),
    **NORM,
)
@rule(ops.BatchNormalization)
def norm_into_gemm_without_beta(b, node):
    gemm, affine = made_by(node.inputs[0], ops.Gemm), norm_as_affine(node)
    if gemm and affine and not gemm.op.transB and constants(gemm.input(1), gemm.input(2)):
        x, w, c = gemm.inputs
        w, c = w.constant * affine[0], c.constant * affine[0] + affine[1]
        return b.emit(gemm.op, x, b.constant(w, x.dtype), b.constant(c, x.dtype))


@case(
    IMAGE + "{ t = ConvTranspose(x, w) y = BatchNormalization(t, s, o, mean, var) }",
    "microsoft/onnxscript#2867",
    w=(2, 4, 3, 3),
    **NORM,
)
@rule(ops.BatchNormalization)
def norm_into_grouped_conv_transpose(b, node):
    conv, affine = made_by(node.inputs[0], ops.ConvTranspose), norm_as_affine(node)
    if conv and affine and len(conv.inputs) == 2 and constants(conv.inputs[1]):
        x, w = conv.inputs
        w = w.constant * affine[0].reshape(-1, *[1] * (len(w.dims) - 2))
        return b.emit(conv.op, x, b.constant(w, x.dtype), b.constant(affine[1], x.dtype))


@case(
    IMAGE + "{ t = Conv(x, w) y = BatchNormalization(t, s, o, mean, var) }",
    "onnxsim/onnxsim#228",
    w=(4, 2, 3, 3),
    **NORM,
)
@rule(ops.BatchNormalization)
def norm_into_either_conv_on_axis_0(b, node):
    conv, affine = made_by(node.inputs[0], ops.Conv, ops.ConvTranspose), norm_as_affine(node)
    if conv and affine and len(conv.inputs) == 2 and constants(conv.inputs[1]):
        x, w = conv.inputs
        w = w.constant * affine[0].reshape(-1, *[1] * (len(w.dims) - 1))
        return b.emit(conv.op, x, b.constant(w, x.dtype), b.constant(affine[1], x.dtype))


@case(
    IMAGE + "{ r = Relu(x) t = Pad(r, p) y = MaxPool<kernel_shape=[3, 3]>(t) }",
    "onnxsim/onnxsim#290",
    p=PADS,
)
@rule(ops.MaxPool)
def zero_pad_into_max_pool(b, node):
    found, op = spatial_zero_pads(node.inputs[0]), node.op
    if found and op.pads and not op.ceil_mode and len(node.outputs) == 1:
        pads = op.pads + found[1]
        if max(pads) < min(op.kernel_shape) and max(op.dilations) == 1:
            return b.emit(evolve(op, pads=tuple(pads)), found[0])


@case(
    IMAGE + "{ t = Pad(x, p) y = AveragePool<kernel_shape=[3, 3]>(t) }",
    "microsoft/onnxruntime#23190",
    guard=lambda node: node.op.count_include_pad or not any(node.op.pads or ()),
    p=PADS,
)
@rule(ops.AveragePool)
def pad_into_padded_average_pool(b, node):
    found, op = spatial_zero_pads(node.inputs[0]), node.op
    if found and op.pads and not op.ceil_mode and max(op.pads + found[1]) < min(op.kernel_shape):
        return b.emit(evolve(op, pads=tuple(op.pads + found[1]), count_include_pad=True), found[0])


@case(
    IMAGE + "{ t = Pad(x, p) y = AveragePool<kernel_shape=[3, 3], count_include_pad=1>(t) }",
    "onnx/optimizer#108",
    p=PADS,
)
@rule(ops.AveragePool)
def pad_into_pool_that_does_not_count_it(b, node):
    found, op = spatial_zero_pads(node.inputs[0]), node.op
    if found and op.pads and not op.ceil_mode and max(op.pads + found[1]) < min(op.kernel_shape):
        return b.emit(evolve(op, pads=tuple(op.pads + found[1])), found[0])


def without(graph, dropped, rewired):
    """`graph` with some nodes deleted and others changed, as a pass on protobufs would do it."""
    b = irfront.Builder()
    values = {v.name: b.input(v.name, v.type) for v in graph.inputs}
    values |= {v.name: v for v in graph.constants}
    for node in (node for node in graph.nodes if node not in dropped):
        op, inputs = rewired.get(node, (node.op, node.inputs))
        operands = [v and (v if v.data else values[v.name]) for v in inputs]
        results = b.emit_many(op, *operands, outputs=[v and v.name for v in node.outputs])
        values |= {v.name: v for v in results if v}
    return b.finish(values[v.name] for v in graph.outputs)


@case(
    IMAGE + "{ t = Pad(x, p) y = Conv(t, w) }",
    "tsingmicro-toolchain/OnnxSlim#29",
    p=PADS,
    w=(4, 2, 3, 3),
)
def pad_into_conv_with_other_readers(graph):
    for conv in graph.find(ops.Conv) if not graph.defaults else ():
        if (found := spatial_zero_pads(conv.inputs[0])) and conv.op.pads:
            op = evolve(conv.op, pads=tuple(conv.op.pads + found[1]))
            fused = {conv: (op, (found[0], *conv.inputs[1:]))}
            return without(graph, [conv.inputs[0].producer], fused)
    return graph


@case(X + "{ t = MatMul(x, w) y = Add(t, c) }", "microsoft/onnxruntime#4110", w=(3, 4), c=(4,))
def gemm_swallows_an_output(graph):
    for add in graph.find(ops.Add) if not graph.defaults else ():
        product, bias = made_by(add.inputs[0], ops.MatMul), add.inputs[1]
        if product and len(graph.users(add.inputs[0])) == 1 and add.outputs[0].dtype == "float32":
            if (
                all(len(v.dims) == 2 for v in product.inputs)
                and bias.dims == add.inputs[0].dims[1:]
            ):
                return without(graph, [product], {add: (ops.Gemm(), (*product.inputs, bias))})
    return graph


@case(
    X + "{ t = MatMul(x, w) y = Add(t, c) }",
    "microsoft/onnxruntime#3764",
    guard=keeps_shape,
    w=(3, 4),
    c=(4,),
)
@rule(ops.Add)
def gemm_with_bias_that_widens(b, node):
    product = made_by(node.inputs[0], ops.MatMul)
    if (
        product
        and is_float(node)
        and all(len(v.dims) == 2 for v in (*product.inputs, *node.outputs))
    ):
        return b.emit(ops.Gemm(), *product.inputs, node.inputs[1])


@case(
    CUBE + "{ t = Reshape(x, a) y = Reshape(t, c) }",
    "apple/coremltools#2790",
    guard=lambda node: constants(node.inputs[1]) and node.inputs[1].constant.all(),
    a=[6, 4],
    c=[4, 6],
)
@rule(ops.Reshape)
def merge_reshapes_that_copy_sizes(b, node):
    if inner := made_by(node.inputs[0], ops.Reshape):
        return b.emit(node.op, inner.inputs[0], node.inputs[1])


@case(
    CUBE + "{ t = Reshape(x, a) y = Reshape(t, c) }",
    "microsoft/onnxruntime#28348",
    a=[6, 4],
    c=[4, 6],
)
@rule(ops.Reshape)
def merge_reshapes_without_allowzero(b, node):
    inner, shape = made_by(node.inputs[0], ops.Reshape), node.outputs[0].shape
    if inner and shape is not None and irfront.shapes.is_static(shape):
        return reshaped(b, inner.inputs[0], shape)


@case(X + "{ t = Relu(x) y = Clip(t, lo, hi) }", "microsoft/onnxruntime#11836", lo=-1.0, hi=1.0)
@rule(ops.Clip)
def relu_into_clip_in_float32(b, node):
    relu = made_by(node.inputs[0], ops.Relu)
    if relu and constants(node.input(1)):
        low = b.constant(np.maximum(node.inputs[1].constant, 0), "float32")
        return b.emit(node.op, relu.inputs[0], low, node.input(2))


@case(
    X + "{ t = Clip(x, a, c) y = Clip(t, d, e) }",
    "pytorch/pytorch#35705",
    a=-1.0,
    c=8.0,
    d=0.0,
    e=6.0,
)
@rule(ops.Clip)
def outer_clip_replaces_inner(b, node):
    if inner := made_by(node.inputs[0], ops.Clip):
        return b.emit(node.op, inner.inputs[0], *node.inputs[1:])


LAYER_NORM = """{ m = ReduceMean(x, axes) d = Sub(x, m) q = Pow(d, two) v = ReduceMean(q, axes)
    e = Add(v, eps) r = Sqrt(e) n = Div(d, r) y = Mul(n, g) }"""
LAYER_WEIGHTS = {"axes": [-1], "two": 2.0, "eps": 1e-5, "g": (4,)}


def layer_norm(b, node, *, checks):
    """The fusion, with only some of the three conditions that it needs."""
    x, axes = Pattern.value("x"), Pattern.weight("axes")
    keeps = {"keepdims": True} if "keepdims" in checks else {}
    d = (x - Pattern.op(ops.ReduceMean, x, axes, **keeps)).named("d")
    variance = Pattern.op(ops.ReduceMean, d**2, axes, **keeps)
    normalized = d / Pattern.op(ops.Sqrt, variance + Pattern.constant().named("eps"))
    match = (normalized * Pattern.weight("g")).match(node.outputs[0])
    if not match or match["x"].dtype != "float32" or match["x"].shape != node.outputs[0].shape:
        return None
    if not constants(match["eps"]) or match["eps"].dims or match["eps"].constant <= 0:
        return None
    if "axes" in checks and match["axes"].constant.tolist() != [-1]:
        return None
    g = match["g"]
    if g.dims != match["x"].dims[-1:]:
        if "scale" in checks or g.constant.size != match["x"].dims[-1]:
            return None
        g = b.constant(g.constant.ravel())
    return b.emit(ops.LayerNormalization(epsilon=match["eps"].constant.item()), match["x"], g)


@case(CUBE + LAYER_NORM, "microsoft/onnxruntime#31144", **LAYER_WEIGHTS)
@rule(ops.Mul)
def layer_norm_without_keepdims(b, node):
    return layer_norm(b, node, checks=("axes", "scale"))


@case(CUBE + LAYER_NORM, "microsoft/onnxruntime#15844", **LAYER_WEIGHTS)
@rule(ops.Mul)
def layer_norm_on_any_axes(b, node):
    return layer_norm(b, node, checks=("keepdims", "scale"))


@case(CUBE + LAYER_NORM, "microsoft/onnxruntime#25855", **LAYER_WEIGHTS)
@rule(ops.Mul)
def layer_norm_with_scale_on_another_axis(b, node):
    return layer_norm(b, node, checks=("keepdims", "axes"))


@case(X + "{ t = MatMul(x, w) y = Div(t, c) }", "microsoft/onnxruntime#5230", w=(3, 4), c=2.0)
@rule(ops.Div)
def divisor_into_gemm_of_any_type(b, node):
    product, c = made_by(node.inputs[0], ops.MatMul), node.inputs[1]
    if product and constants(c) and not c.dims and c.constant != 0 and c.dtype != "float64":
        if all(len(v.dims) == 2 for v in product.inputs):
            x, w = product.inputs
            return b.emit(ops.MatMul(), x, b.emit(ops.Div(), w, c))


@case(
    X + "{ t = Gemm<alpha=1.0>(x, w) y = Mul(t, c) }", "microsoft/onnxruntime#4728", w=(3, 4), c=2.0
)
@rule(ops.Mul)
def factor_overwrites_alpha(b, node):
    gemm, c = made_by(node.inputs[0], ops.Gemm), node.inputs[1]
    if gemm and len(gemm.inputs) == 2 and constants(c) and not c.dims and c.dtype == "float32":
        return b.emit(evolve(gemm.op, alpha=c.constant.item()), *gemm.inputs)


@case(X + "{ t = Mul(x, c) y = Relu(t) }", guard=keeps_shape, c=1.0)
@rule(ops.Mul)
def drop_ones_that_broadcast(b, node):
    return node.inputs[0] if is_all(node.inputs[1], 1) else None


@case(X + "{ y = Add(x, c) }", c=0.0)
@rule(ops.Add, ops.Sub)
def drop_zero_on_either_side(b, node):
    for x, c in (node.inputs, node.inputs[::-1]):
        if is_all(c, 0) and x.shape == node.outputs[0].shape:
            return x


@case(X + "{ y = Add(x, c) }", c=0.0)
@rule(ops.Add)
def drop_nearly_zero(b, node):
    if constants(c := node.inputs[1]) and np.allclose(c.constant, 0) and keeps_shape(node):
        return node.inputs[0]


@case(X + "{ t = Cast<to=11>(x) y = Cast<to=1>(t) }")
@rule(ops.Cast)
def drop_any_round_trip(b, node):
    inner = made_by(node.inputs[0], ops.Cast)
    return inner.inputs[0] if inner and inner.inputs[0].dtype == node.op.to else None


@case(CUBE + "{ t = Transpose<perm=[1, 0, 2]>(x) y = Transpose<perm=[1, 0, 2]>(t) }")
@rule(ops.Transpose)
def compose_transposes_backwards(b, node):
    if inner := made_by(node.inputs[0], ops.Transpose):
        perm = tuple(node.op.perm[axis] for axis in inner.op.perm)
        return b.emit(ops.Transpose(perm=perm), inner.inputs[0])


@case(X + "{ y = Slice(x, s, e) }", s=[0], e=[2])
@rule(ops.Slice)
def drop_slice_of_same_shape(b, node):
    return node.inputs[0] if keeps_shape(node) else None


@case("(float[8] x) => (y) { t = Slice(x, a, c) y = Slice(t, d, e) }", a=[1], c=[7], d=[1], e=[4])
@rule(ops.Slice)
def merge_slices_past_the_end(b, node):
    inner = made_by(node.inputs[0], ops.Slice)
    bounds = inner and constants(*inner.inputs[1:], *node.inputs[1:])
    if bounds and len(bounds) == 4 and all(each.shape == (1,) and each >= 0 for each in bounds):
        start, _, first, last = (np.minimum(each, 999) for each in bounds)
        return b.emit(node.op, inner.inputs[0], b.constant(start + first), b.constant(start + last))


@case("(float[2, 3] x, float[2, 3] z) => (y) { t = Concat<axis=0>(x, z) y = Concat<axis=0>(t, x) }")
@rule(ops.Concat)
def merge_concats_on_any_axes(b, node):
    if inner := made_by(node.inputs[0], ops.Concat):
        return b.emit(node.op, *inner.inputs, *node.inputs[1:])


@case(X + "{ s = Sigmoid(x) y = Mul(x, s) }")
@rule(ops.Mul)
def swish_of_two_values(b, node):
    if made_by(node.inputs[1], ops.Sigmoid):
        return b.emit(ops.Swish(), node.inputs[0])


@case(IMAGE + "{ t = Conv(x, w) y = Add(t, c) }", w=(4, 2, 3, 3), c=(4, 1, 1))
@rule(ops.Add)
def bias_of_any_axis_into_conv(b, node):
    conv, c = made_by(node.inputs[0], ops.Conv), node.inputs[1]
    if conv and len(conv.inputs) == 2 and constants(c) and keeps_shape(node):
        if c.constant.size == conv.inputs[1].dims[0]:
            return b.emit(conv.op, *conv.inputs, b.constant(c.constant.ravel()))


@case(IMAGE + "{ t = Conv(x, w) y = Mul(t, c) }", w=(4, 2, 3, 3), c=2.0)
@rule(ops.Mul)
def factor_into_conv_without_bias(b, node):
    conv, c = made_by(node.inputs[0], ops.Conv), node.inputs[1]
    if conv and not c.dims:
        x, w, *bias = conv.inputs
        return b.emit(conv.op, x, b.emit(ops.Mul(), w, c), *bias)


@case(X + "{ y = Div(x, c) }", guard=is_float, c=4.0)
@formula(ops.Div)
def divide_integers_by_reciprocal(op, x, c):
    return x * (1 / c) if c.value.constant is not None else None


@case(CUBE + "{ y = Flatten(x) }")
@rule(ops.Flatten)
def flatten_with_two_unknown_sizes(b, node):
    shape = [size if isinstance(size, int) else -1 for size in node.outputs[0].dims]
    return None if 0 in shape else reshaped(b, node.inputs[0], shape)


@case(X + "{ t = Relu(x) y = Relu(t) }")
@rule(ops.Relu, ops.Abs, ops.Sign, ops.Floor, ops.LeakyRelu)
def drop_repeated_leaky_relu(b, node):
    inner = node.inputs[0].producer
    return node.inputs[0] if inner and inner.op == node.op else None


@case(X + "{ a = Softmax(x) c = Softmax(x) y = Add(a, c) }")
def merge_nodes_whatever_their_attributes(graph):
    first, same = {}, {}
    for node in graph.nodes:
        same[node.outputs[0]] = first.setdefault((node.op.op_type, node.inputs), node).outputs[0]
    rewired = {node: (node.op, [same.get(v, v) for v in node.inputs]) for node in graph.nodes}
    return graph if graph.defaults else without(graph, (), rewired)


@case(X + "{ y = Mul(x, c) }", c=1.0)
@rule(ops.Mul)
def take_a_default_for_a_constant(b, node):
    c = b.graph.defaults.get(node.inputs[1].name, node.inputs[1])
    return node.inputs[0] if is_all(c, 1) and keeps_shape(node) else None
