"""Old versions of Resize, Upsample, GridSample and RoiAlign."""

import numpy as np

from irfront import ops
from irfront.errors import Error
from irfront.ir.builder import Builder
from irfront.ir.dtypes import FLOAT32
from irfront.ir.node import Value
from irfront.onnx.importer.upgrades.table import Call, moved_to_input, upgrade
from irfront.ops.terms.term import Term
from irfront.passes.lowering.decompositions.resize import resized

_OLD_MODE_NAMES = {"bilinear": "linear", "bicubic": "cubic"}

# Half an element further, each of these roundings picks what the other does without the shift.
_UNSHIFTED_ROUNDING = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


@upgrade("Upsample", before=7)
def scales_as_one_list(b: Builder, call: Call) -> Call:
    scales = (1.0, 1.0, call.attributes["height_scale"], call.attributes["width_scale"])
    return call.without("height_scale", "width_scale").with_attributes(scales=scales)


@upgrade("Upsample", before=9)
@upgrade("GridSample", before=20)
def modes_for_any_rank(b: Builder, call: Call) -> Call:
    mode = call.attributes["mode"]
    return call.with_attributes(mode=_OLD_MODE_NAMES.get(mode, mode))


moved_to_input("Upsample", before=9, attribute="scales", position=1, dtype=FLOAT32)


@upgrade("Upsample")
def upsample_as_resize(b: Builder, call: Call) -> Call:
    x, scales = call.inputs[:2]
    return _asymmetric_resize(call, x, scales, "floor")


@upgrade("Resize", before=11)
def resize_from_the_corner(b: Builder, call: Call) -> Call:
    """Version 10 rounds positions down on axes that grow, and up on axes that shrink."""
    x, scales = call.inputs[:2]
    known = scales.known if scales.dtype == FLOAT32 else None
    if call.attributes["mode"] != "nearest" or (known is not None and np.all(known >= 1)):
        return _asymmetric_resize(call, x, scales, "floor")
    if known is None or np.any(known > 1):
        one = b.constant(1, FLOAT32)
        x = b.emit(ops.Upsample().as_resize(), x, None, b.emit(ops.Max(), scales, one))
        scales = b.emit(ops.Min(), scales, one)
    return _asymmetric_resize(call, x, scales, "ceil")


@upgrade("Resize")
def empty_operands_omitted(b: Builder, call: Call) -> Call:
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
def without_tf_half_pixel(b: Builder, call: Call) -> Call | Value:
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
    terms = [Term(b, value) if value else None for value in operands]
    return resized(op, Term(b, x), *terms, shift=0.5).value


@upgrade("RoiAlign", before=16)
def regions_without_shift(b: Builder, call: Call) -> Call:
    return call.with_attributes(coordinate_transformation_mode="output_half_pixel")


def _asymmetric_resize(call: Call, x: Value, scales: Value, rounding: str) -> Call:
    mode = call.attributes["mode"]
    if mode not in ("nearest", "linear"):
        raise Error(f"mode must be 'nearest' or 'linear', not {mode!r}")
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": rounding,
    }
    return Call("Resize", attributes, (x, None, scales), call.outputs)
