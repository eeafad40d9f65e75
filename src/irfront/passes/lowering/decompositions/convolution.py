"""Convolutions in terms of plainer ones and of matrix products."""

import math

import numpy as np
from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.ops.nn.convolution import Convolution, activated, with_history
from irfront.ops.terms.convolutions import as_conv, per_channel
from irfront.passes.lowering.windows.padding import (
    axes_of,
    in_two_dimensions,
    is_padded,
    padded,
    with_pads,
)
from irfront.passes.lowering.windows.slices import convolve_by_slices
from irfront.passes.rewriter.rewriting import Rewriter
from irfront.passes.rewriter.rules import formula, if_operator_is_kept

_EXACT_FLOAT32_DEPTH = 2**24 // 255**2
"""float32 holds any sum of this many products of bytes."""
_MOST_CONVS = 2**14
"""How many plainer convolutions one may become."""


@formula(ops.Conv)
def conv_by_groups(op: ops.Conv, *operands: ir.Term, b: Rewriter) -> ir.Term | None:
    """A Conv for each group. There may be thousands, so the backend is asked about one first."""
    if not 1 < op.group <= _MOST_CONVS:
        return None
    plain, axes = evolve(op, group=1), (1, 0, 0)
    scratch = ir.Builder(parent=b)
    samples = [_share(scratch, x, axis, op.group) for x, axis in zip(operands, axes, strict=False)]
    if not b.accepts(scratch.make_node(plain, tuple(samples))):
        return None
    shares = [
        x.apply_many(ops.Split(axis=axis, num_outputs=op.group), outputs=op.group)
        for x, axis in zip(operands, axes, strict=False)
    ]
    return ir.concat([x.apply(plain, *rest) for x, *rest in zip(*shares, strict=True)], axis=1)


def _share(b: ir.Builder, whole: ir.Term, axis: int, count: int) -> ir.Value:
    """A value like one of `count` equal parts of `whole`."""
    shape = [size // count if k == axis else size for k, size in enumerate(whole.shape)]
    if whole.value.data is not None and symbolic.is_static(shape):
        return b.constant(np.zeros(shape, whole.dtype), name=whole.value.name)
    return b.input(whole.value.name, ir.TensorType(whole.dtype, shape))


@if_operator_is_kept
@formula(ops.Conv)
def conv_without_dilation(
    op: ops.Conv, x: ir.Term, w: ir.Term, bias: ir.Term | None = None
) -> ir.Term | None:
    """The sum of a Conv for each tap of the dilated axes.

    Zeros between the taps would be simpler, but they turn an infinite neighbor into NaN.
    """
    steps = {axis: step for axis, step in enumerate(op.dilations or (), start=2) if step > 1}
    taps = [w.shape[axis] for axis in steps]
    if not (steps and symbolic.is_static(taps) and math.prod(taps) <= _MOST_CONVS):
        return None
    if math.prod(taps) > 1:
        x, op = padded(op, x, axes_of(op, x, w)), with_pads(op, None)
    pairs = [(x, w)]
    for (axis, step), count in zip(steps.items(), taps, strict=True):
        if count > 1:
            pairs = [
                (x.slice(axis, k * step, (k + 1 - count) * step or None), w.slice(axis, k, k + 1))
                for x, w in pairs
                for k in range(count)
            ]
    plain = evolve(op, dilations=None, kernel_shape=None)
    first, *rest = (x.apply(plain, w, None if k else bias) for k, (x, w) in enumerate(pairs))
    return sum((y.widen() for y in rest), first.widen()).cast(x.dtype) if rest else first


@if_operator_is_kept
@formula(ops.Conv, ops.ConvTranspose)
def conv_in_two_dimensions(
    op: Convolution, x: ir.Term, w: ir.Term, bias: ir.Term | None = None
) -> ir.Term | None:
    if x.rank != 3:
        return None
    return x.unsqueeze(2).apply(in_two_dimensions(op), w.unsqueeze(2), bias).squeeze(2)


@if_operator_is_kept
@formula(ops.Conv)
def conv_without_padding(
    op: ops.Conv, x: ir.Term, w: ir.Term, bias: ir.Term | None = None
) -> ir.Term | None:
    axes = axes_of(op, x, w)
    return padded(op, x, axes).apply(with_pads(op, None), w, bias) if is_padded(op, axes) else None


@if_operator_is_kept
@formula(ops.Conv, ops.ConvTranspose)
def conv_without_bias(
    op: Convolution, x: ir.Term, w: ir.Term, bias: ir.Term | None = None
) -> ir.Term | None:
    return None if bias is None else x.apply(op, w) + per_channel(bias, x.rank - 1)


@formula(ops.Conv)
def conv_as_matmul(op: ops.Conv, x: ir.Term, w: ir.Term, bias: ir.Term | None = None) -> ir.Term:
    y = convolve_by_slices(op, x, w)
    return y if bias is None else y + per_channel(bias, x.rank - 1)


@formula(ops.ConvInteger)
def conv_integer_in_float32(op: ops.ConvInteger, *inputs: ir.Term) -> ir.Term | None:
    """Only where no sum can be too large for float32 to hold exactly."""
    if not symbolic.is_at_most(symbolic.product(inputs[1].shape[1:]), _EXACT_FLOAT32_DEPTH):
        return None
    x, w = _centred(ir.FLOAT32, *inputs)
    return x.apply(as_conv(op), w).cast(ir.INT32)


@formula(ops.ConvInteger)
def conv_integer_as_matmul(op: ops.ConvInteger, *inputs: ir.Term) -> ir.Term:
    return convolve_by_slices(op, *_centred(ir.INT32, *inputs))


@formula(ops.ConvInteger)
def conv_integer_in_float64(op: ops.ConvInteger, *inputs: ir.Term) -> ir.Term:
    """Always exact, but few runtimes convolve in float64."""
    x, w = _centred(ir.FLOAT64, *inputs)
    return x.apply(as_conv(op), w).cast(ir.INT64).cast(ir.INT32)


@formula(ops.CausalConvWithState)
def causal_conv_as_matmul(
    op: ops.CausalConvWithState,
    x: ir.Term,
    w: ir.Term,
    bias: ir.Term | None = None,
    past_state: ir.Term | None = None,
) -> list[ir.Term]:
    samples, length = with_history(op, x, w, past_state), x.shape[2]
    positions = x.arange(w.shape[2]).unsqueeze(1) * op.dilation + x.arange(length)
    y = (w.widen() @ samples.widen().gather(positions, axis=2)).squeeze(2)
    if bias is not None:
        y = y + per_channel(bias.widen(), 2)
    return [activated(op, y).cast(x.dtype), samples.slice(2, length, None)]


def _centred(
    dtype: ir.DType,
    x: ir.Term,
    w: ir.Term,
    x_zero_point: ir.Term | None = None,
    w_zero_point: ir.Term | None = None,
) -> tuple[ir.Term, ir.Term]:
    x, w = x.cast(dtype), w.cast(dtype)
    if x_zero_point is not None:
        x = x - x_zero_point.reshape(()).cast(dtype)
    if w_zero_point is not None:
        w = w - per_channel(w_zero_point.cast(dtype), w.rank)
    return x, w
