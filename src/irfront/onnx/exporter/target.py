"""The opsets of the file to write, and which nodes are legal in them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from onnx import FunctionProto, GraphProto, NodeProto

from irfront import ir, ops
from irfront.errors import ExportError, printable, quote
from irfront.onnx.composites import needs_function
from irfront.onnx.exporter.nodes import (
    NodeConverter,
    OnnxNode,
    convert_custom,
)
from irfront.onnx.importer.toposort import subgraphs
from irfront.onnx.operators import normal_domain, read_opsets
from irfront.onnx.opsets.schemas import schema_at
from irfront.onnx.opsets.table import upgrades_for
from irfront.onnx.versions import NEWEST_OPSETS
from irfront.ops.domains import STANDARD_DOMAINS


class Target:
    """The opset of each domain. Every node is legal in a domain that has none yet."""

    def __init__(self, opsets: Mapping[str, int], converter: NodeConverter | None = None) -> None:
        self.opsets = opsets
        self._converter = converter or NodeConverter()

    def with_opset(self, domain: str, opset: int) -> "Target":
        """This target with another opset of one domain."""
        return Target({**self.opsets, domain: opset}, self._converter)

    def convert(self, node: ir.Node) -> OnnxNode:
        """The ONNX form of a legal node that is not opaque."""
        if not ir.is_standard(type(node.op)):
            return convert_custom(node)
        converted = self._converter.convert(node, self.opsets[node.op.domain])
        if isinstance(converted, str):
            raise ExportError(f"{node.label}: {converted}")
        return converted

    def why_illegal(self, node: ir.Node) -> str | None:
        """Why `node` cannot be written as it is, or `None` if it can."""
        op = node.op
        if ir.is_standard(type(op)):
            opset = self.opsets.get(op.domain)
            if opset and isinstance(converted := self._converter.convert(node, opset), str):
                return converted
        elif needs_function(op):
            return "no function can be written for it: lower it first"
        elif _lacks_domain(op):
            return f"it is not ONNX's own operator: give {type(op).__name__} a `domain` of its own"
        elif conflict := version_conflict(op, self.opsets):
            return conflict
        for body in op.bodies.values():
            if reason := self._why_illegal_body(body):
                return reason
        return None

    def illegal_nodes(self, graph: ir.Graph) -> list[ir.Node]:
        """The nodes of `graph` and its subgraphs that cannot be written as they are."""
        return list(filter(self.why_illegal, graph.walk()))

    def first_opset(
        self, nodes: Sequence[ir.Node], domain: str, opsets: Iterable[int]
    ) -> int | None:
        """The first of these opsets of `domain` in which all `nodes` are legal."""
        suspects: list[ir.Node] = []  # Tested first, since they may well fail again.
        for opset in opsets:
            target = Target({domain: opset}, self._converter)
            illegal = next(filter(target.why_illegal, (*suspects, *nodes)), None)
            if illegal is None:
                return opset
            suspects.append(illegal)
        return None

    def _why_illegal_body(self, body: ir.Graph) -> str | None:
        for node in body.nodes:
            if isinstance(node.op, ops.InvalidBranch):
                return self.why_illegal(node)
        for position in copied_outputs(body):
            value = body.outputs[position]
            if self.why_illegal(ir.Node(ops.Identity(), (value,), (value,), "", ir.Origin())):
                return f"no Identity can return the {value.type} {quote(value.name)} from its body"
        return None


def _lacks_domain(op: ir.Op) -> bool:
    """Whether a user's operator would pass for one of ONNX's. Registering a new name allows it."""
    domain = normal_domain(op.domain)
    if domain not in STANDARD_DOMAINS or isinstance(op, ops.Opaque | ops.InvalidBranch):
        return False
    registered = ir.registry.get((op.domain, op.op_type))
    return registered is None or ir.is_standard(registered)


def copied_outputs(body: ir.Graph) -> list[int]:
    """The positions of the outputs that need an Identity: inputs, constants and repeats."""
    first = {value: position for position, value in reversed(list(enumerate(body.outputs)))}
    return [k for k, v in enumerate(body.outputs) if v.producer is None or first[v] != k]


def opaque_operators(op: ir.Op) -> Iterator[tuple[str, str, int]]:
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


def version_conflict(op: ir.Op, opsets: Mapping[str, int]) -> str | None:
    """Why an opaque node or an invalid branch cannot be copied into a file of these opsets."""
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
