"""The number that a polynomial is, for given values of its symbols."""

import operator
from collections.abc import Iterable, Mapping

from irfront.errors import Error, quote
from irfront.symbolic.algebra.memo import Memo
from irfront.symbolic.algebra.polynomials import Atom, Poly

DIVISION_BY_ZERO = "a size is divided by zero"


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
