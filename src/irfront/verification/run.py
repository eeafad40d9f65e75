"""Runs one graph on one set of feeds, with an observer and a limit on the cost."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from attrs import evolve, field, frozen

from irfront import ir, symbolic
from irfront.errors import RunError, quote
from irfront.interpreter import Execution, Hook, Kernel
from irfront.interpreter.feeds import arguments_for
from irfront.interpreter.planning import per_graph
from irfront.verification.cost import (
    PER_ELEMENT,
    PER_NODE,
    Budget,
    TooCostly,
    cost_model,
    predicted_cost,
)
from irfront.verification.tolerance import fits, is_conversion, is_inexact

Feeds: TypeAlias = Mapping[str, Any]
Evaluator: TypeAlias = Callable[[ir.Node, list[Any], Kernel], list[Any]]
"""Computes a node's results in place of its kernel, which it may call."""


class Event(NamedTuple):
    """What an observer sees: a node has run, or the inputs of a graph or subgraph are known."""

    node: ir.Node | None
    """`None` for inputs."""
    arguments: Sequence[Any]
    """What the node's inputs hold."""
    results: dict[ir.Value, Any]
    """What the new values hold. An observer may replace the results of a node or the inputs of a
    subgraph here, and the run continues with the replacement."""
    seconds: float = 0
    """How long the node took, not counting the observer."""


Observer: TypeAlias = Callable[[Event], None]


@frozen
class Trial:
    """One set of feeds to run graphs on. `Trial(feeds)` is for feeds that a user gave."""

    feeds: Feeds
    seed: int = 0
    """Seeds the random operators."""
    is_generated: bool = False
    """Whether irfront made up some of the feeds."""
    is_extreme: bool = False
    """Whether the numbers are deliberately unusual, such as huge or tiny."""
    limit: float = np.inf
    """A run that would cost more than this raises `TooCostly`."""
    budget: Budget = field(factory=Budget, eq=False)
    """Adds up the cost of the runs."""
    is_long: bool = False
    """Whether all that is extreme about it is how often a loop runs."""
    intervention: Evaluator | None = None
    """Changes what some nodes compute in all runs, to ask what the graphs would do then."""

    def adapted_to(self, graph: ir.Graph) -> "Trial":
        """This trial with only the feeds that `graph` takes, cast to its element types."""
        fed = (value for value in graph.inputs if value.name in self.feeds)
        return evolve(self, feeds={v.name: _converted(v, self.feeds[v.name]) for v in fed})

    @property
    def kind(self) -> str:
        """How a report calls these feeds."""
        return "extreme" if self.is_extreme else "ordinary" if self.is_generated else "given"

    @property
    def is_finite(self) -> bool:
        """Whether no feed holds NaN or infinity."""
        return not any(map(_is_nonfinite, self.feeds.values()))

    @property
    def is_nonfinite_by_design(self) -> bool:
        """Whether it tries NaN and infinity among its extreme numbers, which nobody asked for."""
        return self.is_extreme and not self.is_finite


