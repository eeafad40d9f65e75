"""Finds the data files that belong to one model alone, and so may go when it is overwritten."""

import os
import re
import secrets
from pathlib import Path

from onnx import TensorProto

from irfront.errors import FileError
from irfront.onnx.files import formats, wrong_files
from irfront.onnx.protos.strings import messages_in

# Reading every file in a folder to see whether it is a model in text or gzip would take too long.
_MODEL_NAME = re.compile(r"\.(onnx\w*|json|txtpb|textproto|prototxt|pbtxt)(\.gz)?$", re.IGNORECASE)


def usual_data_path(model: Path) -> Path:
    """Where a model's external data goes if nothing is in the way."""
    return model.with_name(f"{_base_name(model)}.data")


def spare_data_path(model: Path) -> Path:
    """A place for a model's external data that nothing else has."""
    return model.with_name(f"{_base_name(model)}.{secrets.token_hex(4)}.data")


def own_data(model: Path) -> set[Path]:
    """The files named as above that the model at `model` uses, and no other in its folder does."""
    pattern = re.compile(re.escape(_base_name(model)) + r"(\.[0-9a-f]{8})?\.data")
    try:
        neighbours = list(model.parent.iterdir())
        owned = {path for path in neighbours if pattern.fullmatch(path.name) and path.is_file()}
        if owned:
            owned &= files_used_by(model)
        for path in neighbours:
            if owned and path != model and not _is_link_to(path, model):
                used = {os.path.realpath(file) for file in (path, *files_used_by(path))}
                owned = {
                    file for file in owned if file == path or os.path.realpath(file) not in used
                }
    except OSError:
        return set()  # What cannot be read may be a model that needs them.
    return owned


def _base_name(model: Path) -> str:
    """The model's name, as far as a location may hold it: UTF-8, and no hint of another folder."""
    return re.sub(r"\.{2,}|[\\:\ud800-\udfff]|\.$", "_", model.name)


def _is_link_to(path: Path, model: Path) -> bool:
    return path.is_symlink() and path.parent / path.readlink() == model


def files_used_by(path: Path) -> set[Path]:
    """The external data of the model at `path`, or nothing if that is no model."""
    has_model_name = _MODEL_NAME.search(path.name)
    if not (has_model_name or os.access(path, os.R_OK)) or not path.is_file():
        return set()
    with path.open("rb") as file:
        is_binary_model = wrong_files.starts_like_onnx(file.read(wrong_files.HEAD_BYTES))
        if not is_binary_model and not has_model_name:
            return set()
        try:
            model, _ = formats.parse(formats.decompressed(file, path.name), path.name)
        except FileError:
            return set()
    tensors = (part for part in messages_in(model) if isinstance(part, TensorProto))
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    locations = {os.fsdecode(entry.value) for entry in entries if entry.key == "location"}
    return {path.parent / each.replace("\\", "/") for each in locations if "\0" not in each}
