"""The size arithmetic that exporters leave in a graph, which would crowd a drawing."""

from collections.abc import Collection, Sequence

from irfront.display.values import is_size
from irfront.ir.graph import Graph
from irfront.ir.node import Node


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
