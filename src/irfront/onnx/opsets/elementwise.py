"""Older versions of the elementwise operators, the casts and the quantizers."""

from typing import Any

import numpy as np
from onnx import TensorProto

from irfront import ir, ops, symbolic
from irfront.errors import Error, NotApplicable, UnknownNameError
from irfront.onnx.opsets.table import (
    Call,
    downgrade,
    new_for_new_types,
    new_operand,
    upgrade,
)
from irfront.passes.rewriter.rules import formula

_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "Equal", "Less", "Greater", "And", "Or", "Xor")


@upgrade(*_BINARY, before=7)
def broadcast_from_axis(b: ir.Builder, call: Call) -> Call:
    """The second operand's axes used to line up with the first one's from `axis` on."""
    first, second = call.inputs
    axis = call.attributes.get("axis")
    if call.attributes["broadcast"] and axis is not None and not _is_single(second):
        call = call.with_input(1, _aligned(b, second, axis, len(first.dims)))
    return call.without("broadcast", "axis")


@upgrade("PRelu", before=7)
def slope_for_each_channel(b: ir.Builder, call: Call) -> Call:
    """A vector of slopes used to run along the channels, not along the last axis."""
    x, slope = call.inputs
    if _is_single(slope) or len(slope.dims) != 1 or len(x.dims) <= 2:
        return call
    return call.with_input(1, _aligned(b, slope, 1, len(x.dims)))


def _is_single(value: ir.Value) -> bool:
    return value.shape is not None and all(symbolic.is_equal(size, 1) for size in value.shape)


def _aligned(b: ir.Builder, value: ir.Value, axis: int, rank: int) -> ir.Value:
    """`value` with trailing axes, so that it broadcasts to `rank` axes starting at `axis`."""
    own = len(value.dims)
    start = axis + rank if axis < 0 else axis
    if not 0 <= start <= rank - own:
        raise Error(f"{own} axes starting at axis {axis} do not fit into rank {rank}")
    added = range(own, rank - start)
    return b.emit(ops.Unsqueeze(), value, b.constant(added, ir.INT64)) if added else value


@upgrade("Clip", before=11)
def bounds_as_inputs(b: ir.Builder, call: Call) -> Call:
    largest = float(np.finfo(ir.FLOAT32).max)
    for position, name, default in ((1, "min", -largest), (2, "max", largest)):
        bound = call.attributes.get(name, default)
        # The defaults are float32's limits: they clip its infinities, but bound no other type.
        if bound != default or (name in call.attributes and call.inputs[0].dtype == ir.FLOAT32):
            with np.errstate(all="ignore"):
                value = b.constant(np.array(bound).astype(call.inputs[0].dtype))
            call = call.with_input(position, value)
    return call.without("min", "max")


@upgrade("Erf", before=13)
def erf_of_integers(b: ir.Builder, call: Call) -> Call | ir.Value:
    (x,) = call.inputs
    if x.dtype not in ir.INTEGERS:
        return call
    return b.emit(ops.Cast(x.dtype), b.emit(ops.Erf(), b.emit(ops.Cast(ir.FLOAT64), x)))


@upgrade("Cast", before=6)
def type_by_name(b: ir.Builder, call: Call) -> Call:
    codes = dict(TensorProto.DataType.items())
    name = call.attributes["to"].upper()
    if name not in codes:
        raise UnknownNameError("element type", call.attributes["to"], codes)
    return call.with_attributes(to=codes[name])


new_for_new_types("Cast", "CastLike", "QuantizeLinear", since=19, attribute="saturate")
new_for_new_types("Cast", "CastLike", since=24, attribute="round_mode")


@downgrade("Mod", before=28)
def _floored_integers_only(call: Call, node: ir.Node[Any]) -> Call:
    if not node.op.fmod and call.inputs[0].dtype in ir.FLOATS:
        raise NotApplicable("fmod=0 on floats needs opset 28")
    return call


@formula(ops.Mod)
def floored_from_truncated(op: ops.Mod, a: ir.Term, b: ir.Term) -> ir.Term | None:
    """Before opset 28, a remainder of floats always has the sign of the dividend."""
    if op.fmod or a.dtype in ir.INTEGERS:
        return None
    rest, is_negative = a.apply(ops.Mod(fmod=True), b), b < 0
    is_opposed = (rest < 0).equals(~is_negative) & ~rest.equals(0)
    return abs(is_opposed.where(rest + b, rest)) * is_negative.where(b.like(-1), 1)


@downgrade("DequantizeLinear", before=23)
def _output_like_scale(call: Call, node: ir.Node[Any]) -> Call:
    return call.without("output_dtype") if node.outputs[0].dtype == call.inputs[1].dtype else call


@downgrade("QuantizeLinear", before=23)
def _precision_of_scale(call: Call, node: ir.Node[Any]) -> Call:
    precision = node.op.precision
    is_implied = precision is None or precision == call.inputs[1].dtype
    return call.without("precision") if is_implied else call


@downgrade("QuantizeLinear", before=21)
def _output_like_zero_point(call: Call, node: ir.Node[Any]) -> Call:
    dtype, shape = node.outputs[0].dtype, call.inputs[1].shape
    if call.input(2) is None and dtype != ir.UINT8:
        if not symbolic.is_static(shape):
            return call
        call = call.with_input(2, new_operand(node, "zero_point", np.zeros(shape, dtype)))
    return call.without("output_dtype")
