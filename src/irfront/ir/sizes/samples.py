"""Sample values for all symbols. One counterexample spares the prover a hopeless search."""

from __future__ import annotations

from collections.abc import Mapping
from zlib import crc32

from irfront.errors import Error
from irfront.ir.sizes.evaluation import evaluate
from irfront.ir.sizes.intervals import Interval
from irfront.ir.sizes.polynomials import Poly

_SYMBOLS_MOVED = 3


class Sample(dict[str, int]):
    """A value for every symbol: the one stored, or one of the `defaults`, picked by its name."""

    def __init__(self, defaults: range, stored: Mapping[str, int]) -> None:
        super().__init__(stored)
        self._defaults = defaults

    def __missing__(self, name: str) -> int:
        checksum = crc32(name.encode(errors="replace"))
        return self._defaults[checksum % len(self._defaults)]

    def refutes(self, poly: Poly) -> bool:
        """Whether `poly < 0` here."""
        value = self._value(poly)
        return value is not None and value < 0

    def adjusted(self, poly: Poly, ranges: Mapping[Poly, Interval]) -> Sample | None:
        """This sample or one near it, within `ranges`, of which only `poly >= 0` may fail here."""
        value = self._value(poly)
        if value is None or value >= 0:
            return None if value is None else self
        for name in sorted(poly.symbols)[:_SYMBOLS_MOVED]:
            affected = [(base, bounds) for base, bounds in ranges.items() if name in base.symbols]
            for new in (self[name] - value, max(self[name] + value, 0)):
                moved = Sample(self._defaults, self | {name: new})
                if all(moved._is_within(base, bounds) for base, bounds in affected):
                    return moved
        return None

    def _is_within(self, poly: Poly, bounds: Interval) -> bool:
        value = self._value(poly)
        return value is not None and bounds.low <= value <= bounds.high

    def _value(self, poly: Poly) -> int | None:
        try:
            return evaluate(poly, self)
        except Error:
            return None


SAMPLES = tuple(
    Sample(range(start, stop), {})
    for start, stop in [(0, 1), (1000, 9000), (1, 2), (0, 3), (2, 9), (5, 100), (96, 97)]
)
