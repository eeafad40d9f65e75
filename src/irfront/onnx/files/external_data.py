"""Weights in files beside the model: found at load, read on first use, and checked each time."""

import contextlib
import hashlib
import os
import stat
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, SupportsIndex

import numpy as np
from attrs import field, frozen
from onnx import TensorProto

from irfront import ir
from irfront.errors import FileError, quote
from irfront.files import reason_of, show_path
from irfront.onnx.files import formats
from irfront.onnx.protos.packing import from_raw, raw_size, to_raw
from irfront.onnx.protos.strings import as_text
from irfront.onnx.protos.tensors import check_fit, declared_type, tensor_error

SMALL_TENSOR_BYTES = 1024
"""Tensors up to this size may be shapes or axes, so they are read at load and saved inline."""

_CHUNK_BYTES = 4 * 2**20
"""How much of a file is in memory at once while it is copied or hashed."""

_CLOCK_TICK_SECONDS = 0.02
_LARGEST_READ = 2**30


@frozen
class Stamp:
    """A file's identity, size and times, which show whether it was changed or replaced."""

    identity: tuple[int, int]
    size: int
    modified: int
    changed: int = field(eq=False)
    """Compare it only between descriptors: on Windows, a path gives the creation time here."""

    @classmethod
    def of(cls, file: Path | int) -> "Stamp":
        """The present stamp of a path or a file descriptor."""
        info = file.stat() if isinstance(file, Path) else os.fstat(file)
        return cls((info.st_dev, info.st_ino), info.st_size, info.st_mtime_ns, info.st_ctime_ns)


class DataFile:
    """A file as it was at load. It is opened for each read, since a model may have thousands."""

    def __init__(self, path: Path, stamp: Stamp) -> None:
        self.path = path
        self.stamp = stamp
        self._held: BinaryIO | None = None
        self._digests: dict[tuple[int, int], str] = {}
        self._lock = threading.Lock()
        with _in_use_lock:
            _in_use.add(self)

    def read(self, offset: int, size: int) -> ir.Array:
        """`size` bytes from `offset`, provided that the file has not changed."""
        raw = np.empty(size, np.uint8)
        try:
            with self._lock:
                if self._held:
                    self._fill(raw, self._held, offset)
                else:
                    with self._open() as file:
                        self._fill(raw, file, offset)
        except OSError as error:
            raise self._changed(f"can no longer be read ({reason_of(error)})") from None
        return raw

    def chunks(self, offset: int, size: int) -> Iterator[ir.Array]:
        """`read`, a few MiB at a time."""
        for start in range(0, size, _CHUNK_BYTES):
            yield self.read(offset + start, min(_CHUNK_BYTES, size - start))

    def has_checksum(self, checksum: str, offset: int, size: int) -> bool:
        """Whether this is the SHA-1 of the file, as ONNX specifies, or of the given bytes alone."""
        whole = 0, self.stamp.size
        spans = [whole, (offset, size)] if whole in self._digests else [(offset, size), whole]
        return any(self._digest(*span) == checksum for span in spans)

    def _digest(self, offset: int, size: int) -> str:
        if (offset, size) not in self._digests:
            self._digests[offset, size] = _sha1(self.chunks(offset, size))
        return self._digests[offset, size]

    @property
    def is_held_open(self) -> bool:
        """Whether a save has removed the file, so that only this object can still read it."""
        return self._held is not None

    def hold_open(self) -> None:
        """Keep the file readable after it is removed, for as long as this object lives."""
        with self._lock:
            if not self._held and Stamp.of(self.path) == self.stamp:
                self._held = self._open()
                weakref.finalize(self, self._held.close)

    def _open(self) -> BinaryIO:
        # Checked first because opening whatever took its place, such as a pipe, might block.
        if Stamp.of(self.path) != self.stamp:
            raise self._changed()
        return self.path.open("rb")

    def _fill(self, raw: ir.Array, file: BinaryIO, offset: int) -> None:
        is_complete = _read_at(raw, file, offset)
        now = Stamp.of(file.fileno())
        # The change time reveals a write that restored the other times. Unlinking sets it too.
        is_touched = now.changed != self.stamp.changed and not self._held
        if now != self.stamp or is_touched or not is_complete:
            raise self._changed()

    def _changed(self, what: str = "changed on disk after the model was loaded") -> FileError:
        return FileError(f"the external data {show_path(self.path)} {what}; load the model again")

    def __reduce__(self) -> tuple[type["DataFile"], tuple[Path, Stamp]]:
        return DataFile, (self.path, self.stamp)


