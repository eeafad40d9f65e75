"""Emits an ONNX node that has no subgraphs, with its operator's newest meaning."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import AttributeProto
from onnx.defs import OpSchema

from irfront import ir, ops, symbolic
from irfront.errors import Error, FileError
from irfront.onnx.importer.context import NodeContext
from irfront.onnx.importer.repairs import emit_repaired, repaired_attributes
from irfront.onnx.operators import Operator, normal_domain
from irfront.onnx.opsets.table import Call
from irfront.onnx.protos.attributes import make_op, read_attributes


def emit_plain(node: NodeContext, operator: Operator) -> Sequence[ir.Slot]:
    """Emit `node`, and return a value for each of its outputs."""
    if operator.nonstandard:
        node.warn(operator.nonstandard)
    if operator.cls is ops.Split:  # An omitted part still counts as a part.
        node.outputs = [name or "" for name in node.outputs]
    parsed = _parse(node, operator)
    if isinstance(parsed, ir.Op):
        return emit_repaired(node, parsed, node.inputs)
    check_inputs(node, operator)
    b, inputs, outputs = node.scope.b, _trimmed(node.inputs), _trimmed(node.outputs)
    call = Call(node.proto.op_type, parsed, tuple(inputs), len(outputs))
    b.facts.subject = lambda: node.label
    try:
        result = _upgraded(b, operator, call)
    except Error as error:
        formals = [formal.name for formal in operator.schema.inputs] if operator.schema else []
        cause = error.cause if isinstance(error, ir.Rejection) else str(error)
        named = zip(formals, inputs, strict=False)
        raise ir.Rejection.of(call.op_type, node.name, cause, named) from None
    if isinstance(result, Call):
        cls = ir.registry[normal_domain(node.proto.domain), result.op_type]
        return emit_repaired(node, _make_op(node, cls, result.attributes), result.inputs)
    if len(outputs) > len(result):
        raise node.error(f"it has at most {len(result)} output(s)")
    return [
        _named(b, value, wanted, is_new=value not in (*inputs, *result[:position]))
        for position, (value, wanted) in enumerate(zip(result, outputs, strict=False))
    ]


def attributes_of(node: NodeContext, operator: Operator) -> dict[str, Any]:
    """The attributes of `node`, checked and completed by its operator's schema."""
    protos = repaired_attributes(node, operator)
    try:
        attributes = read_attributes(protos, operator.schema, node.scope.operators.file)
    except FileError:
        raise
    except Error as error:
        raise node.error(error) from None
    if operator.schema is not None:
        attributes.pop("consumed_inputs", None)  # an in-place hint of opset 1
    return attributes


def check_inputs(node: NodeContext, operator: Operator) -> None:
    """Raise unless the node has the inputs that its version demands."""
    schema, inputs = operator.schema, _trimmed(node.inputs)
    if schema is None:
        return
    if len(inputs) > schema.max_input:
        raise node.error(f"it takes at most {schema.max_input} input(s), not {len(inputs)}")
    if len(inputs) < schema.min_input or None in inputs:
        formals = schema.inputs
        for position in range(max(schema.min_input, len(inputs))):
            formal = formals[min(position, len(formals) - 1)]
            optional = formal.option == OpSchema.FormalParameterOption.Optional
            if not optional and (position >= len(inputs) or inputs[position] is None):
                raise node.error(f"the input {formal.name} is missing")


def check_outputs(node: NodeContext, operator: Operator) -> None:
    """Raise if the node has more outputs than its version allows."""
    if operator.schema and len(_trimmed(node.outputs)) > operator.schema.max_output:
        raise node.error(f"it has at most {operator.schema.max_output} output(s)")


def alias(b: ir.Builder, value: ir.Value, name: str) -> ir.Value:
    """A copy of `value` under another name."""
    if value.data is not None:
        return b.constant(value.data, name=name)
    return b.emit(ops.Identity(), value, name=name)


def _parse(node: NodeContext, operator: Operator) -> Any:
    """The op, or the attributes if they need upgrades first."""
    if operator.cls is None:  # Constant, whose attribute may be too large to serialize as a key
        return attributes_of(node, operator)
    key = tuple(map(AttributeProto.SerializeToString, node.proto.attribute[:]))
    parsed = operator.parsed.get(key)
    if parsed is None:
        parsed = attributes = attributes_of(node, operator)
        if not operator.upgrades:
            parsed = _make_op(node, operator.cls, attributes)
        operator.parsed[key] = parsed
    return parsed


def _make_op(node: NodeContext, cls: type[ir.Op], attributes: Mapping[str, Any]) -> ir.Op:
    try:
        return make_op(cls, attributes)
    except Error as error:
        raise node.error(str(error).removeprefix(f"{cls.__name__}: ")) from None


def _upgraded(b: ir.Builder, operator: Operator, call: Call) -> Call | list[ir.Slot]:
    with symbolic.using(b.facts):
        for step in operator.upgrades:
            result = step(b, call)
            if not isinstance(result, Call):
                return [result] if isinstance(result, ir.Value) else list(result)
            call = result
    return call


def _trimmed(slots: Sequence[Any]) -> Sequence[Any]:
    """Inputs or outputs without the omitted ones at their end."""
    while slots and slots[-1] is None:
        slots = slots[:-1]
    return slots


def _named(b: ir.Builder, value: ir.Slot, name: str | None, *, is_new: bool) -> ir.Slot:
    if value is None or name is None:
        return None
    return b.rename(value, name) if is_new else alias(b, value, name)
