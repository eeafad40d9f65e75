"""Inputs and outputs in another form, as `convert_io` makes them, and the record of that form."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias, TypeVar

from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.ops.accelerator import ChannelsLast
from irfront.passes.editing.renaming import Copier

Conversion: TypeAlias = Callable[[ir.Term], ir.Term]

_Size = TypeVar("_Size")
_CHANNEL = "DATA_CHANNEL"


def with_interface(
    graph: ir.Graph,
    inputs: Mapping[str, tuple[ir.Type, Conversion]],
    outputs: Mapping[str, Conversion],
    inner_names: Mapping[str, str] = {},
) -> ir.Graph:
    """`graph` between conversions. Its inputs and outputs keep their names.

    `inputs` has each new type and the way to the old value; `outputs` has the way to the new one.
    """
    if not (inputs or outputs):
        return graph
    b = ir.Builder(graph.name)
    b.names.taken.update(graph, *(body for n in graph.walk() for body in n.op.bodies.values()))
    b.node_names.taken.update(node.name for node in graph.walk())
    names = {name: inner_names.get(name) or b.names.fresh(name) for name in outputs}
    inner, arguments = Copier(names, {}).graph(graph), []
    for value in inner.inputs:
        type_, convert = inputs.get(value.name, (value.type, lambda x: x))
        new = b.input(value.name, type_, default=inner.defaults.get(value.name))
        arguments.append(convert(ir.Term(b, new)).value)
    inliner = ir.Inliner(b, {name: symbolic.Dim(name) for name in graph.symbols})
    results = dict(zip(graph.outputs, inliner.graph(inner, arguments), strict=True))
    converted = {old: ir.Term(b, new) for old, new in results.items() if old.name in outputs}
    for old, term in converted.items():
        new = outputs[old.name](term).value
        if new.producer is None or new in results.values():
            new = b.emit(ops.Identity(), new)
        results[old] = b.rename(new, old.name)
    result = b.finish([results[old] for old in graph.outputs], metadata=graph.metadata)
    nodes = tuple(ir.nodes_needed_for(result.outputs, result.nodes))
    return evolve(result, nodes=nodes, removed=graph.removed)


def convertible(graph: ir.Graph) -> tuple[list[ir.Value], list[ir.Value]]:
    """The inputs and the outputs that `with_interface` can convert."""
    fed = [v for v in graph.inputs if v.name not in graph.defaults and v not in graph.outputs]
    inputs, outputs = (
        [value for value in values if isinstance(value.type, ir.TensorType)]
        for values in (fed, [v for v in graph.outputs if v.producer])
    )
    return inputs, outputs


def quantizing(
    cls: type[ops.QuantizeLinear | ops.DequantizeLinear], scale: ir.Array, zero_point: ir.Array
) -> Conversion:
    """QuantizeLinear or DequantizeLinear, for arrays that broadcast to the tensor."""

    def convert(x: ir.Term) -> ir.Term:
        operands = (x.constant(a.ravel() if a.ndim else a, a.dtype) for a in (scale, zero_point))
        if not scale.ndim:
            return x.apply(cls(), *operands)
        return x.apply(cls(axis=scale.shape.index(scale.size)), *operands)

    return convert


def with_scales(graph: ir.Graph, scales: Mapping[str, tuple[ir.Array, ir.Array]]) -> ir.Graph:
    """`graph` with the scale and zero point of these values in its quantization annotations."""
    notes, arrays = dict(graph.metadata.values), dict(graph.metadata.quantization_parameters)
    names = ir.Names([*graph, *arrays])
    for name, pair in scales.items():
        entries = [
            (key, names.fresh(f"{name}_{key.lower().removesuffix('_tensor')}"))
            for key in ir.Note.SCALE_KEYS
        ]
        arrays |= {new: ir.ArrayData.copy_of(a) for (_, new), a in zip(entries, pair, strict=True)}
        notes[name] = evolve(notes.get(name, ir.Note()), quantization=tuple(entries))
    used = {name for note in notes.values() for _, name in note.quantization}
    arrays = {name: data for name, data in arrays.items() if name in used}
    metadata = evolve(graph.metadata, values=notes, quantization_parameters=arrays)
    return evolve(graph, metadata=metadata)


def with_channels_moved(
    graph: ir.Graph, inputs: list[ir.Value], outputs: list[ir.Value], *, last: bool
) -> ir.Graph:
    """`graph` with the channels of these inputs and outputs last, or else back at axis 1."""
    source, target = (1, -1) if last else (-1, 1)
    forth = partial(ir.Term.move_axis, source=source, destination=target)
    back = partial(ir.Term.move_axis, source=target, destination=source)
    notes, scales = dict(graph.metadata.values), {}
    for value in (*inputs, *outputs):
        axes = ("DATA_BATCH", *["DATA_FEATURE"] * (len(value.dims) - 2), _CHANNEL) if last else ()
        notes[value.name] = evolve(notes.get(value.name, ir.Note()), axis_denotations=axes)
        pair = graph.metadata.scale_and_zero_point(value.name)
        if pair and all(array.ndim == len(value.dims) for array in pair):
            scale, zero_point = (a.reshape(_moved(a.shape, last=last)) for a in pair)
            scales[value.name] = scale, zero_point
    types = {v.name: (ir.TensorType(v.dtype, _moved(v.dims, last=last)), back) for v in inputs}
    moved = with_interface(graph, types, {value.name: forth for value in outputs})
    return with_scales(evolve(moved, metadata=evolve(moved.metadata, values=notes)), scales)


def with_interface_of(before: ir.Graph, after: ir.Graph) -> ir.Graph:
    """`after` with the inputs and outputs of `before`, if its records say how they differ."""
    try:
        return _restored(before, after)
    except Error:  # The records do not fit the tensors.
        return after


def _restored(before: ir.Graph, after: ir.Graph) -> ir.Graph:
    old = {
        v.name: v for v in (*before.inputs, *before.outputs) if isinstance(v.type, ir.TensorType)
    }

    def is_moved(value: ir.Value) -> bool:
        if not _has_channels_last(after, value.name) or _has_channels_last(before, value.name):
            return False
        if len(shape := old[value.name].shape or ()) < 3 or len(value.shape or ()) != len(shape):
            return False
        return shape != value.shape or any(ir.is_a(n.op, ChannelsLast) for n in after.walk())

    inputs, outputs = ([v for v in each if v.name in old] for each in convertible(after))
    if any(map(is_moved, inputs + outputs)):
        moved_inputs, moved_outputs = (list(filter(is_moved, each)) for each in (inputs, outputs))
        after = with_channels_moved(after, moved_inputs, moved_outputs, last=False)
    scales = {
        value.name: pair
        for value in inputs + outputs
        if value.dtype in ir.INTEGERS and old[value.name].dtype in ir.FLOATS
        if (pair := after.metadata.scale_and_zero_point(value.name))
    }
    encoders, decoders, names = {}, {}, dict[str, str]()
    for name in (value.name for value in inputs if value.name in scales):
        type_ = ir.TensorType(old[name].dtype, after[name].shape)
        encoders[name] = type_, quantizing(ops.QuantizeLinear, *scales[name])
    for name in (value.name for value in outputs if value.name in scales):
        decoders[name] = quantizing(ops.DequantizeLinear, *scales[name])
        # The codes get their old name back, by which they are matched.
        node = old[name].producer
        for each in node.op.quantized_operands(node) if node else ():
            codes = each.codes.name
            if each.codes.shape == after[name].shape and codes not in (*after, *names.values()):
                names[name] = codes
    return with_interface(after, encoders, decoders, names)


def _moved(shape: tuple[_Size, ...], *, last: bool) -> tuple[_Size, ...]:
    return (shape[0], *shape[2:], shape[1]) if last else (shape[0], shape[-1], *shape[1:-1])


def _has_channels_last(graph: ir.Graph, name: str) -> bool:
    return graph.metadata.values.get(name, ir.Note()).axis_denotations[-1:] == (_CHANNEL,)
