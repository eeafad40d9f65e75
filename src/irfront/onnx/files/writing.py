"""Joins an exported model with its weights: in memory, or on disk one weight at a time."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto, TensorProto

from irfront import files, ir
from irfront.errors import ExportError, FileError
from irfront.onnx.files import overwriting, text_forms, wire
from irfront.onnx.files.external_data import SMALL_TENSOR_BYTES, ExternalData, keep_readable
from irfront.onnx.limits import MAX_PROTOBUF_BYTES
from irfront.onnx.protos.packing import raw_size, to_raw
from irfront.onnx.protos.tensors import encode_tensor, tensor_header

_Chunk: TypeAlias = bytes | memoryview
_Part: TypeAlias = bytes | ir.TensorData
"""A stretch of a file: bytes, or a tensor that stands for its raw storage."""

_PAGE_BYTES = 4096
# Leaves room for what tools add to a model as they pass it around.
_LARGEST_FILE = MAX_PROTOBUF_BYTES - 2**20


def embed_weights(model: ModelProto, weights: Mapping[str, ir.TensorData]) -> ModelProto:
    """Add `weights` to the initializers of `model`, and return it."""
    if (size := _Layout(model, weights).size) > _LARGEST_FILE:
        raise ExportError(
            f"the model takes {size:,} bytes, which is past protobuf's limit of 2 GB; "
            "write it with irfront.save, which keeps the weights as external data"
        )
    for name, data in weights.items():
        tensor = model.graph.initializer.add()
        if data.dtype == ir.STRING:
            tensor.CopyFrom(encode_tensor(data.peek(), name))
        else:
            # Filled in place, since appending a whole tensor would copy its data once more.
            tensor.CopyFrom(tensor_header(data.dtype, data.shape, name))
            tensor.raw_data = to_raw(data.peek()).tobytes()
    return model


def write_model(
    model: ModelProto,
    weights: Mapping[str, ir.TensorData],
    path: Path,
    *,
    external_data: bool | None = None,
    source: Path | None = None,
) -> None:
    """Write `model` with `weights` as its initializers, in place of whatever is at `path`.

    Large weights go to a second file if `external_data` is true, or if it is `None` and they must.
    At every moment, `path` is either the old model or the new one, with all of its data.
    The old model's data is removed, unless the model at `source` or one in the folder needs it.
    """
    _check_depth(model)
    if external_data is None:
        external_data = _Layout(model, weights).size > _LARGEST_FILE
    files.check_outputs(
        [path], (w.file.path for w in weights.values() if isinstance(w, ExternalData))
    )
    with files.reporting(path):
        is_external = external_data and bool(_external_offsets(weights))
        _save(model, weights, path.absolute(), is_external, source)


def _save(
    model: ModelProto,
    weights: Mapping[str, ir.TensorData],
    path: Path,
    is_external: bool,
    source: Path | None,
) -> None:
    """Write the data under an unused name first, so that one rename of the model completes it."""
    usual = overwriting.usual_data_path(path)
    with _locked(path.parent) as is_locked:
        old_data = overwriting.own_data(path, source)
        if not is_external:
            _replace_model(model, weights, path, None, old_data)
            return
        data = overwriting.spare_data_path(path) if os.path.lexists(usual) else usual
        _write(_external_chunks(weights), data, like=usual if usual in old_data else path)
        _replace_model(model, weights, path, data, old_data)
        if is_locked and not os.path.lexists(usual):
            # The save is complete. The usual name is now free, so give it to the data.
            with contextlib.suppress(OSError, FileError):
                usual.hardlink_to(data)
                _replace_model(model, weights, path, usual, {data})


def _replace_model(
    model: ModelProto,
    weights: Mapping[str, ir.TensorData],
    path: Path,
    data: Path | None,
    old_data: set[Path],
) -> None:
    """Write the model file, which refers to `data`, and then remove `old_data`."""
    try:
        layout = _Layout(model, weights, data.name if data else None)
        if layout.size > _LARGEST_FILE:
            raise ExportError(
                f"the model file would take {layout.size:,} bytes, past protobuf's limit of 2 GB; "
                "only numeric weights can go elsewhere, and only if external_data allows it"
            )
        chunks: Iterable[_Chunk] = layout.chunks()
        if form := text_forms.form_of(path):
            chunks = [text_forms.serialize(ModelProto.FromString(b"".join(chunks)), form)]
        _write(chunks, path, like=path)
    except BaseException:
        # An interrupt may come just after the rename, when the new data is needed.
        if data and not overwriting.uses(path, data):
            data.unlink()
        raise
    for stale in old_data:
        with contextlib.suppress(OSError):  # The save has succeeded even if it stays.
            keep_readable(stale)
            stale.unlink()


def _write(chunks: Iterable[_Chunk], path: Path, *, like: Path) -> None:
    with files.replacing(path, like=like) as [new], new.open("wb") as file:
        file.writelines(chunks)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Make other saves into `folder` wait. Yields false where the system has no such locks."""
    with contextlib.ExitStack() as stack:
        is_locked = False
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            is_locked = True
        yield is_locked


