"""Decides whether some results are right for a graph, however they were computed."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from attrs import evolve, frozen

from irfront.errors import RunError, quote
from irfront.ir.dtypes import Array, is_integer
from irfront.ir.graph import Graph
from irfront.ir.node import Value
from irfront.ir.types import sizes_in
from irfront.verification.budget import TooCostly
from irfront.verification.comparison import (
    Difference,
    Tolerance,
    coarsest,
    errors_between,
    is_inexact,
    local_magnitudes,
    magnitudes,
    mismatch_in_form,
    paired_tensors,
    summarize,
    worst,
)
from irfront.verification.rounding import DoublePrecision, Jitter
from irfront.verification.runs import Evaluator, Run
from irfront.verification.trial import Trial
from irfront.verification.undefined import relies_on_undefined_behavior

NOISE_MARGIN = 4
"""An error counts as rounding noise up to this multiple of what jitter does."""
_MOST_NOISE = 0.05
"""The share of the signal beyond which noise excuses nothing."""
_MOST_UNDECIDED = 0.25
_FLUSHED = 1.2e-38
_DRAWS = 6
_FLIPS_PER_OUTLIER = 16


class Outcome(Enum):
    """What a trial shows about one output, from the best to the worst."""

    NOTHING = auto()
    """The graph gives no number to compare with."""
    CLOSE = auto()
    NOISY = auto()
    """It is beyond the tolerance, but small and no more than rounding explains."""
    UNDECIDED = auto()
    """It differs by a good part of the signal, but rounding or an undefined result explains it."""
    WRONG = auto()


@frozen
class Verdict:
    """What one trial shows, with an entry for each output of the graph."""

    graph: Graph
    outcomes: tuple[Outcome, ...]
    differences: tuple[Difference, ...]

    @property
    def wrong(self) -> dict[int, Difference]:
        """The differences of the wrong outputs, by position."""
        return {k: each for k, each in enumerate(self.differences) if each.problem}

    @property
    def problems(self) -> tuple[str, ...]:
        """What is wrong with each wrong output."""
        names = [quote(value.name) for value in self.graph.outputs]
        return tuple(f"output {names[k]}: {each.problem}" for k, each in self.wrong.items())

    @property
    def error(self) -> float:
        """The largest absolute error in any output."""
        return max((each.error for each in self.differences), default=0.0)

    @classmethod
    def of_nothing(cls, graph: Graph) -> "Verdict":
        """The verdict on a trial that proves nothing."""
        count = len(graph.outputs)
        return cls(graph, (Outcome.NOTHING,) * count, (Difference(),) * count)


class Judge:
    """Judges any number of results against one graph on one trial.

    It runs the graph unless `run` has done so, and raises `RunError` or `TooCostly` if that fails.
    To tell rounding noise from faults it runs the graph again, through `rerun` if that is given.
    """

    def __init__(
        self,
        graph: Graph,
        trial: Trial,
        tolerance: Tolerance = Tolerance(),  # noqa: B008
        *,
        run: Run | None = None,
        rerun: Callable[[Evaluator], list[Any]] | None = None,
    ) -> None:
        self.run = run or trial.start(graph)
        self.expected = self.run.finish()
        self._graph, self._trial, self._tolerance = graph, trial, tolerance
        self._rerun = rerun or (lambda evaluate: trial.start(graph, evaluate=evaluate).finish())
        self._variant = cache(self._run_variant)

    def __call__(self, results: Sequence[Any]) -> Verdict:
        """The verdict on `results`, which has one item for each output."""
        with np.errstate(all="ignore"):
            found = [self._judge_output(k, got) for k, got in enumerate(results)]
        verdict = Verdict(self._graph, tuple(o for o, _ in found), tuple(d for _, d in found))
        if verdict.wrong and self.leaves_results_open():
            outcomes = tuple(Outcome.UNDECIDED if o is Outcome.WRONG else o for o, _ in found)
            return evolve(Verdict.of_nothing(self._graph), outcomes=outcomes)
        return verdict

    def leaves_results_open(self) -> bool:
        """Whether any result is right on these feeds, and so is a failure."""
        if self.expected and all(_is_all_nan(item) for item in self.expected):
            return True
        return self._trial.is_generated and relies_on_undefined_behavior(self._graph, self._trial)

    def _run_variant(self, draw: int | None) -> list[Any] | None:
        """The outputs under a draw of jitter, or for `None` in float64."""
        precision, seed = self._tolerance.precision, self._trial.seed
        try:
            return self._rerun(
                DoublePrecision() if draw is None else Jitter(self._graph, draw, seed, precision)
            )
        except (RunError, TooCostly):
            return None

    def _judge_output(self, position: int, got: Any) -> tuple[Outcome, Difference]:
        expected = self.expected[position]
        pairs = paired_tensors(expected, got)
        if pairs is None:
            variants = filter(None, map(self._variant, range(_DRAWS) if self._allows_noise else ()))
            if any(paired_tensors(each[position], got) is not None for each in variants):
                return Outcome.UNDECIDED, Difference()
            return Outcome.WRONG, mismatch_in_form(expected, got)

        def variant(index: int, draw: int | None) -> Array | None:
            outputs = self._variant(draw)
            moved = outputs and paired_tensors(expected, outputs[position])
            return moved[index][1] if moved else None

        found = [
            self._judge_tensor(*pair, lambda draw, k=k: variant(k, draw))  # type: ignore[misc]
            for k, pair in enumerate(pairs)
        ]
        outcome = max((o for o, _ in found), key=lambda o: o.value, default=Outcome.CLOSE)
        if outcome is Outcome.CLOSE and not self._is_evidence(self._graph.outputs[position], pairs):
            outcome = Outcome.NOTHING
        return outcome, worst([difference for _, difference in found])

    @property
    def _allows_noise(self) -> bool:
        """A tolerance that the user chose is meant for numbers of ordinary size."""
        return self._tolerance.is_default or self._trial.is_extreme

    def _judge_tensor(
        self, expected: Array, got: Array, variant: Callable[[int | None], Array | None]
    ) -> tuple[Outcome, Difference]:
        errors = errors_between(expected, got)
        allowed = self._tolerance.allowance(expected, got, errors)
        wrong = np.asarray(errors > allowed)
        if not wrong.any():
            return Outcome.CLOSE, summarize(expected, got, errors, wrong)
        undecided = np.zeros_like(wrong)
        if self._allows_noise:
            default = evolve(self._tolerance, rtol=None, atol=None)
            for right, possible in _explanations(expected, got, default, variant):
                undecided = (undecided | (wrong & possible)) & ~right
                wrong = np.asarray(wrong & ~(right | possible))
                if not wrong.any() and undecided.mean() <= _MOST_UNDECIDED:
                    break
        if wrong.any():
            return Outcome.WRONG, summarize(expected, got, errors, wrong)
        outcome = Outcome.UNDECIDED if undecided.mean() > _MOST_UNDECIDED else Outcome.NOISY
        return outcome, Difference(float(np.where(undecided | np.isinf(errors), 0, errors).max()))

    def _is_evidence(self, output: Value, pairs: list[tuple[Array, Array]]) -> bool:
        """Whether agreeing on an output says anything about how it is computed."""
        tensors = [expected for expected, _ in pairs]
        if any(t.size and (not is_inexact(t) or np.isfinite(t).any()) for t in tensors):
            return True
        if 0 in self.run.sizes.values():
            return False
        # A graph may be meant to give nothing, or the infinity that a maximum of nothing is.
        values = (output, *self._graph.inputs)
        is_by_design = any(0 in sizes_in(value.type) for value in values) or not tensors
        return is_by_design or not (self._trial.is_generated or any(t.size for t in tensors))


def _is_all_nan(item: Any) -> bool:
    return is_inexact(item) and item.size > 0 and bool(np.isnan(item).all())


def _explanations(
    expected: Array, got: Array, tolerance: Tolerance, variant: Callable[[int | None], Array | None]
) -> Iterator[tuple[Array, Array]]:
    """After each further run: the elements that are right, and those that may be.

    An element is right if rounding explains its error and that error is small beside the signal.
    If rounding explains a larger error, the element proves nothing either way.
    """
    errors = errors_between(expected, got)
    allowed, cap = tolerance.allowance(expected, got, errors), np.zeros(())
    if is_inexact(expected):
        cap = _MOST_NOISE * (magnitudes(expected) + local_magnitudes(expected))
        # Subnormal numbers have few digits, and hardware may flush those of wide types to zero.
        info = ml_dtypes.finfo(coarsest(expected.dtype, got.dtype, tolerance.precision))
        underflow = max(4 * float(info.smallest_subnormal), min(float(info.tiny), _FLUSHED))
        yield errors <= allowed + np.minimum(underflow, cap), errors <= underflow
    # Any change in an index is as large as any other.
    is_index = is_integer(expected.dtype) and expected.dtype.itemsize > 2
    noise = slack = np.zeros(expected.shape)
    for draw in (0, None, *range(1, _DRAWS)):
        if (other := variant(draw)) is None:
            continue
        moved = errors_between(expected, other)
        if draw is None:
            misses = errors_between(other, got)
            as_near = tolerance.allowance(other, got, misses) + np.minimum(
                NOISE_MARGIN * moved, cap
            )
            is_free = other != other
            if is_inexact(expected):
                # An overflow may end in either infinity or in NaN, by the order of the operations.
                # What is infinite in float64 too is no overflow, but a mask or a pole.
                is_free |= np.isinf(expected) & ~np.isfinite(got) & np.isfinite(other)
            yield (misses <= as_near) & (other == other), is_free
        else:
            noise = np.maximum(noise, np.where(moved > 0, 2.0**64, 0) if is_index else moved)
            # Chance can leave an element unmoved, so the median of all is added.
            slack = NOISE_MARGIN * (noise + np.quantile(noise, 0.5, method="lower"))
            yield errors <= allowed + np.minimum(slack, cap), errors <= allowed + slack
    # Where rounding flips many results, it flips others in each run, and some only rarely.
    outliers = errors[errors > allowed + slack]
    flips = np.isfinite(noise) & (NOISE_MARGIN * noise >= outliers.max(initial=0))
    yield np.zeros((), bool), np.asarray(flips.sum() >= _FLIPS_PER_OUTLIER * outliers.size)
