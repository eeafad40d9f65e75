"""Runs two graphs side by side, and compares their matching values as they appear.

At a discontinuous operator such as Round, a tiny rounding error in the operand can flip the result,
and everything after it then differs. So if the operands agree within the tolerance, the second
graph is *resynchronized*: it continues with a copy of the first graph's operand.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import RunError
from irfront.verification.cost import cost_model
from irfront.verification.discontinuities import (
    is_discontinuous,
    is_near_miss,
    is_rounding_cast,
    quantized_values,
)
from irfront.verification.narrowing import leaves_range
from irfront.verification.pairing import GraphPair, Key, ReferenceRun
from irfront.verification.rounding import precisions
from irfront.verification.run import Evaluator, Event, Run, Trial, needed_nodes
from irfront.verification.tolerance import (
    Difference,
    Tolerance,
    compare,
    fits,
    is_float_tensor,
    is_inexact,
    magnitudes,
    worst,
)

_EXTRA_WORK = 4
"""The second graph's cost limit is this many times that of the first."""
_OPTIONAL_BYTES = 2**28
"""The memory for records that may never be taken: unnamed values and those in subgraphs."""


class _Record(NamedTuple):
    """A value and what it holds in one run."""

    value: ir.Value
    item: Any
    arguments: Sequence[Any]
    """The arguments of its node, if that is discontinuous."""


class SyncPoints:
    """The values of a pair of graphs at which the second may be resynchronized with the first."""

    def __init__(self, pair: GraphPair) -> None:
        self.pair = pair
        self.discontinuous = {*self._discontinuous(pair.before), *self._discontinuous(pair.after)}
        """The discontinuous nodes of both graphs."""
        inputs = (value for node in self.discontinuous for value in node.inputs)
        self.operands = {pair.keys[v] for v in inputs if v in pair.keys and is_float_tensor(v)}
        """The float operands of those nodes."""
        self.unnamed = (self.operands & pair.originals.keys()) - pair.shared
        """The operands whose name the second graph lacks. They are matched by their contents."""
        self.quantized = {pair.keys[v] for v in quantized_values(list(needed_nodes(pair.before)))}
        """The quantized values of the first graph."""

    def _discontinuous(self, graph: ir.Graph) -> list[ir.Node]:
        with symbolic.using(ir.facts_of(graph)):
            nodes = list(filter(is_discontinuous, needed_nodes(graph)))
        # After a conversion to a coarser type, the tolerance already covers the casts' rounding.
        is_converted = self.pair.precision != ir.FLOAT64
        return [node for node in nodes if not (is_converted and is_rounding_cast(node))]


class _Reference(ReferenceRun[_Record]):
    """The first graph's run. It offers `wanted` values by key and `unnamed` ones by content."""

    def __init__(
        self, points: SyncPoints, trial: Trial, wanted: Set[Key], unnamed: Set[Key]
    ) -> None:
        self._points, self._wanted, self._unnamed = points, wanted, unnamed
        self._by_content: dict[tuple[Any, int], list[_Record]] = defaultdict(list)
        self._room = _OPTIONAL_BYTES
        self._last_unnamed = max(map(points.pair.last_step.__getitem__, unnamed), default=0)
        super().__init__(points.pair, trial, self._records)

    def similar_to(self, item: ir.Array) -> list[_Record]:
        """The unnamed values that have the shape of `item` and about its magnitude."""
        while self.steps < self._last_unnamed and self._room > 0:
            self.advance()
        buckets = ((item.shape, _bucket(item) + offset) for offset in (0, -1, 1))
        return [record for each in buckets for record in self._by_content.get(each, ())[:8]]

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._by_content.clear()
        super().__exit__(kind, error, traceback)

    def _records(self, event: Event) -> Iterator[tuple[Key, _Record]]:
        is_discontinuous = event.node in self._points.discontinuous
        for value, item in event.results.items():
            key = self._points.pair.keys.get(value)
            record = _Record(value, item, event.arguments if is_discontinuous else ())
            if key is not None and key in self._wanted:
                if not key.is_in_subgraph or is_discontinuous or key in self._points.operands:
                    yield key, record
                elif self._room > 0:
                    self._room -= getattr(item, "nbytes", 0) + 256
                    yield key, record
            elif key in self._unnamed and self._room > 0:
                self._room -= item.nbytes
                self._by_content[item.shape, _bucket(item)].append(record)


