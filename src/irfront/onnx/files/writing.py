"""Joins an exported model with its weights: in memory, or atomically on disk."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import ModelProto

from irfront.errors import ExportError, FileError
from irfront.ir.data import TensorData
from irfront.ir.dtypes import STRING
from irfront.onnx.files.data_files import describe, keep_readable, show_path
from irfront.onnx.files.ownership import files_used_by, own_data, spare_data_path, usual_data_path
from irfront.onnx.files.streaming import Chunk, ModelLayout, external_chunks, external_offsets
from irfront.onnx.limits import MAX_PROTOBUF_BYTES
from irfront.onnx.protos.packing import to_raw
from irfront.onnx.protos.tensors import encode_tensor, tensor_header

# Leaves room for what tools add to a model as they pass it around.
_LARGEST_FILE = MAX_PROTOBUF_BYTES - 2**20


def embed_weights(model: ModelProto, weights: Mapping[str, TensorData]) -> ModelProto:
    """Add `weights` to the initializers of `model`, and return it."""
    if (size := ModelLayout(model, weights).size) > _LARGEST_FILE:
        raise ExportError(
            f"the model takes {size:,} bytes, which is past protobuf's limit of 2 GB; "
            "write it with irfront.save, which keeps the weights as external data"
        )
    for name, data in weights.items():
        tensor = model.graph.initializer.add()
        if data.dtype == STRING:
            tensor.CopyFrom(encode_tensor(data.peek(), name))
        else:
            # Filled in place, since appending a whole tensor would copy its data once more.
            tensor.CopyFrom(tensor_header(data.dtype, data.shape, name))
            tensor.raw_data = to_raw(data.peek()).tobytes()
    return model


def write_model(
    model: ModelProto,
    weights: Mapping[str, TensorData],
    path: str | os.PathLike[str],
    *,
    external_data: bool | None = None,
) -> None:
    """Write `model` with `weights` as its initializers, in place of whatever is at `path`.

    Large weights go to a second file if `external_data` is true, or if it is `None` and they must.
    At every moment, `path` is either the old model or the new one, with all of its data.
    """
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"cannot save to a {type(path).__name__}; pass a path")
    target = Path(os.fsdecode(path))
    _check_depth(model)
    if external_data is None:
        external_data = ModelLayout(model, weights).size > _LARGEST_FILE
    try:
        _check_target(target)
        _save(model, weights, target.absolute(), external_data and bool(external_offsets(weights)))
    except OSError as error:
        raise FileError(f"cannot write {show_path(target)}: {describe(error)}") from None


def _save(
    model: ModelProto, weights: Mapping[str, TensorData], path: Path, is_external: bool
) -> None:
    """Put the data under a name that nothing uses, and then switch the model over in one rename."""
    usual = usual_data_path(path)
    with _locked(path.parent) as is_locked:
        if not is_external:
            _replace_model(model, weights, path, None)
            return
        data = spare_data_path(path) if os.path.lexists(usual) else usual
        _write(external_chunks(weights), data, like=usual if usual in own_data(path) else path)
        _replace_model(model, weights, path, data)
        if is_locked and not os.path.lexists(usual):
            # The save is complete. A second switch gives the data its usual name, now free.
            with contextlib.suppress(OSError):
                usual.hardlink_to(data)
                _replace_model(model, weights, path, usual)


def _replace_model(
    model: ModelProto, weights: Mapping[str, TensorData], path: Path, data: Path | None
) -> None:
    """Write the model file, which refers to `data`, and remove the data that it no longer needs."""
    old_data = own_data(path)
    try:
        layout = ModelLayout(model, weights, data.name if data else None)
        if layout.size > _LARGEST_FILE:
            raise ExportError(
                f"the model file would take {layout.size:,} bytes, past protobuf's limit of 2 GB; "
                "only numeric weights can go elsewhere, and only if external_data allows it"
            )
        _write(layout.chunks(), path, like=path)
    except BaseException:
        # An interrupt may come just after the rename, when the new data is needed.
        if data and data not in files_used_by(path):
            data.unlink()
        raise
    for stale in old_data:
        with contextlib.suppress(OSError):  # The save has succeeded even if it stays.
            keep_readable(stale)
            stale.unlink()


def _write(chunks: Iterable[Chunk], path: Path, *, like: Path) -> None:
    """Replace `path` in one step, with the permissions of `like` if that exists."""
    with replacing(path, like=like) as file:
        file.writelines(chunks)


@contextlib.contextmanager
def replacing(path: Path, *, like: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends without an error."""
    # A file in a temporary folder follows the umask; a temporary file would be private.
    with tempfile.TemporaryDirectory(prefix=".irfront-", dir=path.parent) as folder:
        temporary = Path(folder, "new")
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # `like` is absent, or the disk has no permissions.
            temporary.chmod(like.stat().st_mode | stat.S_IWUSR)
        temporary.replace(path)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Keep other saves out of `folder`, and tell whether the system could."""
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


def _check_target(path: Path) -> None:
    problem = f"cannot write {show_path(path)}"
    if "\0" in str(path):
        raise FileError(f"{problem}: a path cannot hold a NUL character")
    if not path.parent.is_dir():
        raise FileError(f"{problem}: there is no folder {show_path(path.parent)}; create it first")
    if path.is_dir():
        raise FileError(f"{problem}: it is a directory; add a file name")
    if path.exists() and not path.is_file():
        raise FileError(f"{problem}: it is not a regular file")
    # A link is replaced, so what it points to may be read-only, as the blobs of a cache are.
    if path.exists() and not path.is_symlink() and not os.access(path, os.W_OK):
        raise FileError(f"{problem}: it is read-only; make it writable, or save to another path")
