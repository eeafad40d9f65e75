"""What a graph needs of its sizes, in the form that users see."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Literal

from attrs import field, frozen

from irfront.errors import Error
from irfront.symbolic.algebra.evaluation import no_value
from irfront.symbolic.algebra.operations import canonical
from irfront.symbolic.algebra.polynomials import Poly
from irfront.symbolic.algebra.views import with_remainders
from irfront.symbolic.dims import Dim, Size, evaluate, symbols_of, to_poly, to_size
from irfront.symbolic.solver.conditions import Broadcasts, Condition, NonNegative, Zero, solve


class Status(IntEnum):
    """What happens at the sizes that break a requirement."""

    NEEDED = 0
    """The model fails."""
    ASSUMED = 1
    """The model may give a result, but not one of the inferred types."""
    RELIED_ON = 2
    """The model may give a result, and its rewritten graph another. Export has to guard it."""


@frozen
class Requirement:
    """A relation that sizes must satisfy."""

    left: Size
    """The size on the left of the relation."""
    relation: Literal["==", "<=", "broadcasts with"]
    """One of "==", "<=" and "broadcasts with"."""
    right: Size
    """The size on the right of the relation."""
    reason: str = field(default="", eq=False)
    """Names the node that needs it."""
    status: Status = field(default=Status.NEEDED, eq=False, repr=False, kw_only=True)
    """Internal: what happens if it does not hold."""

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the symbols on either side."""
        return symbols_of(self.left) | symbols_of(self.right)

    def holds(self, values: Mapping[str, int]) -> bool:
        """Whether these numbers, one for each symbol, satisfy it. An undefined side does not."""
        if missing := [name for name in self.symbols if name not in values]:
            raise no_value(min(missing))
        try:
            left, right = evaluate(self.left, values), evaluate(self.right, values)
        except Error:
            return False
        if self.relation == "<=":
            return left <= right
        return left == right or (self.relation == "broadcasts with" and 1 in (left, right))

    def __str__(self) -> str:
        if self.relation == "<=" and not isinstance(self.left, Dim):
            return f"{self.right} >= {self.left}"
        return f"{self.left} {self.relation} {self.right}"


def connected(requirements: Sequence[Requirement]) -> list[tuple[set[str], list[Requirement]]]:
    """The requirements in groups that share no symbol, each with its symbols."""
    unvisited = defaultdict(list)
    for position, requirement in enumerate(requirements):
        for name in requirement.symbols:
            unvisited[name].append(position)
    groups = []
    for first in filter(unvisited.__contains__, list(unvisited)):
        pending, symbols, members = [first], set[str](), set[int]()
        while pending:
            symbols.add(name := pending.pop())
            found = set(unvisited.pop(name, ())) - members
            members |= found
            pending += (other for position in found for other in requirements[position].symbols)
        groups.append((symbols, sorted(members)))
    groups.sort(key=lambda group: group[1][-1])
    return [(symbols, [requirements[k] for k in members]) for symbols, members in groups]


def as_requirement(condition: Condition, reason: str) -> Requirement:
    """A condition, written with sums on both sides.

    An equation shows which symbol it eliminates, so that the next pass chooses the same:
    the right one of two lone symbols, and otherwise a lone symbol on the left.
    """
    if isinstance(condition, Broadcasts):
        sides = sorted((condition.left, condition.right), key=lambda side: side.is_constant)
        return Requirement(to_size(sides[0]), "broadcasts with", to_size(sides[1]), reason)
    lesser, greater = _sides(condition.poly)
    if isinstance(condition, NonNegative):
        return Requirement(lesser, "<=", greater, reason)
    if condition.unknown and (solution := solve(condition.poly, condition.unknown)):
        unknown, value = Dim(condition.unknown), to_size(solution)
        left, right = (value, unknown) if _name(value) else (unknown, value)
    elif _name(lesser) or not isinstance(lesser, Dim):
        left, right = greater, lesser
    else:
        left, right = lesser, greater
    return Requirement(left, "==", right, reason)


def as_condition(requirement: Requirement) -> Condition:
    """The inverse of `as_requirement`."""
    left, right = to_poly(requirement.left), to_poly(requirement.right)
    if requirement.relation == "broadcasts with":
        return Broadcasts(left, right)
    if requirement.relation == "<=":
        return NonNegative(right - left)
    unknown = _name(requirement.left)
    return Zero(left - right, unknown and (_name(requirement.right) or unknown))


def _name(size: Size) -> str | None:
    return size.name if isinstance(size, Dim) else None


def _sides(poly: Poly) -> tuple[Size, Size]:
    """`(a, b)` with `poly == b - a`, and no negative coefficient in either."""
    poly = with_remainders(poly)
    positive = Poly(tuple(term for term in poly.terms if term[1] > 0))
    return to_size(canonical(positive - poly)), to_size(canonical(positive))