class Run(Hook):
    """One run of a graph, which can be advanced node by node.

    `observe` sees the nodes of the graph and its subgraphs; `evaluate` also sees those of formulas.
    Weights in external files are read when needed and not kept.
    """

    def __init__(
        self,
        graph: ir.Graph,
        trial: Trial,
        *,
        evaluate: Evaluator | None = None,
        observe: Observer | None = None,
    ) -> None:
        self.visited: set[ir.Node] = set()
        """The nodes that have run, including those in subgraphs."""
        self.node: ir.Node | None = None
        """The top-level node that is running, or that failed."""
        self.cost = 0.0
        """What this run has charged to the trial's budget."""
        self._graph, self._budget, self._limit = graph, trial.budget, trial.limit
        self._evaluate, self._observe, self._intervention = evaluate, observe, trial.intervention
        self._cost_model, self._counted = cost_model(graph), 0.0
        self._depth, self._observer_seconds = 0, 0.0
        self._on_disk = _defaults_on_disk(graph, trial.feeds)
        self._unreported = set(self._on_disk)
        # Pass an array that takes no memory for each default on disk; `compute` reads the real one.
        blanks = {
            v.name: np.broadcast_to(v.dtype.type(0), d.shape) for v, d in self._on_disk.items()
        }
        arguments = arguments_for(graph, {**trial.feeds, **blanks})
        ordered = with_weights_last(graph)
        self._execution = Execution(ordered, arguments, ordered.outputs, seed=trial.seed, hook=self)
        self._steps = self._execution.steps()
        self._sizes = dict(self._execution.sizes)
        self.sizes = {name: self._sizes[name] for name in graph.symbols if name in self._sizes}
        """The size of each symbol in the inputs."""
        self._charge(self._cost_model.at(self._sizes))
        inputs = zip(graph.inputs, arguments, strict=True)
        self._notify(Event(None, (), {v: item for v, item in inputs if v not in self._on_disk}))

    def step(self) -> ir.Node | None:
        """Run the next top-level node and return it, or `None` if all have run."""
        return next(self._steps, None)

    def finish(self) -> list[Any]:
        """Run the remaining nodes and return the outputs."""
        while self.step():
            pass
        return [self._execution.read(value) for value in self._graph.outputs]

    def enter(self, body: ir.Graph, arguments: Sequence[Any]) -> Sequence[Any]:
        self._count(PER_NODE)
        if self._observe is None:
            return arguments
        inputs = dict(zip(body.inputs, arguments, strict=True))
        self._notify(Event(None, (), inputs))
        return [inputs[value] for value in body.inputs]

    def compute(self, node: ir.Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        if not self._depth:
            self.node = node
        if self._on_disk:
            arguments = list(map(self._read_default, node.inputs, arguments))
        makes_sizes = node in self._cost_model.data_dependent
        if makes_sizes and self._limit < np.inf and predicted_cost(node, arguments) > self._limit:
            raise TooCostly
        start = perf_counter() - self._observer_seconds
        results = self._call(node, arguments, kernel)
        seconds = perf_counter() - self._observer_seconds - start
        self.visited.add(node)
        self._count(PER_NODE + PER_ELEMENT * getattr(results[0], "size", 0))
        if makes_sizes and not self._depth:
            self._learn_sizes(node, results)
        if self._observe is None:
            return results
        pairs = list(zip(node.outputs, results, strict=False))
        outputs = {value: item for value, item in pairs if value}
        self._notify(Event(node, arguments, outputs, seconds))
        return [outputs.get(value, item) for value, item in pairs]

    def _call(self, node: ir.Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        observe = self._observe
        if not node.op.bodies:  # Any nodes inside it are those of its formula, not of the graph.
            self._observe = None
        if self._intervention:
            kernel = partial(_intervene, self._intervention, node, kernel)
        self._depth += 1
        try:
            return self._evaluate(node, arguments, kernel) if self._evaluate else kernel(arguments)
        finally:
            self._depth -= 1
            self._observe = observe

    def _notify(self, event: Event) -> None:
        if self._observe is not None:
            start = perf_counter()
            self._observe(event)
            self._observer_seconds += perf_counter() - start

    def _read_default(self, value: ir.Value, argument: Any) -> Any:
        if value not in self._on_disk:
            return argument
        array = self._on_disk[value].peek()
        if value in self._unreported:
            self._unreported.remove(value)
            self._notify(Event(None, (), {value: array}))
        return array

    def _learn_sizes(self, node: ir.Node, results: list[Any]) -> None:
        """Update the cost estimate with the data-dependent sizes in `results`."""
        known = len(self._sizes)
        for value, result in zip(node.outputs, results, strict=False):
            if value is not None and isinstance(result, np.ndarray):
                for size, actual in zip(value.shape or (), result.shape, strict=False):
                    if isinstance(size, symbolic.Dim) and size.name:
                        self._sizes.setdefault(size.name, actual)
        if len(self._sizes) > known:
            self._charge(self._cost_model.at(self._sizes))

    def _count(self, cost: float) -> None:
        """Add work that was done, since the estimate counts each loop body only once."""
        self._counted += cost
        self._charge(self._counted)

    def _charge(self, total: float) -> None:
        """Raise this run's cost to `total`, if that is more."""
        if total > self._limit:
            raise TooCostly
        if total > self.cost:
            self._budget.spent += total - self.cost
            self.cost = total


def _intervene(how: Evaluator, node: ir.Node, kernel: Kernel, arguments: list[Any]) -> list[Any]:
    return how(node, arguments, kernel)


@per_graph
def weights_of(graph: ir.Graph) -> set[ir.Value]:
    """The inputs that have a default, and the values computed only from those and constants."""
    weights = {value for value in graph.inputs if value.name in graph.defaults}
    for node in graph.nodes:
        if node.is_pure and all(v.data is not None or v in weights for v in node.inputs if v):
            weights.update(filter(None, node.outputs))
    return weights


@per_graph
def with_weights_last(graph: ir.Graph) -> ir.Graph:
    """`graph` with each node that only transforms weights moved to just before its first use.

    Quantization tools put all such nodes first, and their results may not fit in memory together.
    """
    weights = weights_of(graph)
    deferred = {value: value.producer for value in weights if value.producer}
    ordered: dict[ir.Node, None] = {}

    def schedule(values: Sequence[ir.Value | None]) -> None:
        pending = [deferred[value] for value in values if value in deferred]
        while pending:
            needs = [deferred[v] for v in pending[-1].inputs if v in deferred]
            if unmet := [node for node in needs if node not in ordered]:
                pending += unmet
            else:
                ordered[pending.pop()] = None

    for node in ir.nodes_needed_for(graph.outputs, graph.nodes):
        if weights.isdisjoint(node.outputs):
            schedule(node.inputs)
            ordered[node] = None
    schedule(graph.outputs)
    return evolve(graph, nodes=tuple(ordered))


def needed_nodes(graph: ir.Graph) -> Iterator[ir.Node]:
    """The nodes that an output depends on, each followed by those of its subgraphs."""
    for node in ir.nodes_needed_for(graph.outputs, graph.nodes):
        yield node
        for body in node.op.bodies.values():
            yield from needed_nodes(body)


def _defaults_on_disk(graph: ir.Graph, feeds: Feeds) -> dict[ir.Value, ir.LazyData]:
    """The unfed inputs whose default is read lazily. Old exporters list every weight that way."""
    data = {v: graph.defaults[v.name].data for v in graph.inputs if v.name in graph.defaults}
    return {
        value: each
        for value, each in data.items()
        if isinstance(each, ir.LazyData) and value.name not in feeds and value not in graph.outputs
    }


def _converted(value: ir.Value, feed: Any) -> Any:
    if isinstance(feed, list):
        return [_converted(value, item) for item in feed]
    dtype = ir.element_type(value.type)
    if not (isinstance(feed, np.ndarray) and is_conversion(feed.dtype, dtype)):
        return feed
    if ir.is_integer(dtype) and not fits(feed, dtype):
        raise RunError(f"the feed for {quote(value.name)} does not fit {ir.dtype_name(dtype)}")
    with np.errstate(over="ignore"):
        return feed.astype(dtype)


def _is_nonfinite(feed: Any) -> bool:
    return is_inexact(feed) and not np.isfinite(feed).all()
