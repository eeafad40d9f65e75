"""Reductions through sums and maxima, and through pools and products for small targets."""

import numpy as np

from irfront import ops
from irfront.errors import NotApplicable
from irfront.ir.dtypes import BOOL, FLOATS, INT64, INTEGERS, UNSIGNED
from irfront.ops.kernels.sums import Axes
from irfront.ops.math.reductions import Reduction
from irfront.ops.terms.idioms import as_floats
from irfront.ops.terms.term import Term
from irfront.passes.lowering.decompositions.decorators import if_operator_is_kept
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.dims import product
from irfront.symbolic.facts import is_at_most


def _reduce(
    cls: type[Reduction], op: Reduction, x: Term, axes: Term | None, *, keepdims: bool = False
) -> Term:
    """The reduction `cls` over the axes that `op` reduces, which may be known only at run time."""
    return x.apply(cls(keepdims or op.keepdims, op.noop_with_empty_axes), axes)


def _known_axes(op: Reduction, x: Term, axes: Term | None) -> Axes | None:
    return op.known_axes(x.value, None if axes is None else axes.value)


def _count(op: Reduction, x: Term, axes: Term | None, reduced: Term) -> Term:
    """How many elements of `x` go into each of `reduced`, in the type of the latter."""
    if (known := _known_axes(op, x, axes)) is not None:
        return reduced.like(product(x.shape[axis] for axis in known))
    return (x.apply(ops.Size()) / reduced.apply(ops.Size()).maximum(1)).cast(reduced.dtype)


def _in_reverse_order(x: Term) -> Term:
    """A map that reverses the order of all values, never overflows, and is its own inverse."""
    if x.dtype == BOOL:
        return ~x
    if x.dtype in INTEGERS:
        return (np.iinfo(x.dtype).max if x.dtype in UNSIGNED else -1) - x
    return -x


@if_operator_is_kept
@formula(Reduction)
def reduction_keeping_axes(op: Reduction, x: Term, axes: Term | None = None) -> Term | None:
    """For targets whose reductions keep the rank."""
    reduced = _known_axes(op, x, axes)
    if op.keepdims or reduced is None:
        return None
    return _reduce(type(op), op, x, axes, keepdims=True).squeeze(*reduced)


@formula(ops.ReduceMean)
def mean_as_sum(op: ops.ReduceMean, x: Term, axes: Term | None = None) -> Term:
    """The sum, divided by the count."""
    if x.dtype in FLOATS:
        total = _reduce(ops.ReduceSum, op, x.widen(), axes)
        return (total / _count(op, x, axes, total)).cast(x.dtype)
    wide = x if x.dtype.itemsize == 8 else x.cast(INT64)
    total = _reduce(ops.ReduceSum, op, wide, axes)
    count = _count(op, x, axes, total).maximum(1)
    if wide is not x:
        return (total / count).cast(x.dtype)
    # The total may have overflowed, but what is left of it after the quotients is small and exact.
    quotient = _reduce(ops.ReduceSum, op, x / count, axes)
    rest = total - quotient * count
    carry = rest / count
    quotient, rest = quotient + carry, rest - carry * count
    if x.dtype in UNSIGNED:
        return quotient
    too_high, too_low = (quotient > 0) & (rest < 0), (quotient < 0) & (rest > 0)
    return quotient - too_high.cast(x.dtype) + too_low.cast(x.dtype)


@formula(ops.ReduceL1)
def sum_of_magnitudes(op: ops.ReduceL1, x: Term, axes: Term | None = None) -> Term:
    """The sum of `abs(x)`."""
    return _reduce(ops.ReduceSum, op, abs(x), axes)


@formula(ops.ReduceSumSquare)
def sum_of_squares(op: ops.ReduceSumSquare, x: Term, axes: Term | None = None) -> Term:
    """The sum of `x * x`."""
    wide = x.widen()
    return _reduce(ops.ReduceSum, op, wide * wide, axes).cast(x.dtype)


@formula(ops.ReduceL2)
def root_of_squares(op: ops.ReduceL2, x: Term, axes: Term | None = None) -> Term:
    """The root of ReduceSumSquare."""
    return _reduce(ops.ReduceSumSquare, op, as_floats(x), axes).sqrt().cast(x.dtype)


