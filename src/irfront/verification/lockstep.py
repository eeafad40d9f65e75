"""Runs two graphs side by side, and compares the values that both compute as they appear.

Before a discontinuous operator, the second graph goes on from the numbers of the first if the two
agree. Otherwise a rounding error could flip a result, and all that follows would differ.
"""

import math
from collections import defaultdict, deque
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from irfront import ops
from irfront.errors import RunError
from irfront.ir.domain import is_a
from irfront.ir.dtypes import Array
from irfront.ir.node import Value
from irfront.verification.budget import cost_model
from irfront.verification.comparison import (
    Difference,
    Tolerance,
    compare,
    fits,
    is_inexact,
    magnitudes,
    worst,
)
from irfront.verification.discontinuities import is_exact_step, is_near_miss
from irfront.verification.runs import Evaluator, Run
from irfront.verification.trial import Trial
from irfront.verification.twins import Key, Twins

_EXTRA_WORK = 4
_OPTIONAL_BYTES = 2**28
"""The room for values that wait for no top-level twin: those of subgraphs, and unpaired ones."""


class _Record(NamedTuple):
    value: Value
    item: Any
    arguments: Sequence[Any]
    """Those of its node, if that is discontinuous."""


class _Refusal(Exception):
    """Carries a failure of the first graph out through the run of the second."""


class _Pairing:
    """Runs the first graph just far enough to give each value of the second its twin."""

    def __init__(self, twins: Twins, trial: Trial, wanted: Set[Key], unpaired: Set[Key]) -> None:
        self._twins, self._wanted, self._unpaired = twins, wanted, unpaired
        self._queues: dict[Key, deque[_Record]] = defaultdict(deque)
        self._by_content: dict[tuple[Any, int], list[_Record]] = defaultdict(list)
        self._room, self._steps = _OPTIONAL_BYTES, 0
        self._last_unpaired = max(map(twins.last_step.__getitem__, unpaired), default=0)
        self.run = trial.start(twins.before, observe=self._record)

    def by_name(self, key: Key) -> _Record | None:
        """The next value with this key: in a loop, that of the next iteration."""
        queue = self._queues[key]
        while not queue and self._steps < self._twins.last_step[key]:
            self._advance()
        return queue.popleft() if queue else None

    def by_content(self, item: Array) -> list[_Record]:
        """The unpaired values that may be `item` under another name."""
        while self._steps < self._last_unpaired and self._room > 0:
            self._advance()
        buckets = ((item.shape, _bucket(item) + offset) for offset in (0, -1, 1))
        return [record for each in buckets for record in self._by_content.get(each, ())[:8]]

    def close(self) -> None:
        """Record nothing more."""
        self._wanted = self._unpaired = frozenset()
        self._queues.clear()
        self._by_content.clear()

    def _advance(self) -> None:
        self._steps += 1
        try:
            self.run.step()
        except RunError as error:
            raise _Refusal(error) from None

    def _record(self, value: Value, item: Any, arguments: Sequence[Any]) -> Any:
        key = self._twins.keys.get(value)
        if key is None:
            return item
        jumps = value.producer in self._twins.jumps
        record = _Record(value, item, arguments if jumps else ())
        if key in self._wanted:
            is_needed = not key.is_in_subgraph or jumps or key in self._twins.sensitive
            if is_needed or self._room > 0:
                self._queues[key].append(record)
                self._room -= 0 if is_needed else getattr(item, "nbytes", 0) + 256
        elif self._unpaired and self._room > 0:
            self._room -= getattr(item, "nbytes", 0) * (key in self._unpaired)
            if key in self._unpaired:
                self._by_content[item.shape, _bucket(item)].append(record)
        return item


