"""Emits a graph again in other element types."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, cast

import ml_dtypes
from attrs import evolve
from numpy.typing import DTypeLike

from irfront import ir, ops, symbolic
from irfront.errors import Error, quote
from irfront.ops.control.flow import WithBodies
from irfront.ops.opaque import guessed_values
from irfront.passes.conversion.constants import DoesNotFit, converted, fits, numbers_of, shrunk
from irfront.passes.conversion.operands import (
    computes_sizes,
    converted_op,
    fixed_operands,
    is_fixed,
    operand_types,
    takes,
    typings,
    with_element_type,
)
from irfront.passes.conversion.precision import Plan, Precision
from irfront.passes.lowering.keep import Keep, KeptOps
from irfront.passes.masks import is_masked, without_blind_queries
from irfront.passes.rewriter.remarks import Remark
from irfront.passes.rewriter.replacement import derived_origin

_RULE = "convert_types"
_KEPT = "`keep` asks for that"
_FIXED = "another type would change its meaning"
_Signature: TypeAlias = tuple[ir.Op, Sequence[ir.DType | None]]
"""A node's new op, and the element type in which it reads each operand: `None` for any."""


class Conversion:
    """One graph and its new types. It is analyzed once, and may be converted several times."""

    def __init__(
        self, graph: ir.Graph, types: Mapping[Any, DTypeLike], keep: Keep, convert_io: bool
    ) -> None:
        ir.require_graphs(graph)
        if guessed := guessed_values(graph):
            name = quote(min(value.name for value in guessed))
            raise Error(
                f"the type of {name} is only a guess: declare the types of the opaque outputs"
            )
        self.graph, self.types, self.convert_io = graph, _checked(types), convert_io
        floats = {old: new for old, new in self.types.items() if old in ir.FLOATS}
        self.narrowed = {old: new for old, new in floats.items() if new.itemsize <= old.itemsize}
        """The float types whose numbers the new type may not hold."""
        kept = KeptOps(keep, graph)
        self.kept = {node for node in graph.walk() if node in kept}
        self.fixed = {node for node in graph.walk() if is_fixed(node, self.types)}
        self.precision = Precision(graph, self.narrowed, convert_io)
        self.converted: dict[tuple[ir.Value, ir.DType, bool], ir.TensorData] = {}
        self.signatures: dict[tuple[ir.Node, bool], _Signature] = {}
        """Those of plain nodes, by whether the node is wide. A search asks for each many times."""

    def plan(self, further: Mapping[ir.Node, str], heavy: Iterable[ir.Node] = ()) -> Plan:
        """What stays wide, if the `further` nodes do so, and the weights of the `heavy` ones."""
        inner = (n for node in self.kept for body in node.op.bodies.values() for n in body.walk())
        kept = dict.fromkeys((*self.kept, *inner), _KEPT)
        return self.precision.plan({**further, **kept}, (*heavy, *kept))

    @ir.collector_paused()
    def apply(self, plan: Plan) -> tuple[ir.Graph, list[Remark]]:
        """The new graph, and a remark on each node that was converted or had to stay."""
        graph, b = self.graph, ir.Builder(self.graph.name)
        bodies = (body for node in graph.walk() for body in node.op.bodies.values())
        b.names.taken.update(graph, *bodies)
        b.node_names.taken.update(node.name for node in graph.walk())
        converter = _Converter(b, self, plan)
        results = converter.graph(graph, [converter.input(value) for value in graph.inputs])
        result = _without_dead_nodes(b.finish(results, metadata=graph.metadata))
        folded = {name: origin for name, origin in converter.folded.items() if name not in result}
        result = evolve(result, removed={**graph.removed, **folded})
        return result, list(converter.remarks.values())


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

    def __init__(self, b: ir.Builder, conversion: Conversion, plan: Plan) -> None:
        graph = conversion.graph
        super().__init__(b, {name: symbolic.Dim(name) for name in graph.symbols})
        self._conversion, self._wide, self._types = conversion, plan, conversion.types
        self._wide_types = {k: v for k, v in self._types.items() if k not in conversion.narrowed}
        self._constants: dict[ir.Value, dict[ir.DType, ir.Value]] = {}
        ports = () if conversion.convert_io else (*graph.inputs, *graph.outputs)
        self._fixed_elements = {ir.element_type(v.type) for v in ports if not _is_tensor(v)}
        self._result_types = list(map(self._port_type, graph.outputs))
        """The element types of the last results of the graph that is emitted next."""
        self._casts: dict[tuple[ir.Value, ir.DType], ir.Value] = {}
        self._ports: dict[ir.Value, ir.Value] = {}
        self.folded: dict[str, ir.Origin] = {}
        """The values that have become constants."""
        self.remarks: dict[ir.Node, Remark] = {}

    def input(self, value: ir.Value) -> ir.Value:
        """Adds the new input of the main graph for an old one, and returns what nodes read."""
        dtype, default = self._port_type(value), self._conversion.graph.defaults.get(value.name)
        if default is not None:
            default = self.b.constant(self._data(default, dtype), name=default.name)
        new = self.b.input(value.name, with_element_type(value.type, dtype), default=default)
        self._ports[value], penalties = new, self._conversion.precision.penalties
        if value not in penalties.inputs or dtype == value.dtype:
            return new
        # The caller's cast makes a huge mask infinite, and a row that it hides wholly NaN.
        self.b.origin = derived_origin(ir.Origin(), _RULE)
        fill = min(penalties.fill, float(ml_dtypes.finfo(value.dtype).max))
        bounds = (self.b.constant(sign * fill, value.dtype) for sign in (-1, 1))
        return self.b.emit(ops.Clip(), self._as(value, new, value.dtype), *bounds)

    def graph(self, graph: ir.Graph, arguments: Sequence[ir.Value]) -> list[ir.Value]:
        self._casts = {}
        conditions = [ir.BOOL] * (len(graph.outputs) - len(self._result_types))
        wanted = list(zip(graph.outputs, [*conditions, *self._result_types], strict=True))
        results = dict(zip(graph.outputs, super().graph(graph, arguments), strict=True))
        finals = {(old, d): self._output(old, results[old], d) for old, d in dict(wanted).items()}
        return [finals.get((old, d)) or self._as(old, results[old], d) for old, d in wanted]

    def body(self, body: ir.Graph, arguments: Sequence[ir.Value | ir.Type]) -> ir.Graph:
        return _without_dead_nodes(super().body(body, arguments))

    def node(self, node: ir.Node, operands: Sequence[ir.Slot]) -> Sequence[ir.Slot]:
        try:
            op, dtypes = self._signature(node)
            inputs = self._operands(node, operands, dtypes)
        except DoesNotFit as error:
            raise DoesNotFit(f"{error}; to leave it as it is, keep {node.label}") from None
        if self._is_left_alone(node) and op.bodies:
            # Its subgraphs stay as they are, but must follow the new symbols.
            op = ir.Inliner(self.b).op(op, inputs)
            names = [value.name if value else None for value in node.outputs]
            results: Sequence[ir.Slot] = self.b.emit_many(
                op, *inputs, outputs=names, name=node.name
            )
        else:
            if (k := self._wide.absorbed.get(node)) is not None and inputs[k].dtype == ir.FLOAT16:
                inputs[k] = self._without_masked(node, inputs, k)
            stand_ins = self._conversion.precision.flow.results.get(node, ())
            self._result_types = list(map(self._link_type, stand_ins))
            new = node if op is node.op else evolve(node, op=op, written=None)
            results = super().node(new, inputs)
        self._remark(node, (*inputs, *results))
        return results

    def _remark(self, node: ir.Node, values: Sequence[ir.Slot]) -> None:
        pairs = zip((*node.inputs, *node.outputs), values, strict=True)
        types = [(ir.element_type(a.type), ir.element_type(b.type)) for a, b in pairs if a and b]
        stays = [old for old, new in types if old == new and old in self._types]
        reason = _FIXED if node in self._conversion.fixed else self._wide.nodes.get(node, "")
        if reason and stays:
            self.remarks[node] = Remark(node, _RULE, False, reason)
        elif any(old != new for old, new in types):
            self.remarks[node] = Remark(node, _RULE, True)

    def _without_masked(self, node: ir.Node, inputs: Sequence[Any], position: int) -> ir.Value:
        """The scores at `position` with 0 where they are masked, or queries that give such scores.

        A huge mask absorbs them in a sum, which makes a wholly masked row uniform. A shrunk one
        does not.
        """
        origin, scores = self.b.origin, ir.Term(self.b, inputs[position])
        self.b.origin = derived_origin(origin or ir.Origin(), _RULE)
        if ir.is_a(node.op, ops.Attention):
            result = without_blind_queries(scores, ir.Term(self.b, inputs[3]))
        else:
            mask = inputs[1 - position]
            if (mask, ir.BOOL) not in self._casts:
                self._casts[mask, ir.BOOL] = is_masked(ir.Term(self.b, mask)).value
            result = ir.Term(self.b, self._casts[mask, ir.BOOL]).where(0, scores)
        self.b.origin = origin
        return result.value

    def _is_left_alone(self, node: ir.Node) -> bool:
        values = filter(None, (*node.inputs, *node.outputs))
        is_kept = node in self._conversion.kept or node in self._conversion.fixed
        return is_kept or any(map(self._has_no_new_type, values))

    def _has_no_new_type(self, value: ir.Value) -> bool:
        """ONNX has no sequences or optionals of bfloat16, and cannot cast one that is an input."""
        if _is_tensor(value):
            return False
        dtype = ir.element_type(value.type)
        is_fixed_port = dtype in self._fixed_elements and dtype in self._types
        return is_fixed_port or (dtype in self._types and self._types[dtype] == ir.BFLOAT16)

    def _signature(self, node: ir.Node) -> _Signature:
        known, key = self._conversion.signatures, (node, node in self._wide.nodes)
        if key not in known or node.op.bodies or ir.is_a(node.op, ops.ConstantOfShape):
            known[key] = self._new_signature(node)
        return known[key]

    def _new_signature(self, node: ir.Node) -> _Signature:
        old = operand_types(node)
        if self._is_left_alone(node):
            return node.op, old
        if node.op.input_role(0) is ir.InputRole.SHAPE:
            return node.op, [None] * len(old)
        if computes_sizes(node, self._types):
            return node.op, old
        if isinstance(node.op, WithBodies):
            return node.op, self._argument_types(node)
        types = self._wide_types if node in self._wide.nodes else self._types
        wanted = [None if dtype is None else types.get(dtype, dtype) for dtype in old]
        op = self._filled(node, types) or converted_op(node.op, types)
        if ir.is_a(op, ops.Cast) and node.inputs[0].data is None:
            return op, [None]
        for position in fixed_operands(node):
            wanted[position] = old[position]
        if op is node.op and wanted == old:
            return op, old
        options = ((each, dtypes) for each in (op, node.op) for dtypes in typings(node, wanted))
        return next((plan for plan in options if takes(plan[0], node, plan[1])), (node.op, old))

    def _argument_types(self, node: ir.Node[Any]) -> list[ir.DType | None]:
        """The element types in which the operands enter the subgraphs."""
        carried = self._conversion.precision.flow.carried[node]
        formals = next(iter(node.op.bodies.values())).inputs
        dtypes = operand_types(node)
        own = len(node.op.own(dtypes))
        for k in range(2 if ir.is_a(node.op, ops.If, ops.Loop) else 0, own):
            dtypes[k] = self._link_type(carried.get(k, formals[k]))
        return [*dtypes[:own], *[None] * node.op.captures]

    def _filled(self, node: ir.Node[Any], types: Mapping[ir.DType, ir.DType]) -> ir.Op | None:
        if not ir.is_a(node.op, ops.ConstantOfShape) or node.outputs[0].dtype not in types:
            return None
        return evolve(node.op, value=self._data(node.outputs[0], types[node.outputs[0].dtype]))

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
        if self._is_stored_narrow(old, dtype):
            new = self._constant(old, self._types[dtype], is_bound)
        elif old.data is not None or (old.known is not None and new.dtype != dtype):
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

    def _is_stored_narrow(self, old: ir.Value, dtype: ir.DType) -> bool:
        """Whether `old` is a weight that a wide node reads through a Cast."""
        if old.data is None or old not in self._wide.narrow_weights or dtype != old.dtype:
            return False
        return dtype in self._conversion.narrowed and fits(old.data, self._types[dtype])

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
        data = cast(ir.TensorData, numbers_of(old))
        if dtype == data.dtype:
            return data
        if old in self._wide.masks:
            return shrunk(data, dtype)
        cache, key = self._conversion.converted, (old, dtype, is_bound)
        if key not in cache:
            cache[key] = converted(data, dtype, old.name, is_bound=is_bound)
        return cache[key]

    def _output(self, old: ir.Value, new: ir.Value, dtype: ir.DType) -> ir.Value:
        """The result in the type `dtype`, under its old name."""
        new = self._ports.get(old, new)
        if not isinstance(new.type, ir.TensorType):
            return new
        self.b.origin = old.producer.origin if old.producer else None
        result = self._as(old, new, dtype)
        if result.name == old.name or (new.producer is None and new.data is None):
            return result
        if new.data is None:
            self.b.rename(new, self.b.names.fresh(f"{old.name}_{ir.dtype_name(new.dtype)}"))
        return self.b.rename(result, old.name)

    def _port_type(self, value: ir.Value) -> ir.DType:
        """The element type of an input or output of the main graph."""
        conversion = self._conversion
        types = self._wide_types if value in conversion.precision.wide_ports else self._types
        return self._target(value, types if conversion.convert_io else {})

    def _link_type(self, value: ir.Value) -> ir.DType:
        """The element type of an input or a result of a subgraph."""
        return self._target(value, self._wide_types if value in self._wide.values else self._types)

    def _target(self, value: ir.Value, types: Mapping[ir.DType, ir.DType]) -> ir.DType:
        dtype = ir.element_type(value.type)
        return dtype if self._has_no_new_type(value) else types.get(dtype, dtype)


def _is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType)
