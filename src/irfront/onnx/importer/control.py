"""Builds If, Loop, Scan and SequenceMap, whose subgraphs become closed bodies."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve
from onnx import AttributeProto, GraphProto, ValueInfoProto

from irfront import ir, ops, symbolic
from irfront.errors import Error, quote
from irfront.onnx.guards import without_guards
from irfront.onnx.importer.context import NodeContext
from irfront.onnx.importer.nodes import attributes_of, check_inputs
from irfront.onnx.importer.opaque import raw_graph
from irfront.onnx.operators import Operator
from irfront.onnx.protos.attributes import kind_of
from irfront.onnx.protos.metadata import with_graph_notes
from irfront.onnx.protos.strings import as_text
from irfront.ops.control.flow import slice_type
from irfront.ops.control.sequences import item_type
from irfront.ops.type_rules.operands import truth_of
from irfront.ops.type_rules.widening import Widening, capture, captures_among


def emit_control(node: NodeContext, operator: Operator) -> Sequence[ir.Slot]:
    """Emit a node with subgraphs, and return its outputs."""
    check_inputs(node, operator)
    attributes = attributes_of(node, operator)
    is_batched = operator.schema is not None and operator.schema.since_version == 8
    build = _batched_scan if is_batched else _BUILDERS[node.proto.op_type]
    return build(_Subgraphs(node), **attributes)


class _Subgraphs:
    """The subgraphs of a node, with what they read from the scope around them."""

    def __init__(self, node: NodeContext) -> None:
        self.node = node
        self.b = node.scope.b
        self._origin = self.b.origin
        self._reads = {
            proto.name: node.scope.read_by(proto.g)
            for proto in node.proto.attribute
            if kind_of(proto) == AttributeProto.GRAPH
        }
        self.captures = captures_among(v for read in self._reads.values() for v in read.values())

    def open(self, name: str, parent: ir.Builder | None = None) -> ir.Builder:
        """A builder for a body."""
        body = ir.Builder(name, parent=parent or self.b)
        body.origin = self._origin
        return body

    def body(
        self,
        graph: GraphProto,
        role: str,
        formals: Sequence[ir.Type | ir.Value],
        parent: ir.Builder,
    ) -> ir.Graph:
        """`graph` with inputs of these types, or like these values, and then the captures."""
        b = self.open(as_text(graph.name) or role, parent)
        read = self._reads[role]
        *around, step = self.node.path
        path = (*around, f"{step}/{role}")
        scope = evolve(self.node.scope, b=b, proto=graph, outer=read, path=path)
        constants = scope.read_initializers(graph)
        for info, formal in zip(self.inputs_of(graph, len(formals)), formals, strict=True):
            own = as_text(info.name)
            name = scope.name_for(own or "unused")
            made = (
                evolve(formal, name=name)
                if isinstance(formal, ir.Value)
                else ir.Value(name, formal)
            )
            b.adopt_input(made)
            constants.pop(own, None)
            if own:
                scope.define(own, made)
        inner = capture(b, self.captures)
        scope.values.update({name: inner.get(value, value) for name, value in read.items()})
        for name, constant in constants.items():
            scope.define(name, constant)
        scope.emit_nodes(graph.node)
        metadata = with_graph_notes(ir.Metadata(), graph, scope.values)
        return without_guards(b.finish(scope.outputs_of(graph), metadata=metadata))

    def inputs_of(self, graph: GraphProto, count: int) -> Sequence[ValueInfoProto]:
        """The `count` inputs of a subgraph. Old files list its initializers among them."""
        inputs = graph.input[:]
        if len(inputs) != count:
            constants = {tensor.name for tensor in graph.initializer}
            inputs = [info for info in inputs if info.name not in constants]
        if len(inputs) != count:
            problem = f"must have {count} input(s), not {len(graph.input)}"
            raise self.node.error(f"its subgraph {quote(as_text(graph.name))} {problem}")
        return inputs

    def loop_body(
        self,
        graph: GraphProto,
        parent: ir.Builder,
        carried: Sequence[ir.Value],
        *,
        before: Sequence[ir.Type | ir.Value] = (),
        after: Sequence[ir.Type] = (),
    ) -> ir.Graph:
        """`graph` with types for the `carried` inputs that hold in every iteration."""
        model = self.node.scope.model
        marks = [(names, names.mark()) for names in (model.value_names, model.node_names)]

        def build(types: Sequence[ir.Type]) -> ir.Graph:
            for names, mark in marks:
                names.release(mark)
            return self.body(graph, "body", [*before, *types, *after], parent)

        seen = [*carried, *(ir.Value("", type_) for type_ in after), *self.captures]
        return model.widenings.setdefault(self.node.path, Widening()).body(
            parent, seen, carried=len(carried), first_result=1 if before else 0, build=build
        )

    def invalid_branch(
        self, graph: GraphProto, role: str, error: Error, other: ir.Graph
    ) -> ir.Graph:
        """A branch that stands for `graph`, which could not be typed."""
        b, read = self.open(as_text(graph.name) or role), self._reads[role]
        inner = capture(b, self.captures)
        op = ops.InvalidBranch(
            graph=raw_graph(graph, read, self.node.scope.operators),
            error=str(error),
            types=tuple(value.type for value in other.outputs),
        )
        operands = [inner.get(value, value) for value in read.values()]
        return b.finish(b.emit_many(op, *operands, outputs=len(op.types)))

    def slice_types(self, inputs: Sequence[ir.Value], axes: Sequence[int]) -> list[ir.Type]:
        """The types of the slices that a Scan takes."""
        try:
            return [slice_type(x, axis) for x, axis in zip(inputs, axes, strict=True)]
        except Error as error:
            named = [("a scan input", x) for x in inputs]
            raise ir.Rejection.of("Scan", self.node.name, str(error), named) from None


def _if(subgraphs: _Subgraphs, **branches: GraphProto) -> Sequence[ir.Slot]:
    node = subgraphs.node
    counts = [len(branches[role].output) for role in ("then_branch", "else_branch")]
    if counts[0] != counts[1]:
        raise node.error(f"its branches have {counts[0]} and {counts[1]} outputs")
    condition = node.inputs[0]
    with symbolic.using(subgraphs.b.facts):
        truth = truth_of(condition)
    bodies: dict[str, ir.Graph] = {}
    errors: dict[str, ir.Rejection] = {}
    for role, is_taken_if in (("then_branch", True), ("else_branch", False)):
        try:
            bodies[role] = subgraphs.body(branches[role], role, (), subgraphs.b)
        except ir.Rejection as error:
            if errors or truth is is_taken_if:
                raise
            errors[role] = error
    for role, cause in errors.items():
        (other,) = bodies.values()
        bodies[role] = subgraphs.invalid_branch(branches[role], role, cause, other)
    op = ops.If(bodies["then_branch"], bodies["else_branch"], captures=len(subgraphs.captures))
    return node.emit(op, condition, *subgraphs.captures)


def _loop(subgraphs: _Subgraphs, body: GraphProto) -> Sequence[ir.Slot]:
    node = subgraphs.node
    trip_count, condition, *_ = *node.inputs, None, None
    carried = _given(node.inputs[2:])
    # Both are scalars, unless the body asks for vectors of one element.
    counter, flag = (
        (1,) if len(info.type.tensor_type.shape.dim) == 1 else ()
        for info in subgraphs.inputs_of(body, 2 + len(carried))[:2]
    )
    going = ir.Value("", ir.TensorType(ir.BOOL, flag), known=ir.read_only(np.full(flag, True)))
    typed = subgraphs.loop_body(
        body, subgraphs.b, carried, before=[ir.TensorType(ir.INT64, counter), going]
    )
    op = ops.Loop(typed, captures=len(subgraphs.captures))
    return node.emit(op, trip_count, condition, *carried, *subgraphs.captures)


def _scan(subgraphs: _Subgraphs, **attributes: Any) -> Sequence[ir.Slot]:
    operands = _given(subgraphs.node.inputs)
    op = _scan_op(subgraphs, subgraphs.b, operands, attributes)
    return subgraphs.node.emit(op, *operands, *subgraphs.captures)


def _scan_op(
    subgraphs: _Subgraphs,
    parent: ir.Builder,
    operands: Sequence[ir.Value],
    attributes: Mapping[str, Any],
) -> ops.Scan:
    node, count = subgraphs.node, _scan_input_count(subgraphs.node, attributes, len(operands))
    axes = attributes.get("scan_input_axes") or (0,) * count
    if len(axes) != count:
        raise node.error(f"scan_input_axes must have {count} entries, not {len(axes)}")
    slices = subgraphs.slice_types(operands[-count:], axes)
    body = subgraphs.loop_body(attributes["body"], parent, operands[:-count], after=slices)
    return ops.Scan(**{**attributes, "body": body}, captures=len(subgraphs.captures))


def _batched_scan(
    subgraphs: _Subgraphs, directions: tuple[int, ...] | None = None, **attributes: Any
) -> Sequence[ir.Slot]:
    """Version 8 scans each row of a batch along its own length: a Scan within a Scan."""
    node = subgraphs.node
    lengths, *operands = node.inputs[0], *_given(node.inputs[1:])
    first_input = len(operands) - _scan_input_count(node, attributes, len(operands))
    batched = [*operands, *filter(None, [lengths])]
    b = subgraphs.open("row")
    types = subgraphs.slice_types(batched, [0] * len(batched))
    rows = [b.input(b.names.fresh("row"), type_) for type_ in types]
    captures = capture(b, subgraphs.captures).values()
    states, inputs = rows[:first_input], rows[first_input : len(operands)]
    used = inputs
    if lengths is not None:
        steps = b.emit(ops.Range(), b.constant(0, ir.INT64), rows[-1], b.constant(1, ir.INT64))
        used = [b.emit(ops.Gather(), x, steps) for x in inputs]
    op = _scan_op(
        subgraphs, b, [*states, *used], {**attributes, "scan_input_directions": directions}
    )
    results = list(b.emit_many(op, *states, *used, *captures, outputs=len(op.body.outputs)))
    if lengths is not None:
        results[first_input:] = [_padded(b, y, inputs[0]) for y in results[first_input:]]
    rowwise = ops.Scan(b.finish(results), len(batched), captures=len(subgraphs.captures))
    return node.emit(rowwise, *batched, *subgraphs.captures)


def _padded(b: ir.Builder, y: ir.Value, like: ir.Value) -> ir.Value:
    """`y`, filled up with zeros to the length of `like`."""
    zero, length = b.constant([0], ir.INT64), b.emit(ops.Shape(end=1), like)
    longer = b.emit(ops.Pad(), y, b.emit(ops.Concat(axis=0), zero, length), None, zero)
    return b.emit(ops.Slice(), longer, zero, length, zero)


def _sequence_map(subgraphs: _Subgraphs, body: GraphProto) -> Sequence[ir.Slot]:
    operands = _given(subgraphs.node.inputs)
    with symbolic.using(subgraphs.b.facts):
        types = [
            item_type(v.type) if isinstance(v.type, ir.SequenceType) else v.type for v in operands
        ]
    typed = subgraphs.body(body, "body", types, subgraphs.b)
    op = ops.SequenceMap(typed, captures=len(subgraphs.captures))
    return subgraphs.node.emit(op, *operands, *subgraphs.captures)


def _scan_input_count(node: NodeContext, attributes: Mapping[str, Any], operands: int) -> int:
    count: int = attributes["num_scan_inputs"]
    if not 1 <= count <= operands:
        raise node.error(f"num_scan_inputs must be from 1 to {operands}, not {count}")
    return count


def _given(inputs: Sequence[ir.Slot]) -> tuple[ir.Value, ...]:
    """Variadic inputs, of which only the last ones can be omitted."""
    return tuple(filter(None, inputs))


_BUILDERS: dict[str, Callable[..., Sequence[ir.Slot]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
