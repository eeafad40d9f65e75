"""Operators that reduce some axes of a tensor to one element each."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, quote
from irfront.ops.kernels.conversion import as_floats
from irfront.ops.kernels.sums import (
    Axes,
    count_over,
    max_over,
    mean_over,
    min_over,
    sum_of_squares,
    sum_over,
)
from irfront.ops.terms.idioms import floating, in_reverse_order
from irfront.ops.type_rules.checks import check_repeated_axes, distinct_axes, require_dtype
from irfront.symbolic import dims

__all__ = [
    "ReduceL1",
    "ReduceL2",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceProd",
    "ReduceSum",
    "ReduceSumSquare",
]


@frozen
class Reduction(ir.Op):
    """Reduces the given axes. Without any, it reduces all, or none if `noop_with_empty_axes`.

    A repeated axis counts once, as in ONNX Runtime.
    """

    input_roles = {"axes": ir.InputRole.AXES}
    family = ir.Family.REDUCTION

    keepdims: bool = True
    noop_with_empty_axes: bool = False

    dtypes: ClassVar[frozenset[ir.DType]] = ir.WIDE_NUMBERS

    def reduce(self, x: ir.Array, axes: Axes) -> ir.Array:
        """The result with `axes` kept at size 1. Half precision arrives as float32."""
        raise NotImplementedError

    def known_axes(self, x: ir.Value, axes: ir.Value | None = None) -> Axes | None:
        """The axes that are reduced, counted from the front and in order, if they are known."""
        if x.shape is None:
            return None
        if _is_empty(axes):
            return self._resolve(len(x.shape), None)
        if axes is not None and axes.known is not None:
            return self._resolve(len(x.shape), axes.known)
        is_complete = axes is not None and axes.shape == (len(x.shape),)
        return tuple(range(len(x.shape))) if is_complete else None

    def infer(self, x: ir.Value, axes: ir.Value | None = None) -> ir.TensorType:
        require_dtype(x, self.dtypes)
        if axes is not None:
            require_dtype(axes, {ir.INT64})
            if len(axes.shape or ()) > 1:
                raise Error(f"{quote(axes.name)} must be a vector of axes")
        if x.shape is None:
            to_scalar = _is_empty(axes) and not (self.keepdims or self.noop_with_empty_axes)
            return ir.TensorType(x.dtype, () if to_scalar else None)
        known = self.known_axes(x, axes)
        if known is not None:
            return ir.TensorType(x.dtype, self._shape(x.shape, known))
        return ir.TensorType(x.dtype, self._shape_for_any(x.shape, axes))

    def compute(
        self,
        x: ir.Array,
        axes: ir.Array | None = None,
        *,
        stated_shape: ir.StatedShape | None = None,
    ) -> ir.Array:
        resolved = self._resolve(x.ndim, axes)
        result = np.asarray(self.reduce(ir.widen(x), resolved)).astype(x.dtype, copy=False)
        result = result if self.keepdims else result.squeeze(resolved)
        if axes is not None and len(resolved) < axes.size:
            check_repeated_axes(axes, result, stated_shape)
        return result

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return () if self.known_axes(*node.inputs) is None else (0,)

    def permuted(self, perm: ir.Perm, x: ir.Term, operands: list[Any]) -> tuple[ir.Op, list[Any]]:
        axes = self.known_axes(x.value, *(term and term.value for term in operands))
        return self, [x.sizes(sorted(map(perm.index, axes)))] if axes else operands

    def reduced_axes(self, node: ir.Node) -> Sequence[int]:
        return self.known_axes(*node.inputs) or ()

    def _resolve(self, rank: int, axes: ir.Array | None) -> Axes:
        if axes is None or not axes.size:
            return () if self.noop_with_empty_axes else tuple(range(rank))
        return distinct_axes(axes.ravel().tolist(), rank)

    def _shape(self, shape: ir.Shape, axes: Axes) -> ir.Shape:
        if self.keepdims:
            return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        return tuple(size for axis, size in enumerate(shape) if axis not in axes)

    def _shape_for_any(self, shape: ir.Shape, axes: ir.Value | None) -> ir.Shape | None:
        """What holds whichever axes are given at run time."""
        count = None if axes is None or axes.shape is None else dims.product(axes.shape)
        if self.keepdims:
            return tuple(
                1 if symbolic.is_equal(size, 1) else symbolic.fresh("size") for size in shape
            )
        if not isinstance(count, int):
            return None
        if count > len(shape):
            raise Error(f"it cannot reduce {count} axes of a tensor of rank {len(shape)}")
        choices = [set(shape[axis : axis + count + 1]) for axis in range(len(shape) - count)]
        return tuple(
            sizes.pop() if len(sizes) == 1 else symbolic.fresh("size") for sizes in choices
        )


def _is_empty(axes: ir.Value | None) -> bool:
    return axes is None or axes.shape == (0,)


@frozen
class SizeReduction(Reduction):
    """A reduction that is also worked out on symbolic sizes."""

    combine: ClassVar[Callable[[symbolic.Size, symbolic.Size], symbolic.Size]]

    def track(self, x: ir.Value, axes: ir.Value | None = None) -> ir.Array | None:
        known = self.known_axes(x, axes)
        if x.dtype != ir.INT64 or x.contents is None or known is None:
            return None

        def step(a: symbolic.Size | None, b: symbolic.Size | None) -> symbolic.Size | None:
            return None if a is None or b is None else type(self).combine(a, b)

        result = x.contents
        for axis in known:
            result = np.frompyfunc(step, 2, 1).reduce(result, axis, keepdims=True)
        return result if self.keepdims else result.squeeze(known)


@frozen
class ReduceSum(SizeReduction):
    """The sum of the elements; 0 if there are none."""

    traits = ir.Trait.ACCUMULATION | ir.Trait.MAY_OVERFLOW
    combine = operator.add

    def reduce(self, x: ir.Array, axes: Axes) -> ir.Array:
        return sum_over(x, axes)


@frozen
class ReduceProd(SizeReduction):
    """The product of the elements; 1 if there are none."""

    traits = ir.Trait.ACCUMULATION | ir.Trait.MAY_OVERFLOW
    combine = operator.mul

    def reduce(self, x: ir.Array, axes: Axes) -> ir.Array:
        return np.asarray(x.prod(axes, x.dtype, keepdims=True))


@frozen
class ReduceMax(SizeReduction):
    """The greatest element; the type's lowest value if there are none.

    Any NaN makes the result NaN. In ONNX Runtime that depends on where the NaN stands.
    """

    traits = ir.Trait.EXACT
    dtypes = ir.WIDE_NUMBERS | {ir.INT8, ir.UINT8, ir.BOOL}
    combine = dims.maximum

    def reduce(self, x: ir.Array, axes: Axes) -> ir.Array:
        return max_over(x, axes)

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)


@frozen
class ReduceMin(SizeReduction):
    """The least element; the type's highest value if there are none.

    Any NaN makes the result NaN. In ONNX Runtime that depends on where the NaN stands.
    """

    traits = ir.Trait.EXACT
    dtypes = ReduceMax.dtypes
    combine = dims.minimum

    def reduce(self, x: ir.Array, axes: Axes) -> ir.Array:
        return min_over(x, axes)

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)

    def formula(self, x: ir.Term, axes: ir.Term | None = None) -> ir.Term:
        return in_reverse_order(reduce_like(ReduceMax, self, in_reverse_order(x), axes))


@frozen
class ReduceMean(Reduction):
    """The mean of the elements. The mean of integers is exact, and rounded toward zero.

    ONNX leaves the mean of no elements open. Here it is NaN, or 0 for integers.
    """

    traits = ir.Trait.ACCUMULATION | ir.Trait.MAY_OVERFLOW

    def reduce(self, x: ir.Array, axes: Axes) -> ir.Array:
        if x.dtype not in ir.INTEGERS:
            return mean_over(x, axes)
        # Dividing first keeps the sum from overflowing.
        count = max(count_over(x, axes), 1)
        quotients, remainders = np.divmod(x.astype(f"{x.dtype.kind}8"), count)
        carry, rest = np.divmod(sum_over(remainders, axes), count)
        floor = sum_over(quotients, axes) + carry
        return np.asarray(floor + ((floor < 0) & (rest != 0)))

    def formula(self, x: ir.Term, axes: ir.Term | None = None) -> ir.Term:
        if x.dtype in ir.FLOATS:
            total = reduce_like(ReduceSum, self, x.widen(), axes)
            return (total / reduced_count(self, x, axes, total)).cast(x.dtype)
        wide = x if x.dtype.itemsize == 8 else x.cast(ir.INT64)
        total = reduce_like(ReduceSum, self, wide, axes)
        count = reduced_count(self, x, axes, total).maximum(1)
        if wide is not x:
            return (total / count).cast(x.dtype)
        # The total may have overflowed, but its remainder after the quotients is small and exact.
        quotient = reduce_like(ReduceSum, self, x / count, axes)
        rest = total - quotient * count
        carry = rest / count
        quotient, rest = quotient + carry, rest - carry * count
        if x.dtype in ir.UNSIGNED:
            return quotient
        too_high, too_low = (quotient > 0) & (rest < 0), (quotient < 0) & (rest > 0)
        return quotient - too_high.cast(x.dtype) + too_low.cast(x.dtype)


@frozen
class ReduceL1(Reduction):
    """The sum of the magnitudes."""

    traits = ir.Trait.ACCUMULATION | ir.Trait.MAY_OVERFLOW

    def reduce(self, x: ir.Array, axes: Axes) -> ir.Array:
        return sum_over(np.abs(x), axes)

    def formula(self, x: ir.Term, axes: ir.Term | None = None) -> ir.Term:
        return reduce_like(ReduceSum, self, abs(x), axes)


@frozen
class ReduceSumSquare(Reduction):
    """The sum of the squares."""

    traits = ir.Trait.ACCUMULATION | ir.Trait.MAY_OVERFLOW

    def reduce(self, x: ir.Array, axes: Axes) -> ir.Array:
        return sum_of_squares(x, axes)

    def formula(self, x: ir.Term, axes: ir.Term | None = None) -> ir.Term:
        wide = x.widen()
        return reduce_like(ReduceSum, self, wide * wide, axes).cast(x.dtype)


@frozen
class ReduceL2(Reduction):
    """The square root of the sum of the squares. Integer results are rounded down."""

    traits = ir.Trait.ACCUMULATION | ir.Trait.MAY_OVERFLOW

    def reduce(self, x: ir.Array, axes: Axes) -> ir.Array:
        return np.sqrt(sum_of_squares(as_floats(x), axes))

    def formula(self, x: ir.Term, axes: ir.Term | None = None) -> ir.Term:
        return reduce_like(ReduceSumSquare, self, floating(x), axes).sqrt().cast(x.dtype)


@frozen
class ReduceLogSum(Reduction):
    """The logarithm of the sum. Integers, which opsets before 28 allow, round toward zero."""

    traits = ir.Trait.ACCUMULATION | ir.Trait.MAY_OVERFLOW

    def reduce(self, x: ir.Array, axes: Axes) -> ir.Array:
        return np.log(sum_over(as_floats(x), axes))

    def formula(self, x: ir.Term, axes: ir.Term | None = None) -> ir.Term:
        return reduce_like(ReduceSum, self, floating(x), axes).log().cast(x.dtype)


@frozen
class ReduceLogSumExp(Reduction):
    """The logarithm of the sum of the exponentials, which never overflow on the way."""

    traits = ir.Trait.ACCUMULATION

    def reduce(self, x: ir.Array, axes: Axes) -> ir.Array:
        x = as_floats(x)
        peak = max_over(x, axes)
        peak[~np.isfinite(peak)] = 0
        return np.asarray(np.log(sum_over(np.exp(x - peak), axes)) + peak)

    def formula(self, x: ir.Term, axes: ir.Term | None = None) -> ir.Term:
        """The maximum, if it is finite, is subtracted first so that nothing overflows."""
        wide = floating(x)
        peak = reduce_like(ReduceMax, self, wide, axes, keepdims=True)
        shift = (abs(peak) < np.inf).where(peak, 0)
        total = reduce_like(ReduceSum, self, (wide - shift).exp(), axes)
        shift = shift if self.keepdims else reduce_like(ReduceSum, self, shift, axes)
        return (total.log() + shift).cast(x.dtype)


def reduce_like(
    cls: type[Reduction], op: Reduction, x: ir.Term, axes: ir.Term | None, *, keepdims: bool = False
) -> ir.Term:
    """The reduction `cls` over the axes that `op` reduces, which may be known only at run time."""
    return x.apply(cls(keepdims or op.keepdims, op.noop_with_empty_axes), axes)


def reduced_axes(op: Reduction, x: ir.Term, axes: ir.Term | None) -> Axes | None:
    return op.known_axes(x.value, None if axes is None else axes.value)


def reduced_count(op: Reduction, x: ir.Term, axes: ir.Term | None, reduced: ir.Term) -> ir.Term:
    """How many elements of `x` go into each of `reduced`, in the type of the latter."""
    if (known := reduced_axes(op, x, axes)) is not None:
        return reduced.like(symbolic.product(x.shape[axis] for axis in known))
    return (x.apply(ops.Size()) / reduced.apply(ops.Size()).maximum(1)).cast(reduced.dtype)
