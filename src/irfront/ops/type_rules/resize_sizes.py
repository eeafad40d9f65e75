"""The sizes that Resize gives. They are worked out in float32, as runtimes do."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, TypeAlias

import numpy as np

from irfront import ir, symbolic
from irfront.errors import Error

Policy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]

NOT_BOTH = "it takes either scales or sizes, not both"
TIE = 1e-6
"""A position that is this close to halfway between two elements counts as halfway."""

_EXACT_INTEGERS = 2**24
"""float32 holds every integer up to this."""

_MILD_BOUND = 2**18
"""An exact size is not worth a requirement that is tighter than this."""


def scaled_length(length: int, scale: float) -> int:
    """The size that an axis gets from a scale."""
    _check_scale(scale)
    if scale == 1:
        return length
    if length * scale >= 2**62:
        raise Error(f"the scale {scale:g} makes an axis of size {length} too long")
    return int(np.float32(length) * np.float32(scale))


def scaled_size(size: symbolic.Size, scale: float | None) -> symbolic.Size | None:
    """`scaled_length` for any size, or `None` if no exact expression is known."""
    if scale is None:
        return None
    if isinstance(size, int):
        return scaled_length(size, scale)
    _check_scale(scale)
    if scale == 1:
        return size
    ratio, bound = _as_ratio(scale)
    if bound < _MILD_BOUND or symbolic.is_at_most(size, bound) is False:
        return None
    symbolic.assume_at_most(size, bound, "the size is too large to scale exactly")
    return size * ratio.numerator // ratio.denominator


def fit(lengths: Sequence[int], sizes: Sequence[int], policy: Policy) -> tuple[list[int], ir.Array]:
    """The sizes and scales of axes that are asked to have `sizes`."""
    if any(size < 0 or (size and not length) for length, size in zip(lengths, sizes, strict=True)):
        raise Error(f"axes of sizes {list(lengths)} cannot be resized to {list(sizes)}")
    before, after = np.array(lengths, np.float32), np.array(sizes, np.float32)
    scales = np.divide(after, before, out=np.ones_like(after), where=before > 0)
    if policy == "stretch" or not lengths:
        return list(sizes), scales
    scales[:] = scales.min() if policy == "not_larger" else scales.max()
    return [math.floor(float(size) + 0.5) for size in before * scales], scales


def _check_scale(scale: float) -> None:
    if not 0 < scale < math.inf:
        raise Error(f"a scale must be positive and finite, not {scale:g}")


def _as_ratio(scale: float) -> tuple[Fraction, int]:
    """A ratio, and a bound up to which `scaled_length(n, scale)` is `floor(n * ratio)`."""
    exact = Fraction(scale)
    odd_part = exact.numerator // (exact.numerator & -exact.numerator)
    if odd_part <= _EXACT_INTEGERS // _MILD_BOUND:
        return exact, _EXACT_INTEGERS // odd_part  # the product is not rounded at all
    # A scale such as 1/3 is itself rounded. If it is too low by less than half of the smallest
    # relative step of float32, whole products still round to themselves. The others are at least
    # 1 / denominator below the next integer, which both roundings together cannot bridge.
    ratio = exact.limit_denominator(1000)
    if ratio and -Fraction(1, 2**25) < exact / ratio - 1 <= Fraction(1, 2**24):
        return ratio, _EXACT_INTEGERS // 4 // ratio.numerator
    return exact, 0


def resize_target(scales: ir.Value | None, sizes: ir.Value | None) -> ir.Value:
    """The one of `scales` and `sizes` that counts. The other must be omitted or empty."""
    if scales is None or sizes is None:
        if target := scales or sizes:
            return target
        raise Error("it needs either scales or sizes")
    by_scales = symbolic.is_equal(_count(sizes), 0) or symbolic.is_equal(_count(scales), 0) is False
    target, other = (scales, sizes) if by_scales else (sizes, scales)
    symbolic.require_equal(_count(other), 0, NOT_BOTH)
    return target


def known_scales(scales: ir.Value, count: int) -> list[float | None]:
    """Each of the `count` scales, or `None` where it is known only at run time."""
    if scales.known is not None:
        return list(map(float, scales.known.flat))
    entries = [None] * count if scales.contents is None else scales.contents.flat
    return [float(entry) if isinstance(entry, int | float) else None for entry in entries]


def _count(vector: ir.Value) -> symbolic.Size:
    return symbolic.fresh("count") if vector.shape is None else symbolic.product(vector.shape)
