"""Encodes a legal graph as an ONNX model, in which every name is defined once."""

import warnings
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias, cast

from attrs import evolve
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TypeProto,
    ValueInfoProto,
    helper,
)

from irfront import ir, ops
from irfront.errors import ExportError, ModelWarning, quote
from irfront.onnx.composites import function_names
from irfront.onnx.exporter.functions import FunctionCall
from irfront.onnx.exporter.nodes import own_inputs
from irfront.onnx.exporter.target import Target, copied_outputs
from irfront.onnx.importer.toposort import given_names, subgraphs
from irfront.onnx.protos.attributes import attribute_proto
from irfront.onnx.protos.formulas import write_formulas
from irfront.onnx.protos.metadata import write_note, write_value_note
from irfront.onnx.protos.tensors import dtype_to_onnx
from irfront.onnx.protos.types import type_proto
from irfront.ops.opaque import RawGraph, guessed_values

# ONNX numbers element types as it adds them. This is the first code of each IR version.
_FIRST_TYPE_CODES = {
    9: 17,  # FLOAT8E4M3FN
    10: 21,  # UINT4
    11: 23,  # FLOAT4E2M1
    12: 24,  # FLOAT8E8M0
    13: 25,  # UINT2
    14: 27,  # FLOAT6E2M3
}


FileNames: TypeAlias = dict[ir.Value, str]
"""The name in the file of each value that a graph defines or captures."""


def encode_model(graph: ir.Graph, target: Target) -> tuple[ModelProto, dict[str, ir.TensorData]]:
    """The model without its initializers, and those by name."""
    model = ModelProto()
    encoder = GraphEncoder(target)
    encoder.write(model.graph, graph)
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in target.opsets.items())
    model.functions.extend(encoder.functions.values())
    constants = (value.type for value in graph.constants)
    weights = (ir.TensorType(data.dtype, None) for data in encoder.weights.values())
    model.ir_version = max(_ir_versions(model, {*encoder.types, *constants, *weights}))
    for field in ("producer_name", "producer_version", "domain", "model_version"):
        if value := getattr(graph.metadata, field):
            setattr(model, field, value)
    write_note(model, graph.metadata.model)
    write_formulas(model, (value.type for value in graph.inputs))
    if encoder.dropped:
        lost = "; ".join(sorted(encoder.dropped))
        warnings.warn(f"the export leaves out the model's {lost}", ModelWarning, stacklevel=5)
    return model, encoder.weights


def _ir_versions(model: ModelProto, types: Iterable[ir.Type]) -> Iterator[int]:
    """The IR version that each part of a model needs. Metadata needs none: readers skip it."""
    yield helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    for function in model.functions:
        yield 10 if function.overload else 9 if function.attribute_proto else 8
    dtypes: set[ir.DType] = set()
    for type_ in types:
        while not isinstance(type_, ir.TensorType):
            if isinstance(type_, ir.OptionalType):
                yield 8
            type_ = type_.element
        dtypes.add(type_.dtype)
    newest = max(map(dtype_to_onnx, dtypes), default=0)
    yield from (version for version, code in _FIRST_TYPE_CODES.items() if code <= newest)


