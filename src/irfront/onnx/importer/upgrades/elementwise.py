"""Old versions of the elementwise operators and casts."""

import numpy as np
from onnx import TensorProto

from irfront import ops
from irfront.errors import Error, UnknownNameError
from irfront.ir.builder import Builder
from irfront.ir.dtypes import FLOAT32, FLOAT64, INT64, INTEGERS
from irfront.ir.node import Value
from irfront.onnx.importer.upgrades.table import Call, upgrade
from irfront.symbolic.facts import is_equal

_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "Equal", "Less", "Greater", "And", "Or", "Xor")


@upgrade(*_BINARY, before=7)
def broadcast_from_axis(b: Builder, call: Call) -> Call:
    """The second operand's axes used to line up with the first one's from `axis` on."""
    first, second = call.inputs
    axis = call.attributes.get("axis")
    if call.attributes["broadcast"] and axis is not None and not _is_single(second):
        call = call.with_input(1, _aligned(b, second, axis, len(first.dims)))
    return call.without("broadcast", "axis")


@upgrade("PRelu", before=7)
def slope_for_each_channel(b: Builder, call: Call) -> Call:
    """A vector of slopes used to run along the channels, not along the last axis."""
    x, slope = call.inputs
    if _is_single(slope) or len(slope.dims) != 1 or len(x.dims) <= 2:
        return call
    return call.with_input(1, _aligned(b, slope, 1, len(x.dims)))


def _is_single(value: Value) -> bool:
    return value.shape is not None and all(is_equal(size, 1) for size in value.shape)


def _aligned(b: Builder, value: Value, axis: int, rank: int) -> Value:
    """`value` with trailing axes, so that it broadcasts to `rank` axes starting at `axis`."""
    own = len(value.dims)
    start = axis + rank if axis < 0 else axis
    if not 0 <= start <= rank - own:
        raise Error(f"{own} axes starting at axis {axis} do not fit into rank {rank}")
    added = range(own, rank - start)
    return b.emit(ops.Unsqueeze(), value, b.constant(added, INT64)) if added else value


@upgrade("Clip", before=11)
def bounds_as_inputs(b: Builder, call: Call) -> Call:
    largest = float(np.finfo(FLOAT32).max)
    for position, name, default in ((1, "min", -largest), (2, "max", largest)):
        bound = call.attributes.get(name, default)
        # The defaults are float32's limits: they clip its infinities, but bound no other type.
        if bound != default or (name in call.attributes and call.inputs[0].dtype == FLOAT32):
            with np.errstate(all="ignore"):
                value = b.constant(np.array(bound).astype(call.inputs[0].dtype))
            call = call.with_input(position, value)
    return call.without("min", "max")


@upgrade("Erf", before=13)
def erf_of_integers(b: Builder, call: Call) -> Call | Value:
    (x,) = call.inputs
    if x.dtype not in INTEGERS:
        return call
    return b.emit(ops.Cast(x.dtype), b.emit(ops.Erf(), b.emit(ops.Cast(FLOAT64), x)))


@upgrade("Cast", before=6)
def type_by_name(b: Builder, call: Call) -> Call:
    codes = dict(TensorProto.DataType.items())
    name = call.attributes["to"].upper()
    if name not in codes:
        raise UnknownNameError("element type", call.attributes["to"], codes)
    return call.with_attributes(to=codes[name])
