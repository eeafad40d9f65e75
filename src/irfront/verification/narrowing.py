"""Recognizes a conversion to 16-bit floats, and judges it by what comes out.

Elsewhere, rounding noise excuses an error. Here it is the very error in question.
"""

from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np
from attrs import evolve

from irfront import ir, ops
from irfront.errors import RunError
from irfront.passes.masks import ABSORBING_MASK, LEAST_OFFSET, MIN_MASK
from irfront.verification.cost import TooCostly
from irfront.verification.judge import Outcome, Verdict
from irfront.verification.run import Event, Run, Trial, needed_nodes
from irfront.verification.tolerance import (
    Difference,
    Tolerance,
    errors_between,
    is_float_tensor,
    is_inexact,
    magnitudes,
    mismatch_in_form,
    paired_tensors,
    summarize,
    typical_magnitude,
    worst,
)

MAX_ERROR: dict[ir.DType, float] = {ir.FLOAT16: 0.05, ir.BFLOAT16: 0.25}
"""For each narrow type, the fraction of its signal that an output may be off."""
_CONVERTER = "convert_types"
_FEW = 4
"""Fewer numbers than this may all come out near 0 by chance, so they are no measure of a signal."""
_FAR_FROM_ZERO = 100
_REDRAWS = 8
_FLOAT16_LOWEST = -65_504


def narrow_types_inside(before: ir.Graph, after: ir.Graph) -> list[ir.DType]:
    """The 16-bit float types that a conversion has brought into `after`, but not to its ends.

    A rule other than the converter's promises the same results, so its types do not count.
    """
    ends = {v.dtype for v in (*before.inputs, *before.outputs) if is_float_tensor(v)}
    old, new = _narrow_values(needed_nodes(before)), _narrow_values(_converted_nodes(after))
    wide = {v.name for node in needed_nodes(before) for v in node.outputs if is_float_tensor(v)}
    wide -= {value.name for value in old}
    known = {value.dtype for value in old}
    found = {value.dtype for value in new if value.dtype not in known or value.name in wide}
    return [dtype for dtype in MAX_ERROR if dtype in found - ends]


def has_new_narrow_type(graphs: Sequence[ir.Graph]) -> bool:
    """Whether the last graph computes in a 16-bit float type that the first does not use."""
    old, new = ({v.dtype for v in _narrow_values(g.walk())} for g in (graphs[0], graphs[-1]))
    return not new <= old


def _converted_nodes(graph: ir.Graph) -> list[ir.Node]:
    return [n for n in needed_nodes(graph) if not n.origin.rules or _CONVERTER in n.origin.rules]


def _narrow_values(nodes: Iterable[ir.Node]) -> set[ir.Value]:
    values = (value for node in nodes for value in (*node.inputs, *node.outputs))
    return {value for value in values if is_float_tensor(value) and value.dtype in MAX_ERROR}


def integer_decisions(graph: ir.Graph) -> set[ir.Node]:
    """The nodes that turn a formula of integers back into integers, as position buckets do.

    No data is rounded on the way, so another result is no accident at a tie: it is wrong each time.
    """
    formulas: set[ir.Value] = set()
    found = set()
    for node in graph.walk():
        x, y, traits = node.input(0), node.outputs[0], node.op.traits
        operands = [v for v in node.inputs if is_float_tensor(v) and v.known is None]
        if ir.is_a(node.op, ops.Cast) and x and x.dtype in ir.INDICES and is_float_tensor(y):
            formulas.add(y)
        elif operands and formulas.issuperset(operands):
            if not is_float_tensor(y) or ir.Trait.ROUNDING in traits:
                found.add(node)
            if traits & (ir.Trait.ELEMENTWISE | ir.Trait.RESHAPE) and not traits & ir.Trait.BOUNDED:
                formulas.add(y)
    return found