_in_use: weakref.WeakSet[DataFile] = weakref.WeakSet()
_in_use_lock = threading.Lock()


def keep_readable(path: Path) -> None:
    """Let the graphs that read from `path` go on doing so once it is removed or replaced."""
    identity = Stamp.of(path).identity
    with _in_use_lock:
        readers = [file for file in _in_use if file.stamp.identity == identity]
    for file in readers:
        with contextlib.suppress(FileNotFoundError):
            file.hold_open()


def _sha1(chunks: Iterable[ir.Array]) -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk.data)
    return digest.hexdigest()


def read_into(raw: ir.Array, stream: Any, offset: int) -> bool:
    """Fill `raw` from a buffered binary stream, and tell whether there was enough to read."""
    stream.seek(offset)
    return bool(stream.readinto(raw) == raw.size)


def _read_at(raw: ir.Array, file: BinaryIO, offset: int) -> bool:
    """`read_into` without the file's position, which forked processes would share."""
    if not hasattr(os, "preadv"):
        return read_into(raw, file, offset)
    for start in range(0, raw.size, _LARGEST_READ):
        part = raw[start : start + _LARGEST_READ]
        if os.preadv(file.fileno(), [part.data], offset + start) != part.size:
            return False
    return True


class DataFolder:
    """The place where one model file may keep its external data."""

    def __init__(self, model: Path, stamp: Stamp) -> None:
        self.model = model.absolute()
        self._stamp = stamp
        self._files: dict[str, DataFile] = {}

    def file(self, location: str) -> DataFile:
        """The data file that the model calls `location`."""
        if location not in self._files:
            try:
                self._files[location] = self._open(self._locate(location))
            except (OSError, ValueError) as error:
                raise FileError(
                    f"cannot read the external data {show_path(location)}: {reason_of(error)}"
                ) from None
        return self._files[location]

    def _locate(self, location: str) -> Path:
        """The real path of the existing file that the model calls `location`."""
        roots, paths = _roots(self.model), candidate_paths(self.model, location)
        path, *others = [_resolve(p) for p in paths if os.path.lexists(p)] or [_resolve(paths[0])]
        is_inside = any(path.is_relative_to(root) for root in roots)
        if not is_inside or (PureWindowsPath(location).drive and not path.exists()):
            raise FileError(
                f"the external data location {show_path(location)} leads outside the model's "
                f"folder {show_path(roots[0])}; keep the data in that folder, "
                "as a real file under a relative location"
            )
        if not path.exists():
            raise FileError(
                f"the external data {show_path(location)} is missing from "
                f"{show_path(roots[0])}; copy or download it along with the model"
            )
        for other in others:
            if other.exists() and not other.samefile(path):
                raise FileError(
                    f"the external data {show_path(location)} may be {show_path(path)} or "
                    f"{show_path(other)}; remove the wrong one, or load the model by its real path"
                )
        return path

    def _open(self, path: Path) -> DataFile:
        if not stat.S_ISREG(path.stat().st_mode):
            raise FileError(f"the external data {show_path(path)} is not a regular file")
        with path.open("rb") as file:
            stamp = Stamp.of(file.fileno())
        # File times move in ticks, so a write in the same tick as the last would go unnoticed.
        age = time.time() - stamp.changed / 1e9
        if 0 <= age < _CLOCK_TICK_SECONDS:
            time.sleep(_CLOCK_TICK_SECONDS - age)
        if Stamp.of(self.model) != self._stamp:
            raise FileError(f"{show_path(self.model)} changed while it was loading; load it again")
        return DataFile(path, stamp)


