"""How kernels change the type of elements: casts, quantized codes, and floats to calculate in."""

from decimal import Decimal, InvalidOperation
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from irfront import ir
from irfront.errors import Error, quote

RoundMode: TypeAlias = Literal["up", "down", "nearest"]

E8M0: ir.DType = np.dtype(ml_dtypes.float8_e8m0fnu)
"""The type that holds only powers of two."""

FLOAT8S = frozenset(dtype for dtype in ir.NARROW_FLOATS if ml_dtypes.finfo(dtype).bits == 8) - {
    E8M0
}
"""The signed 8-bit floats, which can either saturate or overflow."""

BYTES = frozenset({ir.INT8, ir.UINT8})


def convert(
    x: ir.Array, to: ir.DType, *, saturate: bool = True, round_mode: RoundMode = "up"
) -> ir.Array:
    """`x` with the element type `to`. It is `x` itself if that has the type already."""
    saturates = saturate and to in FLOAT8S
    if x.dtype == to and not saturates:
        return x
    if to == ir.STRING:
        return _to_text(x)
    x = _from_text(x, to) if x.dtype == ir.STRING else _native(x)
    if to == E8M0:
        return _to_power_of_two(x, saturate, round_mode)
    if saturates:
        largest = float(ml_dtypes.finfo(to).max)
        x = np.clip(
            ir.widen(x) if ir.is_float(x.dtype) else x.astype(ir.FLOAT64), -largest, largest
        )
    elif to in ir.NARROW_INTEGERS and not ir.is_float(x.dtype):
        x = x.astype(ir.INT8)
    return np.asarray(x).astype(to, copy=False)


def as_floats(x: ir.Array) -> ir.Array:
    """`x` in a float type to calculate in: float64 for integers, and else its working type."""
    return x.astype(ir.FLOAT64) if x.dtype in ir.INTEGERS else ir.widen(x)


def to_codes(scratch: ir.Array, offset: ir.Array | None, dtype: ir.DType) -> ir.Array:
    """Floats rounded to even, shifted and saturated to an integer type. It overwrites `scratch`."""
    np.rint(scratch, out=scratch)
    if offset is not None:
        scratch += offset
    low, high = ir.value_range(dtype)
    return np.clip(scratch, low, high, out=scratch).astype(dtype)


def bit_width(dtype: ir.DType) -> int:
    """The bits of one element, which for the narrowest types are fewer than NumPy spends."""
    if dtype in ir.NARROW_FLOATS:
        return int(ml_dtypes.finfo(dtype).bits)
    return int(ml_dtypes.iinfo(dtype).bits) if dtype in ir.NARROW_INTEGERS else 8 * dtype.itemsize


def _native(x: ir.Array) -> ir.Array:
    """`x` in a built-in NumPy type, which can be cast to every other type."""
    if x.dtype in ir.NARROW_INTEGERS:
        return x.astype(ir.INT8)
    return x if x.dtype.isbuiltin == 1 else ir.widen(x)


def _to_power_of_two(x: ir.Array, saturate: bool, round_mode: RoundMode) -> ir.Array:
    magnitude = np.abs(x.astype(ir.FLOAT64))
    least, greatest = 2.0**-127, 2.0**127
    fraction, exponent = np.frexp(np.clip(magnitude, least, greatest))
    rounds_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    in_range = (magnitude >= least) & (magnitude <= greatest)
    is_number = ~np.isnan(magnitude) if saturate else in_range
    return np.where(is_number, exponent + 126 + rounds_up, 255).astype(np.uint8).view(E8M0)


def _to_text(x: ir.Array) -> ir.Array:
    as_text = _format_float if ir.is_float(x.dtype) else lambda number: str(int(number))
    return np.fromiter(map(as_text, _native(x).flat), ir.STRING).reshape(x.shape)


def _format_float(number: np.floating[Any]) -> str:
    if np.isfinite(number):
        return np.format_float_positional(number, trim="-")
    return "NaN" if np.isnan(number) else "INF" if number > 0 else "-INF"


def _from_text(x: ir.Array, to: ir.DType) -> ir.Array:
    """The numbers that the texts in `x` stand for, in a type wide enough for `to`."""
    numbers = map(_parse, x.flat)
    if ir.is_integer(to):
        return np.fromiter(map(_low_bits, numbers), np.uint64).view(ir.INT64).reshape(x.shape)
    return np.fromiter(numbers, ir.BOOL if to == ir.BOOL else ir.FLOAT64).reshape(x.shape)


def _parse(text: str) -> Decimal:
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = None
    if number is None or number.is_snan():
        raise Error(f"{quote(text)} is not a number")
    return number


def _low_bits(number: Decimal) -> int:
    if not number.is_finite() or number.copy_abs() >= 2**64:
        raise Error(f"{number} does not fit any integer type")
    return int(number) % 2**64
