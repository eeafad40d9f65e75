"""Inlines calls of local functions, and of the bodies that schemas give for operators."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto

from irfront import ir
from irfront.errors import quote
from irfront.onnx.importer.context import NodeContext, Scope
from irfront.onnx.importer.nodes import alias, attributes_of, check_inputs
from irfront.onnx.importer.toposort import given_names, graphs_in, subgraphs
from irfront.onnx.operators import Function, Operator, normal_domain
from irfront.onnx.protos.strings import repaired
from irfront.onnx.protos.types import type_proto


def inline(node: NodeContext, function: Function) -> Sequence[ir.Slot]:
    """Emit the body of `function` in place of a call, and return the call's outputs."""
    call, outer = _detached(node)
    return _inline(node, function, call, outer)


def inline_schema(node: NodeContext, operator: Operator) -> Sequence[ir.Slot]:
    """Emit the body that the schema of an operator without a class gives for this node."""
    operators = node.scope.operators
    schema: Any = operator.schema  # onnx's type stubs lack its function bodies
    check_inputs(node, operator)
    attributes_of(node, operator)
    call, outer = _detached(node)
    opset = operators.opsets[normal_domain(call.domain)]
    if schema.has_context_dependent_function:
        version = _newest(schema.context_dependent_function_opset_versions, opset)
        types = [type_proto(value.type) if value else TypeProto() for value in node.inputs]
        serialized = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), [type_.SerializeToString() for type_ in types]
        )
    else:
        serialized = schema.get_function_with_opset_version(
            _newest(schema.function_opset_versions, opset)
        )
    proto = FunctionProto.FromString(serialized)
    if not proto.node:
        named = zip((formal.name for formal in schema.inputs), node.inputs, strict=False)
        raise ir.Rejection.of(call.op_type, node.name, "ONNX defines no body for them", named)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    proto.attribute_proto.extend(default for default in defaults if default.type)
    return _inline(node, Function(proto, operators), call, outer)


def _inline(
    node: NodeContext, function: Function, call: NodeProto, outer: Mapping[str, ir.Slot]
) -> Sequence[ir.Slot]:
    caller, proto = node.scope, function.proto
    for side, actual, formals in (
        ("input", call.input, proto.input),
        ("output", call.output, proto.output),
    ):
        if any(actual[len(formals) :]):
            raise node.error(f"the function has {len(formals)} {side}(s), not {len(actual)}")
    scope = Scope(
        caller.model,
        caller.b,
        proto,
        function.operators,
        outer,
        node.path,
        prefix=f"{node.name}/",
        functions=(*caller.functions, function.name),
    )
    for position, name in enumerate(proto.input):
        scope.define(name, node.inputs[position] if position < len(node.inputs) else None)
    results = list(zip(proto.output, node.outputs, strict=False))
    scope.result_names.update((formal, name) for formal, name in reversed(results) if name)
    given = {attribute.name: attribute for attribute in (*proto.attribute_proto, *call.attribute)}
    origin = caller.b.origin
    scope.emit_nodes([_bound(inner, given) for inner in proto.node])
    caller.b.origin = origin
    return [_result(node, scope.values.get(f), f, name) if name else None for f, name in results]


def _result(node: NodeContext, value: ir.Value | None, formal: str, name: str) -> ir.Value:
    if value is None:
        raise node.error(f"nothing defines the function's output {quote(formal)}")
    return value if value.name == name else alias(node.scope.b, value, name)


def _bound(node: NodeProto, given: Mapping[str, AttributeProto]) -> NodeProto:
    """`node` with its attribute references replaced by the values of one call."""
    if not _has_references(node):
        return node
    bound = NodeProto()
    bound.CopyFrom(node)
    _bind(bound, given)
    return bound


def _has_references(node: NodeProto) -> bool:
    return any(attribute.ref_attr_name for attribute in node.attribute) or any(
        _has_references(inner) for graph in subgraphs(node) for inner in graph.node
    )


def _bind(node: NodeProto, given: Mapping[str, AttributeProto]) -> None:
    for position, attribute in reversed(list(enumerate(node.attribute))):
        if not attribute.ref_attr_name:
            for inner in (inner for graph in graphs_in(attribute) for inner in graph.node):
                _bind(inner, given)
        elif attribute.ref_attr_name in given:
            name = attribute.name
            attribute.CopyFrom(given[attribute.ref_attr_name])
            attribute.name = name
        else:
            del node.attribute[position]


def _detached(node: NodeContext) -> tuple[NodeProto, dict[str, ir.Slot]]:
    """The call, with new names for what its graph attributes read, and the values of those.

    Such a graph ends up within the function, where the caller's names mean something else.
    """
    call, outer = repaired(node.proto), {}
    for graph in subgraphs(call):
        read = node.scope.read_by(graph)
        aliases = {name: f"{name}@{node.name}" for name in read}
        _rename_reads(graph, aliases)
        outer.update({aliases[name]: value for name, value in read.items()})
    return call, outer


def _rename_reads(graph: GraphProto, aliases: Mapping[str, str]) -> None:
    visible = dict(aliases)
    for name in given_names(graph):
        visible.pop(name, None)
    for node in graph.node:
        node.input[:] = [visible.get(name, name) for name in node.input]
        for inner in subgraphs(node):
            _rename_reads(inner, visible)
        for name in node.output:
            visible.pop(name, None)
    for info in graph.output:
        info.name = visible.get(info.name, info.name)


def _newest(versions: Iterable[int], opset: int) -> int:
    versions = sorted(versions)
    return max((version for version in versions if version <= opset), default=versions[0])