def candidate_paths(model: Path, location: str) -> list[Path]:
    """Each path that `location` may stand for in the model at `model`."""
    variants = dict.fromkeys([location.replace("\\", "/"), location])
    return [root / variant for root in _roots(model) for variant in variants]


def _roots(model: Path) -> list[Path]:
    """The folder of `model`, and that of its target if it is a link, as in a Hugging Face cache."""
    return [_resolve(model.parent), _resolve(model).parent]


def _resolve(path: Path) -> Path:
    """Like `Path.resolve`, which in some versions of Python raises on a loop of links."""
    return Path(os.path.realpath(path))


class ExternalData(ir.LazyData):
    """A tensor that stays in its file until it is needed."""

    def __init__(
        self, dtype: ir.DType, shape: tuple[int, ...], file: DataFile, offset: int, checksum: str
    ) -> None:
        super().__init__(dtype, shape)
        self.file = file
        self._offset = offset
        self._checksum = checksum

    def produce(self) -> ir.Array:
        try:
            raw = self.file.read(*self._checked_span())
            return from_raw(raw, self.dtype, self.shape)
        except MemoryError:
            raise FileError(
                f"a tensor in {show_path(self.file.path)} needs {self.nbytes:,} bytes, "
                "which is more memory than there is"
            ) from None

    def raw_chunks(self) -> Iterator[ir.Array]:
        """The tensor's bytes in ONNX's raw storage, a few MiB at a time."""
        if self._kept is not None:
            yield to_raw(self._kept)
        else:
            yield from self.file.chunks(*self._checked_span())

    def _checked_span(self) -> tuple[int, int]:
        """The tensor's offset and size in the file, after checking its checksum, if it has one."""
        span = self._offset, raw_size(self.dtype, self.shape)
        if self._checksum and not self.file.has_checksum(self._checksum, *span):
            raise FileError(
                f"the external data {show_path(self.file.path)} does not have the SHA-1 checksum "
                f"{quote(self._checksum[:80])} that the model gives; it is damaged or belongs to "
                "another model, so copy or download it again"
            )
        return span

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # A pickle cannot refer to a file that was removed, so it holds the numbers.
        if self.file.is_held_open:
            return ir.ArrayData, (self.peek(),)
        return super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"<in {show_path(self.file.path.name)} at {self._offset}>"


def external_tensor(proto: TensorProto, folder: DataFolder | None) -> ir.TensorData:
    """The data that `proto` points to. Raises if its file is missing or too short."""
    dtype, shape = declared_type(proto)
    entries = {entry.key: as_text(entry.value) for entry in proto.external_data}
    location = entries.get("location")
    if not location:
        raise tensor_error(proto.name, "its data is external, but has no location")
    if dtype == ir.STRING:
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
    data = ExternalData(dtype, shape, file, offset, entries.get("checksum", "").strip().lower())
    return ir.ArrayData(data.produce()) if size <= SMALL_TENSOR_BYTES else data


def _byte_count(proto: TensorProto, key: str, text: str) -> int:
    digits = text.strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 20):
        raise tensor_error(
            proto.name, f"its external data {key} {quote(text[:40])} is not a number of bytes"
        )
    return int(digits)


def _check_content(file: DataFile, name: str, end: int) -> None:
    size = file.stamp.size
    # A Git LFS pointer may be long enough to pass for a small tensor.
    if end > size or size <= formats.HEAD_BYTES:
        head = file.read(0, min(size, formats.HEAD_BYTES)).tobytes()
        if kind := formats.identify_failed_download(head):
            raise FileError(f"the external data {show_path(file.path)} is {kind}")
    if end > size:
        raise FileError(
            f"the external data {show_path(file.path)} is too short: it has {size:,} bytes, but "
            f"tensor {quote(name)} ends at byte {end:,}; it is truncated or belongs to another "
            "model, so copy or download it again"
        )
