"""Whether a size fits an element type: provably, or under a requirement that real use meets.

One thing is taken for granted: that everyday products of sizes, such as `12 * batch * seq`, fit
in int64, and that a single size fits in float64. Stating it would bury the other requirements.
"""

import math
from collections.abc import Collection
from functools import lru_cache

import ml_dtypes
from attrs import frozen

from irfront.errors import Error
from irfront.ir.dtypes import DType
from irfront.symbolic.dims import Dim, Size, symbols_of
from irfront.symbolic.facts import is_at_most, require_at_most

_LARGE = 2**14
"""A requirement is mild if it lets the product of its symbols grow this large."""
_VAST = 2**28
"""A limit of a 64-bit type is taken for granted only if it lets that product grow this large."""


@frozen
class Span:
    """The condition `low <= size <= high`."""

    size: Size
    low: int
    high: int

    def holds(self) -> bool | None:
        """Whether the condition holds for all inputs, for none, or `None` if that is unknown."""
        is_vast = self._is_granted()
        if is_vast and self.low <= -self.high:
            return True
        above, below = is_at_most(self.low, self.size), is_vast or is_at_most(self.size, self.high)
        return False if above is False or below is False else above and below

    def is_mild(self) -> bool:
        """Whether only inputs of an absurd size could pass `high`."""
        return self.high >= 2**20 and _reach(self.size, _LARGE) <= self.high

    def _is_granted(self) -> bool:
        if self.high < (2**62 if len(symbols_of(self.size)) > 1 else 2**48):
            return False
        # The first test is for large coefficients, and the second for high powers.
        return max(_reach(self.size, _LARGE) << 24, _reach(self.size, _VAST)) <= self.high


def require_mild(spans: Collection[Span]) -> bool:
    """Whether the conditions hold from now on. Those that are open and mild get recorded."""
    unproven = [span for span in spans if not span.holds()]
    if not all(span.is_mild() for span in unproven):
        return False
    try:
        for span in unproven:
            require_at_most(span.low, span.size, "too small")
            require_at_most(span.size, span.high, "too large")
    except Error:
        return False
    return True


def fitted(size: Size, dtype: DType) -> Size | None:
    """`size` if the integer type `dtype` holds it, or `None` if it might wrap around."""
    info = ml_dtypes.iinfo(dtype)
    if info.min == 0 and not is_at_most(0, size):
        return None
    return size if require_mild([Span(size, int(info.min), int(info.max))]) else None


def _reach(size: Size, volume: int) -> int:
    """An upper bound on the magnitude of `size` if its symbols multiply to `volume`."""
    return _magnitude(size, round(volume ** (1 / max(1, len(symbols_of(size))))))


@lru_cache(maxsize=4096)
def _magnitude(size: Size, symbol: int) -> int:
    if not isinstance(size, Dim):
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
            return parts[0] // (1 if isinstance(operands[1], Dim) else parts[1]) + 1
        case "mod":
            return parts[1]
        case "min":
            pairs = zip(operands, parts, strict=True)
            return max(part for operand, part in pairs if isinstance(operand, Dim) or operand < 0)
    return max(parts)
