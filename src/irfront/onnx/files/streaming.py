"""Lays a model and its weights out as streams of bytes, with one tensor in memory at a time."""

import io
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from google.protobuf.message import EncodeError
from onnx import ModelProto, TensorProto

from irfront.errors import ExportError
from irfront.ir.data import TensorData
from irfront.ir.dtypes import STRING
from irfront.onnx.files import wire
from irfront.onnx.files.external import SMALL_TENSOR_BYTES, ExternalData
from irfront.onnx.protos.packing import raw_size, to_raw
from irfront.onnx.protos.tensors import encode_tensor, tensor_header

Chunk: TypeAlias = bytes | memoryview
Part: TypeAlias = bytes | TensorData
"""A stretch of a file: bytes, or a tensor that stands for its raw storage."""

_PAGE_BYTES = 4096


class ModelLayout:
    """A model file. With a `location`, its large weights are left to that external file."""

    def __init__(
        self, model: ModelProto, weights: Mapping[str, TensorData], location: str | None = None
    ) -> None:
        offsets = external_offsets(weights) if location else {}
        initializers: list[Part] = []
        for name, data in weights.items():
            if location and name in offsets:
                tensor = _reference(name, data, location, offsets[name])
            else:
                tensor = _inline(name, data)
            initializers += _field(wire.INITIALIZER, tensor)
        before, graph, after = _split_at_graph(model)
        self._parts = [before, *_field(wire.GRAPH, [graph, *initializers]), after]
        self.size = _size(self._parts)

    def chunks(self) -> Iterator[Chunk]:
        """The content of the file."""
        for part in self._parts:
            yield from [part] if isinstance(part, bytes) else _raw_chunks(part)


def external_offsets(weights: Mapping[str, TensorData]) -> dict[str, int]:
    """Where each weight that can be external starts. Whole pages let runtimes map the file."""
    offsets, end = {}, 0
    for name, data in weights.items():
        if data.dtype != STRING and _size([data]) > SMALL_TENSOR_BYTES:
            offsets[name] = end + -end % _PAGE_BYTES
            end = offsets[name] + _size([data])
    return offsets


def external_chunks(weights: Mapping[str, TensorData]) -> Iterator[Chunk]:
    """The content of the external file."""
    end = 0
    for name, offset in external_offsets(weights).items():
        yield bytes(offset - end)
        yield from _raw_chunks(weights[name])
        end = offset + _size([weights[name]])


def _split_at_graph(model: ModelProto) -> tuple[bytes, bytes, bytes]:
    serialized = _serialize(model)
    for field in wire.fields(io.BytesIO(serialized), 0, len(serialized)):
        if field.number == wire.GRAPH:
            graph = serialized[field.content : field.end]
            return serialized[: field.start], graph, serialized[field.end :]
    return serialized, b"", b""


def _serialize(message: ModelProto | TensorProto) -> bytes:
    try:
        return message.SerializeToString()
    except EncodeError:
        raise ExportError(
            "the model's nodes or strings alone are past protobuf's limit of 2 GB"
        ) from None


def _inline(name: str, data: TensorData) -> list[Part]:
    if data.dtype == STRING:
        return [_serialize(encode_tensor(data.peek(), name))]
    header = tensor_header(data.dtype, data.shape, name)
    return [header.SerializeToString(), *_field(wire.RAW_DATA, [data])]


def _reference(name: str, data: TensorData, location: str, offset: int) -> list[Part]:
    proto = tensor_header(data.dtype, data.shape, name)
    proto.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": _size([data])}.items():
        proto.external_data.add(key=key, value=str(value))
    return [proto.SerializeToString()]


def _field(number: int, content: list[Part]) -> list[Part]:
    return [wire.field_header(number, _size(content)), *content]


def _size(parts: list[Part]) -> int:
    return sum(len(p) if isinstance(p, bytes) else raw_size(p.dtype, p.shape) for p in parts)


def _raw_chunks(data: TensorData) -> Iterator[Chunk]:
    if isinstance(data, ExternalData):
        yield from (chunk.data for chunk in data.raw_chunks())
    else:
        yield to_raw(data.peek()).data
