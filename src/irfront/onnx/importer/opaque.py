"""Keeps unknown operators and untypable branches in a form that exports unchanged."""

from collections.abc import Iterable, Sequence
from typing import Any

from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from irfront import ops
from irfront.errors import quote
from irfront.ir.attributes import Attribute
from irfront.ir.dtypes import FLOAT32, is_float
from irfront.ir.node import Slot
from irfront.ir.types import TensorType
from irfront.onnx.files.reading import ModelFile
from irfront.onnx.importer.sites import Site
from irfront.onnx.importer.toposort import subgraphs
from irfront.onnx.operators import NEWEST_OPSETS, Function, Operators, normal_domain
from irfront.onnx.protos.attributes import ATTRIBUTE_FIELDS, kind_of
from irfront.onnx.protos.tensors import encode_tensor
from irfront.ops.opaque import RawGraph
from irfront.symbolic.facts import using


def emit_opaque(site: Site) -> Sequence[Slot]:
    """Emit a node as `ops.Opaque`, with its declared types or else with guesses."""
    scope, node, job = site.scope, site.node, site.scope.job
    captured = {name: v for graph in subgraphs(node) for name, v in scope.read_by(graph).items()}
    with using(scope.b.facts):
        declared = [job.hints.type_of(scope.declared.get(n), scope.symbols) for n in node.output]
    domain, guess = normal_domain(node.domain), _guess(site.inputs)
    op = ops.Opaque(
        op_type=node.op_type,
        domain=domain,
        # No version of ONNX's own operators may be assumed, or an export would give it a meaning.
        version=scope.place.operators.opsets.get(domain, 0 if domain in NEWEST_OPSETS else 1),
        overload=node.overload,
        attributes=tuple(_attribute(proto, site) for proto in node.attribute),
        types=tuple(type_ or guess for type_ in declared),
        captured=tuple(captured),
    )
    results = site.emit(op, *site.inputs, *captured.values())
    for value, type_ in zip(results, declared, strict=False):
        if value is not None and type_ is None:
            job.guessed.add(value)
            job.guesses[value.name] = f"{quote(value.name)} is taken for {guess}"
    return results


def raw_graph(graph: GraphProto, reads: Iterable[str], operators: Operators) -> RawGraph:
    """`graph` with all that it needs from its model."""
    called: dict[Function, None] = {}
    _collect_calls(graph.node, operators, called)
    return RawGraph(
        serialized=_self_contained(graph, operators.file),
        reads=tuple(reads),
        opsets=tuple(sorted(operators.opsets.items())),
        functions=tuple(_self_contained(function.proto, operators.file) for function in called),
    )


def _guess(inputs: Sequence[Slot]) -> TensorType:
    """Most operators give the element type of their first real-valued input."""
    dtypes = [v.dtype for v in inputs if v is not None and isinstance(v.type, TensorType)]
    return TensorType(next(filter(is_float, dtypes), dtypes[0] if dtypes else FLOAT32), None)


def _attribute(proto: AttributeProto, site: Site) -> Attribute:
    kind: Any = AttributeProto.AttributeType.Name(kind_of(proto))
    if kind.removesuffix("S") not in ATTRIBUTE_FIELDS:
        raise site.error(f"the attribute {quote(proto.name)} has no value")
    one, several = ATTRIBUTE_FIELDS[kind.removesuffix("S")]
    if kind.endswith("S"):
        return Attribute(proto.name, kind, tuple(_item(x, site) for x in getattr(proto, several)))
    return Attribute(proto.name, kind, _item(getattr(proto, one), site))


def _item(item: Any, site: Site) -> Any:
    operators = site.scope.place.operators
    if isinstance(item, TensorProto):
        return operators.file.tensor(item)
    if isinstance(item, GraphProto):
        return raw_graph(item, site.scope.read_by(item), operators)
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
    """`message` serialized, with the data of its external tensors inside it."""
    copy = type(message)()
    copy.CopyFrom(message)
    pending = [copy]
    while pending:
        part = pending.pop()
        if not isinstance(part, TensorProto):
            for field, held in part.ListFields():
                if field.message_type is not None:
                    pending += [held] if isinstance(held, Message) else held
        elif part.data_location == TensorProto.EXTERNAL:
            part.CopyFrom(encode_tensor(file.tensor(part).peek(), part.name))
    return copy.SerializeToString()
