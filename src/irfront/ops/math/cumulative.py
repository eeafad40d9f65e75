"""Running totals along an axis."""

from collections.abc import Callable
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.ops.bases import AlongAxis
from irfront.ops.terms.idioms import flipped, volume
from irfront.ops.type_rules.checks import (
    normal_axis,
    require_dtype,
    require_min_rank,
    require_single,
)

__all__ = ["CumProd", "CumSum", "LogCumSumExp"]


class RunningTotal(NamedTuple):
    """A reduction of each prefix along an axis."""

    reduction: Callable[..., ir.Op]
    neutral: float
    """What the reduction gives for no elements."""
    axis: ir.Term
    exclusive: bool
    reverse: bool


@frozen
class Cumulative(ir.Op):
    """Combines each element with all before it, or after it if `reverse`.

    With `exclusive`, the element itself is left out.
    """

    traits = ir.Trait.ACCUMULATION | ir.Trait.MAY_OVERFLOW
    input_roles = {"axis": ir.InputRole.AXES}
    family = ir.Family.REDUCTION

    exclusive: bool = False
    reverse: bool = False

    combine: ClassVar[np.ufunc]

    def infer(self, x: ir.Value, axis: ir.Value) -> ir.TensorType:
        require_dtype(axis, ir.INDICES)
        require_single(axis)
        shape = require_min_rank(x, 1)
        if shape is not None and axis.known is not None:
            normal_axis(axis.known.item(), len(shape))
        return ir.TensorType(require_dtype(x, ir.WIDE_NUMBERS), shape)

    def compute(self, x: ir.Array, axis: ir.Array) -> ir.Array:
        along = normal_axis(axis.item(), x.ndim)
        wide = ir.widen(x)
        result = np.empty(x.shape, wide.dtype)
        step = -1 if self.reverse else 1
        terms, totals = (array.swapaxes(0, along)[::step] for array in (wide, result))
        if self.exclusive:
            totals[:1] = self.combine.identity
            terms, totals = terms[:-1], totals[1:]
        self.combine.accumulate(terms, dtype=wide.dtype, out=totals)
        return result.astype(x.dtype, copy=False)

    def formula(self, x: ir.Term, axis: ir.Term) -> ir.Term:
        return _by_prefixes(x, self.running_total(x, axis))

    def running_total(self, x: ir.Term, axis: ir.Term) -> RunningTotal:
        """What the node computes, in the terms that all running totals share."""
        reduction = ops.ReduceSum if self.combine is np.add else ops.ReduceProd
        return RunningTotal(reduction, self.combine.identity, axis, self.exclusive, self.reverse)


@frozen
class CumSum(Cumulative):
    """The running sum along an axis."""

    combine = np.add


@frozen
class CumProd(Cumulative):
    """The running product along an axis."""

    combine = np.multiply


@frozen
class LogCumSumExp(AlongAxis):
    """The logarithm of the running sum of the exponentials, which never overflow on the way."""

    family = ir.Family.REDUCTION

    axis: int = 0

    def infer(self, x: ir.Value) -> ir.TensorType:
        return ir.TensorType(require_dtype(x, ir.FLOATS), x.shape)

    def compute(self, x: ir.Array) -> ir.Array:
        # In float32 a long run of small terms would stop adding to the total.
        totals = np.logaddexp.accumulate(x.astype(ir.FLOAT64), normal_axis(self.axis, x.ndim))
        return totals.astype(x.dtype, copy=False)

    def formula(self, x: ir.Term) -> ir.Term:
        return _by_prefixes(x, self.running_total(x))

    def running_total(self, x: ir.Term) -> RunningTotal:
        """What the node computes, in the terms that all running totals share."""
        return RunningTotal(ops.ReduceLogSumExp, -np.inf, x.size(self.axis), False, False)


def along_middle(x: ir.Term, axis: ir.Term, total: Callable[[ir.Term], ir.Term]) -> ir.Term:
    """Apply `total` to `x` as a tensor of rank 3 whose middle axis is the one to run along."""
    if axis.known is not None and x.value.shape is not None:
        k = axis.known.item() % x.rank
        cube = x.reshape(
            [symbolic.product(x.shape[:k]), x.shape[k], symbolic.product(x.shape[k + 1 :])]
        )
        return total(cube.widen()).cast(x.dtype).reshape(x.shape)
    shape = x.shape_term()
    rank = shape.shape_term()
    middle = axis.cast(ir.INT64).reshape([1]) % rank
    edges = (x.sizes([0]), middle, middle + 1, rank)
    parts = [shape.apply(ops.Slice(), start, stop) for start, stop in pairwise(edges)]
    cube = x.reshape(ir.concat([volume(part) for part in parts]))
    return total(cube.widen()).cast(x.dtype).reshape(shape)


def _by_prefixes(x: ir.Term, total: RunningTotal) -> ir.Term:
    """Reduces each prefix anew, in memory that grows with the square of the axis' length."""

    def prefixes(cube: ir.Term) -> ir.Term:
        if total.reverse:
            cube = flipped(cube, 1)
        positions = cube.arange(cube.shape[1]).unsqueeze(1)
        ends = positions if total.exclusive else positions + 1
        inside = positions < ends.unsqueeze(1)
        totals = inside.where(cube.unsqueeze(1), total.neutral).reduce(total.reduction, [2])
        return flipped(totals, 1) if total.reverse else totals

    return along_middle(x, total.axis, prefixes)
