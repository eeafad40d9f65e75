"""Converts a node to one version of its operator, or says what that version lacks."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import attrs
import numpy as np
from attrs import frozen
from onnx import AttributeProto

from irfront import ir, ops
from irfront.errors import ExportError, NotApplicable
from irfront.onnx.composites import is_runtime_operator
from irfront.onnx.exporter.functions import FunctionCall
from irfront.onnx.opsets.schemas import Schema, paired, schema_at
from irfront.onnx.opsets.table import Call, downgrades_for
from irfront.onnx.protos.attributes import attribute_proto
from irfront.onnx.protos.types import type_string
from irfront.onnx.versions import NEWEST_OPSETS
from irfront.ops.control.flow import WithBodies


@frozen
class OnnxNode:
    """A node as ONNX has it, without its names and subgraphs."""

    op_type: str
    attributes: Sequence[AttributeProto]
    inputs: Sequence[ir.Slot] | None
    """The operands to write, or `None` if the conversion left them as they were."""
    required: Sequence[bool]
    """For each output to write, whether it needs a name even if nothing reads it."""


class NodeConverter:
    """Converts the nodes of ONNX's own operators, with a cache since models repeat themselves."""

    def __init__(self) -> None:
        self._by_node: dict[tuple[ir.Node, int], OnnxNode | str] = {}
        self._by_types: dict[tuple[Any, ...], tuple[ir.Op, OnnxNode | str]] = {}

    def convert(self, node: ir.Node, opset: int) -> OnnxNode | str:
        """`node` at `opset` of its domain, or the reason why that has no such node."""
        found = self._by_node.get((node, opset))
        if found is None:
            found = self._by_node[node, opset] = self._look_up(node, opset)
        return found

    def _look_up(self, node: ir.Node, opset: int) -> OnnxNode | str:
        if downgrades_for(node.op.op_type, opset):
            return _convert(node, opset)
        types = [value and type_string(value.type) for value in (*node.inputs, *node.outputs)]
        # Key an op with floats by its id, since 0.0 == -0.0. The entry keeps that op alive.
        identity = node.op if _has_no_floats(type(node.op)) else id(node.op)
        key = (identity, opset, len(node.inputs), *types)
        if key not in self._by_types:
            self._by_types[key] = node.op, _convert(node, opset)
        return self._by_types[key][1]


def own_inputs(node: ir.Node) -> Sequence[ir.Slot]:
    """The operands of `node` without those that its subgraphs read from outside."""
    return node.op.own(node.inputs) if isinstance(node.op, WithBodies) else node.inputs


def convert_custom(node: ir.Node) -> OnnxNode:
    """A node of an operator without a schema, whose fields are its attributes."""
    is_call = isinstance(node.op, FunctionCall)
    op = node.op.callee if isinstance(node.op, FunctionCall) else node.op
    defaults = {field.name: field.default for field in attrs.fields(type(op))}
    values = _fields(op)
    try:
        for name, default in defaults.items():
            if getattr(op, name) is None and default is not None:
                raise NotApplicable(
                    f"ONNX cannot state that its field {name} is None; make that the default"
                )
        if is_runtime_operator(op):  # Older versions refuse the attributes that they do not know.
            values = {name: value for name, value in values.items() if value != defaults[name]}
        attributes = [_custom_attribute(name, value) for name, value in values.items()]
    except NotApplicable as reason:
        advice = ". Lower the node to export its formula" if is_call else ""
        raise ExportError(f"{node.label}: {reason}{advice}") from None
    return OnnxNode(op.op_type, attributes, None, [is_call] * len(node.outputs))


def _custom_attribute(name: str, value: Any) -> AttributeProto:
    if (kind := ir.kind_of(value)) != "UNDEFINED":
        with suppress(ValueError):  # An integer is out of range, or a string is not Unicode.
            return attribute_proto(name, kind, value)
    raise NotApplicable(f"no ONNX attribute can hold its field {name}, a {type(value).__name__}")


@ir.per_class
def _has_no_floats(cls: type[ir.Op]) -> bool:
    schema = schema_at(cls.domain, cls.__name__, NEWEST_OPSETS[cls.domain])
    return schema is not None and set(schema.kinds.values()) <= {"INT", "INTS", "STRING"}


def _convert(node: ir.Node, opset: int) -> OnnxNode | str:
    op, own = node.op, tuple(own_inputs(node))
    call = Call(op.op_type, _fields(op), own, _output_count(node))
    try:
        for step in downgrades_for(op.op_type, opset):
            call = step(call, node)
        schema = schema_at(op.domain, call.op_type, opset)
        if schema is None or schema.is_deprecated:
            return "the opset has no such operator"
        given = max((k + 1 for k, value in enumerate(call.inputs) if value), default=0)
        inputs = _resized(call.inputs, max(given, schema.input_counts.start))
        outputs = _resized(node.outputs, max(call.outputs, schema.output_counts.start))
        schema.check(inputs, outputs)
        attributes = _attributes(call, type(op), schema)
    except NotApplicable as reason:
        return str(reason)
    required = [
        not formal.is_optional or position >= len(node.outputs) or call.outputs > len(node.outputs)
        for position, (formal, _) in enumerate(paired(schema.outputs, outputs))
    ]
    return OnnxNode(call.op_type, attributes, None if inputs == own else inputs, required)


def _resized(values: tuple[ir.Slot, ...], count: int) -> tuple[ir.Slot, ...]:
    return values[:count] + (None,) * (count - len(values))


def _fields(op: ir.Op) -> dict[str, Any]:
    """The fields of `op` that are set, without its subgraphs."""
    values = {field.name: getattr(op, field.name) for field in attrs.fields(type(op))}
    if isinstance(op, WithBodies):
        del values["captures"]
    return {k: v for k, v in values.items() if v is not None and k not in op.bodies}


def _output_count(node: ir.Node) -> int:
    """A node may leave out its last outputs, but ONNX wants one for each result of a body."""
    match node.op:
        case ops.If():
            return len(node.op.then_branch.outputs)
        case ops.Loop():
            return len(node.op.body.outputs) - 1
        case ops.Scan() | ops.SequenceMap():
            return len(node.op.body.outputs)
    return len(node.outputs)


def _attributes(call: Call, cls: type[ir.Op], schema: Schema) -> list[AttributeProto]:
    """The attributes to write: those that differ from their defaults."""
    protos = []
    for name, value in call.attributes.items():
        if name in schema.kinds:
            proto = attribute_proto(name, schema.kinds[name], value)
            if not schema.implies(proto, value):
                protos.append(proto)
        elif not _is_default(value, attrs.fields_dict(cls)[name].default):
            raise NotApplicable(f"it has no attribute {name}, which is {value!r} here")
    return protos


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(default, float):  # A file holds it as a float32.
        return bool(np.float32(value) == np.float32(default))
    return bool(value == (() if default is None else default))
