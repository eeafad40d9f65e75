"""Element types and tensors, to and from their ONNX form."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from irfront import ir
from irfront.errors import ExportError, ModelError, quote
from irfront.ir import dtypes
from irfront.onnx.limits import MAX_RANK, MAX_TENSOR_BYTES
from irfront.onnx.protos.packing import element_bits, from_raw, raw_size, to_raw
from irfront.onnx.protos.strings import as_text
from irfront.onnx.versions import NEWER_ONNX, ONNX_IS_OLDER

DTYPES: dict[int, ir.DType] = {
    code: dtype
    for code in helper.get_all_tensor_dtypes()
    if (dtype := helper.tensor_dtype_to_np_dtype(code)) in dtypes.ALL
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}
_NUMBER_FIELDS = {
    "float_data": np.float32,
    "double_data": np.float64,
    "int32_data": np.int32,
    "int64_data": np.int64,
    "uint64_data": np.uint64,
}


def dtype_from_onnx(code: int) -> ir.DType:
    """The element type that ONNX numbers `code`."""
    if code not in DTYPES:
        raise ModelError(_unknown_type(code))
    return DTYPES[code]


def dtype_to_onnx(dtype: ir.DType) -> int:
    """ONNX's number for an element type."""
    dtype = ir.as_dtype(dtype)
    if dtype not in _CODES:
        raise ExportError(f"writing the element type {dtype.name} needs {NEWER_ONNX}")
    return _CODES[dtype]


def tensor_error(name: str, problem: str) -> ModelError:
    """The error for a malformed tensor."""
    return ModelError(
        f"{f'tensor {quote(as_text(name))}' if name else 'an unnamed tensor'}: {problem}"
    )


def declared_type(proto: TensorProto) -> tuple[ir.DType, tuple[int, ...]]:
    """The element type and shape that a tensor claims, once they are known to be possible."""
    dtype = DTYPES.get(proto.data_type)
    if dtype is None:
        raise tensor_error(proto.name, _unknown_type(proto.data_type))
    if proto.HasField("segment"):
        raise tensor_error(proto.name, "it is only a segment of a tensor; export it whole")
    return dtype, checked_shape(proto.name, proto.dims, dtype)


def checked_shape(name: str, dims: Sequence[int], dtype: ir.DType) -> tuple[int, ...]:
    """`dims` as the shape of the tensor `name`, if an array can have it."""
    if len(dims) > MAX_RANK:
        raise tensor_error(name, f"its rank of {len(dims)} is past the limit of {MAX_RANK}")
    shape = tuple(dims[:])
    if shape and min(shape) < 0:
        raise tensor_error(name, f"its dims {list(shape)} hold a negative size")
    if math.prod(filter(None, shape)) * dtype.itemsize > MAX_TENSOR_BYTES:
        raise tensor_error(name, f"its dims {list(shape)} are too large for any array")
    return shape


def check_fit(proto: TensorProto, needed: int, found: int, unit: str) -> None:
    """Refuse a tensor that has `found` units of data where its dims call for `needed`."""
    if found != needed:
        declared = f"{ir.dtype_name(DTYPES[proto.data_type])}{list(proto.dims)}"
        raise tensor_error(
            proto.name,
            f"its data does not fit its dims: {declared} needs {needed:,} {unit}, "
            f"but there are {found:,}; export the model again",
        )


def decode_tensor(proto: TensorProto, raw: bytes | ir.Array | None = None) -> ir.Array:
    """The array that a tensor holds in itself. `raw` stands in for its `raw_data`."""
    dtype, shape = declared_type(proto)
    if dtype == ir.STRING:
        return _decode_strings(proto, shape)
    if raw is None:
        raw = proto.raw_data
    if len(raw) == 0:
        return _decode_numbers(proto, dtype, shape)
    check_fit(proto, raw_size(dtype, shape), len(raw), "bytes")
    return from_raw(raw, dtype, shape)


def encode_tensor(array: ir.Array, name: str = "") -> TensorProto:
    """`array` as an ONNX tensor."""
    array = array.astype(ir.as_dtype(array.dtype), copy=False)
    proto = tensor_header(array.dtype, array.shape, name)
    if array.dtype != ir.STRING:
        proto.raw_data = to_raw(array).tobytes()
        return proto
    try:
        proto.string_data.extend(map(_encode_string, array.flat))
    except UnicodeEncodeError as error:
        raise ExportError(f"the string {error.object!r} cannot be written as UTF-8") from None
    return proto


def tensor_header(dtype: ir.DType, shape: tuple[int, ...], name: str) -> TensorProto:
    """An ONNX tensor that has yet to get its data."""
    return TensorProto(name=name or None, data_type=dtype_to_onnx(dtype), dims=shape)


def _unknown_type(code: int) -> str:
    if code == TensorProto.UNDEFINED:
        return "the element type is missing"
    newer = NEWER_ONNX if ONNX_IS_OLDER else "a newer irfront"
    return f"element type {code} is unknown: the model is damaged, or needs {newer}"


def _encode_string(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode()


def _decode_strings(proto: TensorProto, shape: tuple[int, ...]) -> ir.Array:
    check_fit(proto, math.prod(shape), len(proto.string_data), "strings")
    try:
        strings = [text.decode() for text in proto.string_data]
    except UnicodeDecodeError as error:
        raise tensor_error(proto.name, f"its string {error.object[:40]!r} is not UTF-8") from None
    return np.array(strings, ir.STRING).reshape(shape)


def _decode_numbers(proto: TensorProto, dtype: ir.DType, shape: tuple[int, ...]) -> ir.Array:
    """Decode typed storage, where an entry is an element, half a complex one or a packed byte."""
    field = helper.tensor_dtype_to_field(proto.data_type)
    entries = getattr(proto, field)
    bits = element_bits(dtype)
    is_packed = bits in (2, 4)
    needed = raw_size(dtype, shape) if is_packed else math.prod(shape) * (1 + (dtype in ir.COMPLEX))
    check_fit(proto, needed, len(entries), f"values in {field}")

    values: ir.Array = np.array(entries, _NUMBER_FIELDS[field])
    if dtype == ir.BOOL:
        return values.astype(ir.BOOL).reshape(shape)
    if values.dtype == dtype or dtype in ir.COMPLEX:
        return values.view(dtype).reshape(shape)

    # What remains are bit patterns in a wider integer, which writers give signed or unsigned.
    width = 8 if is_packed else bits
    for value in (int(values.min(initial=0)), int(values.max(initial=0))):
        if not -(2 ** (width - 1)) <= value < 2**width:
            raise tensor_error(
                proto.name, f"{value} in {field} does not fit {ir.dtype_name(dtype)}"
            )
    codes = values.astype(f"u{dtype.itemsize}") & (2**width - 1)
    return from_raw(codes, dtype, shape) if is_packed else codes.view(dtype).reshape(shape)
