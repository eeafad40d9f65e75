"""Requantize as RESCALE, exact also where that is undefined or rounds in another way."""

import numpy as np

from irfront import ir
from irfront.errors import NotApplicable
from irfront.mlir.syntax import Ref
from irfront.mlir.tosa.function import offset_of, storage_of
from irfront.mlir.tosa.tensor import (
    INT32_MAX,
    INT32_MIN,
    Bounds,
    Tensor,
    compacted,
    inverse,
    range_of,
)
from irfront.mlir.tosa.translator import Call, translation
from irfront.ops.accelerator.integer import Requantize

_ALWAYS_LEGAL = 32
"""From this shift on, RESCALE is defined for every int32."""


@translation(Requantize)
def requantize(call: Call[Requantize], x: Tensor, *parameters: Tensor) -> Tensor:
    arrays = [each.array for each in parameters if each.array is not None]
    if len(arrays) < len(parameters):
        raise NotApplicable("its multiplier, shift and zero points must be constants")
    x_zero, multiplier, shift, y_zero = (compacted(a).astype(ir.INT64) for a in arrays)
    x = x.expand(np.broadcast_shapes(x.shape, multiplier.shape, shift.shape))
    low, high = x.bounds[0] - int(x_zero.max()), x.bounds[1] - int(x_zero.min())
    if np.any(multiplier < 0):
        low, high = min(low, -high), max(high, -low)
    if low < INT32_MIN or high > INT32_MAX:
        raise NotApplicable("its input less the zero point may not fit in int32")
    if np.any(multiplier < 0) or not _holds_zero_point(x.dtype, x_zero):
        x = x.widen() - x_zero if x_zero.any() else x.widen()
        x = x * np.where(multiplier < 0, -1, 1) if np.any(multiplier < 0) else x
        x_zero, multiplier = np.zeros((), ir.INT64), abs(multiplier)
    if np.any(multiplier > INT32_MAX):
        raise NotApplicable("its multiplier has no int32 of the opposite sign")

    multiplier, shift = np.broadcast_arrays(multiplier, shift)
    half = (1 << shift) >> 1
    is_legal = bool(np.all((shift >= 2) & (-half <= low) & (high < half)))
    ties = _tie_bits(multiplier, shift, max(-low, high)) * (call.op.rounding == "half_even")
    least, most = range_of(call.dtype)
    extremes = [(n * multiplier + half) >> shift for n in (low, high)]
    bounds = int(extremes[0].min()) - int(ties.any()), int(extremes[1].max())
    reached = bounds[0] + int(y_zero.min()), bounds[1] + int(y_zero.max())
    final = [min(max(n, least), most) for n in reached]
    if is_legal and not ties.any() and _holds_zero_point(call.dtype, y_zero):
        return _rescale(x, x_zero.item(), multiplier, shift, call.dtype, y_zero.item()).within(
            *final
        )

    if y_zero.any() and call.dtype == ir.INT32 and max(map(abs, (*bounds, *reached))) > INT32_MAX:
        raise NotApplicable("its result before the zero point may not fit in int32")
    centred = x.widen() - x_zero if x_zero.any() else x.widen()
    if is_legal:
        y = _rescale(x, x_zero.item(), multiplier, shift, ir.INT32, 0).within(*bounds)
    else:
        # One more than the codes span, so that a tie that is corrected still saturates.
        span = (
            (INT32_MIN, INT32_MAX)
            if call.dtype == ir.INT32
            else (least - most - 1, most - least + 1)
        )
        y = _scaled_in_parts(centred, multiplier, shift, span)
    if ties.any():
        is_tie = centred.apply("bitwise_and", np.maximum(2 * ties - 1, 0)).equals(
            np.maximum(ties, 1)
        )
        if call.dtype == ir.INT32 and not is_legal:  # What saturates stays odd.
            is_tie &= centred <= _last_within(multiplier, shift, INT32_MAX)
        y = is_tie.where(y.apply("bitwise_and", -2), y)
    if call.dtype != ir.INT32:
        y = y.maximum(least - y_zero).minimum(most - y_zero)
    return (y + y_zero if y_zero.any() else y).within(*final).cast(call.dtype)


def _holds_zero_point(dtype: ir.DType, zero_point: ir.Array) -> bool:
    """Only int8 has a zero point in TOSA, and only one."""
    if zero_point.size != 1:
        return False
    stored = zero_point.item() - offset_of(dtype)
    return bool(stored == 0 or (dtype.itemsize == 1 and -128 <= stored <= 127))


