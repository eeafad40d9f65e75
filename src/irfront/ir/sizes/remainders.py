"""Finding the remainders in a polynomial.

`x % c` is stored as `x - c * (x // c)`, so that identities between the two need no rules.
People, code generators and interval arithmetic are better served by the remainder itself.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from irfront.ir.sizes.polynomials import (
    Atom,
    Poly,
    SizeOverflow,
    divide_exactly,
    operation,
)

_MOST_FLOORS_TRIED = 16


@lru_cache(maxsize=4096)
def with_remainders(poly: Poly) -> Poly:
    """`poly` with "mod" atoms at its outermost level, wherever they make it shorter."""
    if len(poly.terms) < 2:
        return poly
    floors = [atom for atom in poly.atoms if atom.kind == "floordiv"]
    floors.sort(key=lambda atom: -atom.depth)
    for floor in floors[:_MOST_FLOORS_TRIED]:
        with suppress(SizeOverflow):
            poly = min([poly, *_spellings(poly, floor)], key=lambda p: p.length)
    return poly


def _spellings(poly: Poly, floor: Atom) -> Iterator[Poly]:
    dividend, divisor = floor.args
    factor, rest = poly.split((floor,))
    multiple = divide_exactly(factor, divisor)
    if multiple is None:
        return
    yield multiple * (dividend - operation("mod", dividend, divisor)) + rest
    if divisor.is_constant:
        mirrored = divisor - dividend - 1  # x // c == -((c - 1 - x) // c)
        yield multiple * (operation("mod", mirrored, divisor) - mirrored) + rest
