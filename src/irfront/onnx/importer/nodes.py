"""Emits an ONNX node that has no subgraphs, with its operator's newest meaning."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from onnx import AttributeProto, NodeProto
from onnx.defs import OpSchema

from irfront import ops
from irfront.errors import Error, FileError, ModelError, printable, quote
from irfront.ir.builder import Builder
from irfront.ir.domain import registry
from irfront.ir.inference import Rejection
from irfront.ir.node import Slot, Value
from irfront.ir.op import Op
from irfront.onnx.files.reading import ModelFile
from irfront.onnx.importer.upgrades.table import Call
from irfront.onnx.operators import Operator, normal_domain
from irfront.onnx.protos.attributes import make_op, read_attributes
from irfront.symbolic.facts import using

Names: TypeAlias = Sequence[str | None]
"""What the outputs of a node are to be called, with `None` for those that are omitted."""


def emit_plain(
    b: Builder,
    operator: Operator,
    file: ModelFile,
    node: NodeProto,
    inputs: Sequence[Slot],
    outputs: Names,
    name: str,
) -> Sequence[Slot]:
    """Emit `node` as `name`, and return a value for each of its outputs."""
    made = _made(operator, file, node, name)
    if isinstance(made, Op):
        return b.emit_many(made, *inputs, outputs=outputs, name=name)
    check_inputs(operator, node, inputs, name)
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    call = Call(node.op_type, made, tuple(inputs), len(outputs))
    try:
        result = _upgraded(b, operator, call)
    except Error as error:
        formals = [formal.name for formal in operator.schema.inputs] if operator.schema else []
        cause = error.cause if isinstance(error, Rejection) else str(error)
        raise Rejection.of(node.op_type, name, cause, zip(formals, inputs, strict=False)) from None
    if isinstance(result, Call):
        cls = registry[normal_domain(node.domain), result.op_type]
        op = checked_op(cls, result.attributes, node, name)
        return b.emit_many(op, *result.inputs, outputs=outputs, name=name)
    if any(outputs[len(result) :]):
        raise node_error(node, name, f"it has at most {len(result)} output(s)")
    return [
        _named(b, value, wanted, is_new=value not in (*inputs, *result[:position]))
        for position, (value, wanted) in enumerate(zip(result, outputs, strict=False))
    ]


def attributes_of(
    operator: Operator, file: ModelFile, node: NodeProto, name: str
) -> dict[str, Any]:
    """The attributes of `node`, checked and completed by its operator's schema."""
    try:
        attributes = read_attributes(node.attribute, operator.schema, file)
    except FileError:
        raise
    except Error as error:
        raise node_error(node, name, error) from None
    if operator.schema is not None:
        attributes.pop("consumed_inputs", None)  # an in-place hint of opset 1
    return attributes


def checked_op(cls: type[Op], attributes: Mapping[str, Any], node: NodeProto, name: str) -> Op:
    """The op with these attributes, or an error that names the node."""
    try:
        return make_op(cls, attributes)
    except Error as error:
        raise node_error(node, name, str(error).removeprefix(f"{cls.__name__}: ")) from None


def check_inputs(operator: Operator, node: NodeProto, inputs: Sequence[Slot], name: str) -> None:
    """Raise unless the node has the inputs that its version demands."""
    schema = operator.schema
    if schema is None:
        return
    if any(inputs[schema.max_input :]):
        problem = f"it takes at most {schema.max_input} input(s), not {len(inputs)}"
        raise node_error(node, name, problem)
    if len(inputs) < schema.min_input or None in inputs:
        formals = schema.inputs
        given = max((k + 1 for k, value in enumerate(inputs) if value is not None), default=0)
        for position in range(max(schema.min_input, given)):
            formal = formals[min(position, len(formals) - 1)]
            optional = formal.option == OpSchema.FormalParameterOption.Optional
            if not optional and (position >= given or inputs[position] is None):
                raise node_error(node, name, f"the input {formal.name} is missing")


def node_error(node: NodeProto, name: str, problem: object) -> ModelError:
    """The error for a node that is malformed whatever its inputs are."""
    return ModelError(f"{printable(node.op_type)} {quote(name)}: {problem}")


def alias(b: Builder, value: Value, name: str) -> Value:
    """A second value that holds the same, under another name."""
    if value.data is not None:
        return b.constant(value.data, name=name)
    return b.emit(ops.Identity(), value, name=name)


def _made(operator: Operator, file: ModelFile, node: NodeProto, name: str) -> Any:
    """The op, or else the attributes for its upgrades."""
    if operator.cls is None:  # Constant, whose attribute may be huge
        return attributes_of(operator, file, node, name)
    key = tuple(map(AttributeProto.SerializeToString, node.attribute[:]))
    made = operator.made.get(key)
    if made is None:
        made = attributes = attributes_of(operator, file, node, name)
        if not operator.upgrades:
            made = checked_op(operator.cls, attributes, node, name)
        operator.made[key] = made
    return made


def _upgraded(b: Builder, operator: Operator, call: Call) -> Call | list[Slot]:
    with using(b.facts):
        for step in operator.upgrades:
            result = step(b, call)
            if not isinstance(result, Call):
                return [result] if isinstance(result, Value) else list(result)
            call = result
    return call


def _named(b: Builder, value: Slot, name: str | None, *, is_new: bool) -> Slot:
    if value is None or name is None:
        return None
    return b.rename(value, name) if is_new else alias(b, value, name)
