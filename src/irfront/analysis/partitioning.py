"""Splits a graph between a backend and whatever runs the rest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, overload

from attrs import frozen

from irfront.analysis.extraction import Cutter
from irfront.errors import printable
from irfront.ir.graph import Graph, nodes_needed_for
from irfront.ir.node import Node
from irfront.passes.lowering.keep import Keep, KeptOps


@frozen(repr=False)
class Partition(Sequence[Graph]):
    """Graphs to run in order. Each reads, by name, the feeds and the outputs of earlier ones."""

    parts: tuple[Graph, ...]
    supported: tuple[bool, ...]
    """For each part, whether the backend runs it. True and false alternate."""

    @overload
    def __getitem__(self, index: int) -> Graph: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Graph]: ...
    def __getitem__(self, index: Any) -> Any:
        return self.parts[index]

    def __len__(self) -> int:
        return len(self.parts)

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        from irfront.display.result_html import partition_html

        return partition_html(self)

    def __repr__(self) -> str:
        return f"<Partition: {len(self)} part(s), {sum(self.supported)} supported>"

    def _lines(self) -> Iterator[str]:
        for number, (part, supported) in enumerate(zip(self.parts, self.supported, strict=True)):
            counts = Counter(node.op.op_type for node in part.nodes).most_common()
            listed = printable(", ".join(f"{count} {name}" for name, count in counts))
            yield f"{number:>3}  {'supported  ' if supported else 'unsupported'}  {listed}"


def partition(graph: Graph, keep: Keep) -> Partition:
    """As few parts as possible, of which every other one has only operators in `keep`.

    A node with subgraphs is supported only if everything in them is too.
    """
    kept = KeptOps(keep, graph)
    supported = {
        node: node in kept
        and all(n in kept for body in node.op.bodies.values() for n in body.walk())
        for node in nodes_needed_for(graph.outputs, graph.nodes)
    }
    groups = min((_layers(supported, first) for first in (True, False)), key=len) or [[]]
    last_reader = {
        v: number for number, nodes in enumerate(groups) for n in nodes for v in n.inputs
    }
    last_reader |= dict.fromkeys(graph.outputs, len(groups))
    passed_on = [value for value in dict.fromkeys(graph.outputs) if value.producer is None]
    cutter, parts = Cutter(graph), []
    for number, nodes in enumerate(groups):
        made = dict.fromkeys(value for node in nodes for value in node.outputs if value)
        extra = passed_on if number == len(groups) - 1 else []
        read = dict.fromkeys([*(value for node in nodes for value in node.inputs), *extra])
        inputs = [value for value in read if value and value.data is None and value not in made]
        outputs = [value for value in made if last_reader.get(value, number) > number]
        parts.append(cutter.cut(inputs, nodes, outputs + extra, f"{graph.name}_{number}"))
    return Partition(tuple(parts), tuple(not nodes or supported[nodes[0]] for nodes in groups))


def _layers(supported: dict[Node, bool], first: bool) -> list[list[Node]]:
    """Each node in the earliest part that suits it. No other choice leaves fewer for later ones."""
    numbers: dict[Node, int] = {}
    layers: dict[int, list[Node]] = {}
    for node, is_supported in supported.items():
        earliest = max((numbers[v.producer] for v in node.inputs if v and v.producer), default=0)
        numbers[node] = earliest + ((earliest % 2 == 0) != (is_supported == first))
        layers.setdefault(numbers[node], []).append(node)
    return [layers[number] for number in sorted(layers)]
