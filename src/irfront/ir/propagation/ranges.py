"""Whether a size fits an element type: provably, or under a requirement that real use meets.

One thing is taken for granted: that everyday products of sizes, such as `12 * batch * seq`, fit
in int64, and that a single size fits in float64. Stating it would bury the other requirements.
It is stated where a wrap-around would matter and memory does not rule one out.
"""

import math
from bisect import bisect_right
from collections.abc import Collection
from functools import lru_cache, partial

from attrs import frozen

from irfront import symbolic
from irfront.errors import Error
from irfront.ir.dtypes import DType, value_range
from irfront.ir.types import MAX_SIZE

_LARGE = 2**14
"""A requirement is mild if it lets the product of its symbols grow this large."""
_VAST = 2**28
"""A limit of a 64-bit type is taken for granted only if it lets that product grow this large."""


@frozen
class InRange:
    """The condition that `size` lies in a finite interval."""

    size: symbolic.Size
    interval: symbolic.Interval

    def holds(self) -> bool | None:
        """Whether the condition holds for all inputs, for none, or `None` if that is unknown."""
        low, high = map(int, self.interval)
        is_vast = self._is_granted()
        if is_vast and low <= -high:
            return True
        above, below = (
            symbolic.is_at_most(low, self.size),
            is_vast or symbolic.is_at_most(self.size, high),
        )
        return False if above is False or below is False else above and below

    def is_mild(self) -> bool:
        """Whether only inputs of an absurd size could pass `high`."""
        return self.interval.high >= 2**20 and _reach(self.size, _LARGE) <= self.interval.high

    def _is_granted(self) -> bool:
        if self.interval.high < (2**62 if len(symbolic.symbols_of(self.size)) > 1 else 2**48):
            return False
        # The first test is for large coefficients, and the second for high powers.
        return max(_reach(self.size, _LARGE) << 24, _reach(self.size, _VAST)) <= self.interval.high


def require_mild(checks: Collection[InRange]) -> bool:
    """Whether the conditions hold from now on. Those that are open and mild get recorded."""
    unproven = [check for check in checks if not check.holds()]
    if not all(check.is_mild() for check in unproven):
        return False
    try:
        for check in unproven:
            symbolic.assume_at_most(int(check.interval.low), check.size, "too small")
            symbolic.assume_at_most(check.size, int(check.interval.high), "too large")
    except Error:
        return False
    return True


def fitted(size: symbolic.Size, dtype: DType) -> symbolic.Size | None:
    """`size` if the integer type `dtype` holds it, or `None` if it might wrap around."""
    interval = symbolic.Interval(*value_range(dtype))
    if interval.low == 0 and not symbolic.is_at_most(0, size):
        return None
    return size if require_mild([InRange(size, interval)]) else None


def require_unwrapped(size: symbolic.Size) -> bool:
    """Whether int64 arithmetic gives `size` itself from now on, with no wrap-around.

    Sums and products agree with their formulas modulo 2**64, but a quotient or comparison does not.
    Each symbol gets a bound of its own, since a check of the product would itself overflow.
    """
    if symbolic.is_volume(size):
        return True
    bound = bisect_right(range(2**32), MAX_SIZE, key=partial(_magnitude, size)) - 1
    if bound < _LARGE:
        return False
    try:
        for name in sorted(symbolic.symbols_of(size)):
            symbolic.assume_at_most(symbolic.Dim(name), bound, "too large")
    except Error:
        return False
    return True


def _reach(size: symbolic.Size, volume: int) -> int:
    """An upper bound on the magnitude of `size` if its symbols multiply to `volume`."""
    return _magnitude(size, round(volume ** (1 / max(1, len(symbolic.symbols_of(size))))))


@lru_cache(maxsize=4096)
def _magnitude(size: symbolic.Size, symbol: int) -> int:
    if not isinstance(size, symbolic.Dim):
        return abs(size)
    operands = size.operands
    parts = [_magnitude(operand, symbol) for operand in operands]
    match size.operator:
        case "symbol":
            return symbol
        case "add":
            return sum(parts)
        case "mul":
            return math.prod(parts)
        case "floordiv":
            return parts[0] // (1 if isinstance(operands[1], symbolic.Dim) else parts[1]) + 1
        case "mod":
            return parts[1]
        case "min":
            pairs = zip(operands, parts, strict=True)
            return max(
                part for operand, part in pairs if isinstance(operand, symbolic.Dim) or operand < 0
            )
    return max(parts)
