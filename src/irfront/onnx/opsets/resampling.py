"""Older versions of Resize, Upsample, GridSample and RoiAlign."""

from typing import Any

import numpy as np
from attrs import evolve

from irfront import ir, ops
from irfront.errors import Error, NotApplicable
from irfront.onnx.opsets.table import (
    Call,
    downgrade,
    moved_to_input,
    new_values,
    old_behaviour,
    upgrade,
)
from irfront.onnx.opsets.tensors import spread
from irfront.ops.terms.resize import resized
from irfront.passes.rewriter.rules import formula

_OLD_MODE_NAMES = {"bilinear": "linear", "bicubic": "cubic"}

# Half an element further, each of these roundings picks what the other does without the shift.
_UNSHIFTED_ROUNDING = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


@upgrade("Upsample", before=7)
def scales_as_one_list(b: ir.Builder, call: Call) -> Call:
    scales = (1.0, 1.0, call.attributes["height_scale"], call.attributes["width_scale"])
    return call.without("height_scale", "width_scale").with_attributes(scales=scales)


@upgrade("Upsample", before=9)
@upgrade("GridSample", before=20)
def modes_for_any_rank(b: ir.Builder, call: Call) -> Call:
    mode = call.attributes["mode"]
    return call.with_attributes(mode=_OLD_MODE_NAMES.get(mode, mode))


@downgrade("GridSample", before=20)
def _two_dimensional_modes(call: Call, node: ir.Node[Any]) -> Call:
    if all(len(value.shape or ()) != 4 for value in call.inputs):
        raise NotApplicable("any rank but 4 needs opset 20")
    mode = call.attributes["mode"]
    return call.with_attributes(mode={"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode))


moved_to_input("Upsample", before=9, attribute="scales", position=1, dtype=ir.FLOAT32)


@upgrade("Upsample")
def upsample_as_resize(b: ir.Builder, call: Call) -> Call:
    x, scales = call.inputs[:2]
    return _asymmetric_resize(call, x, scales, "floor")


@upgrade("Resize", before=11)
def resize_from_the_corner(b: ir.Builder, call: Call) -> Call:
    """Version 10 rounds positions down on axes that grow, and up on axes that shrink."""
    x, scales = call.inputs[:2]
    known = scales.known if scales.dtype == ir.FLOAT32 else None
    if call.attributes["mode"] != "nearest" or (known is not None and np.all(known >= 1)):
        return _asymmetric_resize(call, x, scales, "floor")
    if known is None or np.any(known > 1):
        one = b.constant(1, ir.FLOAT32)
        x = b.emit(ops.Upsample().as_resize(), x, None, b.emit(ops.Max(), scales, one))
        scales = b.emit(ops.Min(), scales, one)
    return _asymmetric_resize(call, x, scales, "ceil")


@upgrade("Resize")
def empty_operands_omitted(b: ir.Builder, call: Call) -> Call:
    """Version 11 cannot omit `roi` or `scales`, and exporters still write them empty."""
    crops = call.attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
    if not crops:
        call = call.with_input(1, None)
    scales, sizes = call.input(2), call.input(3)
    if scales is None or sizes is None:
        return call
    if 0 in (scales.shape or ()):
        return call.with_input(2, None)
    return call.with_input(3, None) if 0 in (sizes.shape or ()) else call


@upgrade("Resize")
def without_tf_half_pixel(b: ir.Builder, call: Call) -> Call | ir.Value:
    """A mode of version 11, and of later models too, reads half an element beyond half_pixel."""
    if call.attributes["coordinate_transformation_mode"] != "tf_half_pixel_for_nn":
        return call
    call = call.with_attributes(coordinate_transformation_mode="half_pixel")
    op = ops.Resize(**call.attributes)
    if op.mode == "nearest" and op.nearest_mode in _UNSHIFTED_ROUNDING:
        return call.with_attributes(nearest_mode=_UNSHIFTED_ROUNDING[op.nearest_mode])
    # No current mode does this, so the node is decomposed.
    op.infer(*call.inputs)
    x, *operands = call.inputs
    terms = [ir.Term(b, value) if value else None for value in operands]
    return resized(op, ir.Term(b, x), *terms, shift=0.5).value


new_values(
    "Resize", since=19, attribute="coordinate_transformation_mode", values={"half_pixel_symmetric"}
)


@formula(ops.Resize)
def resize_on_all_axes(
    op: ops.Resize,
    x: ir.Term,
    roi: ir.Term | None = None,
    scales: ir.Term | None = None,
    sizes: ir.Term | None = None,
) -> ir.Term | None:
    """Resize has no `axes` before opset 18."""
    if op.axes is None or op.keep_aspect_ratio_policy != "stretch":
        return None
    axes, rank = x.sizes([axis % x.rank for axis in op.axes]), x.rank
    return x.apply(
        evolve(op, axes=None),
        roi and spread(roi, axes, roi.constant([0] * rank + [1] * rank), rank),
        scales and spread(scales, axes, scales.constant([1] * rank), rank),
        sizes and spread(sizes, axes, x.sizes(x.shape), rank),
    )


@upgrade("RoiAlign", before=16)
def regions_without_shift(b: ir.Builder, call: Call) -> Call:
    return call.with_attributes(coordinate_transformation_mode="output_half_pixel")


old_behaviour("RoiAlign", before=16, coordinate_transformation_mode="output_half_pixel")


def _asymmetric_resize(call: Call, x: ir.Value, scales: ir.Value, rounding: str) -> Call:
    mode = call.attributes["mode"]
    if mode not in ("nearest", "linear"):
        raise Error(f"mode must be 'nearest' or 'linear', not {mode!r}")
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": rounding,
    }
    return Call("Resize", attributes, (x, None, scales), call.outputs)
