"""`partition`: decides which part runs each node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, overload

from attrs import frozen

from irfront import ir, ops
from irfront.displayable import Result
from irfront.errors import RunError, quote
from irfront.interpreter import Execution, run
from irfront.interpreter.feeds import arguments_for
from irfront.passes.lowering.keep import Keep, KeptOps
from irfront.passes.partition.groups import Group, gives_sizes, holds_sizes, qdq_groups
from irfront.passes.partition.parts import Layer, Part, PartMaker
from irfront.passes.rewriter.remarks import muted
from irfront.passes.rewriter.rewriting import rewrite
from irfront.passes.simplify.layout import reshape_by_constant

Backend: TypeAlias = Callable[[ir.Graph], Callable[[dict[str, Any]], Sequence[Any]]]


@frozen(repr=False)
class Partition(Result, Sequence[ir.Graph]):
    """Graphs to run in order. Each reads, by name, the feeds and the outputs of earlier ones."""

    parts: tuple[ir.Graph, ...]
    """The graphs, which iterating over the partition gives too."""
    supported: tuple[bool, ...]
    """For each part, whether the backend runs it. True and false alternate."""
    graph: ir.Graph
    """The graph that was cut."""

    def run(
        self,
        feeds: Mapping[str, Any],
        *,
        backend: Backend | None = None,
        fallback: Backend | None = None,
    ) -> list[Any]:
        """The outputs of `graph`, from running the supported parts on `backend`.

        That and `fallback` take a graph, and return a function from its feeds to its results, as
        for `verify_backend`. Both default to the interpreter.
        """
        arguments = arguments_for(self.graph, feeds)
        Execution(self.graph, arguments, wanted=())  # No part may know all the requirements.
        values = {v.name: item for v, item in zip(self.graph.inputs, arguments, strict=True)}
        outputs = [value.name for value in self.graph.outputs]
        last_reader = {value.name: part for part in self for value in part.inputs}
        for part, is_supported in zip(self, self.supported, strict=True):
            prepare = backend if is_supported else fallback
            function = prepare(part) if prepare else partial(run, part)
            results = function({value.name: values[value.name] for value in part.inputs})
            if len(results) != len(part.outputs):
                counts = f"{len(part.outputs)} output(s), but got {len(results)} result(s)"
                raise RunError(f"the part {quote(part.name)} has {counts}")
            for name in (value.name for value in part.inputs):
                if last_reader[name] is part and name not in outputs:
                    del values[name]
            values.update(zip((value.name for value in part.outputs), results, strict=True))
        return [values[name] for name in outputs]

    @overload
    def __getitem__(self, index: int) -> ir.Graph: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[ir.Graph]: ...
    def __getitem__(self, index: Any) -> Any:
        return self.parts[index]

    def __len__(self) -> int:
        return len(self.parts)

    def __repr__(self) -> str:
        return f"<Partition: {len(self)} part(s), {sum(self.supported)} supported>"


@ir.collector_paused()
def partition(graph: ir.Graph, keep: Keep, *, must_hold: Keep | None = None) -> Partition:
    """Cut `graph` into as few parts as possible, alternately supported by `keep` and not.

    A node with subgraphs is supported only if everything in them is too. An operator stays with
    the DequantizeLinear nodes before it and the QuantizeLinear after it, and is supported only if
    they all are. Each part dequantizes its own operands and computes its own sizes.

    `must_hold` describes the nodes that make a part worth handing over, such as `["MatMul"]`.
    A part without one goes to the fallback.
    """
    kept = KeptOps(keep, graph)
    work = None if must_hold is None else KeptOps(must_hold, graph)
    source = _with_constant_shapes(graph, kept)
    needed = ir.nodes_needed_for(source.outputs, source.nodes)
    groups = qdq_groups(source, needed)
    is_kept = {node: _is_kept(node, kept) for node in needed}
    supported = {group: all(map(is_kept.get, group)) for group in groups}
    while True:
        maker = PartMaker(source, supported, kept)
        options = (maker.parts(_layers(supported, first)) for first in (True, False))
        parts = min(options, key=len)
        graphs = maker.graphs(parts)
        pairs = zip(parts, graphs, strict=True)
        refused = [g for part, cut in pairs for g in _refused(part, cut, kept, work)]
        if not refused:
            return Partition(graphs, tuple(part.is_supported for part in parts), graph)
        supported |= dict.fromkeys(refused, False)


def _with_constant_shapes(graph: ir.Graph, kept: KeptOps) -> ir.Graph:
    """`graph` with 0 and -1 for the shapes of its Reshapes, if the backend cannot compute sizes."""
    if kept.mentions(ops.Reshape()) and any(
        n.computes_sizes and n not in kept for n in graph.nodes
    ):
        with muted():
            return rewrite(graph, reshape_by_constant)
    return graph


def _is_kept(node: ir.Node, kept: KeptOps) -> bool:
    return node in kept and all(n in kept for body in node.op.bodies.values() for n in body.walk())


def _refused(part: Part, cut: ir.Graph, kept: KeptOps, work: KeptOps | None) -> Iterator[Group]:
    """The groups of a supported part that have to go to the fallback after all.

    A condition may have relied on something that only the whole graph knows, and so may a type.
    """
    if not part.is_supported:
        return
    kept = kept.within(cut)
    failing = {node.name for node in cut.nodes if not _is_kept(node, kept)}
    failing.update(node.name for node in _inexact(part, cut))
    if failing:
        named = [g for g in part.groups if any(node.name in failing for node in g)]
        yield from named or part.groups
    elif work and not any(map(work.within(cut).__contains__, cut.walk())):
        # Other parts may repeat its sizes.
        yield from [g for g in part.groups if not gives_sizes(g)] or part.groups


def _inexact(part: Part, cut: ir.Graph) -> Iterator[ir.Node]:
    """The nodes whose shapes follow from sizes that were passed in, and so are mere data now."""
    sizes = {
        value.name for node in part.nodes for value in node.inputs if value and holds_sizes(value)
    }
    for node in cut.nodes:
        inputs = [value for value in node.inputs if value]
        if any(v.name in sizes and not holds_sizes(v) for v in inputs):
            known = set(cut.symbols).union(*(ir.symbols_in(value.type) for value in inputs))
            if any(not ir.symbols_in(value.type) <= known for value in node.outputs if value):
                yield node


def _layers(supported: Mapping[Group, bool], first: bool) -> list[Layer]:
    """The groups of each part. A group goes into the earliest part that can run it."""
    # The earliest part that can have a node's result: a supported part, and any other.
    ready: dict[bool, dict[ir.Node, int]] = {True: {}, False: {}}
    layers: list[Layer] = [Layer(first, [])]
    for group, is_supported in supported.items():
        producers = {v.producer for node in group for v in node.inputs if v and v.producer}
        earliest = {
            side: max((numbers[node] for node in producers.difference(group)), default=0)
            for side, numbers in ready.items()
        }
        number = earliest[is_supported]
        if not (is_supported and gives_sizes(group)):  # Either side can compute those.
            number += (number % 2 == 0) != (is_supported == first)
        ready[True] |= dict.fromkeys(group, number)
        ready[False] |= dict.fromkeys(group, earliest[False] if gives_sizes(group) else number)
        if number == len(layers):
            layers.append(Layer(not layers[-1].is_supported, []))
        layers[number].groups.append(group)
    return layers
