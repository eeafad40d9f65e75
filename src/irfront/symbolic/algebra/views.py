"""Other ways to read a canonical polynomial: as remainders, as one floor, as one extremum.

`x % c` is stored as `x - c * (x // c)`, so that identities between the two need no rules.
People, code generators and interval arithmetic are better served by the remainder itself.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from irfront.symbolic.algebra.polynomials import (
    Atom,
    Poly,
    SizeOverflow,
    constant,
    divide_exactly,
    from_atom,
    operation,
)

_MOST_FLOORS_TRIED = 16

ExtremumKind = Literal["min", "max"]


class Extremum(NamedTuple):
    """The least or the greatest of `branches`, each of which had `rest` added to it."""

    kind: ExtremumKind
    branches: list[Poly]
    rest: Poly


def as_extrema(poly: Poly) -> Iterator[Extremum]:
    """`poly` as a minimum or a maximum, once for each term that is a multiple of one."""
    for (atom, *others), scale in poly.variable_terms:
        if not others and atom.kind in ("min", "max"):
            kind: ExtremumKind = "min" if (atom.kind == "min") == (scale > 0) else "max"
            rest = poly - from_atom(atom) * scale
            yield Extremum(kind, [arg * scale + rest for arg in atom.args], rest)


def as_floors(poly: Poly) -> Iterator[tuple[Poly, int]]:
    """Pairs with `poly == dividend // divisor`, if `poly` adds or subtracts a floor by a number."""
    for (atom, *others), sign in poly.variable_terms:
        if not others and abs(sign) == 1 and _is_floor_by_number(atom):
            rest = poly - from_atom(atom) * sign
            for dividend, divisor in _fractions(atom, poly):
                signed = dividend if sign > 0 else divisor - dividend - 1
                yield signed + rest * divisor, divisor.offset


@lru_cache(maxsize=4096)
def with_remainders(poly: Poly) -> Poly:
    """`poly` with "mod" atoms at its outermost level, wherever they make it shorter."""
    if len(poly.terms) < 2:
        return poly
    floors = [atom for atom in poly.atoms if atom.kind == "floordiv"]
    floors.sort(key=lambda atom: -atom.depth)
    for floor in floors[:_MOST_FLOORS_TRIED]:
        with suppress(SizeOverflow):
            poly = min([poly, *_without_floor(poly, floor)], key=lambda p: p.length)
    return poly


def _without_floor(poly: Poly, floor: Atom) -> Iterator[Poly]:
    factor, rest = poly.split((floor,))
    for dividend, divisor in _fractions(floor, poly):
        multiple = divide_exactly(factor, divisor)
        if multiple is None:
            continue
        yield multiple * (dividend - operation("mod", dividend, divisor)) + rest
        if divisor.is_constant:
            mirrored = divisor - dividend - 1  # x // c == -((c - 1 - x) // c)
            yield multiple * (operation("mod", mirrored, divisor) - mirrored) + rest


def _fractions(floor: Atom, context: Poly) -> Iterator[tuple[Poly, Poly]]:
    """The fractions whose floor is `floor`.

    Next to `n // 4`, `n // 8` is also `(n // 4) // 2`.
    """
    dividend, divisor = floor.args
    yield dividend, divisor
    if not divisor.is_constant:
        return
    for inner in filter(_is_floor_by_number, context.atoms):
        step = inner.args[1].offset
        if inner is not floor and inner.args[0].variable_terms == dividend.variable_terms:
            shift = dividend.offset - inner.args[0].offset
            if divisor.offset % step == 0 and shift % step == 0:
                yield from_atom(inner) + shift // step, constant(divisor.offset // step)


def _is_floor_by_number(atom: Atom) -> bool:
    return atom.kind == "floordiv" and atom.args[1].is_constant
