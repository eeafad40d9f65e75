"""Recognizes GroupNormalization, as an InstanceNormalization of a tensor with a row per group."""

import numpy as np

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.passes.matching import has_shape, is_filled_with, producer
from irfront.passes.rewriter.rules import rule
from irfront.passes.simplify.layout import reshaped


@rule(ops.Reshape)
def fuse_group_normalization(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Reshape(InstanceNormalization(Reshape(x))) -> GroupNormalization(x)."""
    norm = producer(node.inputs[0], ops.InstanceNormalization)
    grouping = producer(norm.inputs[0], ops.Reshape) if norm else None
    if not (norm and grouping):
        return None
    if b.is_shared(node.inputs[0]):
        raise NotApplicable("something else reads the normalized groups")
    x, result = ir.Term(b, grouping.inputs[0]), node.outputs[0].dims
    batch, groups, *_ = norm.inputs[0].dims
    # Either Reshape may have been merged with a neighbor.
    for shape in (result, x.shape):
        if len(shape) < 3 or groups == 0 or not symbolic.is_equal(shape[0], batch):
            continue
        if isinstance(shape[1], int) and isinstance(groups, int) and shape[1] % groups == 0:
            scale, bias = (_vector(b, each, shape[1] // groups) for each in norm.inputs[1:])
            op = ops.GroupNormalization(groups, norm.op.epsilon, ir.working_dtype(x.dtype))
            return reshaped(reshaped(x, shape).apply(op, scale, bias), result).value
    raise NotApplicable("the rows are not known to be groups of whole channels")


@rule(ops.Mul, ops.Add)
def fuse_channel_scale_and_shift(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    for normalized, operand in (node.inputs, node.inputs[::-1]):
        norm = producer(normalized, ops.GroupNormalization)
        if not norm or b.is_shared(normalized):
            continue
        x, scale, bias = norm.inputs
        _, channels, *spatial = x.dims
        column = (channels, *[1] * len(spatial))
        if not (has_shape(operand, *column) or has_shape(operand, 1, *column)):
            continue
        if isinstance(node.op, ops.Mul) and is_filled_with(scale, 1) and is_filled_with(bias, 0):
            return b.emit(norm.op, x, _vector(b, operand).value, bias)
        if isinstance(node.op, ops.Add) and is_filled_with(bias, 0):
            return b.emit(norm.op, x, scale, _vector(b, operand).value)
    return None


def _vector(b: ir.Builder, value: ir.Value, repeats: int = 1) -> ir.Term:
    """The elements of `value` in a row, each repeated. A constant stays a constant."""
    if (array := value.constant) is not None:
        return ir.Term(b, b.constant(np.repeat(array, repeats)))
    size = symbolic.product(value.dims)
    x = ir.Term(b, value)
    return (x.reshape([size, 1]).expand([repeats]) if repeats > 1 else x).reshape([size * repeats])