def _bucket(item: Array) -> int:
    """A number that differs by at most 1 between tensors that nearly agree."""
    total = magnitudes(item.flat[:: max(1, item.size // 256) | 1]).sum()
    return round(math.log(total) * 100) if 0 < total < np.inf else 10**6


class Lockstep:
    """One trial of two graphs. Only a failure of the first is raised."""

    def __init__(self, twins: Twins, trial: Trial, tolerance: Tolerance, steps: int = 0) -> None:
        self.differences: dict[Value, Difference] = {}
        """For each value of the second graph that has a twin, in the order of the run."""
        self.failure: RunError | None = None
        """Why the second graph could not run to the end."""
        self.results: list[Any] = []
        self.adopted = 0.0
        """The largest error that the second graph did not go on with."""
        self.was_assisted = False
        """Whether it went on with any numbers other than its own."""
        self.overflowed = False
        """Whether extreme feeds made a value too large for the type of its twin."""
        self.second: Run | None = None
        self._twins, self._trial, self._tolerance, self._steps = twins, trial, tolerance, steps
        self._before_cast: _Record | None = None
        self._synchronized: dict[Key, bool] = {}
        self._pairing = _Pairing(twins, trial, twins.shared, twins.unpaired)
        self.first = self._pairing.run
        try:
            self.second = self._second_trial().start(twins.after, observe=self._reconcile)
            self.results = self.second.finish()
        except RunError as error:
            self.failure = error
        except _Refusal as refusal:
            raise refusal.args[0] from None
        self._pairing.close()

    def unassisted_results(self) -> list[Any]:
        """What the second graph gives when it runs alone."""
        return self._second_trial().start(self._twins.after).finish()

    def rerun_first(self, evaluate: Evaluator, errors: dict[Key, float] | None = None) -> list[Any]:
        """Run the first graph through `evaluate`, synchronised wherever the second one was.

        `errors` is given the severity of the change in each shared value.
        """
        twins = self._twins
        fixed = {key for key, held in self._synchronized.items() if held}
        wanted = fixed if errors is None else fixed | twins.shared
        pairing = _Pairing(twins, self._trial, wanted, frozenset())

        def observe(value: Value, item: Any, _: Sequence[Any]) -> Any:
            key = twins.keys.get(value)
            record = pairing.by_name(key) if key in wanted else None
            if record is None or key is None:
                return item
            if errors is not None:
                severity = compare(record.item, item, self._tolerance).severity
                errors[key] = max(errors.get(key, 0), severity)
            return record.item if key in fixed else item

        try:
            return self._trial.start(twins.before, evaluate=evaluate, observe=observe).finish()
        finally:
            pairing.close()

    def _second_trial(self) -> Trial:
        """A rewritten graph may do more work, but is given up too if data make it explode."""
        before, after = (
            cost_model(g).at(self.first.sizes) for g in (self._twins.before, self._twins.after)
        )
        limit = self._trial.limit * _EXTRA_WORK * max(after / before if before else 1, 1)
        return evolve(self._trial.adapted_to(self._twins.after), limit=limit)

    def _reconcile(self, value: Value, got: Any, arguments: Sequence[Any]) -> Any:
        """Compare `got` with its twin, and return what the second graph goes on with."""
        twins = self._twins
        key = twins.keys.get(value)
        if key is None:
            return got
        record = self._pairing.by_name(key) if key in twins.shared else None
        if record is None:
            if twins.conversions and value.producer in twins.jumps:
                self._before_cast = _Record(value, got, arguments)
            return self._match_unpaired(got) if twins.unpaired and is_inexact(got) else got
        difference = compare(record.item, got, self._tolerance)
        jumps = record.value.producer in twins.jumps or value.producer in twins.jumps
        is_quantized = self._steps > 0 and key in twins.quantized
        if difference.problem and is_quantized and difference.error <= self._steps:
            difference = Difference(difference.error)
        elif difference.problem and jumps and self._is_flip(record, _Record(value, got, arguments)):
            self.was_assisted = True
            self._synchronized.setdefault(key, True)
            self.differences.setdefault(value, Difference())
            return _in_type_of(got, record.item)
        if self._trial.is_extreme and twins.conversions:
            self._note_overflow(record.item, got)
        if difference.problem:
            # A layer that is too far off must reach an output, and not be set right later.
            self._steps *= not is_quantized
        self.differences[value] = worst([self.differences.get(value, difference), difference])
        if key in twins.sensitive or is_quantized or (jumps and not difference.error):
            self._synchronized[key] = self._synchronized.get(key, True) and not difference.problem
            if not difference.problem:
                return self._adopt(record.item, got, difference)
        return got

    def _match_unpaired(self, got: Array) -> Any:
        for record in self._pairing.by_content(got):
            difference = compare(record.item, got, self._tolerance)
            if not difference.problem and np.isfinite(record.item).all():
                self._synchronized[self._twins.keys[record.value]] = True
                return self._adopt(record.item, got, difference)
        return got

    def _adopt(self, expected: Any, got: Any, difference: Difference) -> Any:
        self.adopted = max(self.adopted, difference.error)
        self.was_assisted |= difference.error > 0
        return _in_type_of(got, expected)

    def _is_flip(self, old: _Record, new: _Record) -> bool:
        """Whether rounding explains why two results of a discontinuous operator differ."""
        if self._twins.conversions and self._is_converted_copy(old, new):
            return True
        for one, other in ((old, new), (new, old)):
            node = one.value.producer
            if node is None or node not in self._twins.jumps or one.value is not node.outputs[0]:
                continue
            source = self._twins.keys.get(node.inputs[0])
            has_equal_inputs = source is None or self._synchronized.get(source, False)
            may_flip = not (is_exact_step(node) and has_equal_inputs)
            if may_flip and is_near_miss(node, one.arguments, one.item, other.item):
                return True
        return False

    def _is_converted_copy(self, old: _Record, new: _Record) -> bool:
        """Whether both apply the same operator to arguments that agree, but for their types."""
        maker, earlier = new.value.producer, self._before_cast
        if earlier and maker and is_a(maker.op, ops.Cast) and maker.inputs[0] is earlier.value:
            new = earlier
        nodes = old.value.producer, new.value.producer
        if nodes[0] is None or nodes[1] is None or nodes[0].op != nodes[1].op:
            return False
        if nodes[0].outputs.index(old.value) != nodes[1].outputs.index(new.value):
            return False
        return not compare(list(old.arguments), list(new.arguments), self._tolerance).problem

    def _note_overflow(self, expected: Any, got: Any) -> None:
        if isinstance(expected, np.ndarray) and isinstance(got, np.ndarray):
            converted = (expected.dtype, got.dtype) in self._twins.conversions
            self.overflowed |= converted and not fits(expected, got.dtype)


def _in_type_of(got: Any, expected: Any) -> Any:
    """`expected` as the second graph would hold it."""
    if not isinstance(got, np.ndarray) or expected.dtype == got.dtype:
        return expected
    return expected.astype(got.dtype)
