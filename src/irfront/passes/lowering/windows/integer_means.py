"""Exact means of integers, from sums that cannot overflow."""

from collections.abc import Callable

import numpy as np

from irfront import ir


def exact_mean(
    x: ir.Term, total: Callable[[ir.Term], ir.Term], count: ir.Term, *, digit_bits: int
) -> ir.Term:
    """`total(x) / count`, rounded to nearest with ties to even.

    This is long division in base `2 ** digit_bits`: `total` only ever sums int64 digits, and
    nothing overflows while `count` is below `2 ** (62 - digit_bits)`.
    """
    base = 2**digit_bits
    wide = x.dtype if x.dtype == np.uint64 else ir.INT64
    leading, digits = x.cast(wide), []
    for _ in range(digit_bits, 8 * x.dtype.itemsize, digit_bits):
        leading, digit = _divmod(leading, leading.like(base))
        digits.append(digit)
    last, remainder = _divmod(total(leading.cast(ir.INT64)), count)
    quotient = last.cast(wide)
    for digit in reversed(digits):
        last, remainder = _divmod(remainder * base + total(digit.cast(ir.INT64)), count)
        quotient = quotient * base + last.cast(wide)
    # The base is even, so the last digit tells whether the quotient is odd.
    rounds_up = remainder * 2 + last % 2 > count
    return (quotient + rounds_up.cast(wide)).cast(x.dtype)


def _divmod(x: ir.Term, divisor: ir.Term) -> tuple[ir.Term, ir.Term]:
    """As Python's. Div truncates, so the division is made exact first."""
    remainder = x % divisor
    return (x - remainder) / divisor, remainder
