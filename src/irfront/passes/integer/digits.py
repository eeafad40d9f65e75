"""Splits wide integers into bytes, which is what tables and integer products take."""

import numpy as np

from irfront import ir
from irfront.ops.accelerator.arithmetic import as_bytes
from irfront.ops.kernels.conversion import BYTES
from irfront.passes.integer.fixed_point import FixedPoint


def digits_of(x: FixedPoint, *, one_zero_point: bool = True) -> list[FixedPoint]:
    """Tensors of 8-bit codes that add up to `x`, whose codes must be within `ROOM`."""
    if x.codes.dtype in BYTES and not (one_zero_point and x.zero_point.ndim):
        return [x]
    if x.codes.dtype.itemsize == 2 and not x.zero_point.ndim:
        zero, largest = int(x.zero_point) - np.iinfo(x.codes.dtype).min, 2**16 - 1
    else:
        zero = int(np.ceil(x.bound.max()))
        largest = 2 * zero
    places, offset = range(0, max(largest.bit_length(), 1), 8), zero - x.zero_point
    if (data := x.codes.value.data) is None:
        wide = x.codes.cast(ir.INT32)
        codes = as_bytes(wide + offset if offset.any() else wide, largest)
    else:
        unsigned = data.peek().astype(ir.INT64) + offset
        codes = [x.codes.constant((unsigned >> k & 255) - 128, ir.INT8) for k in places]
    digits = []
    for digit, k in zip(codes, places, strict=True):
        own = zero >> k & 255
        bound = max(own, min(largest >> k, 255) - own)
        digits.append(FixedPoint(digit, x.scale * 2**k, own - 128, bound))
    return digits
