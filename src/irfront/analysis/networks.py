"""A view of a graph for networkx's algorithms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from irfront import ir

if TYPE_CHECKING:
    import networkx as nx


def to_networkx(graph: ir.Graph) -> nx.MultiDiGraph[ir.Node[Any]]:
    """A vertex for each `Node`, with `name` and `op_type`, and an edge for each use of an output.

    An edge's key is the position among its target's inputs, and its `value` is the `Value`.
    Inputs and constants have no producer, so they have no edges.
    """
    import networkx as nx

    ir.require_graphs(graph)
    view: nx.MultiDiGraph[ir.Node[Any]] = nx.MultiDiGraph(name=graph.name)
    for node in graph.nodes:
        view.add_node(node, name=node.name, op_type=node.op.op_type)
        for position, value in enumerate(node.inputs):
            if value is not None and value.producer is not None:
                view.add_edge(value.producer, node, position, value=value)
    return view