def _check_depth(model: ModelProto) -> None:
    try:
        ModelProto.FromString(model.SerializeToString())
    except DecodeError:
        raise ExportError(
            "the model is nested too deeply for protobuf to read it back: "
            "the limit is about 30 subgraphs inside each other"
        ) from None


class _Layout:
    """The bytes of a model file. With a `location`, large weights refer to that data file."""

    def __init__(
        self, model: ModelProto, weights: Mapping[str, ir.TensorData], location: str | None = None
    ) -> None:
        offsets = _external_offsets(weights) if location else {}
        initializers: list[_Part] = []
        for name, data in weights.items():
            if location and name in offsets:
                tensor = _reference(name, data, location, offsets[name])
            else:
                tensor = _inline(name, data)
            initializers += _field(wire.INITIALIZER, tensor)
        before, graph, after = _split_at_graph(model)
        self._parts = [before, *_field(wire.GRAPH, [graph, *initializers]), after]
        self.size = _size(self._parts)

    def chunks(self) -> Iterator[_Chunk]:
        """The content of the file."""
        for part in self._parts:
            yield from [part] if isinstance(part, bytes) else _raw_chunks(part)


def _external_offsets(weights: Mapping[str, ir.TensorData]) -> dict[str, int]:
    """Where each weight that can be external starts. Whole pages let runtimes map the file."""
    offsets, end = {}, 0
    for name, data in weights.items():
        if data.dtype != ir.STRING and _size([data]) > SMALL_TENSOR_BYTES:
            offsets[name] = end + -end % _PAGE_BYTES
            end = offsets[name] + _size([data])
    return offsets


def _external_chunks(weights: Mapping[str, ir.TensorData]) -> Iterator[_Chunk]:
    """The content of the external file."""
    end = 0
    for name, offset in _external_offsets(weights).items():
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


def _inline(name: str, data: ir.TensorData) -> list[_Part]:
    if data.dtype == ir.STRING:
        return [_serialize(encode_tensor(data.peek(), name))]
    header = tensor_header(data.dtype, data.shape, name)
    return [header.SerializeToString(), *_field(wire.RAW_DATA, [data])]


def _reference(name: str, data: ir.TensorData, location: str, offset: int) -> list[_Part]:
    proto = tensor_header(data.dtype, data.shape, name)
    proto.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": _size([data])}.items():
        proto.external_data.add(key=key, value=str(value))
    return [proto.SerializeToString()]


def _field(number: int, content: list[_Part]) -> list[_Part]:
    return [wire.field_header(number, _size(content)), *content]


def _size(parts: list[_Part]) -> int:
    return sum(len(p) if isinstance(p, bytes) else raw_size(p.dtype, p.shape) for p in parts)


def _raw_chunks(data: ir.TensorData) -> Iterator[_Chunk]:
    if isinstance(data, ExternalData):
        yield from (chunk.data for chunk in data.raw_chunks())
    else:
        yield to_raw(data.peek()).data
