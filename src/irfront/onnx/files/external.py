"""Tensors whose bytes lie in a file beside the model."""

from collections.abc import Iterator
from typing import Any, SupportsIndex

from onnx import TensorProto

from irfront.errors import FileError, quote
from irfront.ir.data import ArrayData, LazyData, TensorData
from irfront.ir.dtypes import STRING, Array, DType
from irfront.onnx.files import wrong_files
from irfront.onnx.files.data_files import DataFile, DataFolder, show_path
from irfront.onnx.protos.packing import from_raw, raw_size, to_raw
from irfront.onnx.protos.strings import as_text
from irfront.onnx.protos.tensors import check_fit, declared_type, tensor_error

SMALL_TENSOR_BYTES = 1024
"""Tensors up to this size may be shapes or axes, so they are read at load and saved inline."""

CHUNK_BYTES = 4 * 2**20
"""How much of an external tensor is in memory at once while it is copied."""


class ExternalData(LazyData):
    """A tensor that stays in its file until it is needed."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], file: DataFile, offset: int) -> None:
        super().__init__(dtype, shape)
        self._file = file
        self._offset = offset

    def produce(self) -> Array:
        try:
            raw = self._file.read(self._offset, raw_size(self.dtype, self.shape))
            return from_raw(raw, self.dtype, self.shape)
        except MemoryError:
            raise FileError(
                f"a tensor in {show_path(self._file.path)} needs {self.nbytes:,} bytes, "
                "which is more memory than there is"
            ) from None

    def raw_chunks(self) -> Iterator[Array]:
        """The tensor's bytes in ONNX's raw storage, a few MiB at a time."""
        if self._kept is not None:
            yield to_raw(self._kept)
            return
        size = raw_size(self.dtype, self.shape)
        for start in range(0, size, CHUNK_BYTES):
            yield self._file.read(self._offset + start, min(CHUNK_BYTES, size - start))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if self._file.is_held_open:
            return ArrayData, (self.peek(),)
        return super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"<in {show_path(self._file.path.name)} at {self._offset}>"


def external_tensor(proto: TensorProto, folder: DataFolder | None) -> TensorData:
    """The data that `proto` points to, once it is known to be there."""
    dtype, shape = declared_type(proto)
    entries = {entry.key: as_text(entry.value) for entry in proto.external_data}
    location = entries.get("location")
    if not location:
        raise tensor_error(proto.name, "its data is external, but has no location")
    if dtype == STRING:
        raise tensor_error(proto.name, "strings cannot be stored as external data")
    size = raw_size(dtype, shape)
    offset = _byte_count(proto, "offset", entries.get("offset") or "0")
    # Some writers give a length of 0 to mean that they do not say.
    length = _byte_count(proto, "length", entries.get("length") or "0")
    check_fit(proto, size, length or size, "bytes of external data")
    if folder is None:
        raise FileError(
            f"tensor {quote(as_text(proto.name))} has its external data in {show_path(location)}, "
            "but the model came without a folder to look in; load it by its path"
        )

    file = folder.file(location)
    _check_content(file, as_text(proto.name), offset + size)
    data = ExternalData(dtype, shape, file, offset)
    return ArrayData(data.produce()) if size <= SMALL_TENSOR_BYTES else data


def _byte_count(proto: TensorProto, key: str, text: str) -> int:
    digits = text.strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 20):
        raise tensor_error(
            proto.name, f"its external data {key} {quote(text[:40])} is not a number of bytes"
        )
    return int(digits)


def _check_content(file: DataFile, name: str, end: int) -> None:
    size = file.stamp.size
    # A stand-in for the real file may be long enough to pass for a small tensor.
    if end > size or size <= wrong_files.HEAD_BYTES:
        head = file.read(0, min(size, wrong_files.HEAD_BYTES)).tobytes()
        if kind := wrong_files.identify_failed_download(head):
            raise FileError(f"the external data {show_path(file.path)} is {kind}")
    if end > size:
        raise FileError(
            f"the external data {show_path(file.path)} is too short: it has {size:,} bytes, but "
            f"tensor {quote(name)} ends at byte {end:,}; it is truncated or belongs to another "
            "model, so copy or download it again"
        )