def _tie_bits(multiplier: ir.Array, shift: ir.Array, magnitude: int) -> ir.Array:
    """The lowest set bit of the inputs whose result is a tie, or 0 if there are no such inputs."""
    lowest = multiplier & -multiplier
    bits = ((1 << shift) >> 1) // np.maximum(lowest, 1)
    return np.where((lowest > 0) & (bits <= magnitude), bits, 0)


def _last_within(multiplier: ir.Array, shift: ir.Array, limit: int) -> ir.Array:
    """The greatest int32 whose result, rounded with ties up, is at most `limit`."""
    unit = 2 ** np.asarray(shift, object)  # Python's integers, since these pass 64 bits.
    last = ((limit + 1) * unit - unit // 2 - 1) // np.maximum(multiplier, 1).astype(object)
    last = np.clip(np.asarray(last, object), INT32_MIN - 1, INT32_MAX)
    return np.where(multiplier == 0, INT32_MAX if limit >= 0 else INT32_MIN - 1, last).astype(
        ir.INT64
    )


def _scaled_in_parts(x: Tensor, multiplier: ir.Array, shift: ir.Array, span: Bounds) -> Tensor:
    """`x * multiplier / 2**shift`, rounded with ties up and saturated to `span`, for any `x`."""
    first = _last_within(multiplier, shift, span[0] - 1) + 1
    last = _last_within(multiplier, shift, span[1])
    saturates = x.bounds[0] < first.max() or x.bounds[1] > last.min()
    inside = x.maximum(first).minimum(last) if saturates else x
    is_short = shift < _ALWAYS_LEGAL
    whole = multiplier * is_short >> shift
    fraction = (multiplier * is_short - (whole << shift)) << np.maximum(31 - shift, 0)
    y = (
        inside * whole + inside.multiply(fraction, 31)
        if whole.any()
        else inside.multiply(fraction, 31)
    )
    if not is_short.all():
        y += _rescale(
            inside, 0, multiplier * ~is_short, np.maximum(shift, _ALWAYS_LEGAL), ir.INT32, 0
        )
    return (x < first).where(span[0], (x > last).where(span[1], y)) if saturates else y


def _rescale(
    x: Tensor, x_zero: int, multiplier: ir.Array, shift: ir.Array, dtype: ir.DType, y_zero: int
) -> Tensor:
    """RESCALE, whose multipliers vary along the last axis only."""
    multiplier, shift = (np.array(a, ndmin=x.rank) for a in (multiplier, shift))
    varying = [axis for axis in x.order if multiplier.shape[axis] > 1]
    order = [axis for axis in x.order if axis not in varying] + varying
    stored = x.transpose(order)
    merged = stored
    if len(varying) > 1:
        merged = stored.reshape((*stored.shape[: -len(varying)], multiplier.size))
    settings = [
        x.like(multiplier.transpose(order).ravel(), ir.INT32),
        x.like(shift.transpose(order).ravel(), ir.INT8),
        x.like(np.array([x_zero])),
        x.like(np.array([y_zero]), dtype),
    ]
    operands = [each.ref() for each in (merged, *settings)]
    attributes = _attributes(per_channel=bool(varying))
    y = x.result("rescale", operands, merged.shape, range(merged.rank), dtype, **attributes)
    return y.reshape(stored.shape).transpose(inverse(order))


def change_sign(x: Tensor, *, is_input: bool) -> Ref:
    """Between the bits of an unsigned argument or result, and how we store its numbers."""
    signed = storage_of(x.dtype)
    offset = np.array([offset_of(x.dtype)], x.dtype).view(signed)
    zeros = [offset, np.zeros(1, signed)][:: 1 if is_input else -1]
    settings = map(
        x.function.constant, (np.array([2**30], ir.INT32), np.array([30], ir.INT8), *zeros)
    )
    attributes = _attributes(input_unsigned=is_input, output_unsigned=not is_input)
    return x.function.emit("rescale", [x.ref(), *settings], x.ref().type, **attributes)


def _attributes(**flags: bool) -> dict[str, str]:
    defaults = dict.fromkeys(("per_channel", "input_unsigned", "output_unsigned"), False)
    written = {name: str(flag).lower() for name, flag in (defaults | flags).items()}
    return {"scale32": "true", "rounding_mode": "#tosa.rounding_mode<SINGLE_ROUND>", **written}