class GraphEncoder:
    """Encodes a graph and its subgraphs. Their constants are only collected, in `weights`."""

    def __init__(self, target: Target, caller: "GraphEncoder | None" = None) -> None:
        """With `caller`, this encodes the body of a function."""
        self.weights: dict[str, ir.TensorData] = {}
        self.functions: dict[bytes, FunctionProto] = caller.functions if caller else {}
        self.types: dict[ir.Type, TypeProto] = caller.types if caller else {}
        self.dropped: set[str] = set()
        self._guessed: set[ir.Value] = set()
        self._is_function = caller is not None
        self._target = target
        self._names = ir.Names()
        self._weight_names: dict[int, str] = {}

    def write(self, proto: GraphProto, graph: ir.Graph) -> None:
        """Fill in the main graph."""
        scope = self._claim_main_names(graph)
        self._guessed = guessed_values(graph)
        proto.name = graph.name or "main"
        for value in graph.inputs:
            if value in self._guessed:
                raise ExportError(
                    f"the type of the input {quote(value.name)} is only a guess: "
                    "declare the types of the opaque outputs in the model's value_info"
                )
            self._declare(proto.input.add(), value.name, value)
        for value in graph.outputs:
            declared = graph.metadata.declared_outputs.get(value.name, b"")
            self._declare_output(proto.output.add(), value, TypeProto.FromString(declared))
        self._write_nodes(proto, graph, scope)
        self._write_notes(proto, graph, scope)

    def _claim_main_names(self, graph: ir.Graph) -> FileNames:
        """Reserve the names of the main graph, so that a clash renames the subgraph's value."""
        computed = (value for node in graph.nodes for value in node.outputs if value is not None)
        scope = {value: value.name for value in (*graph.inputs, *computed)}
        self._names.taken.update(scope.values())
        for value in graph.outputs:
            if value.data is None:
                continue
            if value.name in self._names.taken and self.weights.get(value.name) != value.data:
                raise ExportError(f"the output {quote(value.name)} has another value's name")
            self._names.taken.add(value.name)
            self._weight_names.setdefault(id(value.data), value.name)
            self.weights[value.name] = value.data
        for name, default in graph.defaults.items():
            if default.data is not None:
                self.weights[name] = default.data
        for node in graph.nodes:
            for value in self._operands(node):
                if value is not None and value.data is not None:
                    self._name(value, scope)
        return scope

    def _operands(self, node: ir.Node) -> Sequence[ir.Slot]:
        if isinstance(node.op, ops.Opaque):
            return node.inputs[: len(node.inputs) - len(node.op.captured)]
        inputs = self._target.convert(node).inputs
        return own_inputs(node) if inputs is None else inputs

    def _fresh(self, name: str) -> str:
        """In a function, names are only numbered, so that equal formulas give equal functions."""
        return self._names.fresh("t" if self._is_function else name)

    def _name(self, value: ir.Value | None, scope: FileNames) -> str:
        if value is None:
            return ""
        if value.data is None:
            return scope[value]
        if id(value.data) not in self._weight_names:
            name = self._weight_names[id(value.data)] = self._fresh(value.name)
            self.weights[name] = value.data
        return self._weight_names[id(value.data)]

    def _declare(self, info: ValueInfoProto, name: str, value: ir.Value) -> None:
        """Give `info` a name, and the type of `value` unless that is a guess."""
        info.name, type_ = name, value.type
        if value in self._guessed:
            return
        proto = self.types.get(type_)
        if proto is None:
            proto = self.types[type_] = type_proto(type_)
        info.type.CopyFrom(proto)

    def _declare_output(self, info: ValueInfoProto, value: ir.Value, declared: TypeProto) -> None:
        """The checker demands a type and a rank. What is not inferred is written as `declared`."""
        self._declare(info, value.name, value)
        for axis in declared.tensor_type.shape.dim:  # The inputs may have other sizes by now.
            axis.Clear()
        lacks_rank = info.type.HasField("tensor_type") and value.shape is None
        if lacks_rank and declared.tensor_type.HasField("shape"):
            info.type.tensor_type.shape.CopyFrom(declared.tensor_type.shape)
        elif value in self._guessed and declared.WhichOneof("value"):
            info.type.CopyFrom(declared)

    def _write_nodes(self, proto: GraphProto, graph: ir.Graph, scope: FileNames) -> None:
        outputs = set(graph.outputs)
        node_names = ir.Names()
        for node in graph.nodes:
            for value in node.outputs:
                if value is None:
                    continue
                if value not in scope:
                    scope[value] = self._fresh(value.name)
                if value not in outputs and value not in self._guessed:
                    shown = (
                        evolve(value, type=ir.TensorType(value.dtype, None))
                        if _has_risky_shape(node)
                        else value
                    )
                    self._declare(proto.value_info.add(), scope[value], shown)
            written = proto.node.add(input=[self._name(v, scope) for v in self._operands(node)])
            if node.op.domain:
                written.domain = node.op.domain
            if not self._is_function:
                written.name = node_names.fresh(node.name)
                write_note(written, node.origin)
            if isinstance(node.op, ops.Opaque):
                self._write_opaque(written, cast("ir.Node[ops.Opaque]", node), scope)
            else:
                self._write_known(written, node, scope)

    def _write_known(self, proto: NodeProto, node: ir.Node, scope: FileNames) -> None:
        converted = self._target.convert(node)
        proto.op_type = converted.op_type
        for position, is_required in enumerate(converted.required):
            value = node.outputs[position] if position < len(node.outputs) else None
            if value is None and is_required:
                proto.output.append(self._fresh(f"{node.name}/unused"))
            else:
                proto.output.append(self._name(value, scope))
        if converted.attributes:
            proto.attribute.extend(converted.attributes)
        if isinstance(node.op, FunctionCall):
            function = self._function(node.op, node.inputs)
            function.attribute.extend(attribute.name for attribute in proto.attribute)
            proto.op_type = add_function(self.functions, function)
            return
        for name, body in node.op.bodies.items():
            captures = [self._name(v, scope) for v in node.inputs[len(own_inputs(node)) :]]
            attribute = proto.attribute.add(name=name, type=AttributeProto.GRAPH)
            self._write_body(attribute.g, body, captures)

    def _write_body(self, proto: GraphProto, body: ir.Graph, captures: Sequence[str]) -> None:
        own = len(body.inputs) - len(captures)
        scope = dict(zip(body.inputs[own:], captures, strict=True))
        for node in body.nodes:
            if isinstance(node.op, ops.InvalidBranch):
                outer = self._outer_names(node, node.op.graph.reads, scope)
                return proto.CopyFrom(self._raw(node.op.graph, outer))
        proto.name = body.name or "body"
        for value in body.inputs[:own]:
            scope[value] = self._fresh(value.name)
            self._declare(proto.input.add(), scope[value], value)
        self._write_nodes(proto, body, scope)
        copied = copied_outputs(body)
        for position, value in enumerate(body.outputs):
            name = self._name(value, scope)
            if position in copied:
                source, name = name, self._fresh(f"{name}/copy")
                proto.node.add(op_type="Identity", input=[source], output=[name])
            self._declare(proto.output.add(), name, value)
        return self._write_notes(proto, body, scope)

    def _function(self, call: FunctionCall, operands: Sequence[ir.Slot]) -> FunctionProto:
        inner, graph = GraphEncoder(self._target, self), GraphProto()
        input_name = ir.signature(type(call.callee)).input_name
        formals = [inner._names.fresh(input_name(k)) for k in range(len(operands))]
        inner._weight_names = {
            id(v.data): name
            for v, name in zip(operands, formals, strict=True)
            if v and v.data is not None
        }
        inner._write_body(graph, call.body, [formals[k] for k in call.positions])
        return function_proto(call, formals, graph, inner.weights, self._target.opsets)

    def _write_opaque(self, proto: NodeProto, node: ir.Node[ops.Opaque], scope: FileNames) -> None:
        op = node.op
        proto.op_type = op.op_type
        if op.overload:
            proto.overload = op.overload
        proto.output.extend(self._name(value, scope) for value in node.outputs)
        outer = self._outer_names(node, op.captured, scope)
        for name, value in op.attributes.items():
            kind = op.attributes.kind(name)
            if kind == "GRAPH":
                value = self._raw(value, outer)
            elif kind == "GRAPHS":
                value = [self._raw(graph, outer) for graph in value]
            proto.attribute.append(attribute_proto(name, kind, value))

    def _outer_names(self, node: ir.Node, reads: Sequence[str], scope: FileNames) -> dict[str, str]:
        """The new name of each outer value that a raw subgraph reads: the last operands."""
        values = node.inputs[len(node.inputs) - len(reads) :]
        return {old: self._name(value, scope) for old, value in zip(reads, values, strict=True)}

    def _raw(self, raw: RawGraph, outer: Mapping[str, str]) -> GraphProto:
        self.functions.update({each: FunctionProto.FromString(each) for each in raw.functions})
        graph = GraphProto.FromString(raw.serialized)
        _rename(graph, ChainMap(dict(outer)), self._names)
        return graph

    def _write_notes(self, proto: GraphProto, graph: ir.Graph, scope: FileNames) -> None:
        """Write the doc strings and metadata of `graph`, and of the values that it still has."""
        metadata = graph.metadata
        write_note(proto, metadata.graph)
        self.dropped |= metadata.dropped
        if not metadata.values:
            return
        names = {value.name: name for value, name in scope.items()}
        constants = [v for v in graph.constants if v.name in metadata.values]
        constants += (
            ir.Value(name, ir.TensorType(data.dtype, data.shape), data=data)
            for name, data in metadata.quantization_parameters.items()
        )
        declared = {info.name for info in (*proto.input, *proto.output)}
        for value in constants:
            name = names[value.name] = names.get(value.name) or self._name(value, scope)
            if value.name in metadata.values and name not in declared:
                declared.add(name)
                self._declare(proto.value_info.add(), name, value)
        notes = {names[name]: note for name, note in metadata.values.items() if name in names}
        for info in (*proto.input, *proto.output, *proto.value_info):
            if info.name in notes:
                write_value_note(info, notes[info.name])
        for name, note in notes.items():
            if note.quantization:
                entries = [{"key": k, "value": names.get(v, v)} for k, v in note.quantization]
                proto.quantization_annotation.add(
                    tensor_name=name, quant_parameter_tensor_names=entries
                )


