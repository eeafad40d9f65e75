"""Interval arithmetic on integers. An open end is an infinite float."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

# Ends are kept below this, so that no integer is too large to meet an infinite float.
_HUGE = 2**500


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: float
    high: float

    def meet(self, other: Interval) -> Interval:
        """The integers in both."""
        return Interval(max(self.low, other.low), min(self.high, other.high))

    def plus(self, other: Interval) -> Interval:
        """Where a sum lies."""
        return Interval(self.low + other.low, self.high + other.high)

    def times(self, other: Interval) -> Interval:
        """Where a product lies."""
        corners = [a * b if a and b else 0 for a in self for b in other]
        low, high = min(corners), max(corners)
        return Interval(
            -inf if low < -_HUGE else min(low, _HUGE), inf if high > _HUGE else max(high, -_HUGE)
        )

    def floordiv(self, divisor: Interval) -> Interval:
        """Where a quotient lies, given that the divisor is not 0."""
        if divisor.low < 0 or divisor.high < 1:
            largest = max(abs(self.low), abs(self.high))
            return Interval(-largest, largest)
        divisors = (max(divisor.low, 1), divisor.high)
        corners = [_floordiv(a, b) for a in self for b in divisors]
        return Interval(min(corners), max(corners))

    def mod(self, divisor: Interval) -> Interval:
        """Where a remainder lies, given that the divisor is not 0."""
        return Interval(min(divisor.low + 1, 0), max(divisor.high - 1, 0))


EVERYTHING = Interval(-inf, inf)
NATURALS = Interval(0, inf)


def exactly(value: int) -> Interval:
    """The interval of one integer."""
    return Interval(value, value)


def _floordiv(a: float, b: float) -> float:
    if abs(a) == inf:
        return a
    if b == inf:
        return -1 if a < 0 else 0
    return a // b
