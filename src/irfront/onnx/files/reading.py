"""Opens a model from a path, bytes, a file or a proto, and gives the data of its tensors."""

import contextlib
import difflib
import io
import mmap
import os
import stat
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO, BinaryIO, TypeAlias

import numpy as np
from onnx import ModelProto, SparseTensorProto, TensorProto

from irfront import ir
from irfront.errors import FileError, ModelError
from irfront.files import reason_of, show_path
from irfront.onnx.files import formats
from irfront.onnx.files.external_data import DataFolder, Stamp, external_tensor, read_into
from irfront.onnx.files.wire import PLACEHOLDER_BYTES
from irfront.onnx.protos.sparse import SparseData
from irfront.onnx.protos.tensors import decode_tensor

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | ModelProto
"""Anything that a model can be loaded from."""

_MODEL_NAMES = ("*.onnx", "*.onnx.gz", "*.onnxtxt", "*.onnxtext", "*.onnxjson")
_MOST_MODELS_LISTED = 10
_MIN_MAPPED_BYTES = 2**17


class ModelFile:
    """A parsed model and the data of its tensors.

    Read tensors through `tensor` only: the large ones of a binary file go straight into arrays,
    and `proto` holds just a placeholder for each.
    """

    def __init__(
        self,
        proto: ModelProto,
        folder: DataFolder | None = None,
        weights: Mapping[bytes, ir.Array] | None = None,
    ) -> None:
        self.proto = proto
        self.path = folder.model if folder else None
        self._folder = folder
        self._weights = weights or {}

    def tensor(self, proto: TensorProto) -> ir.TensorData:
        """The data of one of the model's tensors, which does not keep the model alive."""
        if proto.data_location == TensorProto.EXTERNAL:
            return external_tensor(proto, self._folder)
        raw = proto.raw_data
        is_placeholder = len(raw) == PLACEHOLDER_BYTES and raw in self._weights
        return ir.ArrayData(decode_tensor(proto, self._weights[raw] if is_placeholder else raw))

    def is_inline(self, proto: TensorProto) -> bool:
        """Whether `proto` holds its own data."""
        return proto.data_location != TensorProto.EXTERNAL and proto.raw_data not in self._weights

    def sparse_tensor(self, proto: SparseTensorProto) -> ir.TensorData:
        """The data of one of the model's sparse tensors, made dense when it is first read."""
        values = self.tensor(proto.values)
        has_indices = proto.HasField("indices")
        indices = self.tensor(proto.indices) if has_indices else ir.ArrayData(np.empty(0, ir.INT64))
        return SparseData(proto.values.name, proto.dims, values, indices)


def read_model(source: Source) -> ModelFile:
    """Parse the model in `source`, going by its content and never by its name."""
    if isinstance(source, ModelProto):
        if part := formats.missing_part(source):
            raise ModelError(f"the model has no {part}; if it came from a file, that is truncated")
        return ModelFile(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return _read_stream(io.BytesIO(bytes(source)), "the data", None)
    if isinstance(source, str) and "{" in source and ("\n" in source or "=>" in source):
        raise FileError("a str is taken as a path; to load a model's text, pass text.encode()")
    if isinstance(source, str | os.PathLike):
        return _read_path(Path(os.fsdecode(source)))
    if hasattr(source, "read"):
        return _read_open_file(source)
    raise FileError(
        f"cannot load a model from a {type(source).__name__}; "
        "pass a path, bytes, a binary file or a ModelProto"
    )


def _read_path(path: Path) -> ModelFile:
    label = show_path(path)
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise FileError(f"{label} is a directory; {_models_in(path)}")
        if not stat.S_ISREG(mode) and not stat.S_ISFIFO(mode):
            raise FileError(f"{label} is a device or a socket, not a model file")
        file = path.open("rb")
    except FileNotFoundError:
        raise FileError(f"{label} does not exist; {_advice_on_missing(path)}") from None
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {label}: {reason_of(error)}") from None
    with file:
        if not file.seekable():
            return _read_open_file(file)
        return _read_stream(file, label, DataFolder(path, Stamp.of(file.fileno())))


def _read_open_file(file: IO[bytes]) -> ModelFile:
    label, folder = "the file", None
    # Use the file's name only if that path still leads to this file.
    with contextlib.suppress(AttributeError, TypeError, OSError, ValueError):
        path, stamp = Path(os.fsdecode(file.name)), Stamp.of(file.fileno())
        if path.is_file() and Stamp.of(path) == stamp:
            label, folder = show_path(path), DataFolder(path, stamp)
    if isinstance(file, io.TextIOBase):
        raise FileError(f'{label} is open as text; open it with mode "rb"')
    if folder and isinstance(file, io.BufferedReader) and file.tell() == 0:
        return _read_stream(file, label, folder)
    try:
        content = file.read()
    except (OSError, ValueError, EOFError) as error:
        raise FileError(f"cannot read {label}: {reason_of(error)}") from None
    return _read_stream(io.BytesIO(content), label, folder)


def _read_stream(stream: BinaryIO, label: str, folder: DataFolder | None) -> ModelFile:
    try:
        stream = formats.decompressed(stream, label)
        proto, places = formats.parse(stream, label)
        weights = {key: _allocate(place.end - place.content) for key, place in places.items()}
        for placeholder, place in places.items():
            if not read_into(weights[placeholder], stream, place.content):
                raise FileError(f"{label} changed while it was loading; load it again")
    except OSError as error:
        raise FileError(f"cannot read {label}: {reason_of(error)}") from None
    except MemoryError:
        raise FileError(f"there is not enough memory to read {label}") from None
    return ModelFile(proto, folder, weights)


def _allocate(size: int) -> ir.Array:
    """Aligned bytes to read a weight into.

    Page faults cost more than the reading, so Linux maps all pages in one call. That also avoids
    the huge pages that NumPy asks for, whose first use is several times slower in a VM.
    """
    if sys.platform == "linux" and size >= _MIN_MAPPED_BYTES:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
        return np.frombuffer(pages, np.uint8)
    return np.empty(size, np.uint8)


def _models_in(folder: Path) -> str:
    """Name the models in `folder`, or one level down, where Hugging Face keeps them."""
    names = sorted(
        path.relative_to(folder).as_posix()
        for path in (*folder.glob("*"), *folder.glob("*/*"))
        if any(Path(path.name.lower()).match(pattern) for pattern in _MODEL_NAMES)
    )
    if not names:
        return "it holds no .onnx file, so pass the path of the model itself"
    listed = ", ".join(map(show_path, names[:_MOST_MODELS_LISTED]))
    unlisted = len(names) - _MOST_MODELS_LISTED
    return f"load a model in it: {listed}" + (f" and {unlisted} more" if unlisted > 0 else "")


def _advice_on_missing(path: Path) -> str:
    if path.is_symlink():
        return f"it is a link to {show_path(path.readlink())}, which is gone"
    if path.parts[0] in ("http:", "https:"):
        return "download the model first, and pass its path"
    neighbours = [neighbour.name for neighbour in path.parent.glob("*")]
    nearest = difflib.get_close_matches(path.name, neighbours, n=1, cutoff=0.8)
    return f"did you mean {show_path(nearest[0])}?" if nearest else "check the path"
