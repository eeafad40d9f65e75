"""What is known about the sizes of a graph under construction, and what is required of them.

Type rules call this module's functions, which use the `current` facts. A question answers True,
False or None for unknown. A demand raises if it cannot hold, and is recorded unless it must.
Like simplification, both speak only of the values for which the sizes in them are defined.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from itertools import count

from irfront.errors import Error
from irfront.symbolic.algebra.intervals import Interval
from irfront.symbolic.algebra.polynomials import Poly
from irfront.symbolic.algebra.prover import AXIOMS
from irfront.symbolic.dims import Dim, Size, SizeOverflow, broadcast, to_poly, to_size
from irfront.symbolic.requirements import Requirement, Status, as_condition
from irfront.symbolic.solver.conditions import Broadcasts, Condition, NonNegative, Zero
from irfront.symbolic.solver.constraints import Constraints, SymbolTable
from irfront.symbolic.solver.normalize import decide, divisibility
from irfront.symbolic.solver.requirement_set import RequirementSet

__all__ = [
    "Facts",
    "Requirement",
    "assume_at_most",
    "bounds",
    "current",
    "depends_on_data",
    "fresh",
    "is_at_most",
    "is_divisible",
    "is_equal",
    "is_equal_if",
    "is_less",
    "is_volume",
    "recording_as",
    "require",
    "require_at_most",
    "require_broadcast",
    "require_divisible",
    "require_equal",
    "simplified",
    "symbol_for",
    "using",
]

Problem = str | Callable[[], str]


class Facts:
    """What is known so far of one graph's sizes. `taken` lists its symbols, oldest first."""

    def __init__(
        self, requirements: Iterable[Requirement] = (), *, taken: Iterable[str] = ()
    ) -> None:
        self.subject: Problem = ""  # The reason given for whatever gets recorded.
        self._names = SymbolTable()
        self._symbols: dict[Hashable, Dim] = {}
        self.reserve(taken)
        self._required = RequirementSet(Constraints(self._names, AXIOMS.with_budget()), {})
        self.assume(requirements)

    def assume(self, requirements: Iterable[Requirement]) -> None:
        """Take over requirements that were recorded before, just as they are."""
        given = tuple(requirements)
        for requirement in given:
            self.reserve(requirement.symbols)
        self._required = self._required.including(given)

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        """What has been required, oldest first."""
        return tuple(self._required.recorded.values())

    @property
    def reason(self) -> str:
        """The text of `subject`."""
        return _text(self.subject)

    @property
    def taken(self) -> Set[str]:
        """The names of all symbols."""
        return self._names.taken

    def reserve(self, names: Iterable[str], *, data_dependent: bool = False) -> None:
        """Keep `fresh` from using these names. `data_dependent` describes those that are new."""
        self._names.reserve(names, data_dependent=data_dependent)

    def note_input(self, shape: Iterable[Size]) -> None:
        """Remember the shape of an input, for `is_volume`."""
        self._names.note_input(to_poly(size) for size in shape if isinstance(size, Dim))

    def fresh(self, hint: str) -> Dim:
        """A new symbol, `hint` or `hint_1` and so on, for a size that depends on data."""
        return Dim(self._names.fresh(hint))

    def symbol_for(self, cause: Hashable, hint: str) -> Dim:
        """A symbol for the size that `cause` determines: new the first time, then the same."""
        if cause not in self._symbols:
            self._symbols[cause] = self.fresh(hint)
        return self._symbols[cause]

    def simplify(self, size: Size) -> Size:
        """The shortest form found of `size`, given the requirements."""
        if not isinstance(size, Dim):
            return size
        poly = to_poly(size)
        shortest = self._required.known.shortest(poly)
        return size if shortest.terms == poly.terms else to_size(shortest)

    def limit_effort(self, share: float) -> None:
        """Try only short proofs once this share of the usual effort for a graph is spent."""
        self._required.known.prover.budget.limit(share)

    def checkpoint(self) -> RequirementSet:
        """A token for `rollback`."""
        return self._required

    def rollback(self, token: RequirementSet) -> None:
        """Forget what was required since the checkpoint. Symbols stay taken."""
        self._required = token

    def rely_on_assumptions(self, needed: Container[Requirement] = ()) -> None:
        """Mark what was assumed as relied on, or as `needed` if the model fails without it."""
        self._required = self._required.relying(needed)

    def child(self) -> Facts:
        """The facts for a body: it inherits these, but what it requires stays within it."""
        child = copy(self)
        child._required = RequirementSet(self._required.known, {})
        return child

    def _demand(self, condition: Condition, problem: Problem) -> None:
        required = self._required.demanding(condition, self.reason, current_status.get())
        if required is None:
            raise Error(_text(problem))
        self._required = required


