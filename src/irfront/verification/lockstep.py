"""Runs two graphs side by side, comparing each value that they both name as it appears."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from irfront.errors import RunError
from irfront.interpreter import Execution
from irfront.interpreter.feeds import arguments_for
from irfront.ir.dtypes import Array, epsilon
from irfront.ir.graph import Graph, nodes_needed_for
from irfront.ir.node import Node, Value
from irfront.verification.comparison import Difference, Tolerance, compare, is_inexact
from irfront.verification.discontinuities import is_discontinuous, is_near_miss, is_step

Excuse: TypeAlias = Callable[[Array, Any], bool]


class Twins:
    """Which computed values of `after` have a namesake in `before`."""

    def __init__(self, before: Graph, after: Graph) -> None:
        self.before, self.after = before, after
        old_nodes = nodes_needed_for(before.outputs, before.nodes)
        new_nodes = nodes_needed_for(after.outputs, after.nodes)
        named = {value.name: value for node in old_nodes for value in node.outputs if value}
        computed = (value for node in new_nodes for value in node.outputs if value)
        self.old: dict[Value, Value] = {v: named[v.name] for v in computed if v.name in named}
        """For each such value, its namesake."""
        self.jumps = {node for node in (*old_nodes, *new_nodes) if is_discontinuous(node)}
        self.sensitive = {value.name for node in self.jumps for value in node.inputs if value}
        """The names of the values from which both sides must go on with the very same numbers."""
        self.shared = {value.name for value in (*self.old, *before.inputs, *before.constants)}


class Lockstep:
    """One trial. A value is held only while it is live, or until its twin has been computed."""

    def __init__(
        self, twins: Twins, feeds: Mapping[str, Any], tolerance: Tolerance, seed: int
    ) -> None:
        self.differences: dict[Value, Difference] = {}
        """For each twin in `after` that has been computed."""
        self.failure: RunError | None = None
        """Why `after` could not run to the end."""
        self.expected: list[Any] = []
        self.got: list[Any] = []
        self._twins, self._feeds, self._tolerance, self._seed = twins, feeds, tolerance, seed
        self._awaited = set(twins.old.values())
        self._waiting: dict[Value, tuple[Any, Excuse | None]] = {}
        self._old = self._start(twins.before)
        self._old_steps = self._old.steps()
        self.sizes = self._old.sizes

    def run(self) -> "Lockstep":
        """Run both graphs. Only a failure of `before` is raised."""
        try:
            new = self._start(self._twins.after)
        except RunError as error:
            self.failure = error
        else:
            self._follow(new)
        self._awaited.clear()
        for _ in self._old_steps:
            pass
        self.expected = [self._old.read(value) for value in self._twins.before.outputs]
        return self

    def _start(self, graph: Graph) -> Execution:
        feeds = self._feeds
        if graph is not self._twins.before:
            feeds = {value.name: feeds[value.name] for value in graph.inputs if value.name in feeds}
        return Execution(graph, arguments_for(graph, feeds), graph.outputs, seed=self._seed)

    def _follow(self, new: Execution) -> None:
        steps = new.steps()
        while True:
            try:
                node = next(steps, None)
            except RunError as error:
                self.failure = error
                return
            if node is None:
                self.got = [new.read(value) for value in self._twins.after.outputs]
                return
            for value in node.outputs:
                if value in self._twins.old:
                    new.values[value] = self._reconcile(value, new.values[value])

    def _reconcile(self, value: Value, got: Any) -> Any:
        """Compare `got` with its twin, and return what `after` goes on with."""
        twin = self._twins.old[value]
        expected, near_miss = self._await(twin)
        difference = compare(expected, got, self._tolerance)
        if difference.problem and near_miss and near_miss(expected, got):
            difference, got = Difference(0), expected
        self.differences[value] = difference
        return expected if value.name in self._twins.sensitive and not difference.problem else got

    def _await(self, twin: Value) -> tuple[Any, Excuse | None]:
        while twin not in self._waiting:
            node = next(self._old_steps)
            for position, value in enumerate(node.outputs):
                if value in self._awaited:
                    excuse = None
                    if position == 0 and self._may_flip(node):
                        excuse = partial(is_near_miss, node, list(map(self._old.read, node.inputs)))
                    self._waiting[value] = (self._old.values[value], excuse)
        return self._waiting.pop(twin)

    def _may_flip(self, node: Node) -> bool:
        """A step has no excuse, unless it rounds first or its input cannot be made the same."""
        if node not in self._twins.jumps or node.inputs[0] is None:
            return False
        return not is_step(node) or node.inputs[0].name not in self._twins.shared


class Jittered(Lockstep):
    """A graph beside itself with every result off by a rounding error, to see what that does."""

    def __init__(self, graph: Graph, feeds: Mapping[str, Any], seed: int) -> None:
        super().__init__(Twins(graph, graph), feeds, Tolerance(), seed)
        self._rng = np.random.default_rng(abs(seed))

    def _reconcile(self, value: Value, got: Any) -> Any:
        expected, _ = self._await(value)
        if value.name in self._twins.sensitive or value.producer in self._twins.jumps:
            return expected
        if not is_inexact(got) or value.known is not None or value.contents is not None:
            return got
        return self._jitter(got)

    def _jitter(self, exact: Array) -> Array:
        ulps = np.asarray(self._rng.random(exact.shape, np.float32) * 4 - 2).astype(exact.dtype)
        with np.errstate(all="ignore"):
            jittered = exact + exact * epsilon(exact.dtype) * ulps
        return np.where(np.isfinite(jittered), jittered, exact).astype(exact.dtype, copy=False)
