"""`verify`: checks that two graphs compute the same outputs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
from attrs import evolve

from irfront import ir
from irfront.errors import Error, RunError, quote
from irfront.verification.blame import Departure, departure_before, first_departure
from irfront.verification.cost import TooCostly
from irfront.verification.judge import NOISE_MARGIN, Judge, Outcome, Verdict
from irfront.verification.lockstep import Lockstep, SyncPoints
from irfront.verification.narrowing import limit_errors
from irfront.verification.pairing import GraphPair, Key
from irfront.verification.report import Findings, Report
from irfront.verification.rounding import Jitter
from irfront.verification.run import Run, Trial
from irfront.verification.tolerance import Difference, Tolerance, compare
from irfront.verification.trials import run_trials

_NOTEWORTHY_SEVERITY = 30
"""An inner value whose error is this many times the tolerance gets a note."""


def verify(
    before: ir.Graph,
    after: ir.Graph,
    feeds: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
    quantization_steps: int = 0,
) -> Report:
    """Run both graphs and compare their outputs. The `Report` is true if they agree.

    `feeds` is one set of feeds or several. Inputs without a feed get seeded ones, ordinary and
    extreme and at many sizes; `dims` fixes some of those sizes.
    Floats agree if `|got - expected| <= atol + rtol * |expected|`. By default `rtol` follows the
    coarser element type and `atol` the magnitude of each tensor; all other elements must be equal.
    With `quantization_steps=1`, each quantized value that both graphs name may be one step off,
    and both graphs then continue with the first one's value.
    """
    ir.require_graphs(before, after)
    tolerance = Tolerance(rtol, atol)
    if not isinstance(quantization_steps, Integral) or quantization_steps < 0:
        raise Error(f"quantization_steps must be an integer >= 0, not {quantization_steps!r}")
    pair = GraphPair(before, after)
    if problems := tuple(pair.interface_problems()):
        return Report(trials=(), error=np.inf, problems=problems)
    points, findings = SyncPoints(pair), Findings(pair.before, pair.after)
    tolerance = evolve(tolerance, precision=pair.precision)
    findings.notes += pair.notes(generates_feeds=feeds is None)

    def check(trial: Trial) -> _Attempt:
        return _Attempt(points, trial, tolerance, quantization_steps)

    attempts = run_trials(check, pair.graphs, pair.feeds_for(feeds), dims=dims, seed=seed)
    for number, (trial, attempt) in enumerate(attempts):
        if attempt.problems and (excuse := attempt.excuse()):
            findings.notes.append(excuse)
            attempt = attempt.dismissed()
        if attempt.problems:
            error = attempt.verdict.error if attempt.verdict.wrong else np.inf
            return findings.mismatch(trial, attempt.judge, attempt.problems, error, attempt.blame())
        if number == 0:
            findings.notes += attempt.hidden_differences()
        second, error = attempt.lockstep.second, attempt.lockstep.max_resync_error
        visited = second.visited if second else ()
        findings.add(trial, attempt.judge, attempt.verdict, visited=visited, error=error)
    return findings.report()


class _Attempt:
    """The result of running both graphs on one trial."""

    def __init__(self, points: SyncPoints, trial: Trial, tolerance: Tolerance, steps: int) -> None:
        pair = points.pair
        self._pair, self._trial, self._tolerance = pair, trial, tolerance
        self.lockstep = run = Lockstep(points, trial, tolerance, steps)
        self.judge = Judge(pair.before, trial, tolerance, run=run.first, rerun=run.rerun_first)
        self.verdict = Verdict.of_nothing(pair.before)
        self.problems: tuple[str, ...] = ()
        if run.failure is None:
            self.verdict = self.judge(run.results)
            if self.verdict.wrong and run.was_resynced and self._agree_without_resync():
                self.verdict = Verdict.of_nothing(pair.before)
            if pair.is_narrowed and not trial.is_extreme:
                self._limit_errors()
            self.problems += self.verdict.problems
        elif not self.judge.is_undefined():
            self.problems = (f"the second graph fails: {run.failure}",)

    def excuse(self) -> str:
        """The reason to report a mismatch only as a note, or an empty string."""
        if self._trial.is_nonfinite_by_design:
            return "the graphs differ where an input is NaN or infinite"
        if self._trial.is_extreme and self.lockstep.overflowed:
            return "on extreme feeds, values are too large or small for the second graph's types"
        return ""

    def dismissed(self) -> "_Attempt":
        """Drop the problems, so that this attempt counts neither for nor against the graphs."""
        self.verdict, self.problems = Verdict.of_nothing(self._pair.before), ()
        return self

    def blame(self) -> Departure | None:
        """The first wrong value, ignoring differences that rounding noise explains."""
        noise: dict[Key, float] = {}
        for draw in (0, 1):
            with suppress(RunError, TooCostly):
                jitter = Jitter(
                    self._pair.before, draw, self._trial.seed, self._tolerance.precision
                )
                self.lockstep.rerun_first(jitter, noise)
        differences = {
            value: Difference(each.error)
            if each.severity < NOISE_MARGIN * noise.get(self._pair.keys[value], 0)
            else each
            for value, each in self.lockstep.differences.items()
        }
        if self.verdict.wrong:
            return first_departure(self._pair, differences, self.verdict.wrong)
        node, error = self._failed_node(), self.lockstep.failure
        return departure_before(self._pair, differences, node, str(error)) if node else None

    def _failed_node(self) -> ir.Node | None:
        """The node of the second graph that failed, or whose requirement the feeds violate."""
        if self.lockstep.second is not None:
            return self.lockstep.second.node
        run = None
        try:
            lenient = evolve(self._pair.after, requirements=())
            run = Run(lenient, self._pair.trial_for_after(self._trial))
            run.finish()
        except (RunError, TooCostly):
            return run.node if run else None
        return None

    def hidden_differences(self) -> list[str]:
        """A note on the first inner value that differs although every output agrees."""
        differences = self.lockstep.differences.items()
        hidden = [value for value, each in differences if each.severity > _NOTEWORTHY_SEVERITY]
        if not hidden or set(self.verdict.outcomes) != {Outcome.CLOSE} or not self._trial.is_finite:
            return []
        return [f"the graphs differ in {quote(hidden[0].name)}, but no output shows it"]

    def _limit_errors(self) -> None:
        """Judge a conversion by what it gives when it runs alone."""
        run = self.lockstep
        try:
            alone = run.results_without_resync() if run.was_resynced else run.results
        except RunError as error:
            self.problems = (f"the second graph fails: {error}",)
            return
        verdict = limit_errors(
            self.verdict,
            self._trial,
            self._tolerance,
            expected=self.judge.expected,
            alone=alone,
            resynced=run.results,
        )
        if not verdict.wrong or not self.judge.is_undefined():
            self.verdict = verdict

    def _agree_without_resync(self) -> bool:
        """Whether the outputs agree when each graph runs alone, as a user would run it."""
        try:
            results = self.lockstep.results_without_resync()
        except (RunError, TooCostly):
            return False
        pairs = zip(self.judge.expected, results, strict=True)
        return not any(compare(*each, self._tolerance).problem for each in pairs)
