"""Builds If, Loop, Scan and SequenceMap, whose subgraphs become closed bodies."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve
from onnx import AttributeProto, GraphProto, ValueInfoProto

from irfront import ops
from irfront.errors import Error, quote
from irfront.ir.builder import Builder
from irfront.ir.data import read_only
from irfront.ir.dtypes import BOOL, INT64
from irfront.ir.graph import Graph
from irfront.ir.inference import Rejection
from irfront.ir.node import Slot, Value
from irfront.ir.types import SequenceType, TensorType, Type
from irfront.onnx.importer.nodes import attributes_of, check_inputs
from irfront.onnx.importer.opaque import raw_graph
from irfront.onnx.importer.sites import Site
from irfront.onnx.operators import Operator
from irfront.onnx.protos.attributes import kind_of
from irfront.ops.control.flow import slice_type
from irfront.ops.control.sequences import item_type
from irfront.ops.support.typing.operands import truth_of
from irfront.ops.support.typing.widening import Widening, capture, captures_among
from irfront.symbolic.facts import using


def emit_control(site: Site, operator: Operator) -> Sequence[Slot]:
    """Emit a node with subgraphs, and return its outputs."""
    node, scope = site.node, site.scope
    check_inputs(operator, node, site.inputs, site.name)
    attributes = attributes_of(operator, scope.place.operators.file, node, site.name)
    is_batched = operator.schema is not None and operator.schema.since_version == 8
    build = _batched_scan if is_batched else _BUILDERS[node.op_type]
    return build(_Closure(site), **attributes)


class _Closure:
    """The subgraphs of a node, with what they read from the scope around them."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.b = site.scope.b
        self._origin = self.b.origin
        self._reads = {
            proto.name: site.scope.read_by(proto.g)
            for proto in site.node.attribute
            if kind_of(proto) == AttributeProto.GRAPH
        }
        self.captures = captures_among(v for read in self._reads.values() for v in read.values())

    def open(self, name: str, parent: Builder | None = None) -> Builder:
        """A builder for a body."""
        body = Builder(name, parent=parent or self.b)
        body.origin = self._origin
        return body

    def body(
        self, graph: GraphProto, role: str, formals: Sequence[Type | Value], parent: Builder
    ) -> Graph:
        """`graph` with inputs of these types, or like these values, and then the captures."""
        b = self.open(graph.name or role, parent)
        read = self._reads[role]
        scope = self.site.scope.nested(b, f"{self.site.step}/{role}", graph, read)
        constants = scope.read_initializers(graph)
        for info, formal in zip(self.inputs_of(graph, len(formals)), formals, strict=True):
            name = scope.name_for(info.name or "unused")
            made = evolve(formal, name=name) if isinstance(formal, Value) else Value(name, formal)
            b.adopt_input(made)
            constants.pop(info.name, None)
            if info.name:
                scope.define(info.name, made)
        inner = capture(b, self.captures)
        scope.values.update({name: inner.get(value, value) for name, value in read.items()})
        for name, constant in constants.items():
            scope.define(name, constant)
        scope.add_nodes(graph.node)
        return b.finish([scope.output(info.name) for info in graph.output])

    def inputs_of(self, graph: GraphProto, count: int) -> Sequence[ValueInfoProto]:
        """The `count` inputs of a subgraph. Old files list its initializers among them."""
        inputs = graph.input[:]
        if len(inputs) != count:
            constants = {tensor.name for tensor in graph.initializer}
            inputs = [info for info in inputs if info.name not in constants]
        if len(inputs) != count:
            problem = f"must have {count} input(s), not {len(graph.input)}"
            raise self.site.error(f"its subgraph {quote(graph.name)} {problem}")
        return inputs

    def loop_body(
        self,
        graph: GraphProto,
        parent: Builder,
        carried: Sequence[Value],
        *,
        before: Sequence[Type | Value] = (),
        after: Sequence[Type] = (),
    ) -> Graph:
        """`graph` with types for the `carried` inputs that hold in every iteration."""
        job = self.site.scope.job
        marks = [(namer, namer.mark()) for namer in (job.value_names, job.node_names)]

        def build(types: Sequence[Type]) -> Graph:
            for namer, mark in marks:
                namer.release(mark)
            return self.body(graph, "body", [*before, *types, *after], parent)

        path = (*self.site.scope.place.path, self.site.step)
        seen = [*carried, *(Value("", type_) for type_ in after), *self.captures]
        return job.widenings.setdefault(path, Widening()).body(
            parent, seen, carried=len(carried), first_result=1 if before else 0, build=build
        )

    def invalid_branch(self, graph: GraphProto, role: str, error: Error, other: Graph) -> Graph:
        """A branch that stands for `graph`, which could not be typed."""
        b, read = self.open(graph.name or role), self._reads[role]
        inner = capture(b, self.captures)
        op = ops.InvalidBranch(
            graph=raw_graph(graph, read, self.site.scope.place.operators),
            error=str(error),
            types=tuple(value.type for value in other.outputs),
        )
        operands = [inner.get(value, value) for value in read.values()]
        return b.finish(b.emit_many(op, *operands, outputs=len(op.types)))

    def slice_types(self, inputs: Sequence[Value], axes: Sequence[int]) -> list[Type]:
        """The types of the slices that a Scan takes."""
        try:
            return [slice_type(x, axis) for x, axis in zip(inputs, axes, strict=True)]
        except Error as error:
            named = [("a scan input", x) for x in inputs]
            raise Rejection.of("Scan", self.site.name, str(error), named) from None


