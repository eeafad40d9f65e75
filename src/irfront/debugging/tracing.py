"""`trace`: one run, of which statistics are kept."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
from attrs import field, frozen

from irfront import ops
from irfront.analysis.statistics import Statistics, merged, statistics
from irfront.debugging.observation import Items, observed_run
from irfront.displayable import Result
from irfront.errors import UnknownNameError
from irfront.ir.domain import is_a
from irfront.ir.dtypes import is_float
from irfront.ir.graph import Graph, require_graphs
from irfront.ir.node import Node, Value
from irfront.ir.types import SequenceType, TensorType
from irfront.verification.feeds.trials import sample_feeds


@frozen(eq=False, repr=False, kw_only=True)
class Trace(Result, Mapping[str, Statistics]):
    """The `Statistics` of each input, weight and computed value of one run, by name and in order.

    A value in a loop has those of all iterations together.
    """

    graph: Graph
    """The graph that was run."""
    times: Mapping[Node, float]
    """The seconds that each node took in the interpreter, with those of its subgraphs."""
    first_nonfinite: Node | None
    """The first node that made NaN or infinity out of finite inputs, or else NaN out of
    infinities."""
    nonfinite_inputs: Mapping[str, Any]
    """The inputs of that node, by name."""
    nonfinite_sources: Mapping[str, Value]
    """For each value with NaN or infinity, the value in which they began."""
    _values: Mapping[str, Value] = field(alias="values_by_name")
    _statistics: Mapping[str, Statistics]

    def __getitem__(self, name: str) -> Statistics:
        if name not in self._statistics:
            raise UnknownNameError("traced value", name, self._statistics)
        return self._statistics[name]

    def __contains__(self, name: object) -> bool:
        return name in self._statistics

    def __iter__(self) -> Iterator[str]:
        return iter(self._statistics)

    def __len__(self) -> int:
        return len(self._statistics)

    @property
    def float16_overflows(self) -> tuple[str, ...]:
        """The float values and weights that have a finite element too large for float16."""
        large = (self._values[name] for name, each in self.items() if each.overflows_float16)
        return tuple(value.name for value in large if _holds_floats(value))

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A dict of plain data for each value, as `pandas.DataFrame` takes them."""
        return [self._row(self._values[name], each) for name, each in self.items()]

    def _row(self, value: Value, each: Statistics) -> dict[str, Any]:
        node = value.producer
        numbers = "count min max mean std zeros nonfinite".split()
        return {
            "name": value.name,
            "type": str(value.type),
            "op": node.op.op_type if node else "input" if value.data is None else "weight",
            "node": node.name if node else None,
            **{name: getattr(each, name) for name in numbers},
            "histogram": list(each.histogram),
            "seconds": self.times[node] if node else None,
        }

    def __repr__(self) -> str:
        cause = (
            f", first non-finite at {self.first_nonfinite.label}" if self.first_nonfinite else ""
        )
        return f"<Trace: {len(self):,} values{cause[:200]}>"


def trace(graph: Graph, feeds: Mapping[str, Any] | None = None, *, seed: int = 0) -> Trace:
    """Run `graph` once, subgraphs included, and keep statistics in place of the tensors.

    Without `feeds`, it runs on `sample_feeds(graph, seed=seed)`.
    """
    require_graphs(graph)
    tracer = _Tracer()
    feeds = sample_feeds(graph, seed=seed) if feeds is None else feeds
    for _ in observed_run(graph, feeds, tracer.observe, seed):
        pass
    for weight in graph.constants:
        tracer.weight(weight)
    node, inputs = tracer.from_finite or tracer.from_infinite or (None, {})
    return Trace(
        graph=graph,
        times=dict(tracer.times),
        first_nonfinite=node,
        nonfinite_inputs=inputs,
        nonfinite_sources=tracer.sources,
        values_by_name=tracer.values,
        statistics=tracer.totals,
    )


class _Tracer:
    def __init__(self) -> None:
        self.values: dict[str, Value] = {}
        self.totals: dict[str, Statistics] = {}
        self.times: defaultdict[Node, float] = defaultdict(float)
        self.sources: dict[str, Value] = {}
        self.from_finite: tuple[Node, dict[str, Any]] | None = None
        self.from_infinite: tuple[Node, dict[str, Any]] | None = None
        self._latest: dict[Value, Statistics] = {}

    def observe(self, node: Node | None, items: Items, seconds: float) -> None:
        if node is None:
            for value, item in items.items():
                self._record(value, item)
            return
        self.times[node] += seconds
        for value in filter(None, node.inputs):
            if value.data is not None and value not in self._latest:
                self._record(value, items[value])
        for value in filter(None, node.outputs):
            if self._record(value, items[value]).nonfinite:
                self._find_source(value, node, items)

    def weight(self, value: Value) -> None:
        """Record a weight that no node of this run has read."""
        if value.data is not None and value not in self._latest:
            self._record(value, value.data.peek())

    def _record(self, value: Value, item: Any) -> Statistics:
        parts = item if isinstance(item, list) else [item]
        arrays = (each for each in parts if isinstance(each, np.ndarray))
        found = self._latest[value] = reduce(merged, map(statistics, arrays), Statistics())
        # A subgraph's input has the name of the outer value that it reads, which is counted.
        if self.values.setdefault(value.name, value) is value:
            self.totals[value.name] = merged(self.totals.get(value.name, Statistics()), found)
            if found.nonfinite and value.producer is None:
                self.sources.setdefault(value.name, value)
        return found

    def _find_source(self, value: Value, node: Node, items: Items) -> None:
        results = (result for body in node.op.bodies.values() for result in body.outputs)
        operands = [v for v in (*results, *node.inputs) if v in self._latest]
        with_nan = [v for v in operands if self._latest[v].nans]
        infinite = [v for v in operands if self._latest[v].infinities]
        makes_nan = bool(self._latest[value].nans and not with_nan)
        # An infinite constant is a mask, so a NaN after it begins where it is made.
        overflowed = [v for v in infinite if not _is_mask(self.sources.get(v.name, v))]
        causes = with_nan or overflowed or ([] if makes_nan else infinite)
        source = self.sources.get(causes[0].name, causes[0]) if causes else value
        self.sources.setdefault(value.name, source)
        if not (self.from_finite or with_nan or _is_mask(value)):
            case = node, {v.name: items[v] for v in node.inputs if v is not None}
            if not infinite:
                self.from_finite = case
            elif makes_nan and not self.from_infinite:
                self.from_infinite = case


def _is_mask(value: Value) -> bool:
    """Whether an infinity in `value` was written on purpose."""
    node = value.producer
    return value.data is not None or (node is not None and is_a(node.op, ops.ConstantOfShape))


def _holds_floats(value: Value) -> bool:
    type_ = value.type.element if isinstance(value.type, SequenceType) else value.type
    return isinstance(type_, TensorType) and is_float(type_.dtype)
