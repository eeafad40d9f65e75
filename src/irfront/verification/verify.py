"""`verify`: runs two graphs on each trial, until one shows a mismatch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
from attrs import evolve

from irfront.errors import Error, RunError, quote
from irfront.ir.dtypes import dtype_name
from irfront.ir.graph import Graph, require_graphs
from irfront.ir.node import Node
from irfront.verification.blame import Departure, departure_before, first_departure
from irfront.verification.budget import TooCostly
from irfront.verification.comparison import Difference, Tolerance, compare
from irfront.verification.feeds.trials import pinned_symbols, trials_for
from irfront.verification.findings import Findings
from irfront.verification.interfaces import aligned
from irfront.verification.judge import NOISE_MARGIN, Judge, Outcome, Verdict
from irfront.verification.lockstep import Lockstep
from irfront.verification.report import Report
from irfront.verification.rounding import Jitter
from irfront.verification.trial import Trial
from irfront.verification.twins import Key, Twins

_BEYOND_ROUNDING = 30
"""The severity from which a difference that reaches no output is worth a note."""


def verify(
    before: Graph,
    after: Graph,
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
    With `quantization_steps=1`, each quantised value that both graphs name may be one step off,
    and both go on from equal values.
    """
    require_graphs(before, after)
    tolerance = Tolerance(rtol, atol)
    if not isinstance(quantization_steps, Integral) or quantization_steps < 0:
        raise Error(f"quantization_steps must be an integer >= 0, not {quantization_steps!r}")
    if isinstance(feeds, Sequence) and not feeds:
        raise RunError("the list of feeds is empty")
    before, after, feeds, notes = aligned(before, after, feeds)
    if problems := _interface_problems(before, after):
        return Report(trials=(), error=np.inf, problems=problems)
    twins, findings = Twins(before, after), Findings(before, after)
    tolerance = evolve(tolerance, precision=twins.precision)
    findings.notes += [*notes, *_interface_notes(twins, is_generated=feeds is None)]
    for number, trial in enumerate(trials_for([before, after], feeds, dims=dims, seed=seed)):
        try:
            attempt = _Attempt(twins, trial, tolerance, quantization_steps)
        except TooCostly:
            continue
        except RunError:
            if number == 0 or not trial.is_generated:
                raise
            continue
        if attempt.problems and (excuse := attempt.excuse()):
            findings.notes.append(excuse)
            attempt = attempt.on_finite_feeds or attempt.dismissed()
        if attempt.problems:
            error = attempt.verdict.error if attempt.verdict.wrong else np.inf
            return findings.mismatch(trial, attempt.judge, attempt.problems, error, attempt.blame())
        if number == 0:
            findings.notes += attempt.stray_differences()
        run = attempt.lockstep
        visited = run.second.visited if run.second else ()
        findings.add(trial, attempt.judge, attempt.verdict, visited=visited, error=run.adopted)
    return findings.report()


class _Attempt:
    """Both graphs run on one trial, and the verdict."""

    def __init__(self, twins: Twins, trial: Trial, tolerance: Tolerance, steps: int) -> None:
        self._twins, self._trial, self._tolerance = twins, trial, tolerance
        self.lockstep = run = Lockstep(twins, trial, tolerance, steps)
        self.judge = Judge(twins.before, trial, tolerance, run=run.first, rerun=run.rerun_first)
        self.verdict = Verdict.of_nothing(twins.before)
        self.problems: tuple[str, ...] = ()
        if run.failure is None:
            self.verdict = self.judge(run.results)
            if self.verdict.wrong and run.was_assisted and self._agree_unassisted():
                self.verdict = Verdict.of_nothing(twins.before)
            self.problems = self.verdict.problems
        elif not self.judge.leaves_results_open():
            self.problems = (f"the second graph fails: {run.failure}",)
        self.on_finite_feeds: _Attempt | None = None
        """After a mismatch on a user's NaN or infinity, the same with numbers instead."""
        if self.problems and not trial.is_finite and not trial.is_generated:
            with suppress(RunError, TooCostly):
                self.on_finite_feeds = _Attempt(twins, trial.made_finite(), tolerance, steps)

    def excuse(self) -> str:
        """Why a mismatch is only worth a note, if it is."""
        finite = self.on_finite_feeds
        if not self._trial.is_finite and not (finite and finite.problems):
            return "the graphs differ where an input is NaN or infinite"
        if self._trial.is_extreme and self.lockstep.overflowed:
            return "on extreme feeds, some values are too large for the second graph's types"
        return ""

    def dismissed(self) -> "_Attempt":
        """This attempt as one that proves nothing."""
        self.verdict, self.problems = Verdict.of_nothing(self._twins.before), ()
        return self

    def blame(self) -> Departure | None:
        """Where the results part. A value that jitter moves as far is not yet wrong."""
        noise: dict[Key, float] = {}
        for draw in (0, 1):
            with suppress(RunError, TooCostly):
                jitter = Jitter(
                    self._twins.before, draw, self._trial.seed, self._tolerance.precision
                )
                self.lockstep.rerun_first(jitter, noise)
        differences = {
            value: Difference(each.error)
            if each.severity < NOISE_MARGIN * noise.get(self._twins.keys[value], 0)
            else each
            for value, each in self.lockstep.differences.items()
        }
        if self.verdict.wrong:
            return first_departure(self._twins, differences, self.verdict.wrong)
        node, error = self._failed_node(), self.lockstep.failure
        return departure_before(self._twins, differences, node, str(error)) if node else None

    def _failed_node(self) -> Node | None:
        """The node of the second graph that failed, or whose requirement the feeds break."""
        if self.lockstep.second is not None:
            return self.lockstep.second.node
        run = None
        try:
            lenient = evolve(self._twins.after, requirements=())
            run = self._trial.adapted_to(lenient).start(lenient)
            run.finish()
        except (RunError, TooCostly):
            return run.node if run else None
        return None

    def stray_differences(self) -> list[str]:
        """A note on a value that differs although every output agrees."""
        differences = self.lockstep.differences.items()
        strays = [value for value, each in differences if each.severity > _BEYOND_ROUNDING]
        if not strays or set(self.verdict.outcomes) != {Outcome.CLOSE} or not self._trial.is_finite:
            return []
        return [f"the graphs differ in {quote(strays[0].name)}, but no output shows it"]

    def _agree_unassisted(self) -> bool:
        """A mismatch has to show when each graph runs alone, or no user could reproduce it."""
        try:
            results = self.lockstep.unassisted_results()
        except (RunError, TooCostly):
            return False
        pairs = zip(self.judge.expected, results, strict=True)
        return not any(compare(*pair, self._tolerance).problem for pair in pairs)


def _interface_problems(before: Graph, after: Graph) -> tuple[str, ...]:
    problems = []
    if len(before.outputs) != len(after.outputs):
        problems.append(f"the graphs have {len(before.outputs)} and {len(after.outputs)} outputs")
    fed = {value.name for value in before.inputs} | after.defaults.keys()
    extra = (value.name for value in after.inputs if value.name not in fed)
    return (*problems, *(f"only the second graph has the input {quote(name)}" for name in extra))


def _interface_notes(twins: Twins, *, is_generated: bool) -> Iterator[str]:
    if is_generated and (pinned := pinned_symbols([twins.before, twins.after])):
        yield f"the second graph fixes {', '.join(map(quote, pinned))}"
    if twins.conversions:
        pairs = (f"{dtype_name(new)} for {dtype_name(old)}" for old, new in twins.conversions)
        yield f"the second graph has {', '.join(pairs)}, so the coarser type set the tolerance"
