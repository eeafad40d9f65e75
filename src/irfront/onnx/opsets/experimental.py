"""Operators that ONNX Runtime runs, though the standard never adopted them, or did so later."""

from typing import Any

import onnx.defs
from onnx import helper
from onnx.defs import OpSchema

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.onnx.opsets.table import Call, upgrade
from irfront.ops.type_rules.checks import require_dtype, require_rank

_FLOAT, _FLOATS, _INTS = OpSchema.AttrType.FLOAT, OpSchema.AttrType.FLOATS, OpSchema.AttrType.INTS
_REMOVED_IN = 10
_END = 2**63 - 1
_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "Affine": {"alpha": 1.0, "beta": 0.0},
    "Crop": {"border": _INTS, "scale": [0, 0]},
    "ImageScaler": {"scale": 1.0, "bias": _FLOATS},
    "MeanVarianceNormalization": {"across_channels": 0, "normalize_variance": 1},
    "ParametricSoftplus": {"alpha": _FLOAT, "beta": _FLOAT},
    "Scale": {"scale": 1.0},
    "ScaledTanh": {"alpha": _FLOAT, "beta": _FLOAT},
}
"""The default of each attribute, or its type if it is required."""
_SAME_AS = {
    "DynamicSlice": ("Slice", 10),
    "LayerNormalization": ("LayerNormalization", 17),
    "MemcpyFromHost": ("Identity", 16),
    "MemcpyToHost": ("Identity", 16),
    "ThresholdedRelu": ("ThresholdedRelu", 10),
}
"""The standard operator and version that each is the same as."""
_REMOVED = {*_ATTRIBUTES, "DynamicSlice"}


def experimental_schema(op_type: str, opset: int) -> OpSchema | None:
    """The schema of an operator that `opset` of the default domain lacks, if it is known here."""
    if op_type in _REMOVED and opset >= _REMOVED_IN:
        return None
    if op_type in _SAME_AS:
        return onnx.defs.get_schema(*_SAME_AS[op_type])
    if op_type not in _ATTRIBUTES:
        return None
    return OpSchema(
        op_type,
        "",
        1,
        inputs=[OpSchema.FormalParameter("x", "T")],
        outputs=[OpSchema.FormalParameter("y", "T")],
        type_constraints=[("T", ["tensor(float)", "tensor(float16)", "tensor(double)"], "")],
        attributes=[
            OpSchema.Attribute(name, default)
            if isinstance(default, OpSchema.AttrType)
            else OpSchema.Attribute(name, helper.make_attribute(name, default))
            for name, default in _ATTRIBUTES[op_type].items()
        ],
    )


@upgrade("Affine")
def affine(b: ir.Builder, call: Call) -> ir.Value:
    return (_floats(b, call) * _number(call, "alpha") + _number(call, "beta")).value


@upgrade("Scale")
def scale(b: ir.Builder, call: Call) -> ir.Value:
    return (_floats(b, call) * _number(call, "scale")).value


@upgrade("ScaledTanh")
def scaled_tanh(b: ir.Builder, call: Call) -> ir.Value:
    inner = _floats(b, call) * _number(call, "beta")
    return (inner.apply(ops.Tanh()) * _number(call, "alpha")).value


@upgrade("ParametricSoftplus")
def parametric_softplus(b: ir.Builder, call: Call) -> ir.Value:
    inner = _floats(b, call) * _number(call, "beta")
    return (inner.apply(ops.Softplus()) * _number(call, "alpha")).value


@upgrade("ImageScaler")
def image_scaler(b: ir.Builder, call: Call) -> ir.Value:
    x, bias = _floats(b, call), call.attributes["bias"]
    channels = require_rank(x.value, 4)[1]
    symbolic.require_equal(
        channels, len(bias), f"it has {len(bias)} biases for {channels} channels"
    )
    return (x * _number(call, "scale") + x.constant([[[each]] for each in bias])).value


@upgrade("Crop")
def crop(b: ir.Builder, call: Call) -> ir.Value:
    """`scale`, a height and a width, overrides the right and bottom borders."""
    x, border, scale = (
        ir.Term(b, call.inputs[0]),
        call.attributes["border"],
        call.attributes["scale"],
    )
    if len(border) != 4 or len(scale) not in (0, 2) or min(border + scale) < 0:
        raise Error("it needs four borders and, if any, two sizes, none of them negative")
    left, top, right, bottom = border
    height, width = require_rank(x.value, 4)[2:]
    if any(scale):
        symbolic.require_at_most(top + scale[0], height, "the crop is higher than the image")
        symbolic.require_at_most(left + scale[1], width, "the crop is wider than the image")
        ends = [top + scale[0], left + scale[1]]
    else:
        symbolic.require_at_most(top + bottom, height, "the borders are higher than the image")
        symbolic.require_at_most(left + right, width, "the borders are wider than the image")
        ends = [-bottom or _END, -right or _END]
    return x.apply(ops.Slice(), *map(x.sizes, ([top, left], ends, [2, 3]))).value


@upgrade("DynamicSlice", "MemcpyFromHost", "MemcpyToHost")
def renamed(b: ir.Builder, call: Call) -> Call:
    return Call(_SAME_AS[call.op_type][0], {}, call.inputs, call.outputs)


@upgrade("MeanVarianceNormalization", before=9)
def normalization_of_images(b: ir.Builder, call: Call) -> ir.Value:
    """As in ONNX Runtime, the statistics are taken over the whole batch."""
    x, axes = _floats(b, call), (0, 1, 2, 3) if call.attributes["across_channels"] else (0, 2, 3)
    require_rank(x.value, 4)
    if call.attributes["normalize_variance"]:
        return x.apply(ops.MeanVarianceNormalization(axes=axes)).value
    return (x - x.reduce(ops.ReduceMean, axes, keepdims=True)).value


def _number(call: Call, name: str) -> float:
    return float(call.attributes[name])


def _floats(b: ir.Builder, call: Call) -> ir.Term:
    require_dtype(call.inputs[0], ir.FLOATS)
    return ir.Term(b, call.inputs[0])
