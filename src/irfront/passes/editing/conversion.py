"""`convert_types`: a graph in other element types."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from attrs import evolve
from numpy.typing import DTypeLike

from irfront import ir, ops, symbolic
from irfront.errors import Error, quote
from irfront.ops.control.flow import WithBodies
from irfront.ops.opaque import guessed_values
from irfront.passes.editing.operands import (
    computes_sizes,
    converted_op,
    fixed_operands,
    is_fixed,
    operand_types,
    takes,
    typings,
    with_element_type,
)
from irfront.passes.editing.precision import (
    DoesNotFit,
    converted,
    leading_to_softmax,
    needing_precision,
)
from irfront.passes.lowering.keep import Keep, KeptOps
from irfront.passes.rewriter.replacement import derived_origin

_RULE = "convert_types"


@ir.collector_paused()
def convert_types(graph: ir.Graph, types: Mapping[Any, DTypeLike], *, keep: Keep = ()) -> ir.Graph:
    """The graph with each element type in `types` replaced, in its inputs and outputs too.

    Floats convert to floats, and int64 to int32 or back. Some nodes stay as they are, between
    Casts: those that `keep` describes (as for `lower`), those that ONNX allows no other type, and
    sums and normalizations that overflow in half precision. A constant that does not fit raises
    `Error`, unless it is a mask such as -3.4e38, which saturates.
    """
    ir.require_graphs(graph)
    if guessed := guessed_values(graph):
        name = quote(min(value.name for value in guessed))
        raise Error(f"the type of {name} is only a guess: declare the types of the opaque outputs")
    b = ir.Builder(graph.name)
    bodies = (body for node in graph.walk() for body in node.op.bodies.values())
    b.names.taken.update(graph, *bodies)
    b.node_names.taken.update(node.name for node in graph.walk())
    converter = _Converter(b, graph, _checked(types), KeptOps(keep, graph))
    results = converter.graph(graph, [converter.input(graph, value) for value in graph.inputs])
    result = _without_dead_nodes(b.finish(results, metadata=graph.metadata))
    folded = {name: origin for name, origin in converter.folded.items() if name not in result}
    return evolve(result, removed={**graph.removed, **folded})


def _without_dead_nodes(graph: ir.Graph) -> ir.Graph:
    return evolve(graph, nodes=tuple(ir.nodes_needed_for(graph.outputs, graph.nodes)))


def _checked(types: Mapping[Any, DTypeLike]) -> dict[ir.DType, ir.DType]:
    if not isinstance(types, Mapping):
        raise Error(f'types must be a dict such as {{"float32": "float16"}}, not {types!r}')
    pairs = {ir.as_dtype(old): ir.as_dtype(new) for old, new in types.items()}
    for old, new in pairs.items():
        if not ({old, new} <= ir.FLOATS or {old, new} <= ir.INDICES):
            raise Error(
                f"{ir.dtype_name(old)} cannot be converted to {ir.dtype_name(new)}: "
                "the types must both be floats of 16 bits or more, or int64 and int32"
            )
    return {old: new for old, new in pairs.items() if old != new}


class _Converter(ir.Inliner):
    """Gives each value its old or its new type, with a Cast for readers that need the other."""

    def __init__(
        self, b: ir.Builder, graph: ir.Graph, types: dict[ir.DType, ir.DType], kept: KeptOps
    ) -> None:
        super().__init__(b, {name: symbolic.Dim(name) for name in graph.symbols})
        self._types = types
        self._narrowed = {k: v for k, v in types.items() if v.itemsize == 2 < k.itemsize}
        self._kept = kept
        self._constants: dict[ir.Value, dict[ir.DType, ir.Value]] = {}
        self._masks: set[ir.Value] = set()
        self.folded: dict[str, ir.Origin] = {}
        """The values that have become constants."""

    def input(self, graph: ir.Graph, value: ir.Value) -> ir.Value:
        """The new input of the main graph for an old one."""
        dtype, default = self._target(value), graph.defaults.get(value.name)
        if default is not None:
            default = self.b.constant(self._data(default, dtype), name=default.name)
        return self.b.input(value.name, with_element_type(value.type, dtype), default=default)

    def graph(self, graph: ir.Graph, arguments: Sequence[ir.Value]) -> list[ir.Value]:
        self._casts: dict[tuple[ir.Value, ir.DType], ir.Value] = {}
        self._precise = needing_precision(graph, self._narrowed) if self._narrowed else set()
        self._masks |= leading_to_softmax(graph)
        results = dict(zip(graph.outputs, super().graph(graph, arguments), strict=True))
        finals = {old: self._output(old, new) for old, new in results.items()}
        return [finals[old] for old in graph.outputs]

    def body(self, body: ir.Graph, arguments: Sequence[ir.Value | ir.Type]) -> ir.Graph:
        return _without_dead_nodes(super().body(body, arguments))

    def node(self, node: ir.Node, operands: Sequence[ir.Slot]) -> Sequence[ir.Slot]:
        try:
            op, dtypes = self._plan(node)
            inputs = self._operands(node, operands, dtypes)
        except DoesNotFit as error:
            raise DoesNotFit(f"{error}; to leave it as it is, keep {node.label}") from None
        if self._is_left_alone(node) and op.bodies:
            # Its subgraphs stay as they are, but must follow the new symbols.
            op = ir.Inliner(self.b).op(op, inputs)
            names = [value.name if value else None for value in node.outputs]
            return self.b.emit_many(op, *inputs, outputs=names, name=node.name)
        return super().node(node if op is node.op else evolve(node, op=op, written=None), inputs)

    def _is_left_alone(self, node: ir.Node) -> bool:
        values = filter(None, (*node.inputs, *node.outputs))
        return node in self._kept or is_fixed(node) or any(map(self._has_no_new_type, values))

    def _has_no_new_type(self, value: ir.Value) -> bool:
        """ONNX has no sequences or optionals of bfloat16."""
        is_container = not isinstance(value.type, ir.TensorType)
        return is_container and self._types.get(ir.element_type(value.type)) == ir.BFLOAT16

    def _plan(self, node: ir.Node) -> tuple[ir.Op, Sequence[ir.DType | None]]:
        """The new op, and the element type in which it reads each operand: `None` for any."""
        old = operand_types(node)
        if self._is_left_alone(node):
            return node.op, old
        if node.op.input_role(0) is ir.InputRole.SHAPE:
            return node.op, [None] * len(old)
        if computes_sizes(node):
            return node.op, old
        types = self._types
        if node in self._precise or self._has_wide_parameters(node):
            types = {k: v for k, v in types.items() if k not in self._narrowed}
        wanted = [None if dtype is None else types.get(dtype, dtype) for dtype in old]
        if isinstance(node.op, WithBodies):
            own = len(node.op.own(wanted))
            counters = 2 if ir.is_a(node.op, ops.Loop) else 0
            return node.op, [*old[:counters], *wanted[counters:own], *[None] * node.op.captures]
        op = self._filled(node, types) or converted_op(node.op, types)
        if ir.is_a(op, ops.Cast) and node.inputs[0].data is None:
            return op, [None]
        for position in fixed_operands(node):
            wanted[position] = old[position]
        if op is node.op and wanted == old:
            return op, old
        options = ((each, dtypes) for each in (op, node.op) for dtypes in typings(node, wanted))
        return next((plan for plan in options if takes(plan[0], node, plan[1])), (node.op, old))

    def _has_wide_parameters(self, node: ir.Node) -> bool:
        """Whether a BatchNormalization has a parameter, such as a variance, that does not fit."""
        if not ir.is_a(node.op, ops.BatchNormalization):
            return False
        try:
            for value in node.inputs:
                if value.data is not None:
                    self._data(value, self._target(value))
        except DoesNotFit:
            return True
        return False

    def _filled(self, node: ir.Node[Any], types: Mapping[ir.DType, ir.DType]) -> ir.Op | None:
        if not ir.is_a(node.op, ops.ConstantOfShape) or node.outputs[0].dtype not in types:
            return None
        (y,), fill = node.outputs, cast(ir.TensorData, node.op.value)
        return evolve(
            node.op, value=converted(fill, types[y.dtype], y.name, masks=y in self._masks)
        )

    def _operands(
        self, node: ir.Node, operands: Sequence[ir.Slot], dtypes: Sequence[ir.DType | None]
    ) -> list[ir.Slot]:
        has_bounds = ir.is_a(node.op, ops.Clip, ops.Slice)
        return [
            new if new is None or dtype is None else self._as(old, new, dtype, has_bounds and k > 0)
            for k, (old, new, dtype) in enumerate(zip(node.inputs, operands, dtypes, strict=True))
        ]

    def _as(
        self, old: ir.Value, new: ir.Value, dtype: ir.DType, is_bound: bool = False
    ) -> ir.Value:
        """`new`, which stands for `old`, in the element type `dtype`."""
        if old.data is not None or (old.known is not None and new.dtype != dtype):
            return self._constant(old, dtype, is_bound)
        if with_element_type(new.type, dtype) == new.type:
            return new
        if not isinstance(new.type, ir.TensorType):
            raise Error(
                f"{quote(old.name)} is needed in two element types, but {new.type} cannot be cast: "
                "keep all the nodes that make or read it, or none"
            )
        if (new, dtype) not in self._casts:
            origin = self.b.origin
            self.b.origin = derived_origin(origin or ir.Origin(), _RULE)
            name = self.b.names.fresh(f"{old.name}_{ir.dtype_name(dtype)}")
            self._casts[new, dtype] = self.b.emit(ops.Cast(to=dtype), new, name=name)
            self.b.origin = origin
        return self._casts[new, dtype]

    def _constant(self, old: ir.Value, dtype: ir.DType, is_bound: bool) -> ir.Value:
        """A constant or a known value in the type `dtype`. Its first variant keeps the name."""
        variants = self._constants.setdefault(old, {})
        data = variants[dtype].data if dtype in variants and old.known is None else None
        data = data or self._data(old, dtype, is_bound)
        if dtype not in variants:
            if old.producer is not None:
                self.folded[old.name] = derived_origin(old.producer.origin, _RULE)
            suffixed = f"{old.name}_{ir.dtype_name(dtype)}"
            name = self.b.names.fresh(suffixed) if variants or old.data is None else old.name
            is_same = name == old.name and data is old.data
            variants[dtype] = old if is_same else self.b.constant(data, name=name)
        return variants[dtype]

    def _data(self, old: ir.Value, dtype: ir.DType, is_bound: bool = False) -> ir.TensorData:
        data = old.data or ir.ArrayData(old.known)  # type: ignore[arg-type]
        if dtype == data.dtype:
            return data
        return converted(data, dtype, old.name, is_bound=is_bound, masks=old in self._masks)

    def _output(self, old: ir.Value, new: ir.Value) -> ir.Value:
        """The result in its new type, under its old name."""
        if not isinstance(new.type, ir.TensorType):
            return new
        self.b.origin = old.producer.origin if old.producer else None
        result = self._as(old, new, self._target(old))
        if result.name == old.name or (new.producer is None and new.data is None):
            return result
        if new.data is None:
            self.b.rename(new, self.b.names.fresh(f"{old.name}_{ir.dtype_name(new.dtype)}"))
        return self.b.rename(result, old.name)

    def _target(self, value: ir.Value) -> ir.DType:
        dtype = ir.element_type(value.type)
        return dtype if self._has_no_new_type(value) else self._types.get(dtype, dtype)
