"""Splits a graph between a backend and whatever runs the rest."""

from collections.abc import Sequence, Set
from itertools import chain
from typing import Any, TypeAlias, overload

from attrs import frozen

from irfront import ir, ops
from irfront.displayable import Result
from irfront.passes.editing.extraction import Cutter
from irfront.passes.lowering.keep import Keep, KeptOps

Group: TypeAlias = tuple[ir.Node, ...]

_QUANTIZE = (ops.QuantizeLinear, ops.microsoft.QuantizeLinear)
_DEQUANTIZE = (ops.DequantizeLinear, ops.microsoft.DequantizeLinear)


@frozen(repr=False)
class Partition(Result, Sequence[ir.Graph]):
    """Graphs to run in order. Each reads, by name, the feeds and the outputs of earlier ones."""

    parts: tuple[ir.Graph, ...]
    """The graphs, which iterating over the partition gives too."""
    supported: tuple[bool, ...]
    """For each part, whether the backend runs it. True and false alternate."""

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


def partition(graph: ir.Graph, keep: Keep) -> Partition:
    """Cut `graph` into as few parts as possible, alternately supported by `keep` and not.

    A node with subgraphs is supported only if everything in them is too. An operator stays with
    the DequantizeLinear nodes before it and the QuantizeLinear after it, and is supported only if
    they all are. Each part dequantizes its own operands.
    """
    kept = KeptOps(keep, graph)
    needed = ir.nodes_needed_for(graph.outputs, graph.nodes)
    is_kept = {
        node: node in kept
        and all(n in kept for body in node.op.bodies.values() for n in body.walk())
        for node in needed
    }
    supported = {group: all(map(is_kept.get, group)) for group in _qdq_groups(graph, needed)}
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
    """The groups of each part. A group goes into the earliest part that can run it."""
    numbers: dict[ir.Node, int] = {}
    layers: dict[int, list[Group]] = {}
    for group, is_supported in supported.items():
        producers = {v.producer for node in group for v in node.inputs if v and v.producer}
        earliest = max((numbers[node] for node in producers.difference(group)), default=0)
        number = earliest + ((earliest % 2 == 0) != (is_supported == first))
        numbers |= dict.fromkeys(group, number)
        layers.setdefault(number, []).append(group)
    return [layers[number] for number in sorted(layers)]


def _qdq_groups(graph: ir.Graph, nodes: Sequence[ir.Node]) -> list[Group]:
    """`nodes` in groups, in an order in which they can run. Most nodes are a group of their own.

    A quantized operator is grouped with the DequantizeLinear nodes before it, which may thus be in
    several groups, and with the QuantizeLinear that follows it directly or after a Relu or Clip.
    """
    operands: dict[ir.Node, Group] = {}
    weights: set[ir.Node] = set()
    groups: list[list[ir.Node]] = []
    unfinished: dict[ir.Node, list[ir.Node]] = {}
    for node in nodes:
        sources = [value.producer for value in node.inputs if value and value.producer]
        members = [*(member for source in sources for member in operands.get(source, ())), node]
        if _computes_weight(node, weights):
            weights.add(node)
        if node in weights or ir.is_a(node.op, *_DEQUANTIZE):
            operands[node] = tuple(dict.fromkeys(members))
            if any(value in graph.outputs for value in node.outputs):
                groups.append(members)
        elif sources and sources[0] in unfinished and _ends_group(graph, node):
            unfinished[sources[0]].append(node)
            if not ir.is_a(node.op, *_QUANTIZE):
                unfinished[node] = unfinished[sources[0]]
        else:
            groups.append(members)
            if len(members) > 1 and not ir.is_a(node.op, *_QUANTIZE):
                unfinished[node] = members
    return [tuple(group) for group in groups]


def _computes_weight(node: ir.Node, weights: Set[ir.Node]) -> bool:
    """Whether `node` quantizes or dequantizes a constant, or works only on such results."""
    computed = [value for value in node.inputs if value and value.data is None]
    if not computed:
        return ir.is_a(node.op, *_QUANTIZE, *_DEQUANTIZE)
    return node.is_pure and all(value.producer in weights for value in computed)


def _ends_group(graph: ir.Graph, node: ir.Node) -> bool:
    """Whether `node` quantizes a result, or clamps it for that, and waits for nothing else."""
    if any(value and value.producer for value in node.inputs[1:]):
        return False
    if ir.is_a(node.op, ops.Relu, ops.Clip):
        return any(ir.is_a(user.op, *_QUANTIZE) for user in graph.users(node.outputs[0]))
    return ir.is_a(node.op, *_QUANTIZE)
