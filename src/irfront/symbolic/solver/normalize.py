"""Decides a condition, or breaks it down into simpler ones that are together equivalent."""

from collections.abc import Sequence
from itertools import product
from math import gcd

from irfront.symbolic.algebra import operations
from irfront.symbolic.algebra.polynomials import (
    ONE,
    Poly,
    collect,
    common_factor,
    constant,
    from_atom,
)
from irfront.symbolic.algebra.prover import Prover, tightened
from irfront.symbolic.algebra.views import as_extrema, with_remainders
from irfront.symbolic.solver.conditions import Broadcasts, Condition, NonNegative, Zero
from irfront.symbolic.solver.constraints import Constraints

_MOST_PAIRS_COMPARED = 16


def decide(known: Constraints, condition: Condition) -> bool | None:
    """Whether the condition holds."""
    match condition:
        case NonNegative(poly):
            return known.is_nonnegative(poly)
        case Zero(poly):
            return known.is_zero(poly)
    left, right = condition.left, condition.right
    answers = [known.is_zero(way) for way in _ways_to_broadcast(left, right)]
    if True in answers or known.has(condition) or known.has(Broadcasts(right, left)):
        return True
    return None if None in answers else False


def normalize(known: Constraints, condition: Condition) -> list[Condition] | None:
    """Plainer conditions that together are equivalent to an undecided one, if there are any."""
    match condition:
        case NonNegative(poly):
            return _normalize_bound(known, poly)
        case Zero(poly):
            return _normalize_equation(known, poly)
    return _normalize_broadcast(known, condition.left, condition.right)


def divisibility(poly: Poly, divisor: Poly) -> Zero:
    """The condition `poly % divisor == 0`, in lowest terms."""
    if not divisor.is_constant:
        return Zero(operations.mod(poly, divisor))
    modulus = abs(divisor.offset)
    half = (modulus - 1) // 2
    poly = collect((m, (c + half) % modulus - half) for m, c in poly.terms)
    if poly.is_constant:
        return Zero(poly)
    _, content = common_factor(poly)
    poly = poly.scaled_down(content if poly.leading > 0 else -content)
    return Zero(operations.mod(poly, constant(modulus // gcd(content, modulus))))


def _normalize_bound(known: Constraints, poly: Poly) -> list[Condition] | None:
    if known.names.cost(shorter := known.shortest(poly)) < known.names.cost(poly):
        return [NonNegative(shorter)]
    if poly.stride > 1:
        return [NonNegative(tightened(poly))]
    if rest := _without_positive_factor(known, poly):
        return [NonNegative(rest)]
    parts = _unfolded(known, poly)
    return None if parts is None else [NonNegative(part) for part in parts]


def _unfolded(known: Constraints, poly: Poly) -> list[Poly] | None:
    """Bounds on the arguments of an atom, in place of a bound on the atom."""
    match poly.variable_terms:
        case (((atom,), sign),) if atom.kind == "floordiv" and known.prover.positive(atom.args[1]):
            dividend, divisor = atom.args
            signed = dividend if sign > 0 else divisor - dividend - 1
            return [signed + divisor * poly.offset]
        case ((monomial, 1),) if poly.offset == -1:
            factors = [from_atom(atom) for atom in monomial]
            if len(factors) == 1:
                factors = list(operations.broadcast_operands(factors[0]))
            if len(factors) > 1 and all(map(known.prover.nonnegative, factors)):
                return [factor - 1 for factor in factors]
    for kind, branches, rest in as_extrema(poly):
        if kind == "min":
            open_branches = [b for b in branches if not known.is_nonnegative(b)]
        else:
            open_branches = [b for b in branches if known.is_nonnegative(b) is not False]
        # To copy other operations into each branch could take exponential time.
        can_split = kind == "min" and not any(atom.args for atom in rest.atoms)
        if can_split or len(open_branches) == 1:
            return open_branches
    return None


def _without_positive_factor(known: Constraints, poly: Poly) -> Poly | None:
    """`batch * a - batch * b` has the sign of `a - b` only if `batch` cannot be 0."""
    monomial, _ = common_factor(poly)
    for atom in monomial:
        if known.prover.positive(from_atom(atom)):
            return poly.split((atom,))[0]
    return None


def _normalize_equation(known: Constraints, poly: Poly) -> list[Condition] | None:
    if known.names.cost(shorter := known.shortest(poly)) < known.names.cost(poly):
        return [Zero(shorter)]
    if poly.stride > 1:
        return [Zero(tightened(poly))]
    if rest := _without_positive_factor(known, poly):
        return [Zero(rest)]
    match with_remainders(poly).terms:
        case (((atom,), _),) if atom.kind == "mod" and atom.args[0].leading < 0:
            dividend, divisor = map(operations.canonical, atom.args)
            if divisor.is_constant:
                return [divisibility(dividend, divisor)]
    # min(n, 512) == n is n <= 512, and n // 2 == 3 is a range.
    open_sides = [side for side in (poly, -poly) if not known.is_nonnegative(side)]
    if len(open_sides) == 1 or len(poly.variable_terms) == 1:
        unfolded = [_unfolded(known, side) for side in open_sides]
        if None not in unfolded:
            return [NonNegative(part) for parts in unfolded for part in parts or ()]
    return None


def _normalize_broadcast(known: Constraints, left: Poly, right: Poly) -> list[Condition] | None:
    shorter = known.shortest(left), known.shortest(right)
    if shorter != (left, right) and all(known.shortest(side) == side for side in shorter):
        return [Broadcasts(*shorter)]
    lefts, rights = map(operations.broadcast_operands, (left, right))
    if len(lefts) + len(rights) > 2:
        return _by_operands(known, lefts, rights)
    ways = [way for way in _ways_to_broadcast(left, right) if known.is_zero(way) is None]
    if len(ways) == 1:
        return [Zero(ways[0])]
    if _is_one_only_with(known.prover, left, right) and _is_one_only_with(
        known.prover, right, left
    ):
        return [Zero(left - right)]
    return None


def _by_operands(
    known: Constraints, lefts: Sequence[Poly], rights: Sequence[Poly]
) -> list[Condition] | None:
    """The operands of one broadcast already suit each other, so at most one pair may be new."""
    only_left = [side for side in lefts if side not in rights]
    only_right = [side for side in rights if side not in lefts]
    if len(only_left) * len(only_right) > _MOST_PAIRS_COMPARED:
        return None
    pairs = [Broadcasts(*pair) for pair in product(only_left, only_right)]
    answers = [decide(known, pair) for pair in pairs]
    return list(pairs) if False in answers or answers.count(None) <= 1 else None


def _ways_to_broadcast(left: Poly, right: Poly) -> tuple[Poly, ...]:
    return left - right, left - 1, right - 1


def _is_one_only_with(prover: Prover, size: Poly, other: Poly) -> bool:
    """Whether `size == 1` implies `other == 1`."""
    if_one = prover.assuming(size - 1).assuming(ONE - size)
    if if_one.nonnegative(other - 1) and if_one.nonnegative(ONE - other):
        return True
    return all(
        prover.positive(-case) or prover.assuming(case).nonzero(size - 1)
        for case in (-other, other - 2)
    )