def decisive_integers(graph: ir.Graph) -> set[ir.Value]:
    """The values from which the `integer_decisions` are computed element by element."""
    pending, found = list(integer_decisions(graph)), set[ir.Value]()
    for node in pending:
        operands = {value for value in node.inputs if value} - found
        found |= operands
        for producer in filter(None, (value.producer for value in operands)):
            is_local = producer.op.traits & (ir.Trait.ELEMENTWISE | ir.Trait.RESHAPE)
            if is_local or ir.is_a(producer.op, ops.Cast):
                pending.append(producer)
    return {value for value in found if ir.element_type(value.type) in ir.INDICES}


def disturbs_masked_row(event: Event, maskings: Set[ir.Node]) -> bool:
    """Whether a 16-bit sum has scores and a row that is wholly masked. `maskings` feed a softmax.

    The mask then blurs the scores, or fails to absorb them, so extreme feeds are no excuse.
    """
    if event.node is None or not ir.is_a(event.node.op, ops.Add, ops.Sub):
        return False
    (result,) = event.results.values()
    if result.dtype not in MAX_ERROR or not result.ndim or not result.size:
        return False
    a, b = np.broadcast_arrays(*map(ir.widen, event.arguments))
    for mask, scores in ((a, b), (b, a)):
        size = np.abs(mask).min(-1)
        rows = (size >= LEAST_OFFSET) & (size < ABSORBING_MASK)
        if rows.any():
            rows &= np.abs(scores).max(-1) < size / 2
            # The lowest float16 stands for a mask that absorbs the scores.
            shows = (mask == _FLOAT16_LOWEST).all(-1) & (result != mask).any(-1)
            is_blurred = (size != -_FLOAT16_LOWEST) & (scores != scores[..., :1]).any(-1)
            if (rows & (shows | (is_blurred & (event.node in maskings)))).any():
                return True
    return False


def leaves_range(event: Event) -> bool:
    """Whether a node's 16-bit result overflows, or is cast from numbers that are all too small."""
    operands = [each for each in event.arguments if is_inexact(each)]
    for result in event.results.values():
        if not is_inexact(result) or result.dtype not in MAX_ERROR:
            continue
        if np.isinf(result).any() and all(np.isfinite(each).all() for each in operands):
            return True
        tiny = float(ml_dtypes.finfo(result.dtype).smallest_normal)
        wide = (each for each in operands if each.itemsize > result.itemsize)
        if any(0 < magnitudes(each).max(initial=0) < 16 * tiny for each in wide):
            return True
    return False


def limit_errors(
    verdict: Verdict,
    trial: Trial,
    tolerance: Tolerance,
    *,
    expected: Sequence[Any],
    alone: Sequence[Any],
    resynced: Sequence[Any],
) -> Verdict:
    """`verdict` with each float output held to `MAX_ERROR`, whatever rounding may explain.

    The converted graph gave `alone` by itself, and `resynced` beside the first graph.
    """
    outcomes, differences = list(verdict.outcomes), list(verdict.differences)
    redrawn = cache(partial(_redrawn_outputs, verdict.graph, trial))

    def usual(position: int) -> float:
        return _usual_magnitude([outputs[position] for outputs in redrawn()])

    for k, outputs in enumerate(zip(expected, alone, resynced, strict=True)):
        if outcomes[k] is not Outcome.WRONG:
            with np.errstate(all="ignore"):
                outcomes[k], difference = _judge_output(
                    outcomes[k], *outputs, trial, tolerance, partial(usual, k)
                )
            differences[k] = worst([differences[k], difference])
    return evolve(verdict, outcomes=tuple(outcomes), differences=tuple(differences))


