"""The number that a polynomial is, for given values of its symbols."""

import operator
from collections.abc import Iterable, Mapping

from irfront.errors import Error, quote
from irfront.symbolic.algebra.polynomials import Atom, Poly

DIVISION_BY_ZERO = "a size is divided by zero"


def evaluate(poly: Poly, values: Mapping[str, int]) -> int:
    """The value of `poly`. It is an error if it has none."""
    total = 0
    for monomial, term in poly.terms:
        for atom in monomial:
            term *= _evaluate_atom(atom, values)
        total += term
    return total


def broadcast_numbers(numbers: Iterable[int]) -> int:
    """The one number other than 1, if there is any."""
    first, *others = sorted(set(numbers) - {1}) or [1]
    if others:
        raise Error(f"the sizes {first} and {others[0]} do not broadcast")
    return first


def no_value(name: str) -> Error:
    """The error for a symbol that was given no value."""
    return Error(f"there is no value for the size {quote(name)}")


def _evaluate_atom(atom: Atom, values: Mapping[str, int]) -> int:
    if atom.kind == "symbol":
        try:
            return operator.index(values[atom.name])
        except KeyError:
            raise no_value(atom.name) from None
    args = [evaluate(arg, values) for arg in atom.args]
    match atom.kind:
        case "min":
            return min(args)
        case "max":
            return max(args)
        case "broadcast":
            return broadcast_numbers(args)
    dividend, divisor = args
    if divisor == 0:
        raise Error(DIVISION_BY_ZERO)
    return dividend // divisor if atom.kind == "floordiv" else dividend % divisor
