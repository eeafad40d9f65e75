"""`trace`: runs a graph and collects statistics of its values."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from attrs import field, frozen

from irfront import ir
from irfront.displayable import Result
from irfront.errors import UnknownNameError
from irfront.passes.masks import is_constant_mask
from irfront.verification.run import Event, Run, Trial
from irfront.verification.statistics import Statistics, merged, statistics
from irfront.verification.trials import run_trials


@frozen(eq=False, repr=False, kw_only=True)
class Trace(Result, Mapping[str, Statistics]):
    """The `Statistics` of each input, weight and computed value, by name and in the order of the
    run.

    The statistics of a value cover all sets of feeds and all iterations of a loop.
    """

    graph: ir.Graph
    """The graph that was run."""
    times: Mapping[ir.Node, float]
    """The seconds that each node took in the interpreter, with those of its subgraphs."""
    first_nonfinite: ir.Node | None
    """The first node that made NaN or infinity out of finite inputs, or else NaN out of
    infinities."""
    nonfinite_inputs: Mapping[str, Any]
    """The inputs of that node, by name."""
    nonfinite_sources: Mapping[str, ir.Value]
    """For each value with NaN or infinity, the value in which they began."""
    _values: Mapping[str, ir.Value] = field(alias="values_by_name")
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

    def _row(self, value: ir.Value, each: Statistics) -> dict[str, Any]:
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


def trace(
    graph: ir.Graph,
    feeds: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
) -> Trace:
    """Run `graph` and keep statistics of every value, including those in subgraphs.

    It runs once on each set of `feeds`. Inputs without a feed get ordinary seeded ones, as from
    `sample_feeds`; `dims` fixes some of their sizes.
    """
    ir.require_graphs(graph)
    tracer = _Tracer()

    def check(trial: Trial) -> None:
        Run(graph, trial, observe=tracer.observe).finish()

    list(run_trials(check, [graph], feeds, dims=dims, seed=seed, vary=False))
    tracer.record_unread_weights(graph)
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
    """The observer that collects statistics, and follows NaN and infinity to their source."""

    def __init__(self) -> None:
        self.values: dict[str, ir.Value] = {}
        self.totals: dict[str, Statistics] = {}
        self.times: defaultdict[ir.Node, float] = defaultdict(float)
        self.sources: dict[str, ir.Value] = {}
        self.from_finite: tuple[ir.Node, dict[str, Any]] | None = None
        self.from_infinite: tuple[ir.Node, dict[str, Any]] | None = None
        self._latest: dict[ir.Value, Statistics] = {}

    def observe(self, event: Event) -> None:
        node = event.node
        if node is not None:
            self.times[node] += event.seconds
            for value, item in zip(node.inputs, event.arguments, strict=True):
                if value and value.data is not None and value not in self._latest:
                    self._record(value, item)
        for value, item in event.results.items():
            if self._record(value, item).nonfinite and node is not None:
                self._find_source(value, node, event.arguments)

    def record_unread_weights(self, graph: ir.Graph) -> None:
        """Record the constants and defaults that no node read, such as those of another branch."""
        defaults = {v: graph.defaults[v.name] for v in graph.inputs if v.name in graph.defaults}
        for value in (*graph.constants, *defaults):
            if value not in self._latest and (data := defaults.get(value, value).data):
                self._record(value, data.peek())

    def _record(self, value: ir.Value, item: Any) -> Statistics:
        parts = item if isinstance(item, list) else [item]
        arrays = (each for each in parts if isinstance(each, np.ndarray))
        found = self._latest[value] = reduce(merged, map(statistics, arrays), Statistics())
        # Skip a subgraph input that only captures the outer value of the same name.
        if self.values.setdefault(value.name, value) is value:
            self.totals[value.name] = merged(self.totals.get(value.name, Statistics()), found)
            if found.nonfinite and value.producer is None:
                self.sources.setdefault(value.name, value)
        return found

    def _find_source(self, value: ir.Value, node: ir.Node, arguments: Sequence[Any]) -> None:
        results = (result for body in node.op.bodies.values() for result in body.outputs)
        operands = [v for v in (*results, *node.inputs) if v in self._latest]
        with_nan = [v for v in operands if self._latest[v].nans]
        infinite = [v for v in operands if self._latest[v].infinities]
        makes_nan = bool(self._latest[value].nans and not with_nan)
        # A mask is not at fault for a later NaN; the node that makes the NaN is.
        overflowed = [v for v in infinite if not is_constant_mask(self.sources.get(v.name, v))]
        causes = with_nan or overflowed or ([] if makes_nan else infinite)
        source = self.sources.get(causes[0].name, causes[0]) if causes else value
        self.sources.setdefault(value.name, source)
        if not (self.from_finite or with_nan or is_constant_mask(value)):
            case = node, {v.name: item for v, item in zip(node.inputs, arguments, strict=True) if v}
            if not infinite:
                self.from_finite = case
            elif makes_nan and not self.from_infinite:
                self.from_infinite = case


def _holds_floats(value: ir.Value) -> bool:
    type_ = value.type.element if isinstance(value.type, ir.SequenceType) else value.type
    return isinstance(type_, ir.TensorType) and ir.is_float(type_.dtype)
