"""Puts the nodes of an ONNX graph in an order in which they can run."""

from collections.abc import Container, Iterator, Sequence

from onnx import GraphProto, NodeProto

from irfront.errors import ModelError, printable, quote


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """The graphs in the attributes of `node`."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def names_read(node: NodeProto) -> list[str]:
    """The names that `node` reads, itself or from within its subgraphs."""
    return [*filter(None, node.input), *(n for graph in subgraphs(node) for n in free_names(graph))]


def free_names(graph: GraphProto) -> list[str]:
    """The names that a subgraph takes from the graphs around it, in order of first use."""
    defined = {value.name for value in graph.input}
    defined.update(tensor.name for tensor in graph.initializer)
    defined.update(tensor.values.name for tensor in graph.sparse_initializer)
    defined.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in names_read(node)]
    read += [value.name for value in graph.output]
    return [name for name in dict.fromkeys(read) if name not in defined]


def in_running_order(nodes: Sequence[NodeProto], given: Container[str]) -> list[NodeProto]:
    """`nodes`, moved as little as needed. The names in `given` exist before any of them."""
    import networkx as nx  # slow to import, and most files are in order

    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    edges: nx.DiGraph[int] = nx.DiGraph()
    edges.add_nodes_from(range(len(nodes)))
    for index, node in enumerate(nodes):
        for name in names_read(node):
            if name in producers:
                edges.add_edge(producers[name], index, name=name)
            elif name not in given:
                raise ModelError(f"{_label(node)} reads {quote(name)}, which nothing defines")
    try:
        return [nodes[index] for index in nx.lexicographical_topological_sort(edges)]
    except nx.NetworkXUnfeasible:
        cycle = [(source, edges[source][target]["name"]) for source, target in nx.find_cycle(edges)]
    steps = [f"{_label(nodes[source])} -> {quote(name)}" for source, name in cycle[:20]]
    ending = _label(nodes[cycle[0][0]]) if len(cycle) <= 20 else f"... ({len(cycle)} nodes)"
    raise ModelError(f"the graph has a cycle: {' -> '.join(steps)} -> {ending}")


def _label(node: NodeProto) -> str:
    return f"{printable(node.op_type)} {quote(node.name or next(iter(node.output), ''))}"
