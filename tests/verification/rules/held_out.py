"""Wrong rules that were written after the search was finished. None is modelled on a report.

On its first run it found all but `padded_pool_as_global`, which led to `idioms._window`.
"""

import numpy as np

from irfront import formula, ops, rule, shapes
from tests.verification.rules.cases import (
    collector,
    constants,
    made_by,
    reshaped,
)
from tests.verification.rules.wrong import CUBE, IMAGE, X

CASES = []
case = collector(CASES)


@case("(float[1, 3, 1, 4] x) => (y) { t = Squeeze(x, a) y = Squeeze(t, c) }", a=[2], c=[0])
@rule(ops.Squeeze)
def merge_squeezes_without_shifting_axes(b, node):
    inner = made_by(node.inputs[0], ops.Squeeze)
    if inner and (axes := constants(inner.input(1), node.input(1))):
        if all(each.ndim == 1 and each.size and each.min() >= 0 for each in axes):
            return b.emit(node.op, inner.inputs[0], b.constant(np.union1d(*axes)))


@case(CUBE + "{ t = Unsqueeze(x, a) y = Squeeze(t, c) }", a=[0], c=[0])
@rule(ops.Squeeze)
def cancel_squeeze_of_as_many_axes(b, node):
    inner = made_by(node.inputs[0], ops.Unsqueeze)
    if inner and (axes := constants(inner.inputs[1], node.input(1))):
        return inner.inputs[0] if axes[0].size == axes[1].size else None


@case(CUBE + "{ t = ReduceSum(x, a) y = ReduceSum(t, c) }", a=[1], c=[2])
@rule(ops.ReduceSum)
def merge_sums_that_drop_axes(b, node):
    inner = made_by(node.inputs[0], ops.ReduceSum)
    if inner and inner.op == node.op and (axes := constants(inner.input(1), node.input(1))):
        if all(each.size and each.min() >= 0 for each in axes):
            return b.emit(node.op, inner.inputs[0], b.constant(np.union1d(*axes)))


@case(X + "{ t = Mul(x, c) y = ReduceMax(t, a) }", c=2.0, a=[1])
@rule(ops.ReduceMax)
def move_negative_factor_past_maximum(b, node):
    product = made_by(node.inputs[0], ops.Mul)
    if product and constants(c := product.inputs[1]) and not c.dims and c.dtype == "float32":
        if shapes.is_static(node.inputs[0].dims) and all(node.inputs[0].dims):
            return b.emit(ops.Mul(), b.emit(node.op, product.inputs[0], *node.inputs[1:]), c)


@case(X + "{ t = Softmax(x) y = ArgMax<axis=1>(t) }")
@rule(ops.ArgMax)
def drop_softmax_on_another_axis(b, node):
    if softmax := made_by(node.inputs[0], ops.Softmax):
        if softmax.inputs[0].dtype == "float32":
            return b.emit(node.op, softmax.inputs[0])


@case(CUBE + "{ y = Gather(x, i) }", i=[1])
@rule(ops.Gather)
def gather_last_as_slice(b, node):
    x, index = node.inputs
    if constants(index) and index.dims == (1,):
        bounds = (index.constant, index.constant + 1, [node.op.axis])
        return b.emit(ops.Slice(), x, *(b.constant(each, "int64") for each in bounds))


@case("(float[1, 3] x) => (y) { y = Tile(x, r) }", r=[4, 1])
@rule(ops.Tile)
def tile_as_expand(b, node):
    if constants(node.inputs[1]) and shapes.is_static(shape := node.outputs[0].dims):
        return b.emit(ops.Expand(), node.inputs[0], b.constant(shape, "int64"))


@case("(float[4, 4] x) => (y) { a, c = Split<num_outputs=2>(x) y = Concat<axis=0>(a, c) }")
@rule(ops.Concat)
def cancel_split_in_any_order(b, node):
    split = made_by(node.inputs[0], ops.Split)
    if split and split.op.axis == node.op.axis and len(node.inputs) == len(split.outputs):
        return split.inputs[0] if set(node.inputs) == set(split.outputs) else None


