"""Decides whether results are right for a graph, telling rounding noise from faults.

If an output misses the tolerance, the graph is run again with other rounding errors. How far that
moves the output is its *noise*. See `rounding.py`.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from attrs import evolve, frozen

from irfront import ir
from irfront.errors import RunError, quote
from irfront.verification.cost import TooCostly
from irfront.verification.rounding import DoublePrecision, Jitter, precisions
from irfront.verification.run import Evaluator, Run, Trial
from irfront.verification.tolerance import (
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
from irfront.verification.undefined import has_undefined_step

NOISE_MARGIN = 4
"""An error of up to this many times the measured noise counts as rounding."""
_MAX_NOISE = 0.05
"""An error above this fraction of the signal never counts as right, whatever the noise."""
_MAX_UNDECIDED = 0.25
"""An output is undecided if more than this fraction of its elements are."""
_FLUSH_TO_ZERO = 1.2e-38
"""Hardware may replace numbers below this, the smallest normal float32, by zero."""
_DRAWS = 6
_FLIPS_PER_OUTLIER = 16


class Outcome(Enum):
    """What a trial shows about one output, from the best to the worst."""

    NOTHING = auto()
    """There was nothing to compare: the expected output is empty or not finite."""
    CLOSE = auto()
    """Within the tolerance."""
    NOISY = auto()
    """Beyond the tolerance, but small and explained by rounding."""
    UNDECIDED = auto()
    """Far off, but rounding or undefined behavior could explain that."""
    WRONG = auto()
    """Beyond the tolerance, with no explanation."""


@frozen
class Verdict:
    """What one trial shows, with an entry for each output of the graph."""

    graph: ir.Graph
    outcomes: tuple[Outcome, ...]
    differences: tuple[Difference, ...]

    @property
    def wrong(self) -> dict[int, Difference]:
        """The differences of the wrong outputs, by position."""
        return {k: each for k, each in enumerate(self.differences) if each.problem}

    @property
    def problems(self) -> tuple[str, ...]:
        """A message for each wrong output."""
        names = [quote(value.name) for value in self.graph.outputs]
        return tuple(f"output {names[k]}: {each.problem}" for k, each in self.wrong.items())

    @property
    def error(self) -> float:
        """The largest absolute error in any output."""
        return max((each.error for each in self.differences), default=0.0)

    @classmethod
    def of_nothing(cls, graph: ir.Graph) -> "Verdict":
        """The verdict on a trial that proves nothing."""
        count = len(graph.outputs)
        return cls(graph, (Outcome.NOTHING,) * count, (Difference(),) * count)


class Judge:
    """Judges results against those of one graph on one trial.

    It finishes `run`, or starts a run of its own, and raises `RunError` or `TooCostly` if that
    fails. `rerun` replaces the default way to run the graph again for measuring noise. What it
    shows is allowed even beyond a tolerance of the user's, unless that `is_strict`.
    """

    def __init__(
        self,
        graph: ir.Graph,
        trial: Trial,
        tolerance: Tolerance = Tolerance(),  # noqa: B008
        *,
        run: Run | None = None,
        rerun: Callable[[Evaluator], list[Any]] | None = None,
        is_strict: bool = True,
    ) -> None:
        self.run = run or Run(graph, trial)
        self.expected = self.run.finish()
        self._graph, self._trial, self._tolerance = graph, trial, tolerance
        self._rerun = rerun or (lambda evaluate: Run(graph, trial, evaluate=evaluate).finish())
        self._variant = cache(self._run_variant)
        self._allows_noise = tolerance.is_default or trial.is_extreme or not is_strict

    def __call__(self, results: Sequence[Any]) -> Verdict:
        """The verdict on `results`, which has one item for each output."""
        with np.errstate(all="ignore"):
            found = [self._judge_output(k, got) for k, got in enumerate(results)]
        verdict = Verdict(self._graph, tuple(o for o, _ in found), tuple(d for _, d in found))
        if verdict.wrong and self.is_undefined():
            outcomes = tuple(Outcome.UNDECIDED if o is Outcome.WRONG else o for o, _ in found)
            return evolve(Verdict.of_nothing(self._graph), outcomes=outcomes)
        return verdict

    def is_undefined(self) -> bool:
        """Whether the graph has no one right result for these feeds."""
        if self.expected and all(_is_all_nan(item) for item in self.expected):
            return True
        return has_undefined_step(self._graph, self._trial)

    def _run_variant(self, draw: int | None) -> list[Any] | None:
        """The outputs with jitter number `draw`, or in float64 if `draw` is `None`."""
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

        def variant(index: int, draw: int | None) -> ir.Array | None:
            outputs = self._variant(draw)
            moved = outputs and paired_tensors(expected, outputs[position])
            return moved[index][1] if moved else None

        precision = precisions(self._graph).get(self._graph.outputs[position], ir.FLOAT64)
        tolerance = self._tolerance.at_most(precision)
        found = [
            self._judge_tensor(*pair, tolerance, lambda draw, k=k: variant(k, draw))  # type: ignore[misc]
            for k, pair in enumerate(pairs)
        ]
        outcome = max((o for o, _ in found), key=lambda o: o.value, default=Outcome.CLOSE)
        if outcome is Outcome.CLOSE and not self._is_evidence(self._graph.outputs[position], pairs):
            outcome = Outcome.NOTHING
        return outcome, worst([difference for _, difference in found])

    def _judge_tensor(
        self,
        expected: ir.Array,
        got: ir.Array,
        tolerance: Tolerance,
        variant: Callable[[int | None], ir.Array | None],
    ) -> tuple[Outcome, Difference]:
        errors = errors_between(expected, got)
        allowed = tolerance.allowance(expected, got, errors)
        wrong = np.asarray(errors > allowed)
        if not wrong.any():
            return Outcome.CLOSE, summarize(expected, got, errors, wrong)
        undecided = np.zeros_like(wrong)
        if self._allows_noise:
            default = evolve(tolerance, rtol=None, atol=None)
            for right, possible in _explanations(expected, got, default, variant):
                undecided = (undecided | (wrong & possible)) & ~right
                wrong = np.asarray(wrong & ~(right | possible))
                if not wrong.any() and undecided.mean() <= _MAX_UNDECIDED:
                    break
        if wrong.any():
            return Outcome.WRONG, summarize(expected, got, errors, wrong)
        outcome = Outcome.UNDECIDED if undecided.mean() > _MAX_UNDECIDED else Outcome.NOISY
        return outcome, Difference(float(np.where(undecided | np.isinf(errors), 0, errors).max()))

    def _is_evidence(self, output: ir.Value, pairs: list[tuple[ir.Array, ir.Array]]) -> bool:
        """Whether the output holds anything that a wrong computation could have changed."""
        tensors = [expected for expected, _ in pairs]
        if any(t.size and (not is_inexact(t) or np.isfinite(t).any()) for t in tensors):
            return True
        if 0 in self.run.sizes.values():
            return False
        # An empty or infinite output counts only if the graph is meant to give one.
        values = (output, *self._graph.inputs)
        is_by_design = any(0 in ir.sizes_in(value.type) for value in values) or not tensors
        return is_by_design or not (self._trial.is_generated or any(t.size for t in tensors))


def _is_all_nan(item: Any) -> bool:
    return is_inexact(item) and item.size > 0 and bool(np.isnan(item).all())


def _explanations(
    expected: ir.Array,
    got: ir.Array,
    tolerance: Tolerance,
    variant: Callable[[int | None], ir.Array | None],
) -> Iterator[tuple[ir.Array, ir.Array]]:
    """Yield two masks after each rerun: the elements shown to be right, and the undecided ones.

    An element is right if rounding explains its error and that error is small compared with the
    signal. It is undecided if rounding explains a larger error. The caller stops as soon as all
    elements are explained, which saves the remaining reruns.
    """
    errors = errors_between(expected, got)
    allowed, cap = tolerance.allowance(expected, got, errors), np.zeros(())
    if is_inexact(expected):
        cap = _MAX_NOISE * (magnitudes(expected) + local_magnitudes(expected))
        # Subnormal numbers have few digits, and hardware may flush those of wide types to zero.
        info = ml_dtypes.finfo(coarsest(expected.dtype, got.dtype, tolerance.precision))
        underflow = max(4 * float(info.smallest_subnormal), min(float(info.tiny), _FLUSH_TO_ZERO))
        yield errors <= allowed + np.minimum(underflow, cap), errors <= underflow
    # If jitter changes an index at all, it could change it to any other.
    is_index = ir.is_integer(expected.dtype) and expected.dtype.itemsize > 2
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
                # An overflow gives either infinity or NaN, depending on the order of operations. A
                # value that is also infinite in float64 is no overflow, and has to match.
                is_free |= np.isinf(expected) & ~np.isfinite(got) & np.isfinite(other)
            yield (misses <= as_near) & (other == other), is_free
        else:
            noise = np.maximum(noise, np.where(moved > 0, 2.0**64, 0) if is_index else moved)
            # Jitter may miss an element by chance, so add the median noise to each.
            slack = NOISE_MARGIN * (noise + np.quantile(noise, 0.5, method="lower"))
            yield errors <= allowed + np.minimum(slack, cap), errors <= allowed + slack
    # Allow one unexplained element for every 16 that jitter also flips.
    outliers = errors[errors > allowed + slack]
    flips = np.isfinite(noise) & (NOISE_MARGIN * noise >= outliers.max(initial=0))
    yield np.zeros((), bool), np.asarray(flips.sum() >= _FLIPS_PER_OUTLIER * outliers.size)