current: ContextVar[Facts | None] = ContextVar("facts", default=None)
"""The facts of the graph whose node is being typed."""

current_status: ContextVar[Status] = ContextVar("status", default=Status.NEEDED)
"""The status of the requirements that are recorded now."""

_NO_FACTS = Facts()
# It lasts as long as the process, so its prover has no budget that could run out.
_NO_FACTS.rollback(RequirementSet(Constraints(_NO_FACTS._names, AXIOMS), {}))
_unowned_symbols = count(1)


@contextmanager
def using(facts: Facts | None) -> Iterator[None]:
    """Make `facts` the current ones within a `with` block."""
    token = current.set(facts)
    try:
        yield
    finally:
        current.reset(token)


@contextmanager
def recording_as(status: Status) -> Iterator[None]:
    """Give the requirements that are recorded within a `with` block this status."""
    token = current_status.set(status)
    try:
        yield
    finally:
        current_status.reset(token)


def _facts() -> Facts:
    return current.get() or _NO_FACTS.child()


def _known() -> Constraints:
    return (current.get() or _NO_FACTS).checkpoint().known


def _text(text: Problem) -> str:
    return text if isinstance(text, str) else text()


def _ask(question: Callable[[Poly, Poly], Condition], a: Size, b: Size) -> bool | None:
    known = _known()
    try:
        return known.answers[question, a, b]
    except KeyError:
        answer = None
    with suppress(SizeOverflow):
        answer = decide(known, question(to_poly(a), to_poly(b)))
    return known.answers.keep((question, a, b), answer)


def _equality(a: Poly, b: Poly) -> Condition:
    return Zero(a - b)


def _order(a: Poly, b: Poly) -> Condition:
    return NonNegative(b - a)


def is_equal(a: Size, b: Size) -> bool | None:
    """Whether `a == b`."""
    if a == b:
        return True
    return _ask(_equality, a, b) if _any_symbolic(a, b) else False


def is_at_most(a: Size, b: Size) -> bool | None:
    """Whether `a <= b`."""
    if isinstance(a, Dim) or isinstance(b, Dim):
        return _ask(_order, a, b)
    return bool(a <= b)


def is_less(a: Size, b: Size) -> bool | None:
    """Whether `a < b`."""
    opposite = is_at_most(b, a)
    return None if opposite is None else not opposite


def is_divisible(a: Size, b: Size) -> bool | None:
    """Whether `a % b == 0`. Only 0 is divisible by the constant 0."""
    if b == 0:
        return is_equal(a, 0)
    if _any_symbolic(a, b):
        return _ask(divisibility, a, b)
    return bool(a % b == 0)


def _any_symbolic(a: Size, b: Size) -> bool:
    return isinstance(a, Dim) or isinstance(b, Dim)


def bounds(size: Size) -> Interval:
    """The narrowest interval found that holds `size`."""
    if not isinstance(size, Dim):
        return Interval(size, size)
    known = _known()
    lows, highs = zip(*map(known.prover.interval, known.forms(to_poly(size))), strict=True)
    low, high = max(lows), min(highs)
    if low < 0 and is_at_most(0, size):  # Intervals cannot see that n - n // 2 >= 0.
        low = 1 if is_at_most(1, size) else 0
    return Interval(low, high)