def _bucket(item: ir.Array) -> int:
    """A hash of the magnitude, which differs by at most 1 between tensors that nearly agree."""
    total = magnitudes(item.flat[:: max(1, item.size // 256) | 1]).sum()
    return round(math.log(total) * 100) if 0 < total < np.inf else 10**6


class Lockstep:
    """Both graphs run on one trial. A failure of the first is raised; one of the second is kept."""

    def __init__(
        self, points: SyncPoints, trial: Trial, tolerance: Tolerance, steps: int = 0
    ) -> None:
        """A quantized value may differ by up to `steps`."""
        self.differences: dict[ir.Value, Difference] = {}
        """For each value of the second graph that has a match, in the order of the run."""
        self.failure: RunError | None = None
        """Why the second graph could not run to the end."""
        self.results: list[Any] = []
        """The outputs of the second graph."""
        self.max_resync_error = 0.0
        """The largest error that was discarded by copying the first graph's value."""
        self.was_resynced = False
        """Whether such a copy changed any number."""
        self.overflowed = False
        """Whether extreme feeds put a value outside the range of its type in the second graph."""
        self.second: Run | None = None
        """The second graph's run, unless it refused the feeds."""
        self._pair, self._points = points.pair, points
        self._trial, self._tolerance, self._steps = trial, tolerance, steps
        self._before_cast: _Record | None = None
        """The latest result of a discontinuous operator that has no match."""
        self._synchronized: dict[Key, bool] = {}
        """For each value that may be resynchronized, whether it was every time."""
        with _Reference(points, trial, points.pair.shared, points.unnamed) as self._reference:
            self.first = self._reference.run
            try:
                self.second = Run(self._pair.after, self._second_trial(), observe=self._observe)
                self.results = self.second.finish()
            except RunError as error:
                self.failure = error

    def results_without_resync(self) -> list[Any]:
        """The outputs of the second graph when it runs alone."""
        return Run(self._pair.after, self._second_trial()).finish()

    def rerun_first(
        self, evaluate: Evaluator, severities: dict[Key, float] | None = None
    ) -> list[Any]:
        """Run the first graph through `evaluate`, resynchronized wherever the second one was.

        If `severities` is given, it is filled with how much each shared value changed.
        """
        pair = self._pair
        synced = {key for key, held in self._synchronized.items() if held}
        wanted = synced if severities is None else synced | pair.shared

        def observe(event: Event) -> None:
            for value, item in event.results.items():
                key = pair.keys.get(value)
                if key is None or key not in wanted or not (record := reference.take(key)):
                    continue
                if severities is not None:
                    severity = compare(record.item, item, self._tolerance).severity
                    severities[key] = max(severities.get(key, 0), severity)
                if key in synced:
                    event.results[value] = record.item

        with _Reference(self._points, self._trial, wanted, frozenset()) as reference:
            return Run(pair.before, self._trial, evaluate=evaluate, observe=observe).finish()

    def _second_trial(self) -> Trial:
        """The trial with a higher cost limit, since a rewritten graph may do more work."""
        before, after = (
            cost_model(g).at(self.first.sizes) for g in (self._pair.before, self._pair.after)
        )
        limit = self._trial.limit * _EXTRA_WORK * max(after / before if before else 1, 1)
        return evolve(self._pair.trial_for_after(self._trial), limit=limit)

    def _observe(self, event: Event) -> None:
        if self._trial.is_extreme and self._pair.is_narrowed:
            self.overflowed = self.overflowed or leaves_range(event)
        for value, got in event.results.items():
            event.results[value] = self._reconcile(value, got, event.arguments)

    def _reconcile(self, value: ir.Value, got: Any, arguments: Sequence[Any]) -> Any:
        """Compare `got` with the matching value, and return the one to continue with."""
        pair, points = self._pair, self._points
        key = pair.keys.get(value)
        if key is None:
            return got
        record = self._reference.take(key) if key in pair.shared else None
        if record is None:
            if pair.conversions and value.producer in points.discontinuous:
                self._before_cast = _Record(value, got, arguments)
            return self._match_by_content(got) if points.unnamed and is_inexact(got) else got
        precision = precisions(pair.before).get(record.value, ir.FLOAT64)
        difference = compare(record.item, got, self._tolerance.at_most(precision))
        new = _Record(value, got, arguments)
        at_discontinuity = bool({record.value.producer, value.producer} & points.discontinuous)
        is_quantized = self._steps > 0 and key in points.quantized
        if difference.problem and is_quantized and difference.error <= self._steps:
            difference = Difference(difference.error)
        elif difference.problem and at_discontinuity and self._is_flip(record, new):
            self.was_resynced = True
            self._synchronized.setdefault(key, True)
            self.differences.setdefault(value, Difference())
            return _in_type_of(got, record.item)
        if self._trial.is_extreme and pair.conversions:
            self._note_overflow(record.item, got)
        if difference.problem:
            # Allow no steps from here on, or a later resync could hide this error.
            self._steps *= not is_quantized
        self.differences[value] = worst([self.differences.get(value, difference), difference])
        if key in points.operands or is_quantized or (at_discontinuity and not difference.error):
            self._synchronized[key] = self._synchronized.get(key, True) and not difference.problem
            if not difference.problem:
                return self._resync(record.item, got, difference)
        return got

    def _match_by_content(self, got: ir.Array) -> Any:
        for record in self._reference.similar_to(got):
            difference = compare(record.item, got, self._tolerance)
            if not difference.problem and np.isfinite(record.item).all():
                self._synchronized[self._pair.keys[record.value]] = True
                return self._resync(record.item, got, difference)
        return got

    def _resync(self, expected: Any, got: Any, difference: Difference) -> Any:
        self.max_resync_error = max(self.max_resync_error, difference.error)
        self.was_resynced |= difference.error > 0
        return _in_type_of(got, expected)

    def _is_flip(self, old: _Record, new: _Record) -> bool:
        """Whether two results of a discontinuous operator differ only because of rounding."""
        if self._pair.conversions and self._is_converted_copy(old, new):
            return True
        for one, other in ((old, new), (new, old)):
            node = one.value.producer
            if node not in self._points.discontinuous or one.value is not node.outputs[0]:
                continue
            source = self._pair.keys.get(node.inputs[0])
            has_equal_inputs = source is None or self._synchronized.get(source, False)
            if is_near_miss(
                node, one.arguments, one.item, other.item, has_equal_inputs=has_equal_inputs
            ):
                return True
        return False

    def _is_converted_copy(self, old: _Record, new: _Record) -> bool:
        """Whether both come from one operator, on arguments that differ only in precision."""
        node, source = new.value.producer, self._before_cast
        if source and node and ir.is_a(node.op, ops.Cast) and node.inputs[0] is source.value:
            new = source  # The conversion cast the result, so look at the operator before the cast.
        nodes = old.value.producer, new.value.producer
        if nodes[0] is None or nodes[1] is None or nodes[0].op != nodes[1].op:
            return False
        if nodes[0].outputs.index(old.value) != nodes[1].outputs.index(new.value):
            return False
        return not compare(list(old.arguments), list(new.arguments), self._tolerance).problem

    def _note_overflow(self, expected: Any, got: Any) -> None:
        if isinstance(expected, np.ndarray) and isinstance(got, np.ndarray):
            converted = (expected.dtype, got.dtype) in self._pair.conversions
            self.overflowed |= converted and not fits(expected, got.dtype)


def _in_type_of(got: Any, expected: Any) -> Any:
    """`expected`, cast to the element type of `got`."""
    if not isinstance(got, np.ndarray) or expected.dtype == got.dtype:
        return expected
    return expected.astype(got.dtype)
