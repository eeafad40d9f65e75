"""Arithmetic on integers that stand for real numbers. It tracks their range and their error."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from attrs import evolve, field, frozen
from numpy.typing import ArrayLike

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.accelerator.arithmetic import mul_shift
from irfront.ops.accelerator.integer import LARGEST_SHIFT, Requantize, Rounding

INT32_MAX = 2**31 - 1
ROOM = 2**29 - 8
"""How large the result of a Requantize may get before it saturates.

TOSA's RESCALE requires `abs(x) < 2**(shift - 1)`. With a 31-bit multiplier, this implies that.
"""
rounding: ContextVar[Rounding] = ContextVar("rounding", default="half_even")
"""How the Requantize nodes of the running pass round."""


def compact(numbers: ArrayLike) -> ir.Array:
    """`numbers` as an array, and as a scalar if they are all the same."""
    array = np.asarray(numbers)
    return np.asarray(array.flat[0]) if array.size and np.all(array == array.flat[0]) else array


def _compact_floats(numbers: ArrayLike) -> ir.Array:
    return compact(np.asarray(numbers, ir.FLOAT64))


@frozen(eq=False)
class FixedPoint:
    """The real tensor `(codes - zero_point) * scale`. The arrays broadcast to the codes."""

    codes: ir.Term
    scale: ir.Array = field(converter=compact)
    zero_point: ir.Array = field(converter=compact)
    bound: ir.Array = field(converter=_compact_floats)
    """An upper bound on `abs(codes - zero_point)`."""
    error: float = 0.0
    """How far the tensor may be from the real one, by the rounding so far."""

    @property
    def magnitude(self) -> float:
        """An upper bound on the elements' absolute values."""
        return float(np.max(self.bound * np.abs(self.scale), initial=0))

    @property
    def is_per_tensor(self) -> bool:
        """Whether one positive scale and one zero point serve all elements."""
        return self.scale.ndim == self.zero_point.ndim == 0 and bool(self.scale > 0)

    def centred(self) -> ir.Term:
        """`codes - zero_point` in int32."""
        if np.any(self.bound > INT32_MAX):
            raise NotApplicable("its integers may not fit in int32")
        wide = self.codes.cast(ir.INT32)
        return wide - self.zero_point if self.zero_point.any() else wide

    def requantized(self, scale: ir.Array, zero_point: ir.Array) -> ir.Term:
        """The nearest codes for another scale and zero point, in the type of that zero point."""
        is_same = np.all(scale == self.scale) and np.all(zero_point == self.zero_point)
        if is_same and zero_point.dtype == self.codes.dtype:
            return self.codes
        codes, offset, ratio = self.codes, self.zero_point, self.scale / scale
        if np.any(self.bound * np.abs(ratio) > ROOM):
            # Most results saturate, so limit the ratio and the codes to where that starts.
            span = 2.0 ** (8 * zero_point.itemsize)
            ratio = np.clip(ratio, -span, span)
            if np.any(self.bound * np.abs(ratio) > ROOM):
                codes = self._clipped(np.ceil(span / np.maximum(np.abs(ratio), 2.0**-32)))
        if np.any(ratio < 0):  # Hardware has no negative multipliers.
            signs = compact(np.where(ratio < 0, -1, 1))
            if np.any(self.bound + np.abs(offset) > INT32_MAX):
                codes = codes.maximum(-INT32_MAX)
            codes, offset = codes.cast(ir.INT32) * signs, compact(offset * signs)
        operands = (offset, *multiplier_and_shift(np.abs(ratio)))
        constants = [codes.constant(operand, ir.INT32) for operand in operands]
        zero = codes.constant(zero_point, zero_point.dtype)
        return codes.apply(Requantize(rounding=rounding.get()), *constants, zero)

    def saturated(self, reach: float) -> "FixedPoint":
        """The same within `reach` of zero. What lies further out stops just past that."""
        limit = np.ceil(reach / np.maximum(np.abs(self.scale), reach * 2.0**-32))
        if np.all(self.bound <= limit):
            return self
        return evolve(self, codes=self._clipped(limit), bound=np.minimum(self.bound, limit))

    def _clipped(self, limit: ir.Array) -> ir.Term:
        """The codes in int32, no further than `limit` from the zero point."""
        low, high = (
            compact(np.clip(self.zero_point + reach, -INT32_MAX, INT32_MAX))
            for reach in (-limit, limit)
        )
        wide = self.codes.cast(ir.INT32)
        if low.ndim or high.ndim:
            return wide.maximum(low).minimum(high)
        return wide.apply(ops.Clip(), low, high)

    def rescaled(self, step: float) -> "FixedPoint":
        """As int32 codes with the scale `step`."""
        codes = self.requantized(np.asarray(step), np.zeros((), ir.INT32))
        return FixedPoint(codes, step, 0, np.ceil(self.magnitude / step) + 1, self.error + step)

    def within(self, bound: float) -> "FixedPoint":
        """With codes no larger than `bound`, at the cost of their last digits."""
        if np.all(self.bound <= bound):
            return self
        return self.rescaled(finest_step(self.magnitude, bound))

    def per_tensor(self) -> "FixedPoint":
        """With one positive scale, so that elements can be moved and compared."""
        if self.is_per_tensor:
            return evolve(self, bound=self.bound.max())
        return self.rescaled(finest_step(self.magnitude))

    def moved(self, move: Callable[[ir.Term], ir.Term]) -> "FixedPoint":
        """After a function that only moves or copies elements."""
        x = self.per_tensor()
        return evolve(x, codes=move(x.codes))

    def transposed(self, perm: Sequence[int]) -> "FixedPoint":
        """With its axes in the order `perm`."""
        arrays = (self.scale, self.zero_point, self.bound)
        scale, zero_point, bound = (np.array(a, ndmin=len(perm)).transpose(perm) for a in arrays)
        return FixedPoint(self.codes.transpose(*perm), scale, zero_point, bound, self.error)

    def times(self, factor: ir.Array | float) -> "FixedPoint":
        """Times a constant that broadcasts to it. Only the scale changes."""
        error = self.error * float(np.max(np.abs(factor), initial=0))
        return evolve(self, scale=self.scale * factor, error=error)

    def plus(self, offset: ir.Array) -> "FixedPoint":
        """Plus a constant. An int32 bias in the accumulator's own scale is added as it is."""
        x, steps = self, whole_steps(offset, self.scale)
        if steps is None or np.any(x.bound + np.abs(steps) > INT32_MAX):
            step = finest_step(x.magnitude + np.abs(offset).max(initial=0))
            x, steps = x.rescaled(step), np.rint(offset / step)
            x = evolve(x, error=x.error + step)
        return FixedPoint(x.centred() + steps, x.scale, 0, x.bound + np.abs(steps), x.error)

    def clamped(self, low: float, high: float) -> "FixedPoint":
        """`min(max(self, low), high)`."""
        limits = {"min": low} if low > -self.magnitude else {}
        limits |= {"max": high} if high < max(low, self.magnitude) else {}
        x, codes = aligned([self, *map(np.asarray, limits.values())])
        given = dict(zip(limits, codes[1:], strict=True))
        return evolve(x, codes=x.codes.apply(ops.Clip(), given.get("min"), given.get("max")))


