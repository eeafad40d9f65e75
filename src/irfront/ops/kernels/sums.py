"""Fast and accurate sums and maxima for kernels. Each keeps the reduced axes, at size 1.

Axes are counted from the front and in order. The result is always a new array.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from irfront import ir

Axes: TypeAlias = tuple[int, ...]

_SHORT_SUM = 2048
"""The most terms for which a running total in float32 is accurate enough."""
_FEW_ELEMENTS = 1024
"""Arrays up to this size are summed directly, since choosing a method would take longer."""
_SHORT_ROW = 16
"""For rows up to this length, NumPy's overhead for each row exceeds the work."""


def count_over(x: ir.Array, axes: Axes) -> int:
    """How many elements each reduction over `axes` takes in."""
    return math.prod([x.shape[axis] for axis in axes])


def sum_over(x: ir.Array, axes: Axes) -> ir.Array:
    """The sum of float32, float64 or integer elements, in their own type."""
    if x.size <= _FEW_ELEMENTS:
        return np.asarray(np.add.reduce(x, axes, x.dtype, keepdims=True))
    is_short = count_over(x, axes) <= _SHORT_SUM
    if (rows := _as_rows(x, axes)) is not None:
        # einsum is faster, but `sum` adds in pairs, which keeps long rows accurate.
        total = np.einsum("ij->i", rows) if is_short else rows.sum(axis=1, dtype=x.dtype)
        return _kept(total, x, axes)
    accumulator = x.dtype if is_short or x.dtype in ir.INTEGERS else ir.FLOAT64
    return np.asarray(x.sum(axes, accumulator, keepdims=True), x.dtype)


def mean_over(x: ir.Array, axes: Axes) -> ir.Array:
    """The mean of float32 or float64 elements; NaN where there are none."""
    total = sum_over(x, axes)
    total /= count_over(x, axes)
    return total


def sum_of_squares(x: ir.Array, axes: Axes) -> ir.Array:
    """`sum_over(x * x, axes)`, where possible without that temporary."""
    if count_over(x, axes) <= 32 * _SHORT_SUM and (rows := _as_rows(x, axes)) is not None:
        # A dot product in BLAS keeps many running totals, so it stays accurate for longer.
        return _kept(np.vecdot(rows, rows), x, axes)
    return sum_over(np.asarray(x * x), axes)


def max_over(x: ir.Array, axes: Axes) -> ir.Array:
    """The greatest element, or NaN if there is one; the type's lowest value if there are none."""
    return _extreme(np.maximum, x, axes, ir.value_range(x.dtype)[0])


def min_over(x: ir.Array, axes: Axes) -> ir.Array:
    """The least element, or NaN if there is one; the type's highest value if there are none."""
    return _extreme(np.minimum, x, axes, ir.value_range(x.dtype)[1])


def _extreme(choose: np.ufunc, x: ir.Array, axes: Axes, initial: Any) -> ir.Array:
    if count_over(x, axes) <= _SHORT_ROW and (rows := _as_rows(x, axes)) is not None:
        return _kept(choose.reduce(rows.T.copy(), initial=initial), x, axes)
    return np.asarray(choose.reduce(x, axes, keepdims=True, initial=initial))


def _as_rows(x: ir.Array, axes: Axes) -> ir.Array | None:
    """`x` as a matrix with a row for each reduction, if that takes no copy."""
    if not axes or axes[0] != x.ndim - len(axes) or not x.flags.c_contiguous or not x.size:
        return None
    return x.reshape(-1, count_over(x, axes))


def _kept(per_row: ir.Array, x: ir.Array, axes: Axes) -> ir.Array:
    return per_row.reshape(x.shape[: axes[0]] + (1,) * len(axes))
