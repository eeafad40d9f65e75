"""What is known of a graph's sizes, and the answers and shorter forms that follow from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, KeysView, Mapping, Set
from contextlib import suppress
from itertools import islice, product

from attrs import evolve, field, frozen

from irfront.errors import Error
from irfront.symbolic.algebra import operations
from irfront.symbolic.algebra.index import SymbolIndex
from irfront.symbolic.algebra.memo import Memo
from irfront.symbolic.algebra.polynomials import Atom, Poly, constant, replace_atoms, symbol
from irfront.symbolic.algebra.prover import AXIOMS, Prover
from irfront.symbolic.algebra.views import as_extrema, as_floors
from irfront.symbolic.solver.conditions import (
    Broadcasts,
    Condition,
    NonNegative,
    Zero,
    as_multiple,
    solve,
)

_EQUATIONS_KEPT = 64
_MOST_REVISITED = 64
_MOST_TERMS = 12
_MOST_BRANCHES = 6
_CHOICES_CHECKED = 64
_LONGEST_SIMPLIFIED = 400


class SymbolTable:
    """The symbols of one graph: their order, and which depend on data or share an input."""

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._next_suffix: dict[str, int] = {}
        self.data_dependent: set[str] = set()
        self._input_axes: dict[str, dict[tuple[str, ...], Counter[str]]] = {}

    @property
    def taken(self) -> KeysView[str]:
        """A live view of all names, oldest first."""
        return self._positions.keys()

    def reserve(self, names: Iterable[str], *, data_dependent: bool = False) -> None:
        """Mark names as in use. A set is sorted first, as its order differs between processes."""
        is_unordered = isinstance(names, Set) and not isinstance(names, KeysView)
        for name in sorted(names) if is_unordered else names:
            if name not in self._positions:
                self._positions[name] = len(self._positions)
                if data_dependent:
                    self.data_dependent.add(name)

    def note_input(self, axes: Iterable[Poly]) -> None:
        """Remember which symbols are the axes of one input."""
        names = tuple(name for axis in axes if len(axis.symbols) == 1 for name in axis.symbols)
        for name in names:
            self._input_axes.setdefault(name, {})[names] = Counter(names)

    def is_volume(self, poly: Poly) -> bool:
        """Whether each product in `poly` multiplies only different axes of one input."""
        for monomial, _ in poly.terms:
            choices = product(*(sorted(atom.symbols) for atom in monomial))
            for names in islice(choices, _CHOICES_CHECKED) if len(monomial) > 1 else ():
                inputs = min((self._input_axes.get(name, {}) for name in names), key=len)
                if not any(Counter(names) <= axes for axes in inputs.values()):
                    return False
        return True

    def fresh(self, hint: str) -> str:
        """An unused name for a size that depends on data."""
        name, suffix = hint, self._next_suffix.get(hint, 1)
        while name in self._positions:
            name, suffix = f"{hint}_{suffix}", suffix + 1
        self._next_suffix[hint] = suffix
        self.reserve([name], data_dependent=True)
        return name

    def cost(self, poly: Poly) -> tuple[int, int, int]:
        """Lower for the better way to write a size: without data-dependent symbols, then short."""
        return len(poly.symbols & self.data_dependent), poly.length, len(poly.variable_terms)

    def age(self, name: str) -> tuple[int, str]:
        """A sort key that puts earlier symbols first."""
        return self._positions.get(name, len(self._positions)), name


@frozen(eq=False)
class Constraints:
    """An immutable set of conditions that are taken to hold."""

    names: SymbolTable
    prover: Prover = AXIOMS
    conditions: SymbolIndex[Condition] = field(factory=SymbolIndex)
    solutions: Mapping[str, Poly] = field(factory=dict)  # Symbols that equations have eliminated.
    dependents: SymbolIndex[str] = field(factory=SymbolIndex)  # Whose solutions mention a symbol.
    equations: tuple[Poly, ...] = ()  # Equal to zero, but solved for no symbol.
    divisors: Mapping[str, int] = field(factory=dict)  # What symbols are multiples of.
    _forms: Memo[Poly, tuple[Poly, ...]] = field(factory=Memo, init=False)
    answers: Memo[Hashable, bool | None] = field(factory=Memo, init=False)  # Cached by `facts`.

    def shortest(self, poly: Poly) -> Poly:
        """The best way found to write `poly`."""
        return self.forms(poly)[0]

    def forms(self, poly: Poly) -> tuple[Poly, ...]:
        """Polynomials that equal `poly`, itself among them, best first."""
        forms = self._forms.get(poly)
        if forms is None:
            found = [poly]
            if self.prover.budget.affords(poly.length):
                self.prover.budget.charge(poly.length)
                with suppress(Error):  # It grew too large, or is undefined under these conditions.
                    found.extend(self._rewritten(poly))
            latest_first = dict.fromkeys(reversed(found))  # A tie goes to the rewritten form.
            forms = self._forms.keep(poly, tuple(sorted(latest_first, key=self.names.cost)))
        return forms

    def is_nonnegative(self, poly: Poly) -> bool | None:
        """Whether `poly >= 0`."""
        if self.prover.interval(poly).low >= 0:
            return True
        for form in self.forms(poly):
            if self.prover.nonnegative(form):
                return True
            if self.prover.positive(-form):
                return False
        return None

    def is_zero(self, poly: Poly) -> bool | None:
        """Whether `poly == 0`."""
        if any(map(self.prover.nonzero, self.forms(poly))):
            return False
        return True if self.is_nonnegative(poly) and self.is_nonnegative(-poly) else None

    def has(self, condition: Condition) -> bool:
        """Whether `condition` is one of these, just as it is written."""
        return any(condition in self.conditions[name] for name in condition.symbols)

    def assuming(self, condition: Condition) -> Constraints:
        """These constraints and `condition`."""
        known = evolve(self, conditions=self.conditions.adding(condition, condition.symbols))
        with suppress(Error):  # To draw fewer conclusions is always sound.
            match condition:
                case NonNegative(poly):
                    known = known._with_bound(poly)
                case Zero(poly, unknown):
                    known = known._with_bound(poly)._with_bound(-poly)._with_equation(poly, unknown)
            known = known._with_settled_broadcasts(condition)
        return known

    def unknown_of(self, poly: Poly) -> str | None:
        """The best symbol to eliminate by `poly == 0`, if it can be solved for any."""
        data_dependent = poly.symbols & self.names.data_dependent
        ranked = [
            (all(c > 0 for _, c in value.variable_terms), self.names.age(name), name)
            for name in data_dependent or poly.symbols
            if (value := solve(poly, name))
        ]
        return max(ranked)[-1] if ranked else None

    def _has_solved_symbol(self, poly: Poly) -> bool:
        return not self.solutions.keys().isdisjoint(poly.symbols)

    def _without(self, conditions: Iterable[Condition]) -> Constraints:
        kept = self.conditions
        for condition in conditions:
            kept = kept.removing(condition, condition.symbols)
        return evolve(self, conditions=kept)

    def _rewritten(self, poly: Poly) -> Iterator[Poly]:
        if self._has_solved_symbol(poly):
            yield operations.rebuild(poly, {}, self.prover, self._simplified)
        poly = operations.rebuild(poly, self.solutions, self.prover, self._simplified)
        if multiples := {n: self._as_multiple(n) for n in poly.symbols if n in self.divisors}:
            expanded = operations.rebuild(poly, multiples, self.prover)
            yield expanded
            yield operations.rebuild(expanded, {}, self.prover, self._simplified)
        yield poly

    def _as_multiple(self, name: str) -> Poly:
        divisor = self.divisors[name]
        return operations.floordiv(symbol(name), constant(divisor)) * divisor

    def _simplified(self, poly: Poly) -> Poly:
        while not poly.is_constant and poly.length <= _LONGEST_SIMPLIFIED:
            best = min([poly, *equivalents(poly, self.prover, self.equations)], key=self.names.cost)
            if best is poly:
                break
            poly = best
        return poly

    def _with_bound(self, poly: Poly) -> Constraints:
        prover = self.prover.assuming(poly)
        if self._has_solved_symbol(poly):
            prover = prover.assuming(operations.rebuild(poly, self.solutions))
        return evolve(self, prover=prover)

    def _with_equation(self, poly: Poly, unknown: str | None) -> Constraints:
        if self._has_solved_symbol(poly):
            poly = operations.rebuild(poly, self.solutions)
            unknown = self.unknown_of(poly)
        if poly.is_constant:
            return self
        if unknown and (value := solve(poly, unknown)):
            return self._with_solution(unknown, value)
        known = evolve(self, equations=(poly, *self.equations)[:_EQUATIONS_KEPT])
        multiple = as_multiple(poly)
        if (
            multiple
            and multiple.step == 1
            and multiple.divisor > self.divisors.get(multiple.name, 1)
        ):
            return evolve(known, divisors={**self.divisors, multiple.name: multiple.divisor})
        return known

    def _with_solution(self, name: str, value: Poly) -> Constraints:
        """Eliminate a symbol, and restate what was known of it."""
        solution = {name: value}
        changed = {
            other: operations.rebuild(self.solutions[other], solution)
            for other in self.dependents[name]
        } | solution
        dependents = self.dependents
        for other in changed:
            dependents = dependents.adding(other, value.symbols)
        stale = list(self.conditions[name])
        known = evolve(
            self._without(stale),
            solutions={**self.solutions, **changed},
            dependents=dependents,
            equations=tuple(poly for poly in self.equations if name not in poly.symbols),
        )
        if not known.prover.nonnegative(value):
            stale.append(NonNegative(value))
        for condition in stale:
            restated = condition.substitute(known.solutions)
            if isinstance(restated, Zero):
                restated = Zero(restated.poly, known.unknown_of(restated.poly))
            if restated.symbols:
                known = known.assuming(restated)
        return known

    def _with_settled_broadcasts(self, new: Condition) -> Constraints:
        """Sizes that broadcast are equal once neither can be 1."""
        names = sorted(new.symbols, key=self.names.age)
        if len(names) > 1:  # A batch size may be related to thousands of others, one by one.
            names = [name for name in names if len(self.conditions[name]) <= _MOST_REVISITED]
        related = (condition for name in names for condition in self.conditions[name])
        settled = [
            pair
            for pair in ([new] if isinstance(new, Broadcasts) else dict.fromkeys(related))
            if isinstance(pair, Broadcasts)
            and all(self.prover.nonzero(side - 1) for side in (pair.left, pair.right))
        ]
        if not settled:
            return self
        known = self._without(settled)
        for pair in settled:
            difference = pair.left - pair.right
            known = known.assuming(Zero(difference, known.unknown_of(difference)))
        return known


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
    """`n - min(n, 1)` -> `max(n - 1, 0)`, so that `n` occurs once however often it is sliced."""
    for kind, branches, rest in as_extrema(poly):
        if len(branches) <= _MOST_BRANCHES and not rest.is_constant:
            yield operations.extremum(kind, branches, known)


def _inside_floor(poly: Poly, known: Prover) -> Iterator[Poly]:
    """`n - n // 2` -> `(n + 1) // 2`, which merges with further divisions."""
    if len(poly.variable_terms) > 1:
        for dividend, divisor in as_floors(poly):
            yield operations.floordiv(dividend, constant(divisor), known)


def _without_extrema(poly: Poly, known: Prover) -> Iterator[Poly]:
    """Two extrema that switch together may cancel: `min(n, 5) + max(n - 5, 0)` is `n`."""
    for guess in islice(_guesses(poly), _MOST_BRANCHES):
        gaps = poly - guess, guess - poly
        if not any(map(known.has_counterexample, gaps)) and all(map(known.nonnegative, gaps)):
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
