"""Convolutions in terms of plainer ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.terms.idioms import flipped
from irfront.ops.windows.geometry import Axis

if TYPE_CHECKING:
    from irfront.ops.nn.convolution import Convolution


def as_conv(op: Convolution, cls: Callable[..., ir.Op] | None = None) -> ir.Op:
    """Another kind of convolution with the same windows and groups."""
    return (cls or ops.Conv)(
        kernel_shape=op.kernel_shape,
        strides=op.strides,
        dilations=op.dilations,
        pads=op.pads,
        auto_pad=op.auto_pad,
        group=op.group,
    )


def per_channel(vector: ir.Term, rank: int) -> ir.Term:
    """A scalar or a vector, laid along the first of `rank` axes."""
    return (
        vector.reshape((symbolic.product(vector.shape), *[1] * (rank - 1)))
        if vector.rank
        else vector
    )


def transposed_by_conv(
    op: ops.ConvTranspose, x: ir.Term, w: ir.Term, *operands: ir.Term | None
) -> ir.Term:
    """A ConvTranspose as a Conv with mirrored weights, over the input spread out with zeros.

    `operands` are the bias, or for integers the two zero points.
    """
    axes = op.axes(x.shape[2:], op.kernel_shape or w.shape[2:])
    if not symbolic.is_static(axis.kernel for axis in axes):
        raise NotApplicable("the shape of its kernel is symbolic")
    begins, ends = zip(*map(_conv_pads, axes), strict=True)
    cls, zero = (ops.ConvInteger, operands[0]) if x.dtype in ir.INTEGERS else (ops.Conv, None)
    conv = cls(dilations=op.dilations, pads=begins + ends, group=op.group)
    y = _spread(x, axes, zero).apply(conv, _mirrored(w, op.group), *operands)
    for index, (axis, begin) in enumerate(zip(axes, begins, strict=True), start=2):
        start = symbolic.simplified(begin + axis.begin + 1 - axis.extent)
        excess = symbolic.simplified(y.shape[index] - start - axis.size)
        if start != 0 or excess != 0:
            stop = (-excess or None) if isinstance(excess, int) else start + axis.size
            y = y.slice(index, start, stop)
    return y


def _conv_pads(axis: Axis) -> tuple[int, int]:
    """Pads with which the Conv computes at least the wanted positions."""
    margins: Sequence[symbolic.Size] = (
        symbolic.simplified(axis.extent - 1 - axis.begin),
        symbolic.simplified(axis.size + axis.begin - axis.count * axis.stride),
    )
    if symbolic.is_static(margins):
        return max(margins[0], 0), max(margins[1], 0)
    return axis.extent - 1, axis.extent - 1 + axis.dilation


def _spread(x: ir.Term, axes: Sequence[Axis], zero: ir.Term | None) -> ir.Term:
    """`x` with `stride - 1` zeros after each position."""
    if all(axis.stride == 1 for axis in axes):
        return x
    gaps = [gap for axis in axes for gap in (0, axis.stride - 1)]
    cells = x.unsqueeze(*range(3, 2 + len(gaps), 2)).pad([0] * (2 + len(gaps)), (0, 0, *gaps), zero)
    if not symbolic.is_static(x.shape[2:]):
        return cells.reshape(x.shape_term() * np.array([1, 1, *(axis.stride for axis in axes)]))
    return cells.reshape((*x.shape[:2], *[axis.count * axis.stride for axis in axes]))


def _mirrored(w: ir.Term, groups: int) -> ir.Term:
    """The weights with input and output channels swapped in each group, and each tap mirrored."""
    channels, filters, *kernel = w.shape
    grouped = w.reshape((groups, channels // groups, filters, *kernel))
    w = grouped.move_axis(1, 2).reshape((groups * filters, channels // groups, *kernel))
    for index in range(2, w.rank):
        w = flipped(w, index)
    return w