def is_volume(size: Size) -> bool:
    """Whether each product in `size` is one of axes of a single input, which memory keeps small."""
    return (current.get() or _NO_FACTS)._names.is_volume(to_poly(size))


def depends_on_data(size: Dim) -> bool:
    """Whether `size` has a symbol that no input's shape gives."""
    return not size.symbols.isdisjoint((current.get() or _NO_FACTS)._names.data_dependent)


def simplified(size: Size) -> Size:
    """The shortest form found of `size`."""
    return (current.get() or _NO_FACTS).simplify(size)


def fresh(hint: str) -> Dim:
    """A new symbol for a size that depends on data."""
    facts = current.get()
    return facts.fresh(hint) if facts else Dim(f"{hint}_{next(_unowned_symbols)}")


def _is_undecided(answer: bool | None, problem: Problem) -> bool:
    """Whether a demand with this answer has to be recorded. A refused one raises."""
    if answer is False:
        raise Error(_text(problem))
    return answer is None


def symbol_for(cause: Hashable, hint: str) -> Dim:
    """The symbol for a size that depends on data, and on nothing but `cause`."""
    facts = current.get()
    return facts.symbol_for(cause, hint) if facts else fresh(hint)


def is_equal_if(a: Size, b: Size, *, negative: Size) -> bool:
    """Whether `a == b` is sure to hold for all the sizes that make `negative` less than 0."""
    with using(_facts().child()):
        try:
            require_at_most(negative, -1, "")
        except SizeOverflow:
            return False
        except Error:
            return True
        return is_equal(a, b) is True


def require_equal(a: Size, b: Size, problem: Problem) -> Size:
    """Demand `a == b`, and return whichever has the shorter formula."""
    if a == b:
        return a
    facts = _facts()
    if _is_undecided(is_equal(a, b), problem):
        facts._demand(_equality(to_poly(a), to_poly(b)), problem)
    known = facts.checkpoint().known
    return to_size(min((known.shortest(to_poly(side)) for side in (a, b)), key=known.names.cost))


def require_at_most(a: Size, b: Size, problem: Problem) -> None:
    """Demand `a <= b`."""
    if _is_undecided(is_at_most(a, b), problem):
        _facts()._demand(_order(to_poly(a), to_poly(b)), problem)
    elif current_status.get() is Status.RELIED_ON and (facts := current.get()):
        # It may hold only because of an assumption, which a saved file must then guard.
        facts._required = facts._required.relying_on(_order(to_poly(a), to_poly(b)))


def assume_at_most(a: Size, b: Size, problem: Problem) -> None:
    """Demand `a <= b` only to keep a type exact: the operator also works on other sizes."""
    with recording_as(Status.ASSUMED):
        require_at_most(a, b, problem)


def require_divisible(a: Size, b: Size, problem: Problem) -> None:
    """Demand `a % b == 0`. Only 0 is divisible by the constant 0."""
    if b == 0:
        require_equal(a, 0, problem)
    elif _is_undecided(is_divisible(a, b), problem):
        _facts()._demand(divisibility(to_poly(a), to_poly(b)), problem)


def require_broadcast(a: Size, b: Size, problem: Problem) -> Size:
    """Demand that `a` and `b` are equal or one of them is 1, and return what they broadcast to."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    facts = _facts()
    if _is_undecided(_ask(Broadcasts, a, b), problem):
        facts._demand(Broadcasts(to_poly(a), to_poly(b)), problem)
    return facts.simplify(broadcast(a, b))


def require(requirement: Requirement, problem: Problem) -> None:
    """Demand a requirement that another graph recorded."""
    facts = _facts()
    with recording_as(requirement.status):
        facts._demand(as_condition(requirement), problem)
    if requirement.status is Status.RELIED_ON:  # It may follow from an assumption made here.
        facts.rely_on_assumptions()
