"""Opaque nodes and untyped branches are written unchanged, so they constrain the opsets."""

from collections.abc import Iterable, Iterator, Mapping

from onnx import FunctionProto, GraphProto, NodeProto

from irfront import ops
from irfront.errors import printable
from irfront.ir.op import Op
from irfront.onnx.exporter.legalize.schemas import schema_at
from irfront.onnx.importer.toposort import subgraphs
from irfront.onnx.importer.upgrades.table import upgrades_for
from irfront.onnx.operators import normal_domain, read_opsets
from irfront.onnx.versions import NEWEST_OPSETS


def opaque_operators(op: Op) -> Iterator[tuple[str, str, int]]:
    """The domain, name and opset of each operator that is written unchanged for `op`."""
    raw_graphs = [op.graph] if isinstance(op, ops.InvalidBranch) else []
    if isinstance(op, ops.Opaque):
        yield normal_domain(op.domain), op.op_type, op.version
        for name, value in op.attributes.items():
            raw_graphs += {"GRAPH": [value], "GRAPHS": value}.get(op.attributes.kind(name), ())
    for raw in raw_graphs:
        yield from _operators(GraphProto.FromString(raw.serialized).node, dict(raw.opsets))
        for function in map(FunctionProto.FromString, raw.functions):
            yield from _operators(function.node, read_opsets(function.opset_import))


def version_conflict(op: Op, opsets: Mapping[str, int]) -> str | None:
    """Why what is written unchanged for `op` may mean something else at `opsets`."""
    for domain, op_type, source in opaque_operators(op):
        if not _means_the_same(domain, op_type, source, opsets.get(domain, source)):
            return (
                f"{printable(op_type)} is kept as opset {source} has it, and cannot be converted: "
                "irfront could not read the node, and its meaning may differ at this opset"
            )
    return None


def _means_the_same(domain: str, op_type: str, source: int, target: int) -> bool:
    if source == target or domain not in NEWEST_OPSETS:
        return source == target
    old, new = (schema_at(domain, op_type, opset) for opset in (source, target))
    if (old and old.since) == (new and new.since):
        return True
    is_later = old is not None and new is not None and source < target and not new.is_deprecated
    return is_later and upgrades_for(op_type, source) == upgrades_for(op_type, target)


def _operators(
    nodes: Iterable[NodeProto], opsets: Mapping[str, int]
) -> Iterator[tuple[str, str, int]]:
    for node in nodes:
        domain = normal_domain(node.domain)
        yield domain, node.op_type, opsets.get(domain, 1)
        for body in subgraphs(node):
            yield from _operators(body.node, opsets)
