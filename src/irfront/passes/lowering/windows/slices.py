"""Windows as strided slices: each tap of a kernel is one slice of the padded input."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np
from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.nn.convolution import Convolution
from irfront.ops.nn.pooling import Pool
from irfront.ops.terms.idioms import positions_along
from irfront.ops.windows.geometry import Axis
from irfront.passes.lowering.windows.integer_means import exact_mean
from irfront.passes.lowering.windows.padding import axes_of, divisors, lowest, padded

Maps: TypeAlias = list[ir.Term]
"""Tensors of one shape, which are sliced together."""
Combine: TypeAlias = Callable[[Maps, Maps], Maps]
"""An associative function of an earlier tap and a later one."""

_FEW_TAPS = 8
_MOST_TAPS = 1024


def mean_by_slices(op: ops.AveragePool, x: ir.Term) -> ir.Term:
    """An AveragePool of any element type."""
    axes = axes_of(op, x)
    counts = divisors(op, x, axes)
    if x.dtype in ir.INTEGERS:
        bits = 32 if math.prod(op.kernel_shape) < 2**30 else 16
        return exact_mean(x, lambda digit: sum_by_slices(op, digit), counts, digit_bits=bits)
    sums = sum_by_slices(op, x.widen())
    return (sums / counts.cast(sums.dtype)).cast(x.dtype)


def sum_by_slices(op: Pool, x: ir.Term) -> ir.Term:
    """The sum of each of the pool's windows."""
    axes = axes_of(op, x)
    return _fold([padded(op, x, axes)], axes, lambda a, b: [a[0] + b[0]])[0]


def max_by_slices(op: ops.MaxPool, x: ir.Term, outputs: int) -> list[ir.Term]:
    """A MaxPool of any element type, with its indices if it has two outputs."""
    axes = axes_of(op, x)
    values = padded(op, x, axes, lowest(x.dtype))
    if outputs < 2:
        return _fold([values], axes, lambda a, b: [a[0].maximum(b[0])])
    indices = padded(op, _indices(op, x), axes, np.int64(-1))
    return _fold([values, indices], axes, _first_maximum)


def convolve_by_slices(op: Convolution, x: ir.Term, w: ir.Term) -> ir.Term:
    """A convolution without bias, as one matrix product with the stacked taps."""
    axes = axes_of(op, x, w)
    kernel = [axis.kernel for axis in axes]
    if not symbolic.is_static(kernel) or max(kernel) > _MOST_TAPS:
        raise NotApplicable(f"its kernel {kernel} is not a fixed number of slices")
    columns, first = padded(op, x, axes), 2
    if max(kernel) > 1:
        columns, first = columns.unsqueeze(2), 3
    for index, axis in reversed(list(enumerate(axes, start=first))):
        columns = ir.concat([_tap(columns, axis, index, j) for j in range(axis.kernel)], axis=2)
    batch, filters, counts = x.shape[0], w.shape[0], columns.shape[first:]
    groups, depth = (op.group,) if op.group > 1 else (), w.shape[1] * math.prod(kernel)
    weights = w.reshape((*groups, filters // op.group, depth))
    products = weights @ columns.reshape((batch, *groups, depth, symbolic.product(counts)))
    return products.reshape((batch, filters, *counts))


def _fold(maps: Maps, axes: Sequence[Axis], combine: Combine) -> Maps:
    """Combine the taps of each window in row-major order."""
    for index, axis in reversed(list(enumerate(axes, start=2))):
        maps = _fold_axis(maps, axis, index, combine)
    return maps


def _fold_axis(maps: Maps, axis: Axis, index: int, combine: Combine) -> Maps:
    def tap(j: int) -> Maps:
        return [_tap(x, axis, index, j) for x in maps]

    if axis.kernel <= _FEW_TAPS:
        return reduce(combine, map(tap, range(axis.kernel)))
    # Combining all neighbours first halves the kernel, so that a long one costs few nodes.
    half, odd = divmod(axis.kernel, 2)
    even = [x.slice(index, None, -axis.dilation) for x in maps] if odd else maps
    pairs = _fold_axis(even, evolve(axis, kernel=2, stride=1), index, combine)
    folded = _fold_axis(
        pairs, evolve(axis, kernel=half, dilation=2 * axis.dilation), index, combine
    )
    return combine(folded, tap(axis.kernel - 1)) if odd else folded


def _tap(x: ir.Term, axis: Axis, index: int, tap: int) -> ir.Term:
    """What one tap of each window reads from `x`, which is padded already."""
    if axis.kernel == axis.stride == 1:
        return x
    stop = (tap + 1 - axis.kernel) * axis.dilation
    return x.slice(index, tap * axis.dilation, stop or None, axis.stride)


def _first_maximum(earlier: Maps, later: Maps) -> Maps:
    (a, a_index), (b, b_index) = earlier, later
    beaten = a < b
    if a.dtype not in ir.INTEGERS:
        beaten = beaten | (a.equals(a) & ~b.equals(b))
    return [a.maximum(b), (beaten | (a_index < 0)).where(b_index, a_index)]


def _indices(op: ops.MaxPool, x: ir.Term) -> ir.Term:
    """The index that MaxPool gives to each element of `x`."""
    spatial = range(x.rank - 1, 1, -1) if op.storage_order else range(2, x.rank)
    positions = [positions_along(x, axis) for axis in range(x.rank)]
    indices = positions[0]
    for axis in (1, *spatial):
        indices = indices * x.shape[axis] + positions[axis]
    return indices
