"""Softmax and the normalizations on integers, with a bound on the error of each."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from attrs import evolve, frozen

from irfront import ir, symbolic
from irfront.errors import Error
from irfront.ops.accelerator.arithmetic import (
    LONGEST_AXIS,
    as_bytes,
    fine_mean,
    inverse_root,
    looked_up,
    mul_shift,
    root_bits,
    shifted,
)
from irfront.ops.accelerator.integer import CODES, LARGEST_SHIFT
from irfront.ops.bases import AlongAxis
from irfront.ops.type_rules.checks import normal_axes, require_dtype

__all__ = ["IntegerLayerNormalization", "IntegerRMSNormalization", "IntegerSoftmax"]

CUTOFF = 22.0
"""`exp(-CUTOFF)` is 0 in Q30."""
MOST_ELEMENTS = 2**20
"""How many elements can be normalized together."""
SOFTMAX_BITS, NORMALIZED_BITS = 28, 20
"""The bits in the fraction of the results."""
_ONE = 2**30


@frozen(kw_only=True)
class IntegerSoftmax(ir.Composite, AlongAxis):
    """`Softmax(x * scale) * 2**28` in int32, for integers with `abs(x) <= 2**29`.

    The formula defines the last bits.
    """

    domain = "ai.irfront"
    family = ir.Family.NORMALIZATION

    axis: int = -1
    scale: float
    max_length: int
    """A limit on the size of the axis, up to `2**20`. The error grows with it."""

    def formula(self, x: ir.Term) -> ir.Term:
        dtype, axis, count = require_dtype(x.value, CODES | {ir.INT32}), self.axis, self.max_length
        if not 0 < self.scale < math.inf:
            raise Error("scale must be positive and finite")
        if not 1 <= count <= MOST_ELEMENTS:
            raise Error(f"max_length must be from 1 to {MOST_ELEMENTS}")
        symbolic.require_at_most(x.shape[axis], count, "its axis is longer than max_length")
        codes, farthest = x.cast(ir.INT32), min(256**dtype.itemsize - 1, _ONE)
        distance = codes.max(axis, keepdims=True) - codes
        if CUTOFF / self.scale < farthest:
            farthest = math.ceil(CUTOFF / self.scale)
            distance = distance.minimum(farthest)
        # exp(-256 * high - low) = exp(-256 * high) * exp(-low)
        factors = [
            looked_up(digit, np.exp(-self.scale * 256**k * np.arange(256)) * _ONE)
            for k, digit in enumerate(as_bytes(distance, farthest))
        ]
        powers = reduce(lambda a, b: mul_shift(a, b, 30), factors)
        # Their sum would overflow, so divide first by a whole number that is a little more than it.
        places, least = (count - 1).bit_length(), _ONE / _excess(count)
        rough = shifted(powers, places).sum(axis, keepdims=True) + count // 2
        shares = mul_shift(powers, _ONE / (shifted(rough, 30 - places) + 1), 30)
        root = inverse_root(shares.sum(axis, keepdims=True), least)
        return mul_shift(shares, mul_shift(root, root, 29), 2 * root_bits(least) + 1 - SOFTMAX_BITS)

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)


def softmax_error(op: IntegerSoftmax, dtype: ir.DType) -> float:
    """How far a probability may be from the real one, for an input of `dtype`."""
    excess = _excess(op.max_length)
    of_sum = (op.max_length + 1) * (dtype.itemsize + excess / 2) / _ONE
    return of_sum + 2.0 ** (32 - 2 * root_bits(_ONE / excess))


def _excess(count: int) -> float:
    """By which factor the rough sum of `count` powers may exceed the true one."""
    return 2.6 + count * 2.0 ** ((count - 1).bit_length() - 30)


@frozen(kw_only=True)
class IntegerNormalization(ir.Composite):
    """Divides integers by a root mean square along `axes`."""

    domain = "ai.irfront"
    family = ir.Family.NORMALIZATION
    _subtracts_mean: ClassVar[bool]

    axes: tuple[int, ...]
    """Their sizes must be numbers up to `2**15`, whose product is at most `2**20`."""
    epsilon: float
    """In the units of `x**2`, up to `2**58`."""

    def canonical(self, x: ir.Value) -> ir.Op:
        if x.shape is None:
            return self
        return evolve(self, axes=tuple(sorted(normal_axes(self.axes, len(x.shape)))))

    def formula(self, x: ir.Term) -> ir.Term:
        require_dtype(x.value, CODES | {ir.INT32})
        if not 0 <= self.epsilon <= 2**58:
            raise Error("epsilon must be from 0 to 2**58")
        if (count := normalized_count(x, self.axes)) is None:
            raise Error(COUNT_LIMIT)
        axes, row, floor = self.axes, x.cast(ir.INT32), math.sqrt(self.epsilon)
        # The result does not depend on the size of a row, so enlarge each to 1/2 or more in Q30.
        if self._subtracts_mean:
            row = row - row.min(axes, keepdims=True)
            gain = _ONE / row.max(axes, keepdims=True).maximum(max(math.ceil(floor), 1))
            row = row * gain
            row = row - fine_mean(row, axes)
        else:
            peak = abs(row).max(axes, keepdims=True).maximum(max(math.ceil(floor), 1))
            gain = (_ONE - 2**10) / peak
            row = row * gain
        places = min(30 - math.frexp(floor)[1], LARGEST_SHIFT)
        offset = mul_shift(gain, round(math.ldexp(floor, places)), places)
        square = fine_mean(mul_shift(row, row, 30), axes) + mul_shift(offset, offset, 30)
        least = _least_square(self, count, _ONE)
        root = inverse_root(square.maximum(math.ceil(least)), least)
        return mul_shift(row, root, 30 + root_bits(least) - NORMALIZED_BITS)

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,) if len(self.axes) == 1 else ()  # The order of several decides the last bits.

    def permuted(self, perm: ir.Perm, x: ir.Term, operands: list[Any]) -> tuple[ir.Op, list[Any]]:
        return evolve(self, axes=tuple(map(perm.index, self.axes))), operands


@frozen(kw_only=True)
class IntegerRMSNormalization(IntegerNormalization):
    """`x / sqrt(mean(x**2) + epsilon) * 2**20` in int32, for integers with `abs(x) <= 2**29`.

    The formula defines the last bits.
    """

    _subtracts_mean = False


@frozen(kw_only=True)
class IntegerLayerNormalization(IntegerNormalization):
    """Like IntegerRMSNormalization, of `x - mean(x)`."""

    _subtracts_mean = True


COUNT_LIMIT = f"its axes must have sizes up to {LONGEST_AXIS}, and {MOST_ELEMENTS} elements in all"


def normalized_count(x: ir.Term, axes: Sequence[int]) -> int | None:
    """How many elements are normalized together, or `None` if that breaks `COUNT_LIMIT`."""
    sizes = [x.shape[axis] for axis in axes]
    if not sizes or not symbolic.is_static(sizes) or max(sizes) > LONGEST_AXIS:
        return None
    return count if 0 < (count := math.prod(sizes)) <= MOST_ELEMENTS else None


def normalization_error(op: IntegerNormalization, count: int, bound: float) -> float:
    """How far an element may be from the real one, where `abs(x) <= bound`."""
    least = _least_square(op, count, max(2 * bound, math.sqrt(op.epsilon) + 1) + 2**10)
    # An element is at most `sqrt(count)`, and has half the relative error of the mean square.
    # Where that is small, it is off by 1 for each axis, and by 1 for the rounding of the squares.
    of_square = math.sqrt(count) * (len(op.axes) + 1) / least / 2
    of_mean = 2 * len(op.axes) * (1 + math.sqrt(count)) / math.sqrt(least * _ONE)
    of_root = 2.0 ** (4 - root_bits(_least_square(op, count, _ONE)))
    return of_square + of_mean + of_root + 2.0**-NORMALIZED_BITS


def _least_square(op: IntegerNormalization, count: int, peak: float) -> float:
    """The least mean square in Q30 of an enlarged row, other than 0, that was at most `peak`."""
    fill = max(0.5, 1 - peak / _ONE)
    return 0.99 * _ONE * fill**2 / max(count * (2 if op._subtracts_mean else 1), 4)
