"""Runs two graphs on one trial, judges their outputs, and says what is to blame."""

from contextlib import suppress
from functools import cached_property

from attrs import evolve

from irfront import ir
from irfront.errors import RunError
from irfront.verification.blame import Departure, departure_before, first_departure
from irfront.verification.cost import Budget, TooCostly
from irfront.verification.judge import NOISE_MARGIN, Judge, Outcome, Verdict
from irfront.verification.lockstep import Lockstep, SyncPoints
from irfront.verification.narrowing import limit_errors
from irfront.verification.pairing import Key
from irfront.verification.rounding import Jitter
from irfront.verification.run import Evaluator, Run, Trial
from irfront.verification.tolerance import Difference, Tolerance, compare, is_inexact


class Attempt:
    """The result of running both graphs on one trial."""

    def __init__(self, points: SyncPoints, trial: Trial, tolerance: Tolerance, steps: int) -> None:
        pair = points.pair
        self._pair, self.trial, self._tolerance = pair, trial, tolerance
        self._points, self._steps = points, steps
        self.lockstep = run = Lockstep(points, trial, tolerance, steps)
        self.judge = Judge(pair.before, trial, tolerance, run=run.first, rerun=run.rerun_first)
        self.verdict = Verdict.of_nothing(pair.before)
        self.problems: tuple[str, ...] = ()
        if run.failure is None:
            if not (pair.is_narrowed and trial.is_long):  # Measuring its noise would take long.
                self.verdict = self.judge(run.results)
            if self.verdict.wrong and run.was_resynced and self._agree_without_resync():
                self.verdict = Verdict.of_nothing(pair.before)
            if pair.is_narrowed and (not trial.is_extreme or trial.is_long or run.has_broken_mask):
                self._limit_errors()
            is_exact = points.exact and not trial.is_extreme
            if is_exact or (pair.conversions and run.has_blurred_operand):
                self._require_same_decisions()
            self.problems += self.verdict.problems
        elif not self.judge.is_undefined():
            self.problems = (f"the second graph fails: {run.failure}",)
        self.excuse = self._excuse() if self.problems else ""
        """Why a mismatch is only worth a note. The attempt then counts neither for nor against."""
        if self.excuse:
            self.verdict, self.problems = Verdict.of_nothing(pair.before), ()

    @property
    def error(self) -> float:
        """The largest error in an output, or infinity if the second graph fails."""
        return self.verdict.error if self.verdict.wrong or not self.problems else float("inf")

    @property
    def visited(self) -> set[ir.Node]:
        """The nodes of both graphs that have run."""
        second = self.lockstep.second
        return self.judge.run.visited | (second.visited if second else set())

    def repeated(self, intervention: Evaluator) -> "Attempt":
        """This attempt again, with an `intervention` in both graphs."""
        trial = evolve(self.trial, intervention=intervention, budget=Budget())
        return Attempt(self._points, trial, self._tolerance, self._steps)

    def _excuse(self) -> str:
        if self.trial.is_nonfinite_by_design and not self._pair.has_changed_guard:
            return "the graphs differ where an input is NaN or infinite"
        if self.lockstep.has_broken_mask:
            return ""
        if self.trial.is_extreme and (
            self._thorough.overflowed or self._follows_avoided_overflow()
        ):
            return "on extreme feeds, values are too large or small for the narrower types"
        return ""

    def _follows_avoided_overflow(self) -> bool:
        """Whether each wrong output comes after an overflow that only the first graph has."""
        graph, avoided = self._pair.before, self._thorough.avoided_overflows

        def follows(output: ir.Value) -> bool:
            nodes = list(ir.nodes_needed_for([output], graph.nodes))
            inner = (n for node in nodes for body in node.op.bodies.values() for n in body.walk())
            return not avoided.isdisjoint((*nodes, *inner))

        return bool(avoided) and all(follows(graph.outputs[k]) for k in self.verdict.wrong)

    def differences(self) -> dict[ir.Value, Difference]:
        """How each value of the second graph differs from its namesake. This takes another run."""
        return self._thorough.differences

    @cached_property
    def _thorough(self) -> Lockstep:
        return Lockstep(self._points, self.trial, self._tolerance, self._steps, compares_all=True)

    def blame(self) -> Departure | None:
        """The first wrong value, ignoring differences that rounding noise explains."""
        noise: dict[Key, float] = {}
        for draw in (0, 1):
            with suppress(RunError, TooCostly):
                jitter = Jitter(self._pair.before, draw, self.trial.seed, self._tolerance.precision)
                self.lockstep.rerun_first(jitter, noise)
        differences = {
            value: Difference(each.error)
            if each.severity < NOISE_MARGIN * noise.get(self._pair.keys[value], 0)
            else each
            for value, each in self.differences().items()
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
            run = Run(lenient, self._pair.trial_for_after(self.trial))
            run.finish()
        except (RunError, TooCostly):
            return run.node if run else None
        return None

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
            self.trial,
            self._tolerance,
            expected=self.judge.expected,
            alone=alone,
            resynced=run.results,
        )
        if not verdict.wrong or not self.judge.is_undefined():
            self.verdict = verdict

    def _require_same_decisions(self) -> None:
        """Do not let noise excuse other indices or flags: no tie explains them."""
        outcomes, differences = list(self.verdict.outcomes), list(self.verdict.differences)
        pairs = zip(self.judge.expected, self.lockstep.results, strict=True)
        for k, (expected, got) in enumerate(pairs):
            difference = compare(expected, got, self._tolerance)
            if difference.problem and not is_inexact(expected) and not self.judge.is_undefined():
                outcomes[k], differences[k] = Outcome.WRONG, difference
        self.verdict = Verdict(self.verdict.graph, tuple(outcomes), tuple(differences))

    def _agree_without_resync(self) -> bool:
        """Whether the outputs agree when each graph runs alone, as a user would run it."""
        try:
            results = self.lockstep.results_without_resync()
        except (RunError, TooCostly):
            return False
        pairs = zip(self.judge.expected, results, strict=True)
        return not any(compare(*each, self._tolerance).problem for each in pairs)
