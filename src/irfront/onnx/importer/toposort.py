"""The names that ONNX nodes read and define, and an order in which the nodes can run."""

from collections.abc import Container, Iterator, Sequence

from onnx import AttributeProto, GraphProto, NodeProto

from irfront.errors import ModelError, printable, quote
from irfront.onnx.protos.strings import as_text, as_texts


def graphs_in(attribute: AttributeProto) -> list[GraphProto]:
    """The graphs that an attribute holds."""
    return [attribute.g, *attribute.graphs] if attribute.HasField("g") else attribute.graphs[:]


def subgraphs(node: NodeProto) -> list[GraphProto]:
    """The graphs in the attributes of `node`."""
    return [graph for attribute in node.attribute for graph in graphs_in(attribute)]


def given_names(graph: GraphProto) -> Iterator[str]:
    """The names that a graph has before its first node."""
    yield from (as_text(value.name) for value in graph.input)
    yield from (as_text(tensor.name) for tensor in graph.initializer)
    yield from (as_text(tensor.values.name) for tensor in graph.sparse_initializer)


def names_read(node: NodeProto) -> list[str]:
    """The names that `node` reads, itself or from within its subgraphs."""
    return [
        *filter(None, as_texts(node.input)),
        *(n for graph in subgraphs(node) for n in free_names(graph)),
    ]


def free_names(graph: GraphProto) -> list[str]:
    """The names that a subgraph reads and does not define, in order of first use."""
    defined = {
        *given_names(graph),
        *(name for node in graph.node for name in as_texts(node.output)),
    }
    read = [name for node in graph.node for name in names_read(node)]
    read += [as_text(value.name) for value in graph.output]
    return [name for name in dict.fromkeys(read) if name not in defined]


def early_names(graph: GraphProto) -> list[str]:
    """The names that a subgraph reads before it defines them, if it ever does."""
    defined, early = {"", *given_names(graph)}, []
    for node in graph.node:
        nested = (name for inner in subgraphs(node) for name in early_names(inner))
        early += [name for name in (*as_texts(node.input), *nested) if name not in defined]
        defined.update(as_texts(node.output))
    early += [name for value in graph.output if (name := as_text(value.name)) not in defined]
    return list(dict.fromkeys(early))


def toposorted(nodes: Sequence[NodeProto], given: Container[str]) -> list[NodeProto]:
    """`nodes`, moved as little as needed. The names in `given` exist before any of them."""
    import networkx as nx  # slow to import, and most files are in order

    producers = {
        name: index for index, node in enumerate(nodes) for name in as_texts(node.output) if name
    }
    edges: nx.DiGraph[int] = nx.DiGraph()
    edges.add_nodes_from(range(len(nodes)))
    for index, node in enumerate(nodes):
        for name in names_read(node):
            if name in producers and not (producers[name] == index and name in given):
                edges.add_edge(producers[name], index, name=name)
            elif name not in given:
                raise ModelError(f"{_label(node)} reads {quote(name)}, which nothing defines")
    try:
        return [nodes[index] for index in nx.lexicographical_topological_sort(edges)]
    except nx.NetworkXUnfeasible:
        # Searching the whole graph for a cycle can take quadratic time.
        components = (group for group in nx.strongly_connected_components(edges) if len(group) > 1)
        cyclic = next(components, None) or set(nx.nodes_with_selfloops(edges))
        found = nx.find_cycle(edges.subgraph(cyclic), min(cyclic))
    steps = [f"{_label(nodes[a])} -> {quote(edges[a][b]['name'])}" for a, b in found[:20]]
    ending = _label(nodes[found[0][0]]) if len(found) <= 20 else f"... ({len(found)} nodes)"
    raise ModelError(f"the graph has a cycle: {' -> '.join(steps)} -> {ending}")


def _label(node: NodeProto) -> str:
    name = node.name or next(iter(node.output), "")
    return f"{printable(as_text(node.op_type))} {quote(as_text(name))}"
