"""Gathers the verdicts of all trials into a report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from irfront.errors import quote
from irfront.ir.graph import Graph
from irfront.ir.node import Node
from irfront.verification.blame import Departure
from irfront.verification.comparison import is_inexact
from irfront.verification.judge import Judge, Outcome, Verdict
from irfront.verification.report import Report
from irfront.verification.runs import needed_nodes
from irfront.verification.trial import Trial


class Findings:
    """What the trials so far have shown about the outputs of the first of `graphs`."""

    def __init__(self, *graphs: Graph) -> None:
        self.notes: list[str] = []
        self._graphs = graphs
        self._names = [quote(value.name) for value in graphs[0].outputs]
        self._sizes: list[Mapping[str, int]] = []
        self._errors = {False: 0.0, True: 0.0}
        """For ordinary and for extreme feeds."""
        self._outcomes = [Counter[Outcome]() for _ in self._names]
        """For each output; extreme feeds that leave it undecided do not count."""
        self._flaws: list[list[str]] = [[] for _ in self._names]
        self._visited: set[Node] = set()

    def add(
        self,
        trial: Trial,
        judge: Judge,
        verdict: Verdict,
        *,
        visited: Iterable[Node] = (),
        error: float = 0,
    ) -> None:
        """Count a trial without a mismatch, and any nodes and error that the judge did not see."""
        self._sizes.append(judge.run.sizes)
        self._errors[trial.is_extreme] = max(self._errors[trial.is_extreme], verdict.error, error)
        if set(verdict.outcomes) - {Outcome.NOTHING, Outcome.UNDECIDED}:
            self._visited.update(judge.run.visited, visited)
        for k, outcome in enumerate(verdict.outcomes):
            if trial.is_finite:
                self._flaws[k].append(_flaw(judge.expected[k]))
            if not trial.is_extreme:
                self._outcomes[k][outcome] += 1
            elif outcome in (Outcome.CLOSE, Outcome.NOISY) and not self._is_noise(k):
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
            trials=(*self._sizes, judge.run.sizes),
            error=error,
            problems=problems,
            departure=departure,
            notes=tuple(dict.fromkeys(self.notes)),
            feeds=dict(trial.feeds),
        )

    def report(self) -> Report:
        """The report once all trials have run without a mismatch."""
        problems = tuple(self._reasons_for_doubt())
        missed = (
            n for graph in self._graphs for n in needed_nodes(graph) if n not in self._visited
        )
        return Report(
            trials=tuple(self._sizes),
            error=self._errors[False] or self._errors[True],
            problems=problems,
            notes=tuple(dict.fromkeys([*self.notes, *self._caveats()])),
            unchecked=() if problems else tuple({node.label: node for node in missed}.values()),
            inconclusive=bool(problems),
        )

    def _is_noise(self, position: int) -> bool:
        """Whether an output was mostly undecided. At size 1 it may agree for trivial reasons."""
        counts = self._outcomes[position]
        return 0 < counts[Outcome.UNDECIDED] >= counts[Outcome.CLOSE] + counts[Outcome.NOISY]

    def _reasons_for_doubt(self) -> Iterator[str]:
        if self._names and not any(set(+each) - {Outcome.NOTHING} for each in self._outcomes):
            yield "nothing was compared: every result is NaN, infinite, empty or undefined"
        for k, name in enumerate(self._names):
            if self._is_noise(k):
                yield f"output {name} differs greatly, but rounding or an overflow may explain that"

    def _caveats(self) -> Iterator[str]:
        for name, counts, flaws in zip(self._names, self._outcomes, self._flaws, strict=True):
            if counts[Outcome.NOISY]:
                yield (
                    f"rounding alone moves output {name} about as much as the results differ, "
                    "so a smaller error in it would go unnoticed"
                )
            # A single element is constant only if it is the same in several runs.
            single = flaws and flaws[0].startswith("constant (")
            varies = single and (len(flaws) == 1 or len(set(flaws)) > 1)
            if flaws and all(flaws) and not varies:
                yield f"output {name} is {flaws[0]}, so the check proves little about it"


def _flaw(output: Any) -> str:
    """Why an output shows little, if it does."""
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
