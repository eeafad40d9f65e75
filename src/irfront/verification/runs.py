"""One observed run of a graph, in little memory and within a limit on its cost."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from attrs import evolve

from irfront.interpreter import Execution
from irfront.interpreter.feeds import arguments_for
from irfront.interpreter.hooks import Hook, Kernel
from irfront.interpreter.planning import per_graph
from irfront.ir.data import LazyData
from irfront.ir.graph import Graph, nodes_needed_for
from irfront.ir.node import Node, Value
from irfront.symbolic.dims import Dim
from irfront.verification.budget import (
    PER_ELEMENT,
    PER_NODE,
    Budget,
    TooCostly,
    cost_model,
    predicted_cost,
)

Feeds: TypeAlias = Mapping[str, Any]
Evaluator: TypeAlias = Callable[[Node, list[Any], Kernel], list[Any]]
"""Computes the results of a node from its arguments, in place of the kernel that it is given."""
Observer: TypeAlias = Callable[[Value, Any, Sequence[Any]], Any]
"""Sees a value, what it holds and the arguments of its node; returns what the run goes on with."""


class Run(Hook):
    """A run that keeps no weight. It raises `TooCostly` once it would cost more than `limit`."""

    def __init__(
        self,
        graph: Graph,
        feeds: Feeds,
        seed: int,
        budget: Budget,
        *,
        limit: float = np.inf,
        evaluate: Evaluator | None = None,
        observe: Observer | None = None,
    ) -> None:
        self.visited: set[Node] = set()
        """The nodes that have run, in subgraphs too."""
        self.node: Node | None = None
        """The top-level node that is running, or that failed."""
        self.cost = 0.0
        self._graph, self._budget, self._limit = graph, budget, limit
        self._evaluate, self._observe = evaluate, observe
        self._cost_model, self._counted = cost_model(graph), 0.0
        self._depth = 0
        self._unread = _unread_defaults(graph, feeds)
        # An array without memory stands in for a default until a node reads it.
        blanks = {
            v.name: np.broadcast_to(v.dtype.type(0), d.shape) for v, d in self._unread.items()
        }
        arguments = arguments_for(graph, {**feeds, **blanks} if blanks else feeds)
        ordered = with_weights_last(graph)
        self._execution = Execution(ordered, arguments, ordered.outputs, seed=seed, hook=self)
        self._steps = self._execution.steps()
        self._sizes = dict(self._execution.sizes)
        self.sizes = {name: self._sizes[name] for name in graph.symbols if name in self._sizes}
        """The size of each symbol in the inputs."""
        self._charge(self._cost_model.at(self._sizes))

    def step(self) -> Node | None:
        """Run the next top-level node and return it, unless all have run."""
        return next(self._steps, None)

    def finish(self) -> list[Any]:
        """Run the remaining nodes and return the outputs."""
        while self.step():
            pass
        return [self._execution.read(value) for value in self._graph.outputs]

    def enter(self, body: Graph, arguments: Sequence[Any]) -> Sequence[Any]:
        self._count(PER_NODE)
        if self._observe is None:
            return arguments
        return [self._observe(*pair, ()) for pair in zip(body.inputs, arguments, strict=True)]

    def compute(self, node: Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        if not self._depth:
            self.node = node
        if self._unread:
            pairs = zip(node.inputs, arguments, strict=True)
            arguments = [self._unread[v].peek() if v in self._unread else a for v, a in pairs]
        makes_sizes = node in self._cost_model.data_dependent
        if makes_sizes and self._limit < np.inf and predicted_cost(node, arguments) > self._limit:
            raise TooCostly
        self._depth += 1
        try:
            results = (
                self._evaluate(node, arguments, kernel) if self._evaluate else kernel(arguments)
            )
        finally:
            self._depth -= 1
        self.visited.add(node)
        self._count(PER_NODE + PER_ELEMENT * getattr(results[0], "size", 0))
        if makes_sizes and not self._depth:
            self._learn_sizes(node, results)
        if self._observe is None:
            return results
        pairs = zip(node.outputs, results, strict=False)
        return [item if v is None else self._observe(v, item, arguments) for v, item in pairs]

    def _learn_sizes(self, node: Node, results: list[Any]) -> None:
        """A size that data have just set tells what the rest of the run will cost."""
        known = len(self._sizes)
        for value, result in zip(node.outputs, results, strict=False):
            if value is not None and isinstance(result, np.ndarray):
                for size, actual in zip(value.shape or (), result.shape, strict=False):
                    if isinstance(size, Dim) and size.name:
                        self._sizes.setdefault(size.name, actual)
        if len(self._sizes) > known:
            self._charge(self._cost_model.at(self._sizes))

    def _count(self, cost: float) -> None:
        """Count work as it is done, since the estimate does not know how long loops run."""
        self._counted += cost
        self._charge(self._counted)

    def _charge(self, total: float) -> None:
        if total > self._limit:
            raise TooCostly
        if total > self.cost:
            self._budget.spent += total - self.cost
            self.cost = total


@per_graph
def weights_of(graph: Graph) -> set[Value]:
    """The inputs with a default, and the values that follow from those and constants alone."""
    weights = {value for value in graph.inputs if value.name in graph.defaults}
    for node in graph.nodes:
        if node.is_pure and all(v.data is not None or v in weights for v in node.inputs if v):
            weights.update(filter(None, node.outputs))
    return weights


@per_graph
def with_weights_last(graph: Graph) -> Graph:
    """`graph` with each node that only prepares weights moved to just before its first use.

    Quantisers list all those nodes first, and their results need not fit in memory together.
    """
    weights = weights_of(graph)
    waiting = {value: value.producer for value in weights if value.producer}
    ordered: dict[Node, None] = {}

    def release(values: Sequence[Value | None]) -> None:
        pending = [waiting[value] for value in values if value in waiting]
        while pending:
            needs = [waiting[v] for v in pending[-1].inputs if v in waiting]
            if unmet := [node for node in needs if node not in ordered]:
                pending += unmet
            else:
                ordered[pending.pop()] = None

    for node in nodes_needed_for(graph.outputs, graph.nodes):
        if weights.isdisjoint(node.outputs):
            release(node.inputs)
            ordered[node] = None
    release(graph.outputs)
    return evolve(graph, nodes=tuple(ordered))


def needed_nodes(graph: Graph) -> Iterator[Node]:
    """The nodes that an output depends on, each followed by those of its subgraphs."""
    for node in nodes_needed_for(graph.outputs, graph.nodes):
        yield node
        for body in node.op.bodies.values():
            yield from needed_nodes(body)


def _unread_defaults(graph: Graph, feeds: Feeds) -> dict[Value, LazyData]:
    """Older exporters list every weight as an input with a default."""
    data = {v: graph.defaults[v.name].data for v in graph.inputs if v.name in graph.defaults}
    return {
        value: each
        for value, each in data.items()
        if isinstance(each, LazyData) and value.name not in feeds and value not in graph.outputs
    }
