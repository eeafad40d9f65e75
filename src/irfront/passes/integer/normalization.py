"""Softmax and normalization by the root mean square, in 32-bit fixed point.

`Qn` means that an integer stands for its value divided by `2**n`.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from irfront import ir, symbolic
from irfront.errors import NotApplicable
from irfront.ops.accelerator.integer import Lookup
from irfront.passes.integer.digits import as_bytes
from irfront.passes.integer.fixed_point import ROOM, FixedPoint, limit_on, mul_shift, shifted
from irfront.passes.integer.sums import LONGEST_AXIS, fine_mean

CUTOFF = 22.0
"""`exp(-CUTOFF)` is 0 in Q30."""
_ONE = 2**30


def softmax(x: FixedPoint, axis: int, longest: int = 2**15) -> FixedPoint:
    """Softmax along `axis`. If its size is symbolic, it is required to be at most `longest`."""
    size = x.codes.shape[axis]
    count = max(limit_on(size, 2**20 if isinstance(size, int) else longest), 1)
    x = x.per_tensor().within(ROOM)
    codes = x.codes.cast(ir.INT32)
    distance = codes.max(axis, keepdims=True) - codes
    farthest = min(2 * math.ceil(x.bound), 256**x.codes.dtype.itemsize - 1)
    if CUTOFF / x.scale < farthest:
        farthest = math.ceil(CUTOFF / x.scale)
        distance = distance.minimum(farthest)
    # exp(-256 * high - low) = exp(-256 * high) * exp(-low)
    factors = [
        _looked_up(digit, np.exp(-x.scale * 256**k * np.arange(256)) * _ONE)
        for k, digit in enumerate(as_bytes(distance, farthest))
    ]
    powers = reduce(lambda a, b: mul_shift(a, b, 30), factors)
    # Their sum would overflow, so divide first by a whole number that is a little more than it.
    places = (count - 1).bit_length()
    rough = shifted(powers, places).sum(axis, keepdims=True) + count // 2
    shares = mul_shift(powers, _ONE / (shifted(rough, 30 - places) + 1), 30)
    excess = 2.6 + count * 2.0 ** (places - 30)
    root, bits = _inverse_root(shares.sum(axis, keepdims=True), _ONE / excess)
    y = mul_shift(shares, mul_shift(root, root, 29), 2 * bits - 27)
    error = (count + 1) * (len(factors) + excess / 2) / _ONE + 2.0 ** (32 - 2 * bits)
    return FixedPoint(y, 2.0**-28, 0, 2**28 + 2**18, error + math.expm1(2 * min(x.error, 1)))


def rms_normalized(x: FixedPoint, axes: Sequence[int], epsilon: float) -> FixedPoint:
    """`x / sqrt(mean(x**2) + epsilon)`."""
    sizes = [x.codes.shape[axis] for axis in axes]
    if not symbolic.is_static(sizes) or not all(0 < size <= LONGEST_AXIS for size in sizes):
        raise NotApplicable(f"the sizes that it averages must be numbers up to {LONGEST_AXIS}")
    if not 0 <= epsilon < math.inf:
        raise NotApplicable("its epsilon is negative or not finite")
    count, x = math.prod(sizes), x.per_tensor().within(ROOM)
    if math.sqrt(epsilon) > ROOM * x.scale:
        x = x.rescaled(math.sqrt(epsilon) / ROOM)
    codes, floor = x.centred(), math.sqrt(epsilon) / float(x.scale)
    # The result does not depend on the size of a row, so enlarge each to between 1/2 and 1 in Q30.
    peak = abs(codes).max(axes, keepdims=True).maximum(max(math.ceil(floor), 1))
    gain = (_ONE - 2**10) / peak
    row, places = codes * gain, min(30 - math.frexp(floor)[1], 62)
    root_epsilon = mul_shift(gain, round(math.ldexp(floor, places)), places)
    square = fine_mean(mul_shift(row, row, 30), axes) + mul_shift(root_epsilon, root_epsilon, 30)
    fill = max(0.5, 1 - max(float(x.bound), floor + 1) / _ONE)
    least = 0.99 * _ONE * fill**2 / max(count, 4)
    root, bits = _inverse_root(square.maximum(math.ceil(least)), least)
    # An element is at most `sqrt(count)`, and has half the relative error of `square`.
    error = math.sqrt(count) * (len(axes) + 1) / least + 2.0 ** (4 - bits)
    if x.error:
        error += x.error * (1 + math.sqrt(count)) / math.sqrt(epsilon) if epsilon else math.inf
    bound = min((math.sqrt(count) * 1.01 + error) * 2**bits, _ONE)
    return FixedPoint(mul_shift(row, root, 30), 2.0**-bits, 0, math.ceil(bound), error)


def _inverse_root(x: ir.Term, least: float) -> tuple[ir.Term, int]:
    """`1 / sqrt(x)` for `x >= least` in Q30, and the number of bits in its fraction."""
    # Multiply by a power of 4 to get between 1/2 and 2.
    most, factor = max(math.ceil(math.log(2**29 / least, 4)), 1), x.constant(1)
    if most > 12:
        raise NotApplicable("int32 is too narrow for so many elements")
    for k in reversed(range(most.bit_length())):
        more = (x < 2**31 // 4**2**k).where(x.constant(2**2**k), 1)
        x, factor = x * (more * more), factor * more
    leading = (shifted(x, 23) - 129).cast(ir.INT8)
    root = _looked_up(leading, 2**29 / np.sqrt(np.arange(1, 257).clip(64) / 128))
    for _ in range(2):  # Newton's method takes 8 bits to 29.
        root = mul_shift(root, 3 * 2**29 - mul_shift(mul_shift(x, root, 30), root, 29), 30)
    return mul_shift(root, factor, most), 29 - most


def _looked_up(codes: ir.Term, table: ir.Array) -> ir.Term:
    return codes.apply(Lookup(np.rint(table).astype(ir.INT32)))
