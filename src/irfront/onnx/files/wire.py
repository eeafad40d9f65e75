"""Just enough of protobuf's wire format to move weights without protobuf copying them."""

import io
import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

GRAPH = ModelProto.GRAPH_FIELD_NUMBER
INITIALIZER = GraphProto.INITIALIZER_FIELD_NUMBER
RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER

TICKET_BYTES = 16
_LARGE_FIELD = 2048
# Python is slow to step over fields, so it gives up on a file that is mostly small ones.
_BYTES_PER_STEP = 256
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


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
        number, kind = divmod(_read_varint(stream), 8)
        if number == 0 or kind not in (_VARINT, _SIZED, *_FIXED_SIZES):
            raise DecodeError(f"no field starts at byte {start}")
        value = _FIXED_SIZES.get(kind) or _read_varint(stream)
        content = stream.tell()
        field = Field(number, start, content, content + (0 if kind == _VARINT else value))
        if field.end > end:
            raise TruncatedError(field.end)
        yield field
        start = field.end


def lift_weights(stream: BinaryIO) -> tuple[bytes, dict[bytes, Field]]:
    """A binary model without the data of its large initializers, and where that data lies.

    Each `raw_data` that is left out holds a random ticket instead, which is its key in the result.
    """
    size = stream.seek(0, io.SEEK_END)
    lifted: dict[bytes, Field] = {}
    steps = iter(range(size // _BYTES_PER_STEP))

    def read(span: range) -> bytes:
        stream.seek(span.start)
        return stream.read(len(span))

    def lift(start: int, end: int, path: tuple[int, ...]) -> list[bytes | range]:
        parts: list[bytes | range] = []
        for _, field in zip(steps, fields(stream, start, end), strict=False):
            if field.number != path[0] or field.end - field.content < _LARGE_FIELD:
                continue
            if path[1:]:
                content = lift(field.content, field.end, path[1:])
            else:
                ticket = os.urandom(TICKET_BYTES)
                lifted[ticket] = field
                content = [ticket]
            header = field_header(field.number, sum(map(len, content)))
            parts += [range(start, field.start), header, *content]
            start = field.end
        return [*parts, range(start, end)]

    parts = lift(0, size, (GRAPH, INITIALIZER, RAW_DATA))
    if not lifted:
        return read(range(size)), lifted
    return b"".join([read(part) if isinstance(part, range) else part for part in parts]), lifted


def _read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)
        if not byte:
            raise TruncatedError(stream.tell() + 1)
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("a number does not end")


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
