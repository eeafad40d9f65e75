"""Steps of fixed-point arithmetic that never leave int32.

`Qn` means that an integer stands for its value divided by `2**n`.
"""

import math
from collections.abc import Sequence

import numpy as np

from irfront import ir, symbolic
from irfront.ops.accelerator.integer import Lookup, MulShift

LONGEST_AXIS = 2**15
"""The limit of `fine_mean`."""


def mul_shift(a: ir.Term, b: ir.Term | int, shift: int) -> ir.Term:
    """`a * b / 2**shift` in int32, rounded with ties up."""
    return a.apply(MulShift(shift=shift), b) if shift else a * b


def shifted(x: ir.Term, places: int) -> ir.Term:
    """`x / 2**places` in int32, rounded with ties up."""
    return mul_shift(x, 1, places) if places else x


def looked_up(codes: ir.Term, table: ir.Array) -> ir.Term:
    """The entries of a float table, rounded to int32."""
    return codes.apply(Lookup(np.rint(table).astype(ir.INT32)))


def as_bytes(x: ir.Term, largest: int) -> list[ir.Term]:
    """The base-256 digits of an int32 from 0 to `largest`, lowest first, each less 128 as int8."""
    digits = []
    while largest > 255:
        x = x - 128
        high = shifted(x, 8)
        digits.append((x - high * 256).cast(ir.INT8))
        x, largest = high, largest >> 8
    return [*digits, (x - 128).cast(ir.INT8)]


def fine_mean(x: ir.Term, axes: Sequence[int]) -> ir.Term:
    """The mean of int32 numbers up to `2**30`, to within 2 for each axis. It keeps the axes."""
    for axis in axes:
        # The leading and the trailing bits have a sum each, so that neither overflows.
        count = symbolic.evaluate(x.shape[axis], {})
        places = (count - 1).bit_length()
        high, inverse = shifted(x, places), round(2 ** (30 + places) / count)
        low = (x - high * 2**places).sum(axis, keepdims=True)
        x = mul_shift(high.sum(axis, keepdims=True), inverse, 30)
        x = x + mul_shift(low, inverse, 30 + places)
    return x


def inverse_root(x: ir.Term, least: float) -> ir.Term:
    """`1 / sqrt(x)` for `x >= least >= 32` in Q30. Its fraction has `root_bits(least)` bits."""
    # Multiply by a power of 4 to get between 1/2 and 2.
    most, factor = 29 - root_bits(least), x.constant(1)
    for k in reversed(range(most.bit_length())):
        more = (x < 2**31 // 4**2**k).where(x.constant(2**2**k), 1)
        x, factor = x * (more * more), factor * more
    leading = (shifted(x, 23) - 129).cast(ir.INT8)
    root = looked_up(leading, 2**29 / np.sqrt(np.arange(1, 257).clip(64) / 128))
    for _ in range(2):  # Newton's method takes 8 bits to 29.
        root = mul_shift(root, 3 * 2**29 - mul_shift(mul_shift(x, root, 30), root, 29), 30)
    return mul_shift(root, factor, most)


def root_bits(least: float) -> int:
    """How many bits `inverse_root` has left for the fraction."""
    return 29 - max(math.ceil(math.log(2**29 / least, 4)), 1)