def _judge_output(
    outcome: Outcome,
    expected: Any,
    alone: Any,
    resynced: Any,
    trial: Trial,
    tolerance: Tolerance,
    usual: Callable[[], float],
) -> tuple[Outcome, Difference]:
    pairs = paired_tensors(expected, alone)
    if pairs is None and not trial.is_generated:
        return Outcome.WRONG, mismatch_in_form(expected, alone)
    if pairs is None:  # A near tie has changed a size.
        return Outcome.UNDECIDED, Difference()
    if not pairs or not all(is_inexact(tensor) for tensor, _ in pairs):
        return outcome, Difference()
    # Among many generated numbers some lie on a tie, and flip a few elements in any conversion.
    flipless = (trial.is_generated and paired_tensors(expected, resynced)) or pairs
    found = []
    for (tensor, got), (_, other) in zip(pairs, flipless, strict=True):
        difference = _excess(tensor, got, other, tolerance)
        if difference.problem and trial.is_generated and not _is_signal(tensor):
            if not (least := usual()):
                return Outcome.UNDECIDED, Difference()
            difference = _excess(tensor, other, other, tolerance, least)
        found.append(difference)
    if (difference := worst(found)).problem:
        return Outcome.WRONG, difference
    return Outcome.NOISY if outcome is Outcome.UNDECIDED else outcome, difference


def _redrawn_outputs(graph: ir.Graph, trial: Trial) -> list[list[Any]]:
    """The outputs on several more feeds, whose numbers are drawn from those of `trial`."""
    rng, found = np.random.default_rng(abs(trial.seed)), []

    def redrawn(feed: Any) -> Any:
        if not isinstance(feed, np.ndarray) or not feed.size:
            return feed
        numbers = feed.ravel()[rng.integers(feed.size, size=feed.shape)]
        is_few = feed.dtype in ir.FLOATS and feed.size < _FEW
        return np.asarray(numbers + rng.normal(size=feed.shape) if is_few else numbers, feed.dtype)

    for _ in range(_REDRAWS):
        feeds = {name: redrawn(feed) for name, feed in trial.feeds.items()}
        with suppress(RunError, TooCostly):
            found.append(Run(graph, evolve(trial, feeds=feeds)).finish())
    return found


def _usual_magnitude(items: Sequence[Any]) -> float:
    """The upper quartile of the finite magnitudes other than 0, or else 0."""
    tensors = (tensor for item in items for tensor, _ in paired_tensors(item, item) or ())
    sizes = np.concatenate([[], *(magnitudes(tensor).ravel() for tensor in tensors)])
    return float(np.quantile(sizes[sizes > 0], 0.75)) if sizes.any() else 0


def _is_signal(tensor: ir.Array) -> bool:
    is_large = magnitudes(tensor).max(initial=0) >= _FAR_FROM_ZERO
    return bool(is_large or np.count_nonzero(tensor) >= _FEW)


def _excess(
    expected: ir.Array, got: ir.Array, flipless: ir.Array, tolerance: Tolerance, least: float = 0
) -> Difference:
    """How far `got` is off in root mean square, or `flipless` in its worst element.

    No element's signal counts as less than `least`.
    """
    signal = magnitudes(expected)
    is_mask = signal > max(100 * typical_magnitude(expected), MIN_MASK)
    signal = np.where(is_mask, 0, np.maximum(signal, least))

    def errors_in(tensor: ir.Array) -> ir.Array:
        errors = errors_between(expected, tensor).astype(float)
        allowed = 0 if tolerance.is_default else tolerance.allowance(expected, tensor, errors)
        return np.where(is_mask | (errors <= allowed), 0, errors)

    errors, limit = errors_in(got), MAX_ERROR[tolerance.precision]
    peak = signal.max(initial=0)
    shares = (
        np.linalg.norm(errors) / np.linalg.norm(signal),
        errors_in(flipless).max(initial=0) / peak,
    )
    share = np.fmax(*shares)
    if not share > limit:
        return Difference(float(errors.max(initial=0)))
    difference = summarize(expected, got, errors, errors > limit * signal)
    amount = f"{share:.1%} of its signal" if share < 1 else "all of its signal"
    excess = f"it is off by {amount}, and {ir.dtype_name(tolerance.precision)} may cost {limit:.0%}"
    return evolve(difference, problem=f"{excess}; {difference.problem}")
