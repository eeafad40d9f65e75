"""Other ways to write a sum, for when the canonical one may not be the shortest."""

from collections.abc import Iterable, Iterator
from itertools import islice, product

from irfront.symbolic.algebra import operations
from irfront.symbolic.algebra.polynomials import Atom, Poly, constant, replace_atoms
from irfront.symbolic.algebra.prover import Prover
from irfront.symbolic.algebra.views import as_extrema, as_floors

_MOST_TERMS = 12
_MOST_BRANCHES = 6


def equivalents(poly: Poly, known: Prover, equations: Iterable[Poly]) -> Iterator[Poly]:
    """Polynomials equal to `poly`, given what is `known` and that each equation is zero."""
    low, high = known.interval(poly)
    if low == high:
        yield constant(int(low))
    elif len(poly.terms) <= _MOST_TERMS:
        yield from _by_equations(poly, equations)
        yield from _inside_extremum(poly, known)
        yield from _inside_floor(poly, known)
        yield from _without_extrema(poly, known)


def _by_equations(poly: Poly, equations: Iterable[Poly]) -> Iterator[Poly]:
    """With `n % 4 == 0`, `4 * (n // 4)` is `n`."""
    for equation in equations:
        if not equation.symbols.isdisjoint(poly.symbols):
            for term in equation.variable_terms:
                factor, _ = poly.split(*term)
                if factor.terms:
                    yield poly - factor * equation


def _inside_extremum(poly: Poly, known: Prover) -> Iterator[Poly]:
    """`n - min(n, 1)` is `max(n - 1, 0)`, which slicing again does not double."""
    for kind, branches, rest in as_extrema(poly):
        if len(branches) <= _MOST_BRANCHES and not rest.is_constant:
            yield operations.extremum(kind, branches, known)


def _inside_floor(poly: Poly, known: Prover) -> Iterator[Poly]:
    """`n - n // 2` is `(n + 1) // 2`, with which further divisions merge."""
    if len(poly.variable_terms) > 1:
        for dividend, divisor in as_floors(poly):
            yield operations.floordiv(dividend, constant(divisor), known)


def _without_extrema(poly: Poly, known: Prover) -> Iterator[Poly]:
    """Two extrema that switch together may cancel: `min(n, 5) + max(n - 5, 0)` is `n`."""
    for guess in islice(_guesses(poly), _MOST_BRANCHES):
        if known.nonnegative(poly - guess) and known.nonnegative(guess - poly):
            yield guess
            return


def _guesses(poly: Poly) -> Iterator[Poly]:
    """`poly` with a branch in place of each of two extrema, side by side or nested."""
    match _extrema(poly):
        case [first, second] if first.symbols == second.symbols:
            for one, other in product(first.args, second.args):
                yield replace_atoms(poly, {first: one, second: other})
        case [outer] if poly.atom:
            for arg in outer.args:
                for inner in _extrema(arg):
                    yield from (replace_atoms(arg, {inner: branch}) for branch in inner.args)


def _extrema(poly: Poly) -> list[Atom]:
    return [atom for atom in poly.atoms if atom.kind in ("min", "max")]