def multiplier_and_shift(ratio: ir.Array) -> tuple[ir.Array, ir.Array]:
    """The int32 `multiplier` and the `shift` for which `multiplier / 2**shift` is nearest."""
    shift = np.clip(31 - np.frexp(np.maximum(ratio, 2.0**-64))[1], 2, LARGEST_SHIFT)
    return np.minimum(np.rint(np.ldexp(ratio, shift)), INT32_MAX), compact(shift)


def finest_step(magnitude: float, bound: float = ROOM) -> float:
    """The least power of two with which codes up to `bound` cover `magnitude`."""
    if bound < 4:
        raise NotApplicable("its sums may not fit in int32")
    return float(2.0 ** np.frexp(magnitude / (bound - 2))[1])


def whole_steps(numbers: ir.Array, scale: ir.Array) -> ir.Array | None:
    """`numbers / scale`, if that is whole to the precision of float32 scales."""
    with np.errstate(all="ignore"):
        ratio = np.asarray(numbers, ir.FLOAT64) / scale
        steps: ir.Array = np.rint(ratio)
        return steps if np.all(np.abs(ratio - steps) <= np.abs(ratio) * 2**-22) else None


def limit_on(size: symbolic.Size, most: int) -> int:
    """How many terms a sum of `size` can have. A symbolic size is required to be at most `most`."""
    if symbolic.is_at_most(size, most) is False:
        raise NotApplicable("its sums may not fit in int32")
    symbolic.require_at_most(size, most, "longer sums may not fit in int32")
    return int(min(symbolic.bounds(size).high, most))


