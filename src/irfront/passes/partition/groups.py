"""The nodes that stay together in one part."""

from collections.abc import Sequence, Set
from typing import TypeAlias

from irfront import ir, ops
from irfront.passes.matching import is_dequantize, is_quantize

Group: TypeAlias = tuple[ir.Node, ...]


def gives_sizes(group: Group) -> bool:
    """Whether `group` only works with sizes, so that each part that needs it may repeat it."""
    node = group[-1]
    if node.op.bodies or not node.is_pure or is_quantize(node) or is_dequantize(node):
        return False
    return all(holds_sizes(value) for value in node.outputs if value)


def holds_sizes(value: ir.Value) -> bool:
    """Whether every element is a known size, or a float formula such as the scale of a Resize."""
    entries = value.contents
    has_formulas = entries is not None and None not in entries.ravel().tolist()
    return has_formulas or value.as_sizes() is not None


def qdq_groups(graph: ir.Graph, nodes: Sequence[ir.Node]) -> list[Group]:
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
        if node in weights or is_dequantize(node):
            operands[node] = tuple(dict.fromkeys(members))
            if any(value in graph.outputs for value in node.outputs):
                groups.append(members)
        elif sources and sources[0] in unfinished and _ends_group(graph, node):
            unfinished[sources[0]].append(node)
            if not is_quantize(node):
                unfinished[node] = unfinished[sources[0]]
        else:
            groups.append(members)
            if len(members) > 1 and not is_quantize(node):
                unfinished[node] = members
    return [tuple(group) for group in groups]


def _computes_weight(node: ir.Node, weights: Set[ir.Node]) -> bool:
    """Whether `node` quantizes or dequantizes a constant, or works only on such results."""
    computed = [value for value in node.inputs if value and value.data is None]
    if not computed:
        return is_quantize(node) or is_dequantize(node)
    return node.is_pure and all(value.producer in weights for value in computed)


def _ends_group(graph: ir.Graph, node: ir.Node) -> bool:
    """Whether `node` quantizes a result, or clamps it for that, and waits for nothing else."""
    if any(value and value.producer for value in node.inputs[1:]):
        return False
    if ir.is_a(node.op, ops.Relu, ops.Clip):
        return any(map(is_quantize, graph.users(node.outputs[0])))
    return is_quantize(node)
