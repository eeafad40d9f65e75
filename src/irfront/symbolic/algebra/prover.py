"""Proofs that a polynomial is not negative: always sound, and of bounded effort.

Whatever is proved holds wherever the polynomial is defined, so a divisor is taken not to be 0.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from math import inf

from irfront.symbolic.algebra.evaluation import SAMPLES, Sample
from irfront.symbolic.algebra.index import SymbolIndex
from irfront.symbolic.algebra.intervals import EVERYTHING, NATURALS, Interval, exactly
from irfront.symbolic.algebra.memo import Memo
from irfront.symbolic.algebra.polynomials import (
    ZERO,
    Atom,
    Poly,
    SizeOverflow,
    from_atom,
    replace_atoms,
)
from irfront.symbolic.algebra.views import as_extrema, with_remainders

_STEPS_PER_PROOF = 60
_PER_PROOF = 4000
_FREE_PER_PROOF = 100
_ALWAYS_REWRITTEN = 24
_PER_GRAPH = 150_000
_LONGEST_SEARCHED = 400
_RELATIONS_PER_ATOM = 8
_MOST_CASES = 6


class ProofBudget:
    """Limits the prover's work, so that a graph with many complex sizes still loads quickly.

    Work is counted as the summed lengths of the goals.
    """

    def __init__(self, balance: float = inf) -> None:
        self._balance = balance

    def limit(self, share: float) -> None:
        """Leave at most this share of what one graph may take."""
        self._balance = min(self._balance, share * _PER_GRAPH)

    def affords(self, length: int) -> bool:
        """Whether to look for other forms of a size of this length."""
        return self._balance > 0 or length <= _ALWAYS_REWRITTEN

    @property
    def allowance(self) -> int:
        """What the next proof may take. Short proofs go on after the budget is spent."""
        return _PER_PROOF if self._balance > 0 else _FREE_PER_PROOF

    def charge(self, length: int) -> None:
        """Count the work of a proof or a rewrite."""
        self._balance -= max(length - _FREE_PER_PROOF, 0)


def tightened(poly: Poly) -> Poly:
    """The polynomial with the smallest coefficients that is `>= 0` just when `poly` is."""
    stride = poly.stride
    return poly.scaled_down(stride) if stride > 1 else poly


def direction(poly: Poly) -> tuple[Poly, int]:
    """`(base, scale)` with `poly == scale * base + offset`. Parallel bounds share their base."""
    scale = poly.stride if poly.leading > 0 else -poly.stride
    if scale == 1 and not poly.offset:
        return poly, 1
    return Poly(poly.variable_terms).scaled_down(scale), scale


class Prover:
    """An immutable set of assumed inequalities, and what follows from them."""

    def __init__(
        self,
        ranges: Mapping[Poly, Interval],
        bounded: SymbolIndex[Poly],
        relations: Mapping[Atom, tuple[Poly, ...]],
        samples: Sequence[Sample],
        budget: ProofBudget,
    ) -> None:
        self._ranges = ranges
        self._bounded = bounded  # The keys of `ranges`.
        self._relations = relations  # The assumptions that tie an atom to other atoms.
        self._samples = samples  # Each meets every assumption.
        self.budget = budget  # Shared with the provers that `assuming` derives.
        self._intervals: Memo[Poly, Interval] = Memo()
        self._proofs: Memo[Poly, bool] = Memo()
        self._nonzero: Memo[Poly, bool] = Memo()

    def with_budget(self) -> Prover:
        """This prover with a new budget, for one graph."""
        budget = ProofBudget(_PER_GRAPH)
        return Prover(self._ranges, self._bounded, self._relations, self._samples, budget)

    def assuming(self, poly: Poly) -> Prover:
        """A prover that also knows `poly >= 0`."""
        if poly.is_constant:
            return self
        poly = tightened(poly)
        base, sign = direction(poly)
        bound = Interval(-poly.offset, inf) if sign > 0 else Interval(-inf, poly.offset)
        ranges = {**self._ranges, base: bound.meet(self._ranges.get(base, EVERYTHING))}
        bounded = self._bounded
        if base not in self._ranges:
            bounded = bounded.adding(base, base.symbols)
        adjusted = (sample.adjusted(base, ranges, bounded) for sample in self._samples)
        samples = [sample for sample in adjusted if sample is not None]
        if base.atom and base.atom.kind == "symbol":
            return Prover(ranges, bounded, self._relations, samples, self.budget)
        relations = dict(self._relations)
        for atom in poly.atoms:
            relations[atom] = (poly, *relations.get(atom, ()))[:_RELATIONS_PER_ATOM]
        return Prover(ranges, bounded, relations, samples, self.budget)

    def nonnegative(self, poly: Poly) -> bool:
        """Whether `poly >= 0` is proved."""
        if poly.is_constant:
            return poly.offset >= 0
        proved = self._proofs.get(poly)
        if proved is None:
            search = _Search(self.budget.allowance)
            try:
                proved = search.prove(self, poly)
            except SizeOverflow:
                proved = False
            self.budget.charge(search.spent)
            self._proofs.keep(poly, proved)
        return proved

    def positive(self, poly: Poly) -> bool:
        """Whether `poly > 0` is proved."""
        return self.nonnegative(poly - 1)

    def nonzero(self, poly: Poly) -> bool:
        """Whether `poly != 0` is proved."""
        if poly.is_constant:
            return poly.offset != 0
        proved = self._nonzero.get(poly)
        if proved is None:
            proved = poly.offset % poly.stride != 0 or self.positive(poly) or self.positive(-poly)
            self._nonzero.keep(poly, proved)
        return proved

    def interval(self, poly: Poly) -> Interval:
        """An interval that holds every value of `poly`."""
        if poly.is_constant:
            return exactly(poly.offset)
        found = self._intervals.get(poly)
        if found is None:
            found = self._termwise_interval(poly).meet(self._assumed_interval(poly))
            if (shorter := with_remainders(poly)) != poly:
                found = found.meet(self._termwise_interval(shorter))
            self._intervals.keep(poly, found)
        return found

    def has_counterexample(self, poly: Poly) -> bool:
        """Whether `poly < 0` for one of a few samples that meet the assumptions."""
        return any(sample.refutes(poly) for sample in self._samples)

    def relations(self, atom: Atom) -> tuple[Poly, ...]:
        """The latest assumptions in which `atom` occurs, other than bounds on a lone symbol."""
        return self._relations.get(atom, ())

    def _assumed_interval(self, poly: Poly) -> Interval:
        if not self._ranges:
            return EVERYTHING
        base, scale = direction(poly)
        return self._ranges.get(base, EVERYTHING).times(exactly(scale)).plus(exactly(poly.offset))

    def _termwise_interval(self, poly: Poly) -> Interval:
        if poly.atom:
            return self._atom_interval(poly.atom)
        total = exactly(0)
        for monomial, coefficient in poly.terms:
            term = exactly(coefficient)
            for atom in monomial:
                term = term.times(self.interval(from_atom(atom)))
            total = total.plus(term)
        return total

    def _atom_interval(self, atom: Atom) -> Interval:
        if atom.kind == "symbol":
            return NATURALS
        args = [self.interval(arg) for arg in atom.args]
        lows, highs = zip(*args, strict=True)
        match atom.kind:
            case "floordiv":
                return args[0].floordiv(args[1])
            case "mod":
                return args[0].mod(args[1])
            case "min":
                return Interval(min(lows), min(highs))
            case "max":
                return Interval(max(lows), max(highs))
        return Interval(min(lows), max(highs))


class _Search:
    """One proof. It replaces atom after atom by a bound on it, until intervals settle the rest."""

    def __init__(self, allowance: int) -> None:
        self._steps_left = _STEPS_PER_PROOF
        self._allowance = allowance
        self.spent = 0

    def prove(self, known: Prover, poly: Poly, used: tuple[Poly, ...] = ()) -> bool:
        """Whether `poly >= 0` follows, without drawing again on the `used` assumptions."""
        if poly.is_constant:
            return poly.offset >= 0
        if self.spent >= self._allowance:
            return False
        self.spent += poly.length
        if known.has_counterexample(poly):
            return False
        low, high = known.interval(poly)
        if low >= 0:
            return True
        if high < 0 or self._steps_left <= 0 or poly.length > _LONGEST_SEARCHED:
            return False
        self._steps_left -= 1
        poly = tightened(poly)
        outermost = max(poly.atoms, key=lambda atom: atom.depth)
        return (
            self._by_definition(known, poly, outermost, used)
            or self._by_relations(known, poly, used)
            or self._by_constant_bounds(known, poly, outermost, used)
        )

    def _by_definition(self, known: Prover, poly: Poly, atom: Atom, used: tuple[Poly, ...]) -> bool:
        if atom.kind == "symbol" or len(atom.args) > _MOST_CASES:
            return False
        factor, rest = poly.split((atom,))
        sign = self._sign(known, factor)
        if atom.kind == "floordiv":
            dividend, divisor = atom.args
            if not sign or not self.prove(known, divisor):
                return False
            # dividend - divisor < divisor * atom <= dividend, and poly > -1 is enough.
            bound = dividend - divisor + 1 if sign > 0 else dividend
            goal = factor * bound + divisor * (rest + 1) - 1
            return self.prove(known.assuming(divisor - 1), goal, used)
        if (atom.kind, sign) in (("max", 1), ("min", -1)) and any(
            self.prove(known, factor * arg + rest, used) for arg in atom.args
        ):
            return True
        return all(
            self.prove(case, replace_atoms(poly, {atom: arg}), used)
            for arg, case in _cases(known, atom)
        )

    def _by_relations(self, known: Prover, poly: Poly, used: tuple[Poly, ...]) -> bool:
        """Cancel a term of `poly` against a multiple of an assumption."""
        for relation in dict.fromkeys(r for atom in poly.atoms for r in known.relations(atom)):
            if relation in used or self.spent >= self._allowance:
                continue
            for monomial, coefficient in relation.variable_terms:
                factor, _ = poly.split(monomial, 1 if coefficient > 0 else -1)
                if factor.terms and known.interval(factor).low >= 0:
                    goal = (poly + 1) * abs(coefficient) - 1 - factor * relation
                    if self.prove(known, goal, (*used, relation)):
                        return True
                    break
        return False

    def _by_constant_bounds(
        self, known: Prover, poly: Poly, outermost: Atom, used: tuple[Poly, ...]
    ) -> bool:
        """Move one atom to the end of its interval at which `poly` is least."""
        if poly.degree == 1 and outermost.kind == "symbol":
            return False  # Intervals were exact.
        for atom in poly.terms[0][0] if poly.degree > 1 else (outermost,):
            factor, rest = poly.split((atom,))
            sign = self._sign(known, factor)
            low, high = known.interval(from_atom(atom))
            end = low if sign > 0 else high
            if sign and abs(end) != inf and self.prove(known, factor * int(end) + rest, used):
                return True
        return False

    def _sign(self, known: Prover, poly: Poly) -> int:
        """1 if `poly >= 0`, -1 if `poly <= 0`, or 0 if neither is proved."""
        return 1 if self.prove(known, poly) else -1 if self.prove(known, -poly) else 0


def _cases(known: Prover, atom: Atom) -> Iterator[tuple[Poly, Prover]]:
    """Each argument that a min, max or broadcast may be, with what is known when it is."""
    for arg in atom.args:
        margins = [_margin(known, atom, arg, other) for other in atom.args if other != arg]
        if all(known.interval(margin).high >= 0 for margin in margins):
            case = reduce(Prover.assuming, margins, known)
            yield from ((arg, subcase) for subcase in _subcases(case, margins))


def _subcases(known: Prover, assumed: Sequence[Poly]) -> list[Prover]:
    """Cases that cover `known`, split by the branches of one extremum that is assumed `>= 0`."""
    for poly in assumed:
        for kind, branches, rest in as_extrema(poly):
            if rest.is_constant and len(branches) <= _MOST_CASES:
                if kind == "min":
                    return [reduce(Prover.assuming, branches, known)]
                return [known.assuming(b) for b in branches if known.interval(b).high >= 0]
    return [known]


def _margin(known: Prover, atom: Atom, chosen: Poly, other: Poly) -> Poly:
    """A polynomial that is `>= 0` whenever `atom` equals its argument `chosen`."""
    if atom.kind == "min":
        return other - chosen
    if atom.kind == "max" or known.interval(chosen).low >= 1:
        return chosen - other
    return ZERO


AXIOMS = Prover({}, SymbolIndex(), {}, SAMPLES, ProofBudget())
"""The prover that knows only that symbols are not negative."""
