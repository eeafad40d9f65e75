"""What `verify` found."""

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from irfront.displayable import Result
from irfront.errors import printable
from irfront.ir.node import Node
from irfront.verification.blame import Departure
from irfront.verification.reproducer import Reproducer

_MOST_LISTED = 6


@frozen(repr=False, kw_only=True)
class Report(Result):
    """True if the results agree. Its text says how closely, or else where they begin to differ."""

    trials: tuple[Mapping[str, int], ...]
    """The sizes of the symbols in each run. If the results differ, they do so in the last."""
    error: float
    """The largest absolute error in any output, or in an input of a discontinuous operator.

    If the results agree, feeds of extreme magnitude count only if all others gave no error.
    """
    problems: tuple[str, ...] = ()
    """What is wrong with each output that differs, or why nothing could be concluded."""
    departure: Departure | None = None
    """The first wrong value: its `.value`, `.node` and `.error`, and the rules in `.origin`."""
    notes: tuple[str, ...] = ()
    """Why the check proves less than it may seem to."""
    feeds: Mapping[str, Any] | None = field(default=None, eq=False)
    """If the results differ, feeds for the first graph on which an output shows it."""
    unchecked: tuple[Node, ...] = ()
    """If the results agree, the nodes that no trial ran, as in a branch that none took."""
    inconclusive: bool = False
    """Whether the report is false only because nothing meaningful could be compared."""
    reproducer: Reproducer | None = field(default=None, eq=False)
    """If a backend fails in `verify_backend`, the smallest case found on which it does."""

    def __bool__(self) -> bool:
        return not self.problems

    @property
    def summary(self) -> str:
        """The verdict in one line."""
        runs = f"{len(self.trials)} run{'s' * (len(self.trials) != 1)}"
        if self.inconclusive:
            return f"The check is inconclusive after {runs}"
        if self:
            closeness = f"largest error {self.error:.3g}" if self.error else "exactly"
            count = len(self.unchecked)
            gap = f", but {count:,} {'nodes are' if count > 1 else 'node is'} unchecked"
            return f"The results agree in {runs} ({closeness}){gap if count else ''}"
        last = self.trials[-1] if self.trials else {}
        sizes = _listed([f"{symbol}={size}" for symbol, size in last.items()])
        return f"The results differ{f' at {sizes}' if sizes else ''}"

    def __repr__(self) -> str:
        cause = f"; first {self.departure.origin}"[:200] if self.departure else ""
        return f"<Report: {self.summary[:200]}{cause}>"


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
    return printable(", ".join(items[:_MOST_LISTED])) + more
