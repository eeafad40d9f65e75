"""Joins an exported model with its weights: in memory, or on disk so that nothing can be lost."""

import contextlib
import os
import stat
from collections.abc import Mapping
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto

from irfront.errors import ExportError, FileError
from irfront.ir.data import TensorData
from irfront.ir.dtypes import STRING
from irfront.onnx.files.data_files import describe, keep_readable, show_path
from irfront.onnx.files.ownership import own_data, spare_data_path, uses, usual_data_path
from irfront.onnx.files.staging import StagedFile, locked, staged
from irfront.onnx.files.streaming import ModelLayout, external_chunks, external_offsets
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
    layout = ModelLayout(model, weights)
    _check_depth(model)
    if external_data is None:
        external_data = layout.size > _LARGEST_FILE
    try:
        mode = _permissions_to_keep(target)
        if external_data and external_offsets(weights):
            _write_two_files(model, weights, target.absolute(), mode)
        else:
            _write_one_file(layout, target.absolute(), mode)
    except OSError as error:
        raise FileError(f"cannot write {show_path(target)}: {describe(error)}") from None


def _check_depth(model: ModelProto) -> None:
    try:
        ModelProto.FromString(model.SerializeToString())
    except DecodeError:
        raise ExportError(
            "the model is nested too deeply for protobuf to read it back: "
            "the limit is about 30 subgraphs inside each other"
        ) from None


def _permissions_to_keep(path: Path) -> int | None:
    """Those of the file to be replaced, if there is one. Refuses a path that cannot be saved to."""
    problem = f"cannot write {show_path(path)}"
    if "\0" in str(path):
        raise FileError(f"{problem}: a path cannot hold a NUL character")
    if not path.parent.is_dir():
        raise FileError(f"{problem}: there is no folder {show_path(path.parent)}; create it first")
    if path.is_dir():
        raise FileError(f"{problem}: it is a directory; add a file name")
    if path.is_symlink() and path.is_file():
        return stat.S_IMODE(path.stat().st_mode) | stat.S_IWUSR  # Caches make blobs read-only.
    if not path.exists():
        return None
    if not path.is_file():
        raise FileError(f"{problem}: it is not a regular file")
    if not os.access(path, os.W_OK):
        raise FileError(f"{problem}: it is read-only; make it writable, or save to another path")
    return stat.S_IMODE(path.stat().st_mode)


def _write_one_file(layout: ModelLayout, path: Path, mode: int | None) -> None:
    with staged(path.parent) as file:
        _fill(file, layout)
        with locked(path.parent):
            old_data = own_data(path)
            file.publish(path, mode)
            _remove(old_data)


def _write_two_files(
    model: ModelProto, weights: Mapping[str, TensorData], path: Path, mode: int | None
) -> None:
    """Put the data under a name that nothing uses, and then switch the model over in one rename."""

    def publish_model(data_path: Path) -> None:
        with staged(path.parent) as file:
            _fill(file, ModelLayout(model, weights, data_path.name))
            file.publish(path, mode)

    usual = usual_data_path(path)
    with staged(path.parent) as data:
        data.write(external_chunks(weights))
        with locked(path.parent) as is_locked:
            old_data = own_data(path)
            data_path = spare_data_path(path) if os.path.lexists(usual) else usual
            try:
                data.publish(data_path, _permissions_to_keep(usual) if usual in old_data else mode)
                publish_model(data_path)
            except BaseException:
                # An interrupt may come just after the switch, when the new data is needed.
                if not uses(path, data_path):
                    data_path.unlink(missing_ok=True)
                raise
            _remove(old_data)
            if is_locked and not os.path.lexists(usual):
                # The save is complete. A second switch only gives the data its usual name back.
                with contextlib.suppress(OSError):
                    usual.hardlink_to(data_path)
                    try:
                        publish_model(usual)
                    finally:
                        (data_path if uses(path, usual) else usual).unlink()


def _fill(file: StagedFile, layout: ModelLayout) -> None:
    if layout.size > _LARGEST_FILE:
        raise ExportError(
            f"the model file would take {layout.size:,} bytes, which is past protobuf's limit of "
            "2 GB; only numeric weights can go elsewhere, and only if external_data allows it"
        )
    file.write(layout.chunks())


def _remove(old_data: set[Path]) -> None:
    for path in old_data:
        with contextlib.suppress(OSError):  # The save has succeeded even if a stale file stays.
            if not path.is_symlink():
                keep_readable(path)
            path.unlink()
