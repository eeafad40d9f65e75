"""Feeds and results as NumPy's files."""

import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from irfront.errors import Error, FileError, quote
from irfront.ir.dtypes import STRING, Array
from irfront.ir.graph import Graph


def read_feeds(texts: Iterable[str], graph: Graph) -> dict[str, Array]:
    """The arrays in `.npz` files and `INPUT=FILE.npy`; the name may go if there is one input."""
    feeds: dict[str, Array] = {}
    required = [value.name for value in graph.inputs if value.name not in graph.defaults]
    for text in texts:
        name, _, file = ("", "", text) if Path(text).is_file() else text.rpartition("=")
        stored = _read(file)
        if isinstance(stored, dict):
            feeds |= stored
        elif name or len(required) == 1:
            feeds[name or required[0]] = stored
        else:
            raise Error(f"say which of the inputs {required} {file} is for: --feed INPUT={file}")
    return feeds


def write_results(path: Path, results: Mapping[str, Any]) -> None:
    """An `.npz` file with an array for each output."""
    for name, result in results.items():
        if not isinstance(result, np.ndarray):
            raise Error(f"output {quote(name)} is not a tensor, so an .npz file cannot hold it")
    try:
        # `np.savez` would take an output named "file" for its own argument.
        with zipfile.ZipFile(path, "w") as archive:
            for name, result in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _storable(result), allow_pickle=False)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None


def _read(file: str) -> Array | dict[str, Array]:
    try:
        with Path(file).open("rb") as stream:
            stored = np.load(stream, allow_pickle=False)
            return stored if isinstance(stored, np.ndarray) else dict(stored)
    except OSError as error:
        raise FileError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise FileError(f"{file} is not a whole .npy or .npz file of plain arrays") from None


def _storable(array: Array) -> Array:
    """NumPy's format has no narrow types. Float32 holds all of their values."""
    if array.dtype == STRING:
        return array.astype(str)
    return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
