"""Older versions of the operators that make, reshape, cut, join and index tensors."""

from typing import Any

import numpy as np
from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.onnx.opsets.table import (
    Call,
    downgrade,
    moved_to_input,
    new_for_new_types,
    new_operand,
    new_values,
    upgrade,
)
from irfront.onnx.protos.types import read_type
from irfront.ops.tensor.creation import LITERAL_DTYPES
from irfront.ops.type_rules.checks import normal_axis
from irfront.passes.rewriter.rules import formula


@upgrade("Constant")
def constant_as_value(b: ir.Builder, call: Call) -> ir.Value:
    if len(call.attributes) != 1:
        raise Error(f"it needs exactly one value attribute, not {len(call.attributes)}")
    ((name, value),) = call.attributes.items()
    return b.constant(value, LITERAL_DTYPES.get(name.removesuffix("s")))


@downgrade("Constant")
def _dense(call: Call, node: ir.Node[Any]) -> Call:
    if "sparse_value" not in call.attributes:
        return call
    return call.without("sparse_value").with_attributes(value=call.attributes["sparse_value"])


@upgrade("Optional")
def read_element_type(b: ir.Builder, call: Call) -> Call:
    if call.input(0) is not None or "type" not in call.attributes:
        return call.without("type")
    element = read_type(call.attributes["type"], lambda name, _: b.facts.fresh(name or "size"))
    return call.with_attributes(type=element)


new_for_new_types("Range", since=27, attribute="stash_type")


@downgrade("Shape", before=15)
def _whole_shape(call: Call, node: ir.Node[Any]) -> Call:
    shape = call.inputs[0].shape
    is_whole = shape is not None and node.outputs[0].shape == (len(shape),)
    return call.without("start", "end") if is_whole else call


@formula(ops.Shape)
def shape_then_slice(op: ops.Shape, x: ir.Term) -> ir.Term | None:
    """Shape has no `start` and `end` before opset 15."""
    return None if op == ops.Shape() else x.shape_term().slice(0, op.start, op.end)


moved_to_input("Squeeze", "Unsqueeze", before=13, attribute="axes", position=1)
moved_to_input("Slice", before=10, attribute="starts", position=1)
moved_to_input("Slice", before=10, attribute="ends", position=2)
moved_to_input("Slice", before=10, attribute="axes", position=3)

moved_to_input("Reshape", before=5, attribute="shape", position=1)


@downgrade("Reshape", before=14)
def _zero_copies(call: Call, node: ir.Node[Any]) -> Call:
    """`allowzero` changes nothing if each size that may be 0 is the one that it would copy."""
    old, new = call.inputs[0].shape or (), node.outputs[0].shape
    entries = call.inputs[1].known
    if not node.op.allowzero or new is None:
        return call
    harmless = all(
        (entries is not None and entries.flat[axis] != 0)
        or (axis < len(old) and symbolic.is_equal(size, old[axis]))
        or symbolic.is_at_most(1, size)
        for axis, size in enumerate(new)
    )
    return call.without("allowzero") if harmless else call


@formula(ops.Reshape)
def reshape_copying_zeros(op: ops.Reshape, x: ir.Term, shape: ir.Term) -> ir.Term | None:
    """Before opset 14 a 0 copies a size, so the input first gets an empty axis for it to copy."""
    (rank,) = shape.shape
    if not op.allowzero or not isinstance(rank, int):
        return None
    row = x.apply(ops.Reshape(), x.sizes([1] * rank + [-1]))
    extents = ir.concat([shape.cast(ir.BOOL).cast(shape.dtype), x.sizes([1])])
    return row.expand(extents).apply(ops.Reshape(), shape)


@upgrade("Concat", before=4)
def concat_on_channels(b: ir.Builder, call: Call) -> Call:
    return call.with_attributes(axis=call.attributes.get("axis", 1))


moved_to_input("Split", before=13, attribute="split", position=1)


@upgrade("Split", before=2)
def split_by_floats(b: ir.Builder, call: Call) -> Call:
    split = call.input(1)
    return call if split is None else call.with_input(1, _as_integers(b, split))


@upgrade("Split", before=18)
def split_evenly(b: ir.Builder, call: Call) -> Call:
    """Without sizes, the parts had to be equal."""
    x, split = call.input(0), call.input(1)
    if x is None or (split is not None and split.shape != (0,)):
        return call
    require_equal_parts(x, call.attributes.get("axis", 0), call.outputs)
    return call.with_input(1, None).with_attributes(num_outputs=call.outputs)


