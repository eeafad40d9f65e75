"""What a model loses by computing in float16 or bfloat16. Integers do not round in that way.

The step that a layer may be off is shared out: 3/4 for the error that `FixedPoint` tracks, 1/8 for
the rounding of the result to its float type, and 1/16 for that of the quantizer's quotient.
float32 counts as exact.
"""

import ml_dtypes
import numpy as np
from attrs import evolve

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.passes.integer.fixed_point import FixedPoint


def is_narrow(dtype: ir.DType) -> bool:
    """Whether `dtype` is a float type with fewer digits than float32."""
    return ir.is_float(dtype) and dtype.itemsize < 4


def rounded_to(x: FixedPoint, dtype: ir.DType) -> FixedPoint:
    """The same codes, with the error of storing their numbers in `dtype`."""
    if not is_narrow(dtype):
        return x
    if not np.isfinite(error := float(_half_ulp(dtype, x.magnitude + x.error))):
        raise NotApplicable(f"its numbers may be out of range for {ir.dtype_name(dtype)}")
    return evolve(x, error=x.error + error)


def is_fine_enough(dtype: ir.DType, scale: ir.Array, zero_point: ir.Array) -> bool:
    """Whether `dtype` holds each number that does not saturate to within 1/8 of a step."""
    reach = 256**zero_point.itemsize * scale
    return not is_narrow(dtype) or bool(np.all(_half_ulp(dtype, reach) <= scale / 8))


def divides_finely(dtype: ir.DType, scale: ir.Array, zero_point: ir.Array) -> bool:
    """Whether a QuantizeLinear that divides in `dtype` keeps to its share of the step."""
    if not is_fine_enough(dtype, scale, zero_point):
        return False
    return not is_narrow(dtype) or np.array_equal(scale.astype(dtype).astype(float), scale)


def within_a_step(x: FixedPoint, value: ir.Value, scale: ir.Array, zero_point: ir.Array) -> ir.Term:
    """The codes for `value`, which `x` stands for."""
    if x.error <= scale.min() * 3 / 4:
        return x.requantized(scale, zero_point)
    if (dtype := _narrow_type_before(value)) is None:
        raise NotApplicable("rounding to int32 or f32 may move its result by a step")
    name = ir.dtype_name(dtype)
    raise NotApplicable(f"rounding to {name} may move its result by a step; convert {name} to f32")


def _half_ulp(dtype: ir.DType, magnitude: ir.Array | float) -> ir.Array:
    """The largest error of rounding a number up to `magnitude`. It is infinite on overflow."""
    info = ml_dtypes.finfo(dtype)
    power = np.frexp(np.maximum(magnitude, float(info.tiny)))[1]
    return np.where(magnitude <= float(info.max), np.ldexp(float(info.eps) / 4, power), np.inf)


def _narrow_type_before(value: ir.Value) -> ir.DType | None:
    """A narrow type of the floats between the DequantizeLinear nodes and `value`."""
    pending, seen = [value], {value}
    for each in pending:
        if is_narrow(each.dtype):
            return each.dtype
        if (node := each.producer) and not ir.is_a(node.op, ops.DequantizeLinear):
            tensors = (v for v in node.inputs if v and isinstance(v.type, ir.TensorType))
            pending += (new := [v for v in tensors if v.dtype in ir.FLOATS and v not in seen])
            seen.update(new)
    return None
