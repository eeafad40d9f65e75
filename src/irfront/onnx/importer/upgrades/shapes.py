"""Old versions of the operators that reshape, cut, join and index tensors."""

from attrs import evolve

from irfront import ops
from irfront.errors import Error
from irfront.ir.builder import Builder
from irfront.ir.dtypes import INT64
from irfront.ir.node import Value
from irfront.onnx.importer.upgrades.table import Call, moved_to_input, upgrade
from irfront.ops.type_rules.checks import normal_axis
from irfront.symbolic.facts import require_divisible

moved_to_input("Reshape", before=5, attribute="shape", position=1)
moved_to_input("Squeeze", "Unsqueeze", before=13, attribute="axes", position=1)
moved_to_input("Split", before=13, attribute="split", position=1)
moved_to_input("Slice", before=10, attribute="starts", position=1)
moved_to_input("Slice", before=10, attribute="ends", position=2)
moved_to_input("Slice", before=10, attribute="axes", position=3)
moved_to_input("Pad", before=2, attribute="paddings", position=1)
moved_to_input("Pad", before=11, attribute="pads", position=1)
moved_to_input("Pad", before=11, attribute="value", position=2, dtype=None)


@upgrade("Concat", before=4)
def concat_on_channels(b: Builder, call: Call) -> Call:
    return call.with_attributes(axis=call.attributes.get("axis", 1))


@upgrade("Split", before=2)
def split_by_floats(b: Builder, call: Call) -> Call:
    split = call.input(1)
    return call if split is None else call.with_input(1, _as_integers(b, split))


@upgrade("Split", before=18)
def split_evenly(b: Builder, call: Call) -> Call:
    """Without sizes, the parts had to be equal."""
    x, split = call.input(0), call.input(1)
    if x is None or (split is not None and split.shape != (0,)):
        return call
    require_equal_parts(x, call.attributes.get("axis", 0), call.outputs)
    return call.with_input(1, None).with_attributes(num_outputs=call.outputs)


def require_equal_parts(x: Value, axis: int, count: int) -> None:
    """Require that `x` splits evenly along `axis`."""
    if x.shape is not None:
        size = x.shape[normal_axis(axis, len(x.shape))]
        require_divisible(size, count, f"a size of {size} cannot be split into {count} equal parts")


@upgrade("Tile", before=6)
def tile_one_axis(b: Builder, call: Call) -> Call:
    x, tiles, axis = map(call.input, range(3))
    if x is None or tiles is None or axis is None:
        raise Error("it needs an input, a count and an axis")
    ones = b.constant([1] * len(x.dims), INT64)
    vector = b.constant([1], INT64)
    count, index = (b.emit(ops.Reshape(), _as_integers(b, v), vector) for v in (tiles, axis))
    return evolve(call, inputs=(x, b.emit(ops.ScatterElements(), ones, index, count)))


@upgrade("Scatter")
def scatter_elements(b: Builder, call: Call) -> Value:
    return b.emit(ops.ScatterElements(**call.attributes), *call.inputs)


def _as_integers(b: Builder, value: Value) -> Value:
    """Opset 1 gave counts the element type of the data."""
    return value if value.dtype == INT64 else b.emit(ops.Cast(to=INT64), value)
