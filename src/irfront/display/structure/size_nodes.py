"""The size arithmetic that exporters leave in a graph, which would crowd a drawing."""

from collections.abc import Collection, Sequence

from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value


def is_size(value: Value) -> bool:
    """Whether a value is small and its entries are all known, as numbers or formulas."""
    if value.contents is None:
        return value.known is not None
    return all(entry is not None for entry in value.contents.flat)


def computes_sizes(node: Node) -> bool:
    """Whether the entries of all its results are known."""
    return all(is_size(value) for value in node.outputs if value)


def size_nodes(graph: Graph, nodes: Sequence[Node], spared: Collection[Node]) -> set[Node]:
    """Those of `nodes` whose results can be written out where they are used, unless that is all."""
    results = set(graph.outputs)
    found = {
        node
        for node in nodes
        if node not in spared and computes_sizes(node) and results.isdisjoint(node.outputs)
    }
    return found if len(found) < len(nodes) else set()
