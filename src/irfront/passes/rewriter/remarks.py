"""`remarks`: a record of the rules that applied, and of why others declined."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from attrs import frozen

from irfront import ir
from irfront.displayable import Result
from irfront.errors import NotApplicable


@frozen
class Remark:
    """One rule on one node."""

    node: ir.Node[Any]
    """The node as the rule saw it. It has the name that it had before the pass."""
    rule: str
    """The name of the rule."""
    applied: bool
    """Whether the rule replaced the node."""
    reason: str = ""
    """Why the rule declined; empty if it applied."""


class Remarks(Result, Sequence[Remark]):
    """The remarks of a `with remarks()` block, in order. It prints as a summary."""

    def __init__(self) -> None:
        self._items: list[Remark] = []

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        applied = sum(remark.applied for remark in self)
        return f"<Remarks: {applied} applied, {len(self) - applied} declined>"


class DeclinedAt(NotApplicable):
    """A rule declines because of another node than its own, which then gets the remark."""

    def __init__(self, node: ir.Node[Any], reason: str) -> None:
        super().__init__(reason)
        self.node = node


_logs: ContextVar[tuple[list[Remark], ...]] = ContextVar("remarks", default=())


@contextmanager
def remarks() -> Iterator[Remarks]:
    """Record what the passes in the `with` block do, and why they leave nodes alone.

    A rule that does not match at all leaves no remark, and neither does work that was undone.
    """
    log = Remarks()
    with _recording_into(*_logs.get(), log._items):
        yield log


def is_recording() -> bool:
    """Whether anybody listens. Ask before working out a reason that nothing else needs."""
    return bool(_logs.get())


def record(found: Iterable[Remark]) -> None:
    """Add remarks on finished work. A generator is not run unless somebody listens."""
    if logs := _logs.get():
        items = list(found)
        for log in logs:
            log += items


def muted() -> AbstractContextManager[None]:
    """Record nothing in the block, which is a trial."""
    return _recording_into()


@contextmanager
def draft() -> Iterator[list[Remark]]:
    """Hold the block's remarks back in a list that a pass may edit, and record them at its end."""
    held: list[Remark] = []
    with _recording_into(*[held] * is_recording()):
        yield held
    record(held)


@contextmanager
def _recording_into(*logs: list[Remark]) -> Iterator[None]:
    token = _logs.set(logs)
    try:
        yield
    finally:
        _logs.reset(token)
