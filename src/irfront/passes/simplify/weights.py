"""Moves constant per-channel arithmetic, and zero padding, into the convolution beside it."""

import numpy as np
from attrs import evolve

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.passes.matching import is_filled_with, producer, reads_constant
from irfront.passes.rewriter.rules import formula, only_if, rule

_SMALL_COPY = 2**16


@formula(ops.BatchNormalization)
def batch_norm_into_conv(
    op: ops.BatchNormalization, x: ir.Term, *parameters: ir.Term, b: ir.Builder
) -> ir.Term | None:
    conv = _foldable_convolution(b, x.value)
    if op.training_mode or not producer(x.value, ops.Conv, ops.ConvTranspose):
        return None
    if b.is_shared(x.value):
        raise NotApplicable("something else reads the result of the convolution")
    if not conv or not all(term.value.data for term in parameters):
        raise NotApplicable("its parameters or those of the convolution are not constant")
    wide = ir.FLOAT64 if x.dtype == ir.FLOAT64 else ir.FLOAT32
    scale, shift, mean, variance = (term.cast(wide) for term in parameters)
    factor = scale / (variance + op.epsilon).sqrt()
    return _scaled(b, conv, factor, shift - mean * factor)


@only_if(reads_constant)
@rule(ops.Add, ops.Mul)
def channel_arithmetic_into_conv(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    for x, operand in (node.inputs, node.inputs[::-1]):
        conv = _foldable_convolution(b, x)
        if conv and operand.data is not None and _is_per_channel(operand, x):
            vector = ir.Term(b, operand).reshape([operand.data.size]).widen().expand(x.dims[1:2])
            factor, shift = (vector, None) if isinstance(node.op, ops.Mul) else (None, vector)
            return _scaled(b, conv, factor, shift).value
    return None


@rule(ops.Conv)
def zero_padding_into_conv(b: ir.Builder, node: ir.Node[ops.Conv]) -> ir.Value | None:
    pad = producer(node.inputs[0], ops.Pad)
    if not pad or pad.op.mode != "constant" or pad.input(3) or pad.inputs[1].known is None:
        return None
    fill, pads = pad.input(2), pad.inputs[1].known.reshape(2, -1)
    if (fill and not is_filled_with(fill, 0)) or pads[:, :2].any() or (pads < 0).any():
        return None
    if node.op.auto_pad != "NOTSET" or node.op.pads is None:
        return None
    op = evolve(node.op, pads=tuple(node.op.pads + pads[:, 2:].ravel()))
    return b.emit(op, pad.inputs[0], *node.inputs[1:])


def _foldable_convolution(b: ir.Builder, x: ir.Value) -> ir.Node | None:
    """The convolution that computes `x`, if its constant parameters may be changed."""
    conv = producer(x, ops.Conv, ops.ConvTranspose)
    if conv is None or b.is_shared(x) or not all(value.data for value in conv.inputs[1:]):
        return None
    return conv


def _scaled(b: ir.Builder, conv: ir.Node, factor: ir.Term | None, shift: ir.Term | None) -> ir.Term:
    """`conv * factor + shift`, for vectors with an element for each output channel."""
    x, weights, *rest = (ir.Term(b, value) for value in conv.inputs)
    bias = rest[0].widen() if rest else None
    if factor is not None:
        stored = weights.value.data
        if b.is_shared(weights.value) and stored is not None and stored.nbytes > _SMALL_COPY:
            raise NotApplicable("the weights are shared, so the file would grow")
        scaled = _scaled_weights(conv, weights.widen(), factor)
        if x.dtype == ir.FLOAT16 and _has_underflowed(_channel_maxima(conv, scaled)):
            raise NotApplicable("the scaled weights would be too small for float16")
        weights = scaled.cast(x.dtype)
        bias = None if bias is None else bias * factor
    if shift is not None:
        bias = shift if bias is None else bias + shift
    bias = None if bias is None else bias.cast(x.dtype)
    if any(map(_has_overflowed, (factor, weights, bias))):
        raise NotApplicable("the new weights would not be finite")
    return x.apply(conv.op, weights, bias)


def _has_overflowed(term: ir.Term | None) -> bool:
    """Whether a constant is not finite. External weights are read only if they are float16."""
    data = None if term is None else term.value.data
    if data is None or not (isinstance(data, ir.ArrayData) or data.dtype == ir.FLOAT16):
        return False
    return not np.isfinite(data.peek()).all()


def _has_underflowed(maxima: ir.Array) -> bool:
    """Whether some channel's largest weight is subnormal, so that all its weights lost digits."""
    return bool(np.any((maxima > 0) & (maxima < np.finfo(ir.FLOAT16).smallest_normal)))


def _channel_maxima(conv: ir.Node, weights: ir.Term) -> ir.Array:
    """The largest magnitude among the weights of each output channel."""
    if weights.value.data is None:
        raise NotApplicable("the scaled weights are not a constant")
    array = np.abs(weights.value.data.peek())
    maxima: ir.Array = array.max(axis=tuple(range(2, array.ndim)), initial=0)
    if isinstance(conv.op, ops.ConvTranspose):
        maxima = np.stack(np.split(maxima, conv.op.group))
    return np.asarray(maxima.max(axis=1, initial=0))


def _scaled_weights(conv: ir.Node, weights: ir.Term, factor: ir.Term) -> ir.Term:
    ones = [1] * (weights.rank - 2)
    if isinstance(conv.op, ops.ConvTranspose):
        channels, per_group, *kernel = weights.shape
        groups = conv.op.group
        grouped = weights.reshape([groups, channels // groups, per_group, *kernel])
        return (grouped * factor.reshape([groups, 1, per_group, *ones])).reshape(weights.shape)
    return weights * factor.reshape([*factor.shape, 1, *ones])


def _is_per_channel(operand: ir.Value, x: ir.Value) -> bool:
    if len(operand.dims) > len(x.dims):
        return False
    batch, channels, *spatial = (1,) * (len(x.dims) - len(operand.dims)) + operand.dims
    return channels in (1, x.dims[1]) and all(size == 1 for size in (batch, *spatial))
