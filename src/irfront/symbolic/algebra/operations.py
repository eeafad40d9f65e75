"""Division, remainder, min, max and broadcast, each simplified as far as a prover allows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from math import gcd

from irfront.errors import Error
from irfront.symbolic.algebra.evaluation import DIVISION_BY_ZERO, broadcast_numbers
from irfront.symbolic.algebra.polynomials import (
    ONE,
    ZERO,
    Atom,
    Kind,
    Poly,
    common_factor,
    constant,
    divide_exactly,
    operation,
    replace_atoms,
)
from irfront.symbolic.algebra.prover import AXIOMS, Prover
from irfront.symbolic.algebra.views import ExtremumKind, as_extrema, as_floors

_MOST_ARGUMENTS_COMPARED = 12


def floordiv(dividend: Poly, divisor: Poly, known: Prover = AXIOMS) -> Poly:
    """`dividend // divisor`."""
    if not divisor.terms:
        raise Error(DIVISION_BY_ZERO)
    if not dividend.terms:
        return ZERO
    dividend, divisor = _cancel(dividend, divisor)
    if divisor.leading < 0:
        dividend, divisor = -dividend, -divisor
    if divisor.is_constant:
        return _floordiv_by_number(dividend, divisor.offset, known)
    whole = ZERO
    if len(divisor.terms) == 1:
        whole, dividend = dividend.split(*divisor.terms[0])
    if known.nonnegative(dividend) and known.positive(divisor - dividend):
        return whole
    inner = dividend.atom
    if inner and inner.kind == "floordiv" and known.nonnegative(divisor):
        return whole + floordiv(inner.args[0], inner.args[1] * divisor, known)
    return whole + operation("floordiv", dividend, divisor)


def _cancel(dividend: Poly, divisor: Poly) -> tuple[Poly, Poly]:
    """The same fraction in lower terms."""
    if len(divisor.terms) > 1:
        monomial_part = common_factor(divisor)
        quotient = divide_exactly(dividend, divisor.split(*monomial_part)[0])
        if quotient is not None:
            dividend, divisor = quotient, Poly((monomial_part,))
    shared = common_factor(divisor, dividend)
    return dividend.split(*shared)[0], divisor.split(*shared)[0]


def _floordiv_by_number(dividend: Poly, divisor: int, known: Prover) -> Poly:
    """Any floor that is left has a positive first term, and a constant in [0, divisor)."""
    carry, offset = divmod(dividend.offset, divisor)
    whole, rest = Poly(dividend.variable_terms).split((), divisor)
    whole += carry
    if not rest.terms:
        return whole
    rest += offset
    if (shared := gcd(rest.stride, divisor)) > 1:
        return whole + _floordiv_by_number(rest.scaled_down(shared), divisor // shared, known)
    if rest.leading < 0:
        return whole - _floordiv_by_number(-rest + (divisor - 1), divisor, known)
    if merged := next(as_floors(rest), None):
        return whole + _floordiv_by_number(merged[0], merged[1] * divisor, known)
    if (inner := rest.atom) and inner.kind == "floordiv":
        return whole + floordiv(inner.args[0], inner.args[1] * divisor, known)
    low, high = known.interval(rest).floordiv(known.interval(constant(divisor)))
    if low == high:
        return whole + int(low)
    return whole + operation("floordiv", rest, constant(divisor))


def mod(dividend: Poly, divisor: Poly, known: Prover = AXIOMS) -> Poly:
    """`dividend % divisor`."""
    return dividend - divisor * floordiv(dividend, divisor, known)


def trunc_div(dividend: Poly, divisor: Poly) -> Poly:
    """The quotient rounded toward zero."""
    if not mod(dividend, divisor).terms:
        return floordiv(dividend, divisor)
    above, below = (extremum("max", (side, ZERO)) for side in (dividend, -dividend))
    if AXIOMS.nonnegative(divisor):
        return floordiv(above, divisor) - floordiv(below, divisor)
    if AXIOMS.nonnegative(-divisor):
        return floordiv(below, -divisor) - floordiv(above, -divisor)
    magnitude = extremum("max", (divisor, -divisor))
    sign = extremum("max", (extremum("min", (divisor, ONE)), -ONE))
    return sign * (floordiv(above, magnitude) - floordiv(below, magnitude))


def extremum(kind: ExtremumKind, args: Iterable[Poly], known: Prover = AXIOMS) -> Poly:
    """The least or the greatest of `args`."""
    sign = 1 if kind == "max" else -1
    best: dict[Poly, Poly] = {}  # Of arguments that differ by a constant, only one can matter.
    for arg in (leaf for given in args for leaf in _flattened(kind, given)):
        base = arg - arg.offset
        if base not in best or (arg.offset - best[base].offset) * sign > 0:
            best[base] = arg
    kept = sorted(best.values(), key=lambda arg: arg.order)
    if len(kept) <= _MOST_ARGUMENTS_COMPARED:
        for arg in sorted(kept, key=lambda arg: -arg.length):
            if any(known.nonnegative((other - arg) * sign) for other in kept if other is not arg):
                kept.remove(arg)
    return kept[0] if len(kept) == 1 else operation(kind, *kept)


def _flattened(kind: ExtremumKind, arg: Poly) -> Sequence[Poly]:
    inner = next(as_extrema(arg), None) if len(arg.variable_terms) == 1 else None
    return inner.branches if inner and inner.kind == kind else [arg]


def broadcast_operands(poly: Poly) -> tuple[Poly, ...]:
    """What `poly` is the broadcast of, which may be just itself."""
    atom = poly.atom
    return atom.args if atom and atom.kind == "broadcast" else (poly,)


def broadcast(args: Iterable[Poly], known: Prover = AXIOMS) -> Poly:
    """The size that `args` broadcast to, given that they do."""
    leaves = {leaf for arg in args for leaf in broadcast_operands(arg)} - {ONE}
    kept = sorted(leaves, key=lambda leaf: leaf.order)
    if numbers := [leaf.offset for leaf in kept if leaf.is_constant]:
        return constant(broadcast_numbers(numbers))
    if len(kept) < 2:
        return kept[0] if kept else ONE
    if decisive := [leaf for leaf in kept if known.nonzero(leaf - 1)]:
        return min(decisive, key=lambda leaf: leaf.length)
    return operation("broadcast", *kept)


def _apply(kind: Kind, args: Sequence[Poly], known: Prover = AXIOMS) -> Poly:
    """The operation that atoms of this kind stand for."""
    match kind:
        case "floordiv":
            return floordiv(args[0], args[1], known)
        case "mod":
            return mod(args[0], args[1], known)
        case "min" | "max":
            return extremum(kind, args, known)
    return broadcast(args, known)


def canonical(poly: Poly) -> Poly:
    """`poly` rebuilt without assumptions, which turns a view back into the canonical form."""
    return replace_atoms(poly, {atom: _canonical_atom(atom) for atom in poly.atoms if atom.args})


@lru_cache(maxsize=8192)
def _canonical_atom(atom: Atom) -> Poly:
    return _apply(atom.kind, [canonical(arg) for arg in atom.args])


def rebuild(
    poly: Poly,
    values: Mapping[str, Poly],
    known: Prover = AXIOMS,
    simplify: Callable[[Poly], Poly] = lambda poly: poly,
) -> Poly:
    """`poly` with `values` for symbols, rebuilt inside out, with `simplify` at each level."""
    return _rebuild(poly, values, known, simplify, {})


def _rebuild(
    poly: Poly,
    values: Mapping[str, Poly],
    known: Prover,
    simplify: Callable[[Poly], Poly],
    done: dict[Atom, Poly],
) -> Poly:
    # A recursive closure would be a cycle, and keep `known` alive while the collector is paused.
    changes = {}
    for atom in poly.atoms:
        if atom.kind == "symbol":
            new = values.get(atom.name)
        elif (new := done.get(atom)) is None:
            args = [_rebuild(arg, values, known, simplify, done) for arg in atom.args]
            new = done[atom] = _apply(atom.kind, args, known)
        if new is not None and new.atom is not atom:
            changes[atom] = new
    return simplify(replace_atoms(poly, changes) if changes else poly)