def _if(closure: _Closure, **branches: GraphProto) -> Sequence[Slot]:
    site = closure.site
    counts = [len(branches[role].output) for role in ("then_branch", "else_branch")]
    if counts[0] != counts[1]:
        raise site.error(f"its branches have {counts[0]} and {counts[1]} outputs")
    condition = site.inputs[0]
    with using(closure.b.facts):
        truth = truth_of(condition)
    bodies: dict[str, Graph] = {}
    errors: dict[str, Rejection] = {}
    for role, is_taken_if in (("then_branch", True), ("else_branch", False)):
        try:
            bodies[role] = closure.body(branches[role], role, (), closure.b)
        except Rejection as error:
            if errors or truth is is_taken_if:
                raise
            errors[role] = error
    for role, cause in errors.items():
        (other,) = bodies.values()
        bodies[role] = closure.invalid_branch(branches[role], role, cause, other)
    op = ops.If(bodies["then_branch"], bodies["else_branch"], captures=len(closure.captures))
    return site.emit(op, condition, *closure.captures)


def _loop(closure: _Closure, body: GraphProto) -> Sequence[Slot]:
    site = closure.site
    trip_count, condition, *_ = *site.inputs, None, None
    carried = _given(site.inputs[2:])
    # Both are scalars, unless the body asks for vectors of one element.
    counter, flag = (
        (1,) if len(info.type.tensor_type.shape.dim) == 1 else ()
        for info in closure.inputs_of(body, 2 + len(carried))[:2]
    )
    going = Value("", TensorType(BOOL, flag), known=read_only(np.full(flag, True)))
    typed = closure.loop_body(body, closure.b, carried, before=[TensorType(INT64, counter), going])
    op = ops.Loop(typed, captures=len(closure.captures))
    return site.emit(op, trip_count, condition, *carried, *closure.captures)


def _scan(closure: _Closure, **attributes: Any) -> Sequence[Slot]:
    operands = _given(closure.site.inputs)
    op = _scan_op(closure, closure.b, operands, attributes)
    return closure.site.emit(op, *operands, *closure.captures)


def _scan_op(
    closure: _Closure, parent: Builder, operands: Sequence[Value], attributes: Mapping[str, Any]
) -> ops.Scan:
    site, count = closure.site, _scan_input_count(closure.site, attributes, len(operands))
    axes = attributes.get("scan_input_axes") or (0,) * count
    if len(axes) != count:
        raise site.error(f"scan_input_axes must have {count} entries, not {len(axes)}")
    slices = closure.slice_types(operands[-count:], axes)
    body = closure.loop_body(attributes["body"], parent, operands[:-count], after=slices)
    return ops.Scan(**{**attributes, "body": body}, captures=len(closure.captures))


def _batched_scan(
    closure: _Closure, directions: tuple[int, ...] | None = None, **attributes: Any
) -> Sequence[Slot]:
    """Version 8 scans each row of a batch along its own length: a Scan within a Scan."""
    site = closure.site
    lengths, *operands = site.inputs[0], *_given(site.inputs[1:])
    first_input = len(operands) - _scan_input_count(site, attributes, len(operands))
    batched = [*operands, *filter(None, [lengths])]
    b = closure.open("row")
    types = closure.slice_types(batched, [0] * len(batched))
    rows = [b.input(b.names.fresh("row"), type_) for type_ in types]
    captures = capture(b, closure.captures).values()
    states, inputs = rows[:first_input], rows[first_input : len(operands)]
    used = inputs
    if lengths is not None:
        steps = b.emit(ops.Range(), b.constant(0, INT64), rows[-1], b.constant(1, INT64))
        used = [b.emit(ops.Gather(), x, steps) for x in inputs]
    op = _scan_op(closure, b, [*states, *used], {**attributes, "scan_input_directions": directions})
    results = list(b.emit_many(op, *states, *used, *captures, outputs=len(op.body.outputs)))
    if lengths is not None:
        results[first_input:] = [_padded(b, y, inputs[0]) for y in results[first_input:]]
    rowwise = ops.Scan(b.finish(results), len(batched), captures=len(closure.captures))
    return site.emit(rowwise, *batched, *closure.captures)


def _padded(b: Builder, y: Value, like: Value) -> Value:
    """`y`, filled up with zeros to the length of `like`."""
    zero, length = b.constant([0], INT64), b.emit(ops.Shape(end=1), like)
    longer = b.emit(ops.Pad(), y, b.emit(ops.Concat(axis=0), zero, length), None, zero)
    return b.emit(ops.Slice(), longer, zero, length, zero)


def _sequence_map(closure: _Closure, body: GraphProto) -> Sequence[Slot]:
    operands = _given(closure.site.inputs)
    with using(closure.b.facts):
        types = [
            item_type(v.type) if isinstance(v.type, SequenceType) else v.type for v in operands
        ]
    typed = closure.body(body, "body", types, closure.b)
    op = ops.SequenceMap(typed, captures=len(closure.captures))
    return closure.site.emit(op, *operands, *closure.captures)


def _scan_input_count(site: Site, attributes: Mapping[str, Any], operands: int) -> int:
    count: int = attributes["num_scan_inputs"]
    if not 1 <= count <= operands:
        raise site.error(f"num_scan_inputs must be from 1 to {operands}, not {count}")
    return count


def _given(inputs: Sequence[Slot]) -> tuple[Value, ...]:
    """Variadic inputs, of which only the last ones can be omitted."""
    return tuple(filter(None, inputs))


_BUILDERS: dict[str, Callable[..., Sequence[Slot]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
