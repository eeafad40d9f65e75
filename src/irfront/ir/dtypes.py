"""Element types. Each is a NumPy dtype; the narrow ones come from ml_dtypes."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from irfront.errors import Error

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)
"""Strings are Python `str` objects in an object array."""


def _named(**scalars: DTypeLike) -> dict[DType, str]:
    return {np.dtype(scalar): name for name, scalar in scalars.items()}


_FLOATS = _named(f16=FLOAT16, bf16=BFLOAT16, f32=FLOAT32, f64=FLOAT64)
_NARROW_FLOATS = _named(
    f8e4m3fn=ml_dtypes.float8_e4m3fn,
    f8e4m3fnuz=ml_dtypes.float8_e4m3fnuz,
    f8e5m2=ml_dtypes.float8_e5m2,
    f8e5m2fnuz=ml_dtypes.float8_e5m2fnuz,
    f8e8m0=ml_dtypes.float8_e8m0fnu,
    f6e2m3=ml_dtypes.float6_e2m3fn,
    f6e3m2=ml_dtypes.float6_e3m2fn,
    f4e2m1=ml_dtypes.float4_e2m1fn,
)
_SIGNED = _named(i8=np.int8, i16=np.int16, i32=np.int32, i64=np.int64)
_UNSIGNED = _named(u8=np.uint8, u16=np.uint16, u32=np.uint32, u64=np.uint64)
_NARROW_INTEGERS = _named(
    i4=ml_dtypes.int4, u4=ml_dtypes.uint4, i2=ml_dtypes.int2, u2=ml_dtypes.uint2
)
_COMPLEX = _named(c64=np.complex64, c128=np.complex128)
_NAMES = (
    _FLOATS
    | _NARROW_FLOATS
    | _SIGNED
    | _UNSIGNED
    | _NARROW_INTEGERS
    | _COMPLEX
    | _named(bool=BOOL, str=STRING)
)

FLOATS = frozenset(_FLOATS)
NARROW_FLOATS = frozenset(_NARROW_FLOATS)
SIGNED = frozenset(_SIGNED)
UNSIGNED = frozenset(_UNSIGNED)
NARROW_INTEGERS = frozenset(_NARROW_INTEGERS)
COMPLEX = frozenset(_COMPLEX)
INTEGERS = SIGNED | UNSIGNED
NUMBERS = FLOATS | INTEGERS
WIDE_NUMBERS = FLOATS | {dtype for dtype in INTEGERS if dtype.itemsize >= 4}
INDICES = frozenset({INT32, INT64})
ALL = frozenset(_NAMES)


def as_dtype(like: DTypeLike) -> DType:
    """The element type that `like` stands for; every kind of text is `STRING`."""
    try:
        dtype = np.dtype(like)
    except TypeError:
        raise Error(f"{like!r} is not an element type") from None
    if dtype in ALL:
        return dtype
    if dtype.kind in "UST":
        return STRING
    if dtype.newbyteorder() in ALL:
        return dtype.newbyteorder()
    raise Error(f"ONNX has no element type {dtype}")


def dtype_name(dtype: DType) -> str:
    """The short name used in listings, such as `f32`."""
    return _NAMES.get(dtype) or str(dtype)


def is_float(dtype: DType) -> bool:
    """Whether `dtype` is a real floating-point type of any width."""
    return dtype in FLOATS or dtype in NARROW_FLOATS


def is_integer(dtype: DType) -> bool:
    """Whether `dtype` is an integer type of any width."""
    return dtype in INTEGERS or dtype in NARROW_INTEGERS


def value_range(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value of a type, which for floats are the infinities."""
    if dtype == BOOL:
        return False, True
    if is_integer(dtype):
        info = ml_dtypes.iinfo(dtype)
        return int(info.min), int(info.max)
    return -np.inf, np.inf


def epsilon(dtype: DType) -> float:
    """The gap between 1 and the next number of a float type."""
    return float(ml_dtypes.finfo(dtype).eps)


def working_dtype(dtype: DType) -> DType:
    """The type to calculate in: float32 for narrower floats, else `dtype` itself."""
    return FLOAT32 if dtype.itemsize < 4 and is_float(dtype) else dtype


def widen(x: Array) -> Array:
    """`x` in its working type. It is `x` itself if that is wide enough, so do not write to it."""
    return x if x.itemsize >= 4 else x.astype(working_dtype(x.dtype), copy=False)