def total(terms: Sequence[FixedPoint]) -> FixedPoint:
    """The sum. It is exact if the scales are multiples of one of them, and that fits in int32."""
    if len(terms) == 1:
        return terms[0]
    unit = np.abs(min((term.scale for term in terms), key=lambda scale: np.abs(scale).max()))
    with np.errstate(all="ignore"):
        ratios = [np.abs(term.scale / unit) for term in terms]
        bound = sum(term.bound * np.rint(ratio) for term, ratio in zip(terms, ratios, strict=True))
    if np.all(bound <= ROOM) and all(np.allclose(r, np.rint(r), 1e-14, 0) for r in ratios):
        first, *rest = (term.requantized(unit, np.zeros((), ir.INT32)) for term in terms)
        return FixedPoint(sum(rest, first), unit, 0, bound, sum(term.error for term in terms))
    step = finest_step(sum(term.magnitude for term in terms))
    parts = [term.rescaled(step) for term in terms]
    codes = sum((part.codes for part in parts[1:]), parts[0].codes)
    return FixedPoint(codes, step, 0, sum(p.bound for p in parts), sum(p.error for p in parts))


def product(a: FixedPoint, b: FixedPoint) -> FixedPoint:
    """The elementwise product. It is exact if that fits in int32."""
    a, b = a.within(2 * ROOM), b.within(2 * ROOM)
    shift = max(math.frexp(np.max(a.bound * b.bound, initial=0) / (ROOM - 1))[1], 0)
    scale, bound = a.scale * b.scale * 2.0**shift, np.ceil(a.bound * b.bound / 2.0**shift)
    error = product_error(a, b) + (np.abs(scale).max() / 2 if shift else 0)
    return FixedPoint(mul_shift(a.centred(), b.centred(), shift), scale, 0, bound, error)


def product_error(a: FixedPoint, b: FixedPoint) -> float:
    """How far the exact product of two elements may be from the real one."""
    return a.error * (b.magnitude + b.error) + b.error * a.magnitude


def aligned(operands: Sequence[Any]) -> tuple[FixedPoint, list[ir.Term]]:
    """Tensors and constant arrays in one format: the first tensor, and the codes of each."""
    tensors = {x: x.per_tensor() for x in operands if isinstance(x, FixedPoint)}
    constants = [x for x in operands if not isinstance(x, FixedPoint)]
    largest = max([x.magnitude for x in tensors] + [np.abs(c).max(initial=0) for c in constants])
    first = next(iter(tensors.values()))
    formats = {(x.codes.dtype, x.scale.item(), x.zero_point.item()) for x in tensors.values()}
    is_exact = len(formats) == 1 and all(_holds(first, constant) for constant in constants)
    if not is_exact:
        tensors = {x: x.rescaled(finest_step(largest)) for x in tensors}
        first = next(iter(tensors.values()))
    codes = [
        tensors[x].codes
        if isinstance(x, FixedPoint)
        else first.codes.constant(np.rint(x / first.scale).astype(ir.INT64) + first.zero_point)
        for x in operands
    ]
    error = max(x.error for x in tensors.values())
    bound = max(np.ceil(largest / first.scale), *(x.bound for x in tensors.values()))
    return evolve(first, bound=bound, error=error), codes


def _holds(x: FixedPoint, constant: ir.Array) -> bool:
    steps, limits = whole_steps(constant, x.scale), np.iinfo(x.codes.dtype)
    if steps is None:
        return False
    return bool(np.all((limits.min <= steps + x.zero_point) & (steps + x.zero_point <= limits.max)))
