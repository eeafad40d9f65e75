"""The three kinds of statement that can be made about sizes."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import field, frozen

from irfront.ir.sizes.algebra import rebuild
from irfront.ir.sizes.polynomials import Poly, symbol


@frozen
class NonNegative:
    """`poly >= 0`."""

    poly: Poly

    @property
    def symbols(self) -> frozenset[str]:
        """The symbols that this is about."""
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
        """The symbols that this is about."""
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
        """The symbols that this is about."""
        return self.left.symbols | self.right.symbols

    def substitute(self, values: Mapping[str, Poly]) -> Broadcasts:
        """The same statement with symbols replaced."""
        return Broadcasts(rebuild(self.left, values), rebuild(self.right, values))


Condition = NonNegative | Zero | Broadcasts


def solve(poly: Poly, name: str) -> Poly | None:
    """What the symbol must be for `poly == 0`, where that is a polynomial in the others."""
    unknown = symbol(name)
    for value in (unknown - poly, unknown + poly):
        if name not in value.symbols:
            return value
    return None
