"""Tells a context that makes a change right from one that only hid it in the trials.

`Where(x > 0, Abs(x), 0)` makes it right to drop the Abs. `Where(rare, Sin(x), x)` gives the same
results with a Cos too, but only as long as `rare` is false.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np
from attrs import evolve

from irfront import ir, ops
from irfront.errors import RunError
from irfront.interpreter import Kernel
from irfront.verification.attempt import Attempt
from irfront.verification.cost import TooCostly
from irfront.verification.guards import clears_masked_rows, is_guard
from irfront.verification.pairing import GraphPair
from irfront.verification.report import is_evidence_in
from irfront.verification.run import Evaluator, Event, Run
from irfront.verification.sites.bounds import has_constant_result
from irfront.verification.sites.survey import Survey
from irfront.verification.tolerance import magnitudes, typical_magnitude

_NUDGE = 0.01
_FLIPS = 6


class Context:
    """A pair of graphs around failing sites, and the `attempts` in which their outputs agree."""

    def __init__(self, pair: GraphPair, attempts: Callable[[], Iterable[Attempt]]) -> None:
        self._pair, self._attempts = pair, attempts

    @cached_property
    def survey(self) -> Survey:
        """What the values held in those attempts."""
        survey = Survey()
        for attempt in self._attempts():
            with suppress(TooCostly):
                survey.add(self._pair.before, attempt)
        return survey

    def hides(self, results: Set[str], replaced: Set[str]) -> bool:
        """Whether the agreement may be luck, for a site with `results` of these names.

        `replaced` names the values of its old side that the new side lacks or computes otherwise.
        """
        is_stuck = any(value.name in replaced for value in self._stuck)
        differing = self.survey.differing
        return is_stuck or self._never_selects(results, differing) or self._differs_if_flipped

    def unselected_change(self) -> str | None:
        """A changed value that is beyond the tolerance in the first attempt, but goes unnoticed."""
        first = next(iter(self._attempts()))
        differing = {value for value, each in first.differences().items() if each.problem}
        changed = (new for changes in self._pair.changes.walk() for _, new in changes.replaced)
        names = [value.name for value in changed if value in differing]
        return names[0] if self._never_selects(set(names), differing) else None

    def _never_selects(self, results: Set[str], differing: Set[ir.Value]) -> bool:
        """Whether a difference ends at a node that took no notice of those elements in any run."""
        pair = self._pair
        if not (starts := {value for value in differing if value.name in results}):
            return False
        probe = _Sensitivity(pair, starts, differing)
        for attempt in self._attempts():
            trial = evolve(pair.trial_for_after(attempt.trial), limit=np.inf)
            with suppress(RunError):
                if trial.is_finite and is_evidence_in(attempt.verdict):
                    Run(pair.after, trial, evaluate=probe).finish()
            if probe.ends and probe.ends <= probe.sensitive:
                return False
        return bool(probe.ends)

    @cached_property
    def _stuck(self) -> dict[ir.Value, int]:
        return stuck_decisions(self._pair, self._attempts())

    @cached_property
    def _differs_if_flipped(self) -> bool:
        """Whether the outputs differ once decisions that always fell one way fall the other."""
        rng, keys = np.random.default_rng(0), self._pair.keys
        stuck = {v: n for v, n in self._stuck.items() if keys.get(v) in self._pair.shared}
        attempts = list(islice(self._attempts(), 2 * bool(stuck)))
        for k, attempt in enumerate(islice(cycle(attempts), _FLIPS)):
            # One decision may hide another, so after all together try some at a time.
            chosen = {keys[v]: 1 - n for v, n in stuck.items() if not k or rng.random() < 0.5}
            forced = {value: chosen[key] for value, key in keys.items() if key in chosen}
            with suppress(RunError, TooCostly):
                if forced and attempt.repeated(_forcing(forced)).problems:
                    return True
        return False


def _forcing(numbers: Mapping[ir.Value, int]) -> Evaluator:
    def evaluate(node: ir.Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        pairs = zip(node.outputs, kernel(arguments), strict=False)
        return [np.full_like(item, numbers[v]) if v in numbers else item for v, item in pairs]

    return evaluate


class _Sensitivity:
    """An evaluator that nudges the `starts`, and follows that through the `differing` values."""

    def __init__(self, pair: GraphPair, starts: Set[ir.Value], differing: Set[ir.Value]) -> None:
        self.ends: set[ir.Node] = set()
        """The nodes at which a difference disappears."""
        self.sensitive: set[ir.Node] = set()
        """Those of them whose results a nudge has moved."""
        self._pair, self._starts, self._differing = pair, starts, differing
        self._nudged: dict[ir.Value | None, Any] = {}
        self._rng = np.random.default_rng(0)

    def __call__(self, node: ir.Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        results, outputs = kernel(arguments), list(filter(None, node.outputs))
        moved = results
        if is_reached := not self._nudged.keys().isdisjoint(node.inputs):
            moved = kernel(list(map(self._nudged.get, node.inputs, arguments)))
        for value, item, other in zip(node.outputs, results, moved, strict=False):
            if value in self._starts or (value in self._differing and node.op.bodies):
                self._nudged[value] = self._nudge(item)
            elif value and is_reached and not self._agrees(value):
                self._nudged[value] = other
        if is_reached and all(map(self._agrees, outputs)) and not self._always_ignores(node):
            self.ends.add(node)
            if not all(map(_is_same, results, moved)):
                self.sensitive.add(node)
        return results

    def _agrees(self, value: ir.Value) -> bool:
        is_compared = self._pair.keys.get(value) in self._pair.shared
        return is_compared and value not in self._differing

    def _always_ignores(self, node: ir.Node) -> bool:
        """Whether constants and sizes say which of the nudged elements `node` reads."""
        if ir.is_a(node.op, ops.Where):
            return node.inputs[0].known is not None
        is_fixed = all(
            value is None
            or value in self._nudged
            or value.data is not None
            or value in self._pair.changes.static
            for value in node.inputs
        )
        moves = ir.Trait.MOVEMENT in node.op.traits and not _decides(node)
        return is_fixed and (moves or ir.is_a(node.op, ops.Mul))

    def _nudge(self, item: Any) -> Any:
        if not isinstance(item, np.ndarray) or item.dtype == ir.STRING:
            return item
        draws = self._rng.uniform(-1, 1, item.shape)
        if item.dtype == ir.BOOL:
            return np.asarray(item ^ (draws > 0))
        if ir.is_integer(item.dtype):  # Towards 0, so that an index stays valid.
            return np.asarray(item - (draws > 0) * np.where(item > 0, 1, -1)).astype(item.dtype)
        size = _NUDGE * (magnitudes(item) + (typical_magnitude(item) or 1))
        return np.asarray(ir.widen(item) + size * draws).astype(item.dtype)


def _is_same(one: Any, other: Any) -> bool:
    return isinstance(one, np.ndarray) and ir.same_bits(one, other)


def stuck_decisions(
    pair: GraphPair, attempts: Iterable[Attempt], among: Set[str] | None = None
) -> dict[ir.Value, int]:
    """The decisions of the first graph that were 0 throughout, or 1, although they need not be."""
    values = (v for node in pair.before.walk() if _decides(node) for v in node.outputs if v)
    open_ = {v for v in values if v not in pair.static and (among is None or v.name in among)}
    stuck: dict[ir.Value, int] = {}

    def observe(event: Event) -> None:
        for value in open_.intersection(event.results):
            if (item := event.results[value]).size:
                number = stuck.setdefault(value, int(item.flat[0] == 1))
                if (item != number).any():
                    open_.remove(value)

    for attempt in attempts if open_ else ():
        with suppress(TooCostly):
            if attempt.problems or is_evidence_in(attempt.verdict):
                Run(pair.before, attempt.trial, observe=observe).finish()
        if not open_:
            break
    return {
        v: n
        for v, n in stuck.items()
        if v in open_ and v.producer and not has_constant_result(v.producer)
    }


def _decides(node: ir.Node) -> bool:
    """Whether `node` makes a condition, a mask or an index out of numbers."""
    if ir.Trait.CONVERSION in node.op.traits and node.inputs[0].dtype == ir.BOOL:
        return False
    has_steps = ir.Trait.DISCONTINUOUS in node.op.traits and node.is_pure
    return (has_steps or is_guard(node)) and not clears_masked_rows(node)
