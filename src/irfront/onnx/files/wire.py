"""Just enough of protobuf's wire format to move weights without protobuf copying them."""

import io
import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, TypeAlias

from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

GRAPH = ModelProto.GRAPH_FIELD_NUMBER
INITIALIZER = GraphProto.INITIALIZER_FIELD_NUMBER
RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER

_Paths: TypeAlias = dict[int, "_Paths"]
_TENSOR: _Paths = {RAW_DATA: {}}
_NODE: _Paths = {NodeProto.ATTRIBUTE_FIELD_NUMBER: {AttributeProto.T_FIELD_NUMBER: _TENSOR}}
_WEIGHTS: _Paths = {GRAPH: {INITIALIZER: _TENSOR, GraphProto.NODE_FIELD_NUMBER: _NODE}}
"""The field numbers that lead to the data of the main graph's initializers and Constant nodes."""

PLACEHOLDER_BYTES = 16
_LARGE_FIELD = 2**14
# Scanning in Python is slow, so it stops after one field for each 256 bytes of the file.
_BYTES_PER_STEP = 256
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_KINDS = {_VARINT, _SIZED, *_FIXED_SIZES}
_LONGEST_VARINT = 10


class TruncatedError(DecodeError):
    """A field claims more bytes than its message has."""

    def __init__(self, end: int) -> None:
        super().__init__(end)
        self.end = end


class Field(NamedTuple):
    """Where a field's tag starts, where its content starts, and where it ends."""

    number: int
    start: int
    content: int
    end: int


def field_header(number: int, size: int) -> bytes:
    """What precedes the content of a message or bytes field."""
    return _encode_varint(number << 3 | _SIZED) + _encode_varint(size)


def fields(stream: BinaryIO, start: int, end: int) -> Iterator[Field]:
    """The fields of the message that lies between two offsets."""
    while start < end:
        stream.seek(start)
        head = stream.read(2 * _LONGEST_VARINT)
        try:
            tag, used = _decode_varint(head, 0)
            number, kind = divmod(tag, 8)
            if number == 0 or kind not in _KINDS:
                raise DecodeError(f"no field starts at byte {start}")
            if not (size := _FIXED_SIZES.get(kind, 0)):
                size, used = _decode_varint(head, used)
        except IndexError:
            raise TruncatedError(start + len(head) + 1) from None
        stop = start + used + (0 if kind == _VARINT else size)
        if stop > end:
            raise TruncatedError(stop)
        yield Field(number, start, start + used, stop)
        start = stop


def skip_weights(stream: BinaryIO) -> tuple[bytes, dict[bytes, Field]]:
    """A binary model without the data of its large tensors, and where that data lies.

    Each `raw_data` that is left out holds a random placeholder, which is its key in the result.
    """
    size = stream.seek(0, io.SEEK_END)
    skipped: dict[bytes, Field] = {}
    steps = iter(range(size // _BYTES_PER_STEP))

    def read(span: range) -> bytes:
        stream.seek(span.start)
        return stream.read(len(span))

    def parts_of(start: int, end: int, paths: _Paths) -> list[bytes | range]:
        parts: list[bytes | range] = []
        for _, field in zip(steps, fields(stream, start, end), strict=False):
            if field.end - field.content < _LARGE_FIELD or field.number not in paths:
                continue
            if inner := paths[field.number]:
                content = parts_of(field.content, field.end, inner)
            else:
                placeholder = os.urandom(PLACEHOLDER_BYTES)
                skipped[placeholder] = field
                content = [placeholder]
            header = field_header(field.number, sum(map(len, content)))
            parts += [range(start, field.start), header, *content]
            start = field.end
        return [*parts, range(start, end)]

    parts = parts_of(0, size, _WEIGHTS)
    if not skipped:
        return read(range(size)), skipped
    return b"".join([read(part) if isinstance(part, range) else part for part in parts]), skipped


def _decode_varint(data: bytes, start: int) -> tuple[int, int]:
    """The number at `start`, and where it ends."""
    value = data[start]
    if value < 0x80:
        return value, start + 1
    value &= 0x7F
    for k in range(1, _LONGEST_VARINT):
        value |= (data[start + k] & 0x7F) << 7 * k
        if data[start + k] < 0x80:
            return value, start + k + 1
    raise DecodeError("a number does not end")


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
