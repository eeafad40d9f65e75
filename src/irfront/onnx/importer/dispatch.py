"""Looks up the inputs of each node, names it, and hands it to the code for its kind."""

from collections.abc import Sequence
from itertools import repeat

from irfront import ir, ops
from irfront.errors import ModelError
from irfront.onnx.guards import GUARD, read_guard
from irfront.onnx.importer.context import NodeContext, Scope, WarningKind
from irfront.onnx.importer.control import emit_control
from irfront.onnx.importer.functions import inline, inline_schema
from irfront.onnx.importer.namesakes import computes_the_same
from irfront.onnx.importer.nodes import check_inputs, check_outputs, emit_plain
from irfront.onnx.importer.opaque import emit_opaque
from irfront.onnx.importer.preflight import unsupported_error
from irfront.onnx.importer.toposort import names_read, toposorted
from irfront.onnx.operators import Function, Operator, ResolvedNode
from irfront.onnx.protos.metadata import read_note
from irfront.onnx.protos.strings import as_text, as_texts
from irfront.ops.microsoft.base import Contrib

_UNDEFINED = object()


def emit_nodes(scope: Scope, nodes: Sequence[ResolvedNode]) -> None:
    """Emit `nodes` in their order, and sort the rest once one reads a name too early."""
    values = scope.values
    for position, node in enumerate(nodes):
        is_plain = type(node.operator) is Operator and node.operator.is_plain
        inputs = tuple(map(values.get, as_texts(node.proto.input), repeat(_UNDEFINED)))
        if _UNDEFINED in inputs or not (is_plain or values.keys() >= {*names_read(node.proto)}):
            return scope.emit_nodes(toposorted([rest.proto for rest in nodes[position:]], values))
        _emit_node(scope, node, inputs)
    return None


def _emit_node(scope: Scope, node: ResolvedNode, inputs: Sequence[ir.Slot]) -> None:
    proto, operator, name, outputs = node
    if type(operator) is Operator and operator.schema and not any(outputs):
        return  # ONNX's own operators have no effect but their outputs.
    if name:
        name = scope.model.node_names.claim(scope.prefix + name)
    else:
        hint = next(filter(None, outputs), "") or as_text(proto.op_type)
        name = scope.model.node_names.invent(scope.prefix + hint)
    if proto.doc_string or proto.metadata_props:
        note = read_note(proto)
        scope.b.origin = ir.Origin((name,), (), scope.functions, note.doc, note.properties)
    else:
        scope.b.origin = ir.Origin((name,), (), scope.functions)
    names: Sequence[str | None] = outputs
    if scope.path or "" in outputs:
        names = [scope.name_for(output) if output else None for output in outputs]
    results = _dispatch(NodeContext(scope, proto, name, inputs, names), operator)
    for output, value in zip(outputs, results, strict=False):
        if output and value is not None:
            scope.define(output, value)


def _dispatch(node: NodeContext, operator: Operator | Function | None) -> Sequence[ir.Slot]:
    scope, guessed = node.scope, node.scope.model.guessed
    if operator is None:
        if scope.model.strict:
            raise unsupported_error({scope.operators.describe_missing(node.proto): [node.name]})
        return emit_opaque(node)
    if isinstance(operator, Function):
        if operator.namesake and computes_the_same(node, operator, operator.namesake):
            return emit_plain(node, operator.namesake)
        return inline(node, operator)
    if node.name.startswith(GUARD) and _has_form_of_guard(node, operator):
        reason = as_text(node.proto.doc_string) or "the model's guard"
        if value := read_guard(
            scope.b, node.inputs[0], node.inputs[1], node.outputs[0] or "", reason
        ):
            return [value]
    is_guess = guessed and any(scope.values[name] in guessed for name in names_read(node.proto))
    origin = scope.b.origin
    try:
        if operator.is_plain:
            results = emit_plain(node, operator)
        elif operator.cls is None:
            return inline_schema(node, operator)
        else:
            results = emit_control(node, operator)
    except ModelError as error:
        if not scope.model.strict and issubclass(operator.cls or object, Contrib):
            cause = error.cause if isinstance(error, ir.Rejection) else str(error)
            scope.model.diagnostics.add(WarningKind.LEFT_OPAQUE, f"{node.label} ({cause})")
        elif not (is_guess and isinstance(error, ir.Rejection)):
            raise
        check_inputs(node, operator)
        check_outputs(node, operator)
        scope.b.origin = origin
        return emit_opaque(node)  # A guess may be wrong, or the attribute value new.
    if is_guess:
        guessed.update(filter(None, results))
    return results


def _has_form_of_guard(node: NodeContext, operator: Operator) -> bool:
    if len(node.inputs) != 2 or not all(node.inputs) or len(node.outputs) != 1:
        return False
    x, shape = node.inputs
    return operator.cls is ops.Reshape or (operator.cls is ops.Expand and x is not shape)
