"""Keeps unknown operators and untypable branches in a form that exports unchanged."""

from collections.abc import Iterable, Sequence
from typing import Any

from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from irfront import ir, ops, symbolic
from irfront.errors import quote
from irfront.onnx.files.reading import ModelFile
from irfront.onnx.importer.context import NodeContext, WarningKind
from irfront.onnx.importer.toposort import subgraphs
from irfront.onnx.operators import Function, Operators, normal_domain
from irfront.onnx.protos.attributes import ATTRIBUTE_FIELDS, kind_of
from irfront.onnx.protos.strings import messages_in, repaired
from irfront.onnx.protos.tensors import encode_tensor
from irfront.onnx.versions import NEWEST_OPSETS
from irfront.ops.opaque import RawGraph


def emit_opaque(node: NodeContext) -> Sequence[ir.Slot]:
    """Emit a node as `ops.Opaque`, with types that are declared, implied by users or guessed."""
    scope, proto, model = node.scope, repaired(node.proto), node.scope.model
    captured = {name: v for graph in subgraphs(proto) for name, v in scope.read_by(graph).items()}
    types, guessed = [], []
    for position, name in enumerate(proto.output):
        with symbolic.using(scope.b.facts):
            declared = model.hints.type_of(scope.declared.get(name), scope.symbols)
        type_, is_certain = (
            (declared, True) if declared else scope.guesser.guess(name, node.inputs, model.guessed)
        )
        types.append(type_)
        if name and not is_certain:
            guessed.append(position)
    domain = normal_domain(proto.domain)
    op = ops.Opaque(
        op_type=proto.op_type,
        domain=domain,
        # No version of ONNX's own operators may be assumed, or an export would give it a meaning.
        version=scope.operators.opsets.get(domain, 0 if domain in NEWEST_OPSETS else 1),
        overload=proto.overload,
        attributes=_attributes(proto.attribute, node),
        types=tuple(types),
        captured=tuple(captured),
        guessed=tuple(guessed),
    )
    results = node.emit(op, *node.inputs, *captured.values())
    for value in (results[position] for position in guessed):
        model.guessed.add(value)
        guess = f"{quote(value.name)} is assumed to be {value.type}"
        model.diagnostics.add(WarningKind.GUESSED_TYPE, guess)
    return results


def raw_graph(graph: GraphProto, reads: Iterable[str], operators: Operators) -> RawGraph:
    """`graph` serialized with the opsets, functions and tensor data that it needs."""
    called: dict[Function, None] = {}
    _collect_calls(graph.node, operators, called)
    return RawGraph(
        serialized=_self_contained(graph, operators.file),
        reads=tuple(reads),
        opsets=tuple(sorted(operators.opsets.items())),
        functions=tuple(_self_contained(function.proto, operators.file) for function in called),
    )


def _attributes(protos: Iterable[AttributeProto], node: NodeContext) -> ir.Attributes:
    values, kinds = {}, {}
    for proto in protos:
        kind: Any = AttributeProto.AttributeType.Name(kind_of(proto))
        if kind.removesuffix("S") not in ATTRIBUTE_FIELDS:
            raise node.error(f"the attribute {quote(proto.name)} has no value")
        if proto.name in values:
            raise node.error(f"the attribute {quote(proto.name)} is given twice")
        one, several = ATTRIBUTE_FIELDS[kind.removesuffix("S")]
        kinds[proto.name] = kind
        values[proto.name] = (
            tuple(_item(each, node) for each in getattr(proto, several))
            if kind.endswith("S")
            else _item(getattr(proto, one), node)
        )
    return ir.Attributes(values, kinds)


def _item(item: Any, node: NodeContext) -> Any:
    operators = node.scope.operators
    if isinstance(item, TensorProto):
        return operators.file.tensor(item)
    if isinstance(item, GraphProto):
        return raw_graph(item, node.scope.read_by(item), operators)
    if isinstance(item, Message):
        return _self_contained(item, operators.file)
    if isinstance(item, bytes):
        try:
            return item.decode()
        except UnicodeDecodeError:
            return item
    return item


def _collect_calls(
    nodes: Iterable[NodeProto], operators: Operators, called: dict[Function, None]
) -> None:
    for node in nodes:
        function = operators.find(node)
        if isinstance(function, Function) and function not in called:
            called[function] = None
            _collect_calls(function.proto.node, function.operators, called)
        for graph in subgraphs(node):
            _collect_calls(graph.node, operators, called)


def _self_contained(message: Message, file: ModelFile) -> bytes:
    """`message` serialized, with the data of all its tensors inside it."""
    copy = repaired(message)
    for part in messages_in(copy):
        if isinstance(part, TensorProto) and not file.is_inline(part):
            part.CopyFrom(encode_tensor(file.tensor(part).peek(), part.name))
    return copy.SerializeToString()
