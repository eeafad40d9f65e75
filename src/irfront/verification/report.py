"""The `Report` of `verify` and `verify_backend`, and how it is built from the trials."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from attrs import field, frozen

from irfront import ir
from irfront.displayable import Result
from irfront.errors import printable, quote
from irfront.verification.blame import Departure
from irfront.verification.feeds.sizes import changed_limits
from irfront.verification.judge import Judge, Outcome, Verdict
from irfront.verification.reproducer import Reproducer
from irfront.verification.run import Trial, needed_nodes
from irfront.verification.tolerance import is_inexact

_MOST_LISTED = 6


@frozen(repr=False, kw_only=True)
class Report(Result):
    """True if the results agree. Its text says how closely, or else where they begin to differ."""

    trials: tuple[Mapping[str, int], ...]
    """The sizes of the symbols in each run. If the results differ, they do so in the last.

    If they agree, a run that proved nothing is left out, such as one with only NaN to compare.
    """
    feed_kinds: tuple[str, ...] = ()
    """For each run, whether its feeds were `"given"`, or generated: `"ordinary"` or `"extreme"`."""
    sites: int = 0
    """How many changed regions agree on their own too. One stands for all that are just like it."""
    skipped_sites: int = 0
    """How many ran only within the whole graphs, for lack of budget or of feeds."""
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
    """If the results differ, feeds for the first graph on which an output shows it.

    It is `None` if only a changed region shows it, when that runs on its own: see `reproducer`.
    """
    unchecked: tuple[ir.Node, ...] = ()
    """The nodes that no trial ran, as in a branch that none took."""
    inconclusive: bool = False
    """Whether the report is false only because a result or a change could not be checked."""
    reproducer: Reproducer | None = field(default=None, eq=False)
    """A small case that shows the fault, if that lies in a backend or in one changed region."""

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


class _Run(NamedTuple):
    sizes: Mapping[str, int]
    kind: str
    is_evidence: bool = True


def _listing(runs: list[_Run]) -> dict[str, Any]:
    return {"trials": tuple(r.sizes for r in runs), "feed_kinds": tuple(r.kind for r in runs)}


class Findings:
    """Collects the verdicts on the outputs of the first of `graphs`, trial by trial."""

    def __init__(self, *graphs: ir.Graph) -> None:
        self.notes: list[str] = []
        self.visited: set[ir.Node] = set()
        """The nodes that have run in a trial that proved something."""
        self._graphs = graphs
        self._names = [quote(value.name) for value in graphs[0].outputs]
        self._runs: list[_Run] = []
        self._errors = {False: 0.0, True: 0.0}
        """The largest error so far, keyed by whether the feeds were extreme."""
        self._outcomes = [Counter[Outcome]() for _ in self._names]
        """For each output. All extreme trials together count as at most one `CLOSE`."""
        self._weaknesses: list[list[str]] = [[] for _ in self._names]

    def add(
        self,
        trial: Trial,
        judge: Judge,
        verdict: Verdict,
        *,
        visited: Iterable[ir.Node] = (),
        error: float = 0,
    ) -> None:
        """Count a trial without a mismatch. `visited` and `error` come from the second graph."""
        is_evidence = is_evidence_in(verdict)
        # Empty outputs have no numbers, but they do show that the shapes agree.
        is_empty = all(getattr(item, "size", 1) == 0 for item in judge.expected)
        self._runs.append(_Run(judge.run.sizes, trial.kind, is_evidence or is_empty))
        self._errors[trial.is_extreme] = max(self._errors[trial.is_extreme], verdict.error, error)
        if is_evidence:
            self.visited.update(judge.run.visited, visited)
        is_finite = trial.is_finite
        for k, outcome in enumerate(verdict.outcomes):
            if is_finite:
                self._weaknesses[k].append(_weakness(judge.expected[k]))
            if not trial.is_extreme:
                self._outcomes[k][outcome] += 1
            elif outcome in (Outcome.CLOSE, Outcome.NOISY) and not self._is_mostly_undecided(k):
                self._outcomes[k][Outcome.CLOSE] += not self._outcomes[k][Outcome.CLOSE]

    def mismatch(
        self,
        trial: Trial,
        judge: Judge,
        problems: tuple[str, ...],
        error: float,
        departure: Departure | None = None,
    ) -> Report:
        """The report for a trial in which the results differ."""
        return Report(
            **_listing([*self._runs, _Run(judge.run.sizes, trial.kind)]),
            error=error,
            problems=problems,
            departure=departure,
            notes=tuple(dict.fromkeys(self.notes)),
            feeds=dict(trial.feeds),
        )

    def report(self, changed: Iterable[ir.Node] = ()) -> Report:
        """The report if no trial found a mismatch. All the `changed` nodes had to run."""
        problems = doubts = tuple(self._why_inconclusive())
        if labels := list(dict.fromkeys(n.label for n in changed if n not in self.visited)):
            problems = doubts or (f"these changes could not be checked: {_listed(labels)}",)
        missed = (n for graph in self._graphs for n in needed_nodes(graph) if n not in self.visited)
        return Report(
            **_listing([run for run in self._runs if run.is_evidence or problems]),
            error=self._errors[False] or self._errors[True],
            problems=problems,
            notes=tuple(dict.fromkeys([*self.notes, *self._caveats()])),
            unchecked=() if doubts else tuple({node.label: node for node in missed}.values()),
            inconclusive=bool(problems),
        )

    def _is_mostly_undecided(self, position: int) -> bool:
        """One agreeing trial is not enough, since at size 1 an output may agree trivially."""
        counts = self._outcomes[position]
        return 0 < counts[Outcome.UNDECIDED] >= counts[Outcome.CLOSE] + counts[Outcome.NOISY]

    def _why_inconclusive(self) -> Iterator[str]:
        if self._names and not any(set(+each) - {Outcome.NOTHING} for each in self._outcomes):
            yield "nothing was compared: every result is NaN, infinite, empty or undefined"
        for k, name in enumerate(self._names):
            if self._is_mostly_undecided(k):
                yield f"output {name} differs greatly, but rounding or an overflow may explain that"

    def _caveats(self) -> Iterator[str]:
        sizes = [each for run in self._runs if run.is_evidence for each in run.sizes.items()]
        for limit in changed_limits(self._graphs):
            short = dict(sizes).keys() - {symbol for symbol, size in sizes if size > limit}
            if short:
                names = _listed(sorted(short))
                yield f"only one graph has the limit {limit:,}, and no run had {names} beyond it"
        for name, counts, weaknesses in zip(
            self._names, self._outcomes, self._weaknesses, strict=True
        ):
            if counts[Outcome.NOISY]:
                yield (
                    f"rounding alone moves output {name} about as much as the results differ, "
                    "so a smaller error in it would go unnoticed"
                )
            # An output with one element counts as constant only if several runs give the same.
            single = weaknesses and weaknesses[0].startswith("constant (")
            varies = single and (len(weaknesses) == 1 or len(set(weaknesses)) > 1)
            if weaknesses and all(weaknesses) and not varies:
                yield f"output {name} is {weaknesses[0]}, so the check proves little about it"


def is_evidence_in(verdict: Verdict) -> bool:
    """Whether a trial has shown any output to be right."""
    return not {Outcome.CLOSE, Outcome.NOISY}.isdisjoint(verdict.outcomes)


def _weakness(output: Any) -> str:
    """Why agreeing on this output proves little, or an empty string."""
    if not isinstance(output, np.ndarray):
        return ""
    if output.size == 0:
        return "empty"
    if is_inexact(output):
        finite = np.count_nonzero(np.isfinite(output))
        if finite < output.size * 0.75:
            return f"{'largely' if finite else 'all'} NaN or infinite"
    if output.size == 1:
        return f"constant ({output.item()!r})"
    return "constant" if np.all(output == output.flat[0]) else ""
