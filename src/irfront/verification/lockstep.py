"""Runs two graphs side by side, and compares their matching values as they appear.

At a discontinuous operator such as Round, a tiny rounding error in the operand can flip the result,
and everything after it then differs. So if the operands agree within the tolerance, the second
graph is *resynchronized*: it continues with a copy of the first graph's operand.

An unchanged node whose operands are the very same does not run twice.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import RunError
from irfront.interpreter import Kernel
from irfront.passes.masks import may_mask_scores
from irfront.verification.cost import cost_model
from irfront.verification.discontinuities import (
    is_blurred,
    is_discontinuous,
    is_near_miss,
    is_rounding_cast,
    quantized_values,
)
from irfront.verification.narrowing import (
    MAX_ERROR,
    disturbs_masked_row,
    integer_decisions,
    leaves_range,
)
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
        self.pair, graphs = pair, (pair.before, pair.after)
        self.exact = {n for g in graphs if pair.is_narrowed for n in integer_decisions(g)}
        """The decisions that a conversion must not change, not even at a tie."""
        self.maskings = set(may_mask_scores(pair.after.walk()) if pair.is_narrowed else ())
        """The nodes of a converted graph that may add a mask to the scores of a softmax."""
        self.discontinuous = {n for g in graphs for n in self._discontinuous(g)} - self.exact
        """The discontinuous nodes of both graphs."""
        self.operands: dict[Key, list[ir.Node]] = {}
        """The float operands of those nodes, each with the nodes that read it."""
        for node in self.discontinuous:
            for value in filter(is_float_tensor, pair.keys.keys() & node.inputs):
                self.operands.setdefault(pair.keys[value], []).append(node)
        self.unnamed = (self.operands.keys() & pair.originals.keys()) - pair.shared
        """The operands whose name the second graph lacks. They are matched by their contents."""
        self.quantized = {pair.keys[v] for v in quantized_values(list(needed_nodes(pair.before)))}
        """The quantized values of the first graph."""
        results = {pair.keys[v] for node in self.discontinuous for v in node.outputs if v}
        self.compared = (results | self.quantized | self.operands.keys()) & pair.shared
        """The values that every run compares. The others only matter for the blame."""
        changes = pair.changes
        self.twins = {
            new
            for new, old in changes.originals.items()
            if (match := pair.originals.get(pair.keys.get(new)))  # type: ignore[arg-type]
            and changes.first_copy(match) is old
        }
        """The values of the second graph whose namesake is also the one that they stand for."""
        self.recorded = self.compared | {pair.keys[value] for value in self.twins}
        self.reusable = {
            node
            for node in changes.unchanged
            if node.is_pure and not node.op.bodies
            if self.twins.issuperset(filter(None, node.outputs))
        }
        """The nodes of the second graph that can take their results from the first."""
        self.same_inputs = {
            new
            for new in pair.after.inputs
            if (old := changes.originals.get(new))
            and _form(pair.before, old) == _form(pair.after, new)
        }
        """The inputs of the second graph that hold the same numbers as in the first."""

    def _discontinuous(self, graph: ir.Graph) -> list[ir.Node]:
        with symbolic.using(ir.facts_of(graph)):
            nodes = list(filter(is_discontinuous, needed_nodes(graph)))
        # After a conversion to a coarser type, the tolerance already covers the casts' rounding.
        is_converted = self.pair.precision != ir.FLOAT64
        return [node for node in nodes if not (is_converted and is_rounding_cast(node))]


def _form(graph: ir.Graph, value: ir.Value) -> object:
    default = graph.defaults.get(value.name)
    return ir.element_type(value.type), default and default.data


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
                elif self._room > 0 and isinstance(
                    item, np.ndarray
                ):  # A sequence may keep growing.
                    self._room -= item.nbytes + 256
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
        self,
        points: SyncPoints,
        trial: Trial,
        tolerance: Tolerance,
        steps: int = 0,
        *,
        compares_all: bool = False,
    ) -> None:
        """A quantized value may differ by up to `steps`."""
        self.differences: dict[ir.Value, Difference] = {}
        """For each value of the second graph that was compared, in the order of the run."""
        self.failure: RunError | None = None
        """Why the second graph could not run to the end."""
        self.results: list[Any] = []
        """The outputs of the second graph."""
        self.max_resync_error = 0.0
        """The largest error that was discarded by copying the first graph's value."""
        self.was_resynced = False
        """Whether such a copy changed any number."""
        self.overflowed = False
        """Whether extreme feeds put a value outside the range of its type in the second graph.

        It is only complete with `compares_all`.
        """
        self.avoided_overflows: set[ir.Node | None] = set()
        """The nodes of the first graph whose overflow the second graph avoids by a wider type."""
        self.has_broken_mask = False
        """Whether a conversion adds scores to a wholly masked row in 16 bits."""
        self.has_blurred_operand = False
        """Whether an operand was within the tolerance, yet too far off to be resynchronized."""
        self.second: Run | None = None
        """The second graph's run, unless it refused the feeds."""
        self._pair, self._points = points.pair, points
        self._trial, self._tolerance, self._steps = trial, tolerance, steps
        self._compares_all = compares_all
        self._before_cast: _Record | None = None
        """The latest result of a discontinuous operator that has no match."""
        self._synchronized: dict[Key, bool] = {}
        """For each value that may be resynchronized, whether it was every time."""
        self._identical = set(points.same_inputs)
        """The values of the second graph that hold the same bits as in the first."""
        self._compared = points.pair.shared if compares_all else points.compared
        self._recorded = points.pair.shared if compares_all else points.recorded
        with _Reference(points, trial, self._recorded, points.unnamed) as self._reference:
            self.first = self._reference.run
            try:
                self.second = Run(
                    self._pair.after,
                    self._second_trial(),
                    evaluate=self._evaluate,
                    observe=self._observe,
                )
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

    def _evaluate(self, node: ir.Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        operands = (value for value in node.inputs if value and value.data is None)
        if node not in self._points.reusable or not self._identical.issuperset(operands):
            return kernel(arguments)
        keys = self._pair.keys
        return [value and self._reference.pending(keys[value])[0].item for value in node.outputs]

    def _observe(self, event: Event) -> None:
        if self._trial.is_extreme and self._pair.is_narrowed:
            self.overflowed = self.overflowed or (self._compares_all and leaves_range(event))
            self.has_broken_mask = self.has_broken_mask or disturbs_masked_row(
                event, self._points.maskings
            )
        for value, got in event.results.items():
            event.results[value] = self._reconcile(value, got, event.arguments)

    def _reconcile(self, value: ir.Value, got: Any, arguments: Sequence[Any]) -> Any:
        """Compare `got` with the matching value, and return the one to continue with."""
        pair, points = self._pair, self._points
        key = pair.keys.get(value)
        if key is None:
            return got
        record = self._reference.take(key) if key in self._recorded else None
        if record is None:
            if pair.conversions and value.producer in points.discontinuous:
                self._before_cast = _Record(value, got, arguments)
            is_unnamed = points.unnamed and key not in pair.shared and is_inexact(got)
            return self._match_by_content(got) if is_unnamed else got
        is_twin = value in points.twins
        if is_twin and isinstance(got, np.ndarray) and _same_bits(record.item, got):
            got = record.item
        if key in self._compared:
            got = self._compare(key, record, _Record(value, got, arguments))
        if is_twin and got is record.item:
            self._identical.add(value)
        return got

    def _compare(self, key: Key, record: _Record, new: _Record) -> Any:
        pair, points, (value, got, _) = self._pair, self._points, new
        precision = precisions(pair.before).get(record.value, ir.FLOAT64)
        tolerance = self._tolerance.at_most(precision)
        difference = Difference() if got is record.item else compare(record.item, got, tolerance)
        at_discontinuity = bool({record.value.producer, value.producer} & points.discontinuous)
        is_quantized = self._steps > 0 and key in points.quantized
        if difference.problem and is_quantized and difference.error <= self._steps:
            difference = Difference(difference.error)
        elif difference.problem and at_discontinuity and self._is_flip(record, new):
            self.was_resynced = True
            self._synchronized.setdefault(key, True)
            self.differences.setdefault(value, Difference())
            return _in_type_of(got, record.item)
        if self._trial.is_extreme:
            self._note_overflow(record.value, record.item, got)
        if difference.problem:
            # Allow no steps from here on, or a later resync could hide this error.
            self._steps *= not is_quantized
        self.differences[value] = worst([self.differences.get(value, difference), difference])
        if key in points.operands or is_quantized or (at_discontinuity and not difference.error):
            agrees = self._may_resync(key, record.item, got, difference)
            self._synchronized[key] = self._synchronized.get(key, True) and agrees
            if agrees:
                return self._resync(record.item, got, difference)
        return got

    def _match_by_content(self, got: ir.Array) -> Any:
        for record in self._reference.similar_to(got):
            difference = compare(record.item, got, self._tolerance)
            key = self._pair.keys[record.value]
            if np.isfinite(record.item).all() and self._may_resync(
                key, record.item, got, difference
            ):
                self._synchronized[key] = True
                return self._resync(record.item, got, difference)
        return got

    def _may_resync(self, key: Key, expected: Any, got: Any, difference: Difference) -> bool:
        if difference.problem:
            return False
        readers = self._points.operands.get(key, ()) if difference.error else ()
        return not any(self._is_blurred(node, expected, got) for node in readers)

    def _is_blurred(self, node: ir.Node, expected: Any, got: Any) -> bool:
        """Extreme feeds are blurred on purpose: they have large offsets, or nothing but ties."""
        found = not self._trial.is_extreme and is_blurred(node, expected, got)
        self.has_blurred_operand |= found
        return found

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
        if compare(list(old.arguments), list(new.arguments), self._tolerance).problem:
            return False
        pairs = zip(old.arguments, new.arguments, strict=True)
        return not any(self._is_blurred(nodes[0], *each) for each in pairs)

    def _note_overflow(self, value: ir.Value, expected: Any, got: Any) -> None:
        if isinstance(expected, np.ndarray) and isinstance(got, np.ndarray):
            converted = (expected.dtype, got.dtype) in self._pair.conversions
            widened = expected.dtype in MAX_ERROR and got.dtype in (ir.FLOAT32, ir.FLOAT64)
            self.overflowed |= converted and not fits(expected, got.dtype)
            if widened and not fits(got, expected.dtype):
                self.avoided_overflows.add(value.producer)


def _same_bits(expected: Any, got: ir.Array) -> bool:
    """Looks at a few elements first, since most tensors that differ do so nearly everywhere."""
    if expected is got or not isinstance(expected, np.ndarray):
        return expected is got
    step = got.size // 16 | 1
    return ir.same_bits(expected.flat[::step], got.flat[::step]) and ir.same_bits(expected, got)


def _in_type_of(got: Any, expected: Any) -> Any:
    """`expected`, cast to the element type of `got`."""
    if not isinstance(got, np.ndarray) or expected.dtype == got.dtype:
        return expected
    return expected.astype(got.dtype)