def require_equal_parts(x: ir.Value, axis: int, count: int) -> None:
    """Require that `x` splits evenly along `axis`."""
    if x.shape is not None:
        size = x.shape[normal_axis(axis, len(x.shape))]
        symbolic.require_divisible(
            size, count, f"a size of {size} cannot be split into {count} equal parts"
        )


@downgrade("Split", before=18)
def _equal_or_listed_parts(call: Call, node: ir.Node[Any]) -> Call:
    shape, parts = call.inputs[0].shape, node.op.num_outputs
    if parts is None or shape is None:
        return call
    size = shape[node.op.axis]
    call = evolve(call, outputs=parts)
    if symbolic.is_equal(size % parts, 0):
        return call.without("num_outputs")
    if not isinstance(size, int):
        return call
    ends = np.minimum(np.arange(parts + 1, dtype=ir.INT64) * -(-size // parts), size)
    return call.without("num_outputs").with_input(1, new_operand(node, "split", np.diff(ends)))


@formula(ops.Split)
def split_by_sizes(op: ops.Split, x: ir.Term, *_: ir.Term, outputs: int) -> list[ir.Term] | None:
    """Split has no `num_outputs`, which allows a shorter last part, before opset 18."""
    if op.num_outputs is None:
        return None
    size = x.shape[op.axis]
    part = symbolic.ceil_div(size, op.num_outputs)
    sizes = [
        symbolic.minimum(part, symbolic.maximum(size - part * k, 0)) for k in range(op.num_outputs)
    ]
    return x.apply_many(ops.Split(axis=op.axis), x.sizes(sizes), outputs=outputs)


moved_to_input("Pad", before=2, attribute="paddings", position=1)
moved_to_input("Pad", before=11, attribute="pads", position=1)
moved_to_input("Pad", before=11, attribute="value", position=2, dtype=None)
new_values("Pad", since=19, attribute="mode", values={"wrap"})


@formula(ops.Pad)
def pad_on_all_axes(
    op: ops.Pad, x: ir.Term, pads: ir.Term, fill: ir.Term | None = None, axes: ir.Term | None = None
) -> ir.Term | None:
    """Pad has no `axes` before opset 18."""
    if axes is None:
        return None
    return x.apply(op, spread(pads, axes, x.sizes([0] * 2 * x.rank), x.rank), fill)


def spread(entries: ir.Term, axes: ir.Term, whole: ir.Term, rank: int) -> ir.Term:
    """`whole`, which has one or two entries for each axis, with `entries` for those of `axes`."""
    is_paired = whole.shape != (rank,)
    if entries.known is not None and axes.known is not None and whole.known is not None:
        table = whole.known.reshape(-1, rank).copy()
        table[:, axes.known] = entries.known.reshape(len(table), -1)
        return whole.constant(table.ravel())
    positions = axes % rank
    positions = ir.concat([positions, positions + rank]) if is_paired else positions
    return whole.apply(ops.ScatterElements(), positions, entries)


@upgrade("Tile", before=6)
def tile_one_axis(b: ir.Builder, call: Call) -> Call:
    x, tiles, axis = map(call.input, range(3))
    if x is None or tiles is None or axis is None:
        raise Error("it needs an input, a count and an axis")
    ones = b.constant([1] * len(x.dims), ir.INT64)
    vector = b.constant([1], ir.INT64)
    count, index = (b.emit(ops.Reshape(), _as_integers(b, v), vector) for v in (tiles, axis))
    return evolve(call, inputs=(x, b.emit(ops.ScatterElements(), ones, index, count)))


@upgrade("Scatter")
def scatter_elements(b: ir.Builder, call: Call) -> ir.Value:
    return b.emit(ops.ScatterElements(**call.attributes), *call.inputs)


_SCATTERS = ("ScatterElements", "ScatterND")
new_values(*_SCATTERS, since=18, attribute="reduction", values={"max", "min"})
new_values(*_SCATTERS, since=29, attribute="reduction", values={"mean"})


def _as_integers(b: ir.Builder, value: ir.Value) -> ir.Value:
    """Opset 1 gave counts the element type of the data."""
    return value if value.dtype == ir.INT64 else b.emit(ops.Cast(to=ir.INT64), value)
