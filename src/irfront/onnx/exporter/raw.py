"""Fits the parts of a model that irfront never read into the model around them."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping

from onnx import FunctionProto, GraphProto, NodeProto

from irfront import ops
from irfront.errors import printable
from irfront.ir.names import Names
from irfront.ir.op import Op
from irfront.onnx.exporter.spelling import version_of
from irfront.onnx.importer.upgrades.table import upgrades_for
from irfront.onnx.operators import NEWEST_OPSETS, normal_domain, read_opsets
from irfront.ops.opaque import RawGraph


def raw_graphs(op: Op) -> list[RawGraph]:
    """The subgraphs that `op` carries unread."""
    if isinstance(op, ops.InvalidBranch):
        return [op.graph]
    attributes = op.attributes if isinstance(op, ops.Opaque) else ()
    groups = ([a.value] if a.kind == "GRAPH" else a.value for a in attributes if "GRAPH" in a.kind)
    return [graph for group in groups for graph in group]


def unread_operators(op: Op) -> list[tuple[str, str, int]]:
    """The domain, name and opset of each operator that is written unchanged for `op`."""
    found = []
    if isinstance(op, ops.Opaque):
        found.append((normal_domain(op.domain), op.op_type, op.version))
    for raw in raw_graphs(op):
        found += _operators(GraphProto.FromString(raw.serialized).node, dict(raw.opsets))
        for function in map(FunctionProto.FromString, raw.functions):
            found += _operators(function.node, read_opsets(function.opset_import))
    return list(dict.fromkeys(found))


def version_conflict(domain: str, op_type: str, source: int, target: int) -> str | None:
    """Why a node that is written for the opset `source` may mean something else at `target`."""
    if source == target:
        return None
    if domain in NEWEST_OPSETS:
        old, new = (version_of(domain, op_type, opset) for opset in (source, target))
        if (old and old.since) == (new and new.since):
            return None
        is_later = old is not None and new is not None and source < target and not new.is_deprecated
        if is_later and upgrades_for(op_type, source) == upgrades_for(op_type, target):
            return None
    return f"{printable(op_type)} is kept as opset {source} has it, and cannot be converted"


def renamed(raw: RawGraph, outer: Mapping[str, str], names: Names) -> GraphProto:
    """`raw`, reading the names that `outer` gives, and defining only names that are free."""
    graph = GraphProto.FromString(raw.serialized)
    _rename(graph, ChainMap(dict(outer)), names)
    return graph


def _operators(nodes: Iterable[NodeProto], opsets: Mapping[str, int]) -> list[tuple[str, str, int]]:
    found = []
    for node in nodes:
        domain = normal_domain(node.domain)
        found.append((domain, node.op_type, opsets.get(domain, 1)))
        for body in _subgraphs(node):
            found += _operators(body.node, opsets)
    return found


def _subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def _rename(graph: GraphProto, outer: ChainMap[str, str], names: Names) -> None:
    tensors = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    defined = [value.name for value in graph.input] + [tensor.name for tensor in tensors]
    defined += [name for node in graph.node for name in node.output if name]
    scope = outer.new_child({name: names.fresh(name) for name in dict.fromkeys(defined)})
    for values in (graph.input, graph.output, graph.value_info, tensors):
        for value in values:
            value.name = scope.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [scope.get(name, name) for name in node.input]
        node.output[:] = [scope.get(name, name) for name in node.output]
        for body in _subgraphs(node):
            _rename(body, scope, names)
