"""Evaluates polynomials, at given values of their symbols or at samples that the prover tries."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from zlib import crc32

from irfront.errors import Error, quote
from irfront.symbolic.algebra.index import SymbolIndex
from irfront.symbolic.algebra.intervals import Interval
from irfront.symbolic.algebra.memo import Memo
from irfront.symbolic.algebra.polynomials import Atom, Poly

DIVISION_BY_ZERO = "a size is divided by zero"
_SYMBOLS_TRIED = 4
_MOST_MOVES = 4
_MOST_RANGES_CHECKED = 64


class Evaluator:
    """Evaluates polynomials at one point, and each atom only once."""

    def __init__(self, values: Mapping[str, int]) -> None:
        self.values = values
        self._atoms: Memo[Atom, int] = Memo()

    def evaluate(self, poly: Poly) -> int:
        """The value of `poly`. It is an error if it has none."""
        total, atoms = 0, self._atoms
        for monomial, term in poly.terms:
            for atom in monomial:
                value = atoms.get(atom)
                term *= atoms.keep(atom, self._atom(atom)) if value is None else value
            total += term
        return total

    def symbol(self, name: str) -> int:
        """The value of a symbol."""
        try:
            return operator.index(self.values[name])
        except KeyError:
            raise no_value(name) from None

    def broadcast(self, numbers: list[int]) -> int:
        """The size that `numbers` broadcast to."""
        return broadcast_numbers(numbers)

    def _atom(self, atom: Atom) -> int:
        if atom.kind == "symbol":
            return self.symbol(atom.name)
        args = [self.evaluate(arg) for arg in atom.args]
        match atom.kind:
            case "min":
                return min(args)
            case "max":
                return max(args)
            case "broadcast":
                return self.broadcast(args)
        dividend, divisor = args
        if divisor == 0:
            raise Error(DIVISION_BY_ZERO)
        return dividend // divisor if atom.kind == "floordiv" else dividend % divisor


def broadcast_numbers(numbers: Iterable[int]) -> int:
    """The one number other than 1, if there is any."""
    first, *others = sorted(set(numbers) - {1}) or [1]
    if others:
        raise Error(f"the sizes {first} and {others[0]} do not broadcast")
    return first


def no_value(name: str) -> Error:
    """The error for a symbol that was given no value."""
    return Error(f"there is no value for the size {quote(name)}")


class Sample(Evaluator):
    """A value for every symbol: the one stored, or one of the `defaults`, picked by its name.

    One sample that is a counterexample spares the prover a hopeless search.
    """

    def __init__(self, defaults: range, stored: Mapping[str, int]) -> None:
        super().__init__(stored)
        self._defaults = defaults

    def refutes(self, poly: Poly) -> bool:
        """Whether `poly < 0` here."""
        try:
            return self.evaluate(poly) < 0
        except Error:
            return False

    def adjusted(
        self, base: Poly, ranges: Mapping[Poly, Interval], bounded: SymbolIndex[Poly]
    ) -> Sample | None:
        """This sample, or one near it, that lies within `ranges`. Only that of `base` is new."""
        if self._is_within(base, ranges[base]):
            return self
        # To mend one range may break others, as where several symbols are equal.
        sample, broken, moved = self, [base], set[str]()
        while broken and len(moved) < _MOST_MOVES:
            best: tuple[Sample, list[Poly], str] | None = None
            for name, candidate in sample._moves(broken[0], ranges[broken[0]], moved):
                if len(bounded[name]) > _MOST_RANGES_CHECKED:
                    continue
                suspects = dict.fromkeys((*bounded[name], *broken))
                left = [poly for poly in suspects if not candidate._is_within(poly, ranges[poly])]
                if not left:
                    return candidate
                if best is None or len(left) < len(best[1]):
                    best = candidate, left, name
            if best is None:
                break
            sample, broken, name = best
            moved.add(name)
        return None

    def _moves(self, poly: Poly, bounds: Interval, fixed: set[str]) -> Iterator[tuple[str, Sample]]:
        """Samples in which another value of one symbol brings `poly` within `bounds`."""
        try:
            value = self.evaluate(poly)
        except Error:
            return
        gap = int(max(bounds.low - value, value - bounds.high))
        for name in sorted(poly.symbols - fixed)[:_SYMBOLS_TRIED]:
            old = self.symbol(name)
            slope = next((abs(c) for m, c in poly.terms if [a.name for a in m] == [name]), 1)
            step = -(-gap // slope)
            for new in dict.fromkeys((old + step, max(old - step, 0), 1)):
                moved = Sample(self._defaults, {**self.values, name: new})
                if moved._is_within(poly, bounds):
                    yield name, moved
                    break

    def _is_within(self, poly: Poly, bounds: Interval) -> bool:
        try:
            return bounds.low <= self.evaluate(poly) <= bounds.high
        except Error:
            return False

    def broadcast(self, numbers: list[int]) -> int:
        # The prover does not assume that operands broadcast, so any sample may refute a claim.
        return min(numbers) if min(numbers) < 1 else max(numbers)

    def symbol(self, name: str) -> int:
        if name in self.values:
            return self.values[name]
        return self._defaults[_checksum(name) % len(self._defaults)]


@lru_cache(maxsize=4096)
def _checksum(name: str) -> int:
    return crc32(name.encode(errors="replace"))


SAMPLES = tuple(
    Sample(range(start, stop), {})
    for start, stop in [(0, 1), (1000, 9000), (1, 2), (0, 3), (2, 9), (5, 100), (96, 97)]
)
