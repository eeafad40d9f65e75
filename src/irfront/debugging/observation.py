"""Runs a graph while an observer looks at every value, in subgraphs too."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any, TypeAlias

from irfront.interpreter import Execution
from irfront.interpreter.feeds import arguments_for
from irfront.interpreter.hooks import Kernel
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Slot

Items: TypeAlias = Mapping[Slot, Any]
Observer: TypeAlias = Callable[[Node | None, Items, float], None]
"""Called with each node, what its inputs and outputs hold, and the seconds that it took.

As a graph or subgraph starts, it is called with no node and what the inputs hold.
"""


def observed_run(
    graph: Graph, feeds: Mapping[str, Any], observe: Observer, seed: int
) -> Iterator[Node]:
    """Run `graph`, pausing after each of its own nodes."""
    hook, arguments = _Reporter(observe), arguments_for(graph, feeds)
    execution = Execution(graph, arguments, graph.outputs, seed=seed, hook=hook)
    hook.enter(graph, arguments)
    return execution.steps()


class _Reporter:
    """A composite counts as one node, and times leave out those of the observer."""

    def __init__(self, observe: Observer) -> None:
        self._observe = observe
        self._overhead = 0.0
        self._in_composite = False

    def compute(self, node: Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        if self._in_composite:
            return kernel(arguments)
        start = perf_counter() - self._overhead
        self._in_composite = node.op.is_composite
        results = kernel(arguments)
        self._in_composite = False
        seconds = perf_counter() - self._overhead - start
        pairs = zip((*node.inputs, *node.outputs), (*arguments, *results), strict=False)
        self._report(node, dict(pairs), seconds)
        return results

    def enter(self, body: Graph, arguments: Sequence[Any]) -> Sequence[Any]:
        if not self._in_composite:
            self._report(None, dict(zip(body.inputs, arguments, strict=True)), 0)
        return arguments

    def _report(self, node: Node | None, items: Items, seconds: float) -> None:
        start = perf_counter()
        self._observe(node, items, seconds)
        self._overhead += perf_counter() - start
