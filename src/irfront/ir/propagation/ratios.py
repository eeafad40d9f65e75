"""Floats that are computed from sizes, such as the steps of `int(floor(float(n) / 7 + 1))`.

Each function follows one floating-point operation, and gives `None` where rounding could change
the whole number that the result ends up as. The bounds that this needs are kept with the ratio, and
become requirements only when it is turned into a size. A count that divides a sum binds nothing.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import ml_dtypes
from attrs import evolve, frozen

from irfront import symbolic
from irfront.ir.dtypes import DType
from irfront.ir.propagation.ranges import InRange, require_mild

_MOST_ROUNDINGS = 4


@frozen
class Ratio:
    """A float that stands for `numerator / denominator`, as long as all of `provided` holds.

    Without `roundings` it is that number, and the denominator is a power of two. With them, it is
    still exact wherever the quotient is whole, and else off by less than `1 / denominator`. For
    that, the k-th rounding may add an error of only `2**-k / denominator`.
    """

    numerator: symbolic.Size
    denominator: symbolic.Size = 1
    roundings: int = 0
    provided: tuple[InRange, ...] = ()


def as_ratio(entry: symbolic.Size | float | Ratio) -> Ratio | None:
    """The entry of a float tensor as a ratio; `None` for infinities and NaN."""
    if isinstance(entry, float):
        return Ratio(*entry.as_integer_ratio()) if math.isfinite(entry) else None
    return entry if isinstance(entry, Ratio) else Ratio(entry)


def as_size(a: Ratio) -> symbolic.Size | None:
    """`a` rounded toward zero, as a cast does. Records the requirements that this takes."""
    if not require_mild(a.provided):
        return None
    if symbolic.is_at_most(0, a.numerator):
        return a.numerator // a.denominator
    return symbolic.trunc_div(a.numerator, a.denominator)


def stored(a: Ratio, dtype: DType) -> Ratio | None:
    """What becomes of the result `a` when it is rounded to `dtype`."""
    numerator, denominator = a.numerator, a.denominator
    if symbolic.is_divisible(numerator, denominator):
        numerator, denominator, roundings = numerator // denominator, 1, 0
    elif not a.roundings and isinstance(denominator, int) and denominator.bit_count() == 1:
        roundings = 0
    elif (roundings := a.roundings + 1) > _MOST_ROUNDINGS:
        return None
    limit = _limit(dtype)
    needs = [
        InRange(numerator, symbolic.Interval(-limit >> roundings, limit >> roundings)),
        InRange(denominator, symbolic.Interval(1, limit)),
    ]
    answers = {check: check.holds() for check in (*a.provided, *needs)}
    if False in answers.values():
        return None
    return Ratio(numerator, denominator, roundings, tuple(s for s in answers if not answers[s]))


def combine(
    function: Callable[[symbolic.Size, symbolic.Size], symbolic.Size],
    a: Ratio,
    b: Ratio,
    dtype: DType,
) -> Ratio | None:
    """The sum, difference, minimum or maximum, as `function` takes it of sizes."""
    if (a.roundings and b.denominator != 1) or (b.roundings and a.denominator != 1):
        return None
    if isinstance(a.denominator, int) and isinstance(b.denominator, int):
        common: symbolic.Size = max(a.denominator, b.denominator)
    else:
        common = a.denominator * b.denominator
    numerator = function(*(x.numerator * (common // x.denominator) for x in (a, b)))
    result = Ratio(numerator, common, a.roundings + b.roundings, a.provided + b.provided)
    return stored(result, dtype)


def multiply(a: Ratio, b: Ratio, dtype: DType) -> Ratio | None:
    """`a * b`."""
    if b.roundings or (isinstance(a.numerator, int) and not a.roundings):
        a, b = b, a  # The factor is to be the exact one, and if possible the constant.
    return None if b.roundings else _scaled(a, b, dtype)


def divide(a: Ratio, b: Ratio, dtype: DType) -> Ratio | None:
    """`a / b`."""
    if isinstance(b.numerator, int) and b.numerator < 0:
        a, b = negate(a), negate(b)
    if b.roundings or b.numerator == 0 or not symbolic.is_at_most(0, b.numerator):
        return None
    nonzero = InRange(b.numerator, symbolic.Interval(1, _limit(dtype)))
    provided = (*b.provided, nonzero) if isinstance(b.numerator, symbolic.Dim) else b.provided
    return _scaled(a, Ratio(b.denominator, b.numerator, 0, provided), dtype)


def power(a: Ratio, b: Ratio, dtype: DType) -> Ratio | None:
    """`a ** b`, if that is a square."""
    return multiply(a, a, dtype) if b == Ratio(2) else None


def negate(a: Ratio) -> Ratio:
    """`-a`."""
    return evolve(a, numerator=-a.numerator)


def absolute(a: Ratio) -> Ratio:
    """`abs(a)`."""
    return evolve(a, numerator=symbolic.maximum(a.numerator, -a.numerator))


def floor(a: Ratio) -> Ratio:
    """`a` rounded down."""
    return Ratio(a.numerator // a.denominator, provided=a.provided)


def ceil(a: Ratio) -> Ratio:
    """`a` rounded up."""
    return Ratio(symbolic.ceil_div(a.numerator, a.denominator), provided=a.provided)


def nearest(a: Ratio) -> Ratio | None:
    """`a` rounded to the nearest whole number, with ties going to the even one."""
    if a.roundings:
        return None
    n, d = a.numerator, a.denominator
    return a if d == 1 else Ratio((2 * n + d - 1 + n // d % 2) // (2 * d), provided=a.provided)


def _scaled(a: Ratio, factor: Ratio, dtype: DType) -> Ratio | None:
    """`a` times the exact quotient that `factor` holds."""
    up, down, roundings = factor.numerator, factor.denominator, a.roundings
    if isinstance(up, int) and isinstance(down, int):
        # A constant such as 0.1 acts as the plain fraction beside it if their distance is at most
        # half of a rounding error: a whole product is then still the nearest float.
        given = Fraction(up, down)
        plain = given.limit_denominator(1000)
        if plain != given and abs(given - plain) * 2 * _limit(dtype) <= abs(plain):
            up, down, roundings = plain.numerator, plain.denominator, roundings + 1
    if a.roundings and up not in (1, -1):
        return None  # n / 41 * 41 can fall short of n.
    product = Ratio(a.numerator * up, a.denominator * down, roundings, a.provided + factor.provided)
    return stored(product, dtype)


def _limit(dtype: DType) -> int:
    """The number up to which `dtype` holds every integer."""
    return 2 << int(ml_dtypes.finfo(dtype).nmant)
