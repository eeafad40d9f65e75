"""Splits a graph between a backend and whatever runs the rest."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, overload

from attrs import frozen

from irfront.analysis.extraction import Cutter
from irfront.analysis.qdq_groups import Group, qdq_groups
from irfront.displayable import Result
from irfront.ir.graph import Graph, nodes_needed_for
from irfront.ir.node import Node
from irfront.passes.lowering.keep import Keep, KeptOps


@frozen(repr=False)
class Partition(Result, Sequence[Graph]):
    """Graphs to run in order. Each reads, by name, the feeds and the outputs of earlier ones."""

    parts: tuple[Graph, ...]
    """The graphs, which iterating over the partition gives too."""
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

    def __repr__(self) -> str:
        return f"<Partition: {len(self)} part(s), {sum(self.supported)} supported>"


def partition(graph: Graph, keep: Keep) -> Partition:
    """Cut `graph` into as few parts as possible, alternately supported by `keep` and not.

    A node with subgraphs is supported only if everything in them is too. An operator stays with
    the DequantizeLinear nodes before it and the QuantizeLinear after it, and is supported only if
    they all are. Each part dequantises its own operands.
    """
    kept = KeptOps(keep, graph)
    needed = nodes_needed_for(graph.outputs, graph.nodes)
    is_kept = {
        node: node in kept
        and all(n in kept for body in node.op.bodies.values() for n in body.walk())
        for node in needed
    }
    supported = {group: all(map(is_kept.get, group)) for group in qdq_groups(graph, needed)}
    layers = min((_layers(supported, first) for first in (True, False)), key=len) or [[]]
    position = {node: index for index, node in enumerate(needed)}
    members = [sorted(set(chain(*layer)), key=position.__getitem__) for layer in layers]
    passed_on = [value for value in dict.fromkeys(graph.outputs) if value.producer is None]
    wanted, borders = set(graph.outputs), []
    for number, nodes in reversed(list(enumerate(members))):
        made = dict.fromkeys(value for node in nodes for value in node.outputs if value)
        extra = passed_on if number == len(members) - 1 else []
        read = dict.fromkeys([*(value for node in nodes for value in node.inputs), *extra])
        inputs = [value for value in read if value and value.data is None and value not in made]
        borders.append((inputs, nodes, [value for value in made if value in wanted] + extra))
        wanted.difference_update(made)
        wanted.update(inputs)
    cutter = Cutter(graph)
    parts = [cutter.cut(*border, f"{graph.name}_{k}") for k, border in enumerate(borders[::-1])]
    return Partition(tuple(parts), tuple(not layer or supported[layer[0]] for layer in layers))


def _layers(supported: dict[Group, bool], first: bool) -> list[list[Group]]:
    """Each group in the earliest part that suits it, which leaves the least for later ones."""
    numbers: dict[Node, int] = {}
    layers: dict[int, list[Group]] = {}
    for group, is_supported in supported.items():
        producers = {v.producer for node in group for v in node.inputs if v and v.producer}
        earliest = max((numbers[node] for node in producers.difference(group)), default=0)
        number = earliest + ((earliest % 2 == 0) != (is_supported == first))
        numbers |= dict.fromkeys(group, number)
        layers.setdefault(number, []).append(group)
    return [layers[number] for number in sorted(layers)]