def _rename(graph: GraphProto, outer: ChainMap[str, str], names: ir.Names) -> None:
    """Rename what a raw subgraph reads as `outer` says, and give what it defines unused names."""
    defined = [*given_names(graph), *(name for node in graph.node for name in node.output if name)]
    scope = outer.new_child({name: names.fresh(name) for name in dict.fromkeys(defined)})
    tensors = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    for values in (graph.input, graph.output, graph.value_info, tensors):
        for value in values:
            value.name = scope.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [scope.get(name, name) for name in node.input]
        node.output[:] = [scope.get(name, name) for name in node.output]
        for body in subgraphs(node):
            _rename(body, scope, names)


def _has_risky_shape(node: ir.Node) -> bool:
    """If its shape is declared, ONNX Runtime runs an L2 Normalizer in place and loses the signs."""
    return isinstance(node.op, ops.Normalizer) and node.op.norm == "L2"


def function_proto(
    call: FunctionCall,
    inputs: Sequence[str],
    body: GraphProto,
    constants: Mapping[str, ir.TensorData],
    opsets: Mapping[str, int],
) -> FunctionProto:
    """The function with the nodes of `body`. A function has no initializers, only Constants."""
    function = FunctionProto(name=call.op_type, domain=call.domain, input=inputs)
    function.output.extend(value.name for value in body.output)
    function.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())
    fields = {id(value): name for name, value in call.callee.attributes.items()}
    for name, data in constants.items():
        array = data.read() if isinstance(data, ir.ArrayData) else data
        if field := fields.get(id(data)) or fields.get(id(array)):  # The call holds it already.
            value = AttributeProto(name="value", type="TENSOR", ref_attr_name=field)
        else:
            value = attribute_proto("value", "TENSOR", data)
        function.node.add(op_type="Constant", output=[name], attribute=[value])
    function.node.extend(body.node)
    return function


def add_function(functions: dict[bytes, FunctionProto], function: FunctionProto) -> str:
    """Add `function` unless an equal one is there, and return the name to call."""
    key = function.SerializeToString()
    if key not in functions:
        taken = {other.name for other in functions.values() if other.domain == function.domain}
        function.name = next(name for name in function_names(function.name) if name not in taken)
        functions[key] = function
    return functions[key].name
