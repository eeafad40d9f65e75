"""Reads feeds from NumPy's files and from numbers in options, and writes results."""

import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from irfront import files, ir
from irfront.errors import Error, FileError, UnknownNameError, quote
from irfront.interpreter.feeds import converted_feeds

_NOT_IN_NUMPY = ir.NARROW_FLOATS | ir.NARROW_INTEGERS | {ir.BFLOAT16}
_DAMAGE = (ValueError, EOFError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)
"""What `np.load` raises for a damaged header or archive."""


def read_feeds(texts: Iterable[str], graph: ir.Graph) -> dict[str, ir.Array]:
    """The feeds in `FILE.npz`, `INPUT=FILE.npy` and `INPUT=NUMBER`. A lone input needs no name."""
    feeds: dict[str, ir.Array] = {}
    inputs = {value.name: value.type for value in graph.inputs}
    required = [value.name for value in graph.inputs if value.name not in graph.defaults]
    for text in texts:
        name, file = split_feed(text)
        if name and name not in inputs:
            raise UnknownNameError("input", name, inputs)
        if name and not _is_file(file) and (numbers := _numbers(file)) is not None:
            feeds[name] = _shaped(converted_feeds(graph, {name: numbers})[name], inputs[name])
            continue
        stored = _read(file)
        if isinstance(stored, dict):
            feeds |= stored
        elif name or len(required) == 1:
            feeds[name or required[0]] = stored
        else:
            raise Error(f"say which of the inputs {required} {file} is for: --feed INPUT={file}")
    return {name: _restored(feed, inputs.get(name)) for name, feed in feeds.items()}


def write_arrays(path: Path, results: Mapping[str, Any]) -> None:
    """Write an `.npz` file with an array for each name."""
    for name, result in results.items():
        if not isinstance(result, np.ndarray):
            raise Error(f"{quote(name)} is not a tensor, so an .npz file cannot hold it")
    with files.replacing(path) as [new]:
        files.write_npz(new, ((name, _storable(result)) for name, result in results.items()))


def split_feed(text: str) -> tuple[str, str]:
    """The input's name, which may be empty, and the file or number. A path may hold a `=`."""
    name, _, value = ("", "", text) if _is_file(text) else text.rpartition("=")
    return name, value


def _numbers(text: str) -> Any:
    """The number, truth value or list of them that `text` spells, if it does."""
    try:
        numbers = json.loads(text.lower())
    except (ValueError, RecursionError):
        return None
    return numbers if isinstance(numbers, int | float | list) else None


def _shaped(feed: Any, type_: ir.Type) -> Any:
    """A lone number fills the whole of its input, with 1 for each size that is open."""
    if not isinstance(type_, ir.TensorType) or type_.shape is None or feed.ndim:
        return feed
    return np.broadcast_to(feed, [size if isinstance(size, int) else 1 for size in type_.shape])


def _restored(feed: Any, type_: ir.Type | None) -> Any:
    """The inverse of `_storable`."""
    if (
        isinstance(type_, ir.TensorType)
        and type_.dtype in _NOT_IN_NUMPY
        and feed.dtype == np.float32
    ):
        return feed.astype(type_.dtype)
    return feed


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except OSError:  # Such as a name that is too long; reading it will say so.
        return False


def _read(file: str) -> ir.Array | dict[str, ir.Array]:
    try:
        with Path(file).open("rb") as stream:
            stored = np.load(stream, allow_pickle=False)
            return stored if isinstance(stored, np.ndarray) else dict(stored)
    except OSError as error:
        raise FileError(f"cannot read {file}: {error.strerror}") from None
    except MemoryError:
        raise FileError(f"the arrays in {file} do not fit in memory") from None
    except _DAMAGE:
        raise FileError(f"{file} is not a whole .npy or .npz file of plain arrays") from None


def _storable(array: ir.Array) -> ir.Array:
    """NumPy's format has no narrow types. Float32 holds all of their values."""
    if array.dtype == ir.STRING:
        return array.astype(str)
    return array.astype(np.float32) if array.dtype in _NOT_IN_NUMPY else array
