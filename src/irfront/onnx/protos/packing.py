"""Tensors as the bytes of ONNX's raw storage: little-endian, with narrow elements packed."""

import math

import ml_dtypes
import numpy as np

from irfront import ir

_PACKED_BITS: dict[ir.DType, int] = {
    np.dtype(ml_dtypes.int2): 2,
    np.dtype(ml_dtypes.uint2): 2,
    np.dtype(ml_dtypes.int4): 4,
    np.dtype(ml_dtypes.uint4): 4,
    np.dtype(ml_dtypes.float4_e2m1fn): 4,
    np.dtype(ml_dtypes.float6_e2m3fn): 6,
    np.dtype(ml_dtypes.float6_e3m2fn): 6,
}


def element_bits(dtype: ir.DType) -> int:
    """The bits that one element takes in a file."""
    return _PACKED_BITS.get(dtype, 8 * dtype.itemsize)


def raw_size(dtype: ir.DType, shape: tuple[int, ...]) -> int:
    """The bytes that a tensor takes in a file."""
    return (math.prod(shape) * element_bits(dtype) + 7) // 8


def from_raw(raw: bytes | ir.Array, dtype: ir.DType, shape: tuple[int, ...]) -> ir.Array:
    """The aligned array stored in `raw_size` bytes. It shares their memory where it can."""
    if dtype in _PACKED_BITS:
        codes = _regroup(np.frombuffer(raw, np.uint8), 8, _PACKED_BITS[dtype])
        flat = codes[: math.prod(shape)].view(dtype)
    elif dtype == ir.BOOL:
        flat = np.frombuffer(raw, np.uint8) != 0  # NumPy miscounts booleans other than 0 and 1.
    else:
        flat = _little_endian(np.frombuffer(raw, dtype))
    return (flat if flat.flags.aligned else flat.copy()).reshape(shape)


def to_raw(array: ir.Array) -> ir.Array:
    """The bytes that store `array`, as a flat uint8 array that may share its memory."""
    raw = _little_endian(np.ascontiguousarray(array).reshape(-1)).view(np.uint8)
    if array.dtype in _PACKED_BITS:
        return _regroup(raw, _PACKED_BITS[array.dtype], 8)[: raw_size(array.dtype, array.shape)]
    return raw


def _little_endian(array: ir.Array) -> ir.Array:
    return array if np.little_endian else array.byteswap()


def _regroup(codes: ir.Array, bits: int, new_bits: int) -> ir.Array:
    """Recut `bits`-wide codes, lowest bit first, into `new_bits`-wide ones, padding with zeros."""
    period = math.lcm(bits, new_bits)
    count, new_count = period // bits, period // new_bits
    words: ir.Array = np.zeros(-(-codes.size // count), np.uint8 if period == 8 else np.uint32)
    for i in range(count):
        column = codes[i::count] & (2**bits - 1)
        words[: column.size] |= column.astype(words.dtype, copy=False) << (i * bits)
    result = np.empty((words.size, new_count), np.uint8)
    for i in range(new_count):
        result[:, i] = (words >> (i * new_bits)) & (2**new_bits - 1)
    return result.reshape(-1)
