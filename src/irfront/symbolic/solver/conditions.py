"""The three kinds of statement that can be made about sizes."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import field, frozen

from irfront.symbolic.algebra.operations import floordiv, mod, rebuild
from irfront.symbolic.algebra.polynomials import Poly, constant, symbol


@frozen
class NonNegative:
    """`poly >= 0`."""

    poly: Poly

    @property
    def symbols(self) -> frozenset[str]:
        """The symbols in the condition."""
        return self.poly.symbols

    def substitute(self, values: Mapping[str, Poly]) -> NonNegative:
        """The same statement with symbols replaced."""
        return NonNegative(rebuild(self.poly, values))


@frozen
class Zero:
    """`poly == 0`, by which the symbol `unknown`, if there is one, is eliminated."""

    poly: Poly
    unknown: str | None = field(default=None, eq=False)

    @property
    def symbols(self) -> frozenset[str]:
        """The symbols in the condition."""
        return self.poly.symbols

    def substitute(self, values: Mapping[str, Poly]) -> Zero:
        """The same statement with symbols replaced."""
        return Zero(rebuild(self.poly, values))


@frozen
class Broadcasts:
    """The two are equal, or one of them is 1."""

    left: Poly
    right: Poly

    @property
    def symbols(self) -> frozenset[str]:
        """The symbols in the condition."""
        return self.left.symbols | self.right.symbols

    def substitute(self, values: Mapping[str, Poly]) -> Broadcasts:
        """The same statement with symbols replaced."""
        return Broadcasts(rebuild(self.left, values), rebuild(self.right, values))


Condition = NonNegative | Zero | Broadcasts


@frozen
class Multiple:
    """`(name // step) % divisor == 0`: a kind of `Zero` that merges with others of its kind."""

    name: str
    step: int
    divisor: int

    @property
    def remainder(self) -> Poly:
        """The polynomial that must be zero."""
        return mod(floordiv(symbol(self.name), constant(self.step)), constant(self.divisor))


def as_multiple(poly: Poly) -> Multiple | None:
    """`poly == 0` as a `Multiple`, if it has that form."""
    if len(poly.symbols) != 1 or len(poly.terms) != 2:
        return None
    (name,) = poly.symbols
    divisor = max(abs(coefficient) for _, coefficient in poly.terms)
    periods = [atom.args[1].offset for atom in poly.atoms if atom.kind == "floordiv"]
    multiple = Multiple(name, max(1, max(periods, default=0) // divisor), divisor)
    return multiple if multiple.remainder in (poly, -poly) else None


def solve(poly: Poly, name: str) -> Poly | None:
    """What the symbol must be for `poly == 0`, where that is a polynomial in the others."""
    unknown = symbol(name)
    for value in (unknown - poly, unknown + poly):
        if name not in value.symbols:
            return value
    return None