@formula(ops.ReduceLogSum)
def log_of_sum(op: ops.ReduceLogSum, x: Term, axes: Term | None = None) -> Term:
    """The logarithm of ReduceSum."""
    return _reduce(ops.ReduceSum, op, as_floats(x), axes).log().cast(x.dtype)


@formula(ops.ReduceLogSumExp)
def shifted_log_sum_exp(op: ops.ReduceLogSumExp, x: Term, axes: Term | None = None) -> Term:
    """The maximum, if it is finite, is subtracted first so that nothing overflows."""
    wide = as_floats(x)
    peak = _reduce(ops.ReduceMax, op, wide, axes, keepdims=True)
    shift = (abs(peak) < np.inf).where(peak, 0)
    total = _reduce(ops.ReduceSum, op, (wide - shift).exp(), axes)
    shift = shift if op.keepdims else _reduce(ops.ReduceSum, op, shift, axes)
    return (total.log() + shift).cast(x.dtype)


@formula(ops.ReduceMean, ops.ReduceMax)
def spatial_reduction_as_pool(op: Reduction, x: Term, axes: Term | None = None) -> Term:
    """A reduction over all axes but the first two is a global pool."""
    spatial = tuple(range(2, x.rank))
    if not spatial or _known_axes(op, x, axes) != spatial or x.dtype not in FLOATS:
        raise NotApplicable("only a reduction of floats over all spatial axes is a pool")
    if not all(is_at_most(1, size) for size in x.shape[2:]):
        raise NotApplicable("a pool cannot take spatial sizes that may be 0: pin them")
    is_mean = isinstance(op, ops.ReduceMean)
    pooled = x.apply(ops.GlobalAveragePool() if is_mean else ops.GlobalMaxPool())
    return pooled if op.keepdims else pooled.reshape(x.shape[:2])


@formula(ops.ReduceMin, ops.ReduceMax)
def opposite_extreme(op: Reduction, x: Term, axes: Term | None = None) -> Term:
    """ReduceMin through ReduceMax or the reverse, on values whose order is reversed."""
    opposite = ops.ReduceMax if isinstance(op, ops.ReduceMin) else ops.ReduceMin
    return _in_reverse_order(_reduce(opposite, op, _in_reverse_order(x), axes))


@formula(ops.ArgMin, ops.ArgMax)
def index_of_opposite_extreme(op: ops.ArgMin | ops.ArgMax, x: Term) -> Term:
    """ArgMin through ArgMax or the reverse, on values whose order is reversed."""
    opposite = ops.ArgMax if isinstance(op, ops.ArgMin) else ops.ArgMin
    return _in_reverse_order(x).apply(opposite(op.axis, op.keepdims, op.select_last_index))


@formula(ops.ReduceSum)
def sum_as_product(op: ops.ReduceSum, x: Term, axes: Term | None = None) -> Term:
    """The product with a column of ones."""
    summed = _known_axes(op, x, axes)
    if summed is None:
        raise NotApplicable("its axes are not known")
    if not summed:
        return x
    kept = [axis for axis in range(x.rank) if axis not in summed]
    count = product(x.shape[axis] for axis in summed)
    rows = x.transpose(*kept, *summed).reshape([*(x.shape[axis] for axis in kept), count])
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
    total = rows @ x.constant(1).expand([count, 1])
    return total.reshape(shape if op.keepdims else [shape[axis] for axis in kept])


@formula(ops.ReduceSum)
def sum_as_mean(op: ops.ReduceSum, x: Term, axes: Term | None = None) -> Term:
    """The mean, times the count."""
    summed = _known_axes(op, x, axes)
    if x.dtype not in FLOATS or summed is None:
        raise NotApplicable("only a sum of floats over known axes follows from the mean")
    if not all(is_at_most(1, x.shape[axis]) for axis in summed):
        raise NotApplicable("a mean cannot give the sum over sizes that may be 0: pin them")
    mean = _reduce(ops.ReduceMean, op, x.widen(), axes)
    return (mean * _count(op, x, axes, mean)).cast(x.dtype)
