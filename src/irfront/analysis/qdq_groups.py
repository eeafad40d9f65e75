"""Finds the nodes that together stand for one quantised operator."""

from collections.abc import Sequence, Set
from typing import TypeAlias

from irfront import ops
from irfront.ir.domain import is_a
from irfront.ir.graph import Graph
from irfront.ir.node import Node

Group: TypeAlias = tuple[Node, ...]

_QUANTIZE = (ops.QuantizeLinear, ops.microsoft.QuantizeLinear)
_DEQUANTIZE = (ops.DequantizeLinear, ops.microsoft.DequantizeLinear)


def qdq_groups(graph: Graph, nodes: Sequence[Node]) -> list[Group]:
    """`nodes` in groups, in an order in which they can run. Most nodes are a group of their own.

    An operator takes in the DequantizeLinear nodes that it reads, which may thus be in several
    groups, and the QuantizeLinear that reads it, directly or after a Relu or Clip.
    """
    operands: dict[Node, Group] = {}
    weights: set[Node] = set()
    groups: list[list[Node]] = []
    unfinished: dict[Node, list[Node]] = {}
    for node in nodes:
        sources = [value.producer for value in node.inputs if value and value.producer]
        members = [*(member for source in sources for member in operands.get(source, ())), node]
        if _computes_weight(node, weights):
            weights.add(node)
        if node in weights or is_a(node.op, *_DEQUANTIZE):
            operands[node] = tuple(dict.fromkeys(members))
            if any(value in graph.outputs for value in node.outputs):
                groups.append(members)
        elif sources and sources[0] in unfinished and _ends_group(graph, node):
            unfinished[sources[0]].append(node)
            if not is_a(node.op, *_QUANTIZE):
                unfinished[node] = unfinished[sources[0]]
        else:
            groups.append(members)
            if len(members) > 1 and not is_a(node.op, *_QUANTIZE):
                unfinished[node] = members
    return [tuple(group) for group in groups]


def _computes_weight(node: Node, weights: Set[Node]) -> bool:
    """Whether `node` quantises or dequantises a constant, or works only on such results."""
    computed = [value for value in node.inputs if value and value.data is None]
    if not computed:
        return is_a(node.op, *_QUANTIZE, *_DEQUANTIZE)
    return node.is_pure and all(value.producer in weights for value in computed)


def _ends_group(graph: Graph, node: Node) -> bool:
    """Whether `node` quantises a result, or clamps it for that, and waits for nothing else."""
    if any(value and value.producer for value in node.inputs[1:]):
        return False
    if is_a(node.op, ops.Relu, ops.Clip):
        return any(is_a(user.op, *_QUANTIZE) for user in graph.users(node.outputs[0]))
    return is_a(node.op, *_QUANTIZE)
