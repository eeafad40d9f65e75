"""Integer polynomials over atoms, in one canonical form and of bounded size."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any, Literal
from weakref import WeakValueDictionary

from irfront.errors import Error

MAX_TERMS = 1_000
MAX_DEGREE = 32
MAX_DEPTH = 24
MAX_COEFFICIENT_BITS = 256
MAX_LENGTH = 20_000  # Symbols, numbers and operations, counted as if the size were written out.

Kind = Literal["symbol", "floordiv", "mod", "min", "max", "broadcast"]


class SizeOverflow(Error):
    """A size or a shape would be larger or more complex than the limits allow."""


def check_limit(amount: int, limit: int, what: str) -> None:
    """Refuse an `amount` above `limit`."""
    if amount > limit:
        raise SizeOverflow(f"a size expression is too complex: its {what} would exceed {limit}")


class Atom:
    """A symbol, or an operation that no polynomial expresses. Equal atoms are one object."""

    __slots__ = ("__weakref__", "args", "depth", "kind", "length", "name", "order", "symbols")

    def __init__(self, kind: Kind, args: tuple[Poly, ...], name: str) -> None:
        self.kind = kind
        self.args = args
        self.name = name
        self.depth: int = max((a.depth + 1 for arg in args for a in arg.atoms), default=0)
        self.length: int = 1 + sum(arg.length for arg in args)
        check_limit(self.depth, MAX_DEPTH, "nesting depth")
        check_limit(self.length, MAX_LENGTH, "length")
        self.symbols: frozenset[str] = (
            frozenset().union(*(arg.symbols for arg in args)) if args else frozenset([name])
        )
        self.order: tuple[Any, ...] = (self.depth, kind, name, tuple(arg.order for arg in args))

    def __reduce__(self) -> tuple[Any, ...]:
        return intern_atom, (self.kind, self.args, self.name)


_atoms: WeakValueDictionary[tuple[Kind, tuple[Poly, ...], str], Atom] = WeakValueDictionary()
_atoms_lock = threading.Lock()


def intern_atom(kind: Kind, args: tuple[Poly, ...], name: str = "") -> Atom:
    """The one atom with these parts."""
    key = (kind, args, name)
    with _atoms_lock:
        return _atoms.get(key) or _atoms.setdefault(key, Atom(*key))


Monomial = tuple[Atom, ...]  # Sorted; a power repeats its atom.
Term = tuple[Monomial, int]

_order_of = attrgetter("order")


def _term_order(term: Term) -> tuple[Any, ...]:
    """Graded lexicographic order, which multiplication preserves, as long division needs."""
    return -len(term[0]), *map(_order_of, term[0])


class Poly:
    """A sum of terms: highest degree first, the constant last, no coefficient zero."""

    __slots__ = ("_hash", "_symbols", "length", "terms")

    def __init__(self, terms: tuple[Term, ...]) -> None:
        length = magnitudes = 0
        for monomial, coefficient in terms:
            if coefficient not in (1, -1) or not monomial:
                length += 1
                magnitudes |= abs(coefficient)
            for atom in monomial:
                length += atom.length
        if length > MAX_TERMS or magnitudes >> MAX_COEFFICIENT_BITS:
            check_limit(len(terms), MAX_TERMS, "number of terms")
            check_limit(magnitudes.bit_length(), MAX_COEFFICIENT_BITS, "bits per number")
            check_limit(length, MAX_LENGTH, "length")
        self.terms = terms
        self.length: int = length
        self._hash = hash(terms)
        self._symbols: frozenset[str] | None = None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __reduce__(self) -> tuple[Any, ...]:
        return Poly, (self.terms,)

    def __add__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            offset = self.offset + other
            return Poly((*self.variable_terms, ((), offset)) if offset else self.variable_terms)
        return collect(self.terms + other.terms)

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            return self + -other
        return collect([*self.terms, *[(m, -c) for m, c in other.terms]])

    def __mul__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            return Poly(tuple([(m, c * other) for m, c in self.terms])) if other else ZERO
        check_limit(self.degree + other.degree, MAX_DEGREE, "degree")
        check_limit(len(self.terms) * len(other.terms), 4 * MAX_TERMS, "partial products")
        return collect(
            (tuple(sorted(m + n, key=_order_of)), c * d)
            for m, c in self.terms
            for n, d in other.terms
        )

    @property
    def degree(self) -> int:
        """The most atoms that one term multiplies."""
        return len(self.terms[0][0]) if self.terms else 0

    @property
    def is_constant(self) -> bool:
        """Whether this is just its `offset`."""
        return not self.terms or not self.terms[0][0]

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms[-1][1] if self.terms and not self.terms[-1][0] else 0

    @property
    def variable_terms(self) -> tuple[Term, ...]:
        """All terms but the constant."""
        return self.terms[:-1] if self.offset else self.terms

    @property
    def leading(self) -> int:
        """The coefficient of the first term."""
        return self.terms[0][1] if self.terms else 0

    @property
    def stride(self) -> int:
        """The greatest common divisor of the coefficients, leaving out the constant."""
        return math.gcd(*[c for m, c in self.terms if m])

    @property
    def atom(self) -> Atom | None:
        """The atom, if this is nothing more than one."""
        match self.terms:
            case (((atom,), 1),):
                return atom
        return None

    @property
    def atoms(self) -> list[Atom]:
        """The outermost atoms, each once."""
        return list({atom: None for monomial, _ in self.terms for atom in monomial})

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the symbols, at any depth."""
        if self._symbols is None:
            self._symbols = frozenset().union(*(atom.symbols for atom in self.atoms))
        return self._symbols

    @property
    def order(self) -> tuple[Any, ...]:
        """A sort key that is the same in every process, and puts constants last."""
        return self.is_constant, tuple((_term_order(term), term[1]) for term in self.terms)

    def scaled_down(self, divisor: int) -> Poly:
        """Every coefficient divided by `divisor`, rounding down."""
        return Poly(tuple([(m, c // divisor) for m, c in self.terms if c // divisor]))

    def split(self, factor: Monomial, coefficient: int = 1) -> tuple[Poly, Poly]:
        """`(a, b)` with `self == a * coefficient * factor + b`; `b` has the indivisible terms."""
        quotient, rest = [], []
        for m, c in self.terms:
            remaining = None if c % coefficient else _without(m, factor)
            if remaining is None:
                rest.append((m, c))
            else:
                quotient.append((remaining, c // coefficient))
        return Poly(tuple(quotient)), Poly(tuple(rest))


ZERO = Poly(())
ONE = Poly((((), 1),))


def constant(value: int) -> Poly:
    """A number as a polynomial."""
    return Poly((((), value),)) if value else ZERO


def from_atom(atom: Atom) -> Poly:
    """An atom as a polynomial."""
    return Poly((((atom,), 1),))


def symbol(name: str) -> Poly:
    """The symbol of that name."""
    return from_atom(intern_atom("symbol", (), name))


def operation(kind: Kind, *args: Poly) -> Poly:
    """An operation exactly as given, with no simplification."""
    return from_atom(intern_atom(kind, args))


def collect(terms: Iterable[Term]) -> Poly:
    """The sum of terms that come in any order."""
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    return Poly(tuple(sorted([term for term in sums.items() if term[1]], key=_term_order)))


def replace_atoms(poly: Poly, replacements: Mapping[Atom, Poly]) -> Poly:
    """`poly` with some of its outermost atoms replaced."""
    if lone := poly.atom:
        return replacements.get(lone, poly)
    terms: list[Term] = []
    for monomial, coefficient in poly.terms:
        product = Poly(((tuple(a for a in monomial if a not in replacements), coefficient),))
        for atom in monomial:
            if atom in replacements:
                product *= replacements[atom]
        terms += product.terms
        check_limit(len(terms), 4 * MAX_TERMS, "partial products")
    return collect(terms)


def common_factor(*polys: Poly) -> Term:
    """The greatest term that divides every term of `polys`, of which there must be one."""
    terms = [term for poly in polys for term in poly.terms]
    shared = terms[0][0]
    for monomial, _ in terms[1:]:
        shared = tuple(a for i, a in enumerate(shared) if shared[:i].count(a) < monomial.count(a))
    return shared, math.gcd(*[c for _, c in terms])


def divide_exactly(dividend: Poly, divisor: Poly) -> Poly | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if one is found."""
    if len(divisor.terms) == 1:
        quotient, rest = dividend.split(*divisor.terms[0])
        return None if rest.terms else quotient
    quotient = ZERO
    for _ in range(2 * len(dividend.terms)):
        step, indivisible = Poly(dividend.terms[:1]).split(*divisor.terms[0])
        if indivisible.terms or not dividend.terms:
            break
        quotient += step
        dividend -= step * divisor
    return None if dividend.terms else quotient


def _without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for atom in factor:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)