@case(IMAGE + "{ y = Conv(x, w) }", w=(4, 2, 1, 1))
@formula(ops.Conv)
def strided_pointwise_conv_as_matmul(op, x, w, bias=None):
    if bias is None and x.rank == 4 and w.shape[2:] == (1, 1) and op.group == 1:
        if op.pads == (0, 0, 0, 0):
            product = x.transpose(0, 2, 3, 1) @ w.squeeze(2, 3).transpose(1, 0)
            return product.transpose(0, 3, 1, 2)


@case(IMAGE + "{ y = AveragePool<kernel_shape=[6, 6]>(x) }")
@rule(ops.AveragePool)
def padded_pool_as_global(b, node):
    x, y = node.inputs[0], node.outputs[0]
    if node.op.kernel_shape == x.dims[2:] and all(size == 1 for size in y.dims[2:]):
        return b.emit(ops.GlobalAveragePool(), x)


@case(IMAGE + "{ t = Add(x, c) y = Conv(t, w) }", c=0.5, w=(4, 2, 3, 3))
@rule(ops.Conv)
def shift_into_padded_conv(b, node):
    add, w = made_by(node.inputs[0], ops.Add), node.inputs[1]
    if add and len(node.inputs) == 2 and constants(w, c := add.inputs[1]) and not c.dims:
        bias = w.constant.sum(tuple(range(1, len(w.dims)))) * c.constant
        return b.emit(node.op, add.inputs[0], w, b.constant(bias, w.dtype))


@case("(float[2, 3] x, float[2, 3] z) => (y) { a = Transpose(x) c = Transpose(z) y = Add(a, c) }")
@rule(ops.Add)
def sink_transposes_of_different_order(b, node):
    first, second = (made_by(each, ops.Transpose) for each in node.inputs)
    if first and second and first.inputs[0].shape == second.inputs[0].shape:
        return b.emit(first.op, b.emit(node.op, first.inputs[0], second.inputs[0]))


@case("(float[2, 3, 4] x, float[4, 5] z) => (y) { y = MatMul(x, z) }")
@rule(ops.MatMul)
def fold_batch_of_a_vector_product(b, node):
    x, z = node.inputs
    if len(x.dims) == 3 and len(z.dims) < 3 and shapes.is_static(sizes := (*x.dims, *z.dims)):
        if all(sizes):
            product = b.emit(node.op, reshaped(b, x, [-1, x.dims[-1]]), z)
            return reshaped(b, product, [*x.dims[:2], -1])


@case(
    X + "{ q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = QuantizeLinear(d, s, z) }",
    s=0.5,
    z=np.uint8(3),
)
@rule(ops.QuantizeLinear)
def cancel_requantization_with_other_zero_point(b, node):
    inner = made_by(node.inputs[0], ops.DequantizeLinear)
    if inner and inner.inputs[0].type == node.outputs[0].type and not node.inputs[1].dims:
        if (scales := constants(inner.inputs[1], node.inputs[1])) and np.array_equal(*scales):
            if 0.01 < scales[0] < 100 and scales[0].dtype == "float32":
                return inner.inputs[0]


@case(X + "{ t = Pad(x, a) y = Pad(t, c) }", a=[0, 1, 0, 1], c=[1, 0, 1, 0])
@rule(ops.Pad)
def merge_crop_and_pad(b, node):
    inner = made_by(node.inputs[0], ops.Pad)
    if inner and inner.op.mode == node.op.mode == "constant":
        if len(inner.inputs) == len(node.inputs) == 2:
            if pads := constants(inner.inputs[1], node.inputs[1]):
                return b.emit(node.op, inner.inputs[0], b.constant(np.add(*pads)))
