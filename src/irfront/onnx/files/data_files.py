"""Files of external data: where a model may keep them, and whether they are still as loaded."""

import contextlib
import os
import stat
import threading
import time
import weakref
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import numpy as np
from attrs import field, frozen

from irfront.errors import FileError, printable
from irfront.ir.dtypes import Array

_CLOCK_TICK_SECONDS = 0.02
_LARGEST_READ = 2**30


@frozen
class Stamp:
    """What tells one state of one file from any other."""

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


def show_path(path: os.PathLike[str] | str) -> str:
    """A path as messages show it."""
    return f'"{printable(os.fspath(path))}"'


def describe(error: Exception) -> str:
    """The operating system's reason for refusing, without the path."""
    return getattr(error, "strerror", None) or str(error)


class DataFile:
    """A file as it was at load. It is opened for each read, since a model may have thousands."""

    def __init__(self, path: Path, stamp: Stamp) -> None:
        self.path = path
        self.stamp = stamp
        self._held: BinaryIO | None = None
        self._lock = threading.Lock()
        with _in_use_lock:
            _in_use.add(self)

    def read(self, offset: int, size: int) -> Array:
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
            raise self._changed(f"can no longer be read ({describe(error)})") from None
        return raw

    @property
    def is_held_open(self) -> bool:
        """Whether a save has taken the file's name, so that only this object can reach it."""
        return self._held is not None

    def hold_open(self) -> None:
        """Keep the file readable after its name is gone, for as long as this object lives."""
        with self._lock:
            if not self._held and Stamp.of(self.path) == self.stamp:
                self._held = self._open()
                weakref.finalize(self, self._held.close)

    def _open(self) -> BinaryIO:
        # Checked first because opening whatever took its place, such as a pipe, might block.
        if Stamp.of(self.path) != self.stamp:
            raise self._changed()
        return self.path.open("rb")

    def _fill(self, raw: Array, file: BinaryIO, offset: int) -> None:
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


def read_into(raw: Array, stream: Any, offset: int) -> bool:
    """Fill `raw` from a buffered binary stream, and tell whether there was enough to read."""
    stream.seek(offset)
    return bool(stream.readinto(raw) == raw.size)


def _read_at(raw: Array, file: BinaryIO, offset: int) -> bool:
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
        self._model = model.absolute()
        self._stamp = stamp
        self._files: dict[str, DataFile] = {}

    @cached_property
    def _roots(self) -> list[Path]:
        """The two differ when the model is a link, as in a Hugging Face cache."""
        return [_resolve(self._model.parent), _resolve(self._model).parent]

    def file(self, location: str) -> DataFile:
        """The data file that the model calls `location`."""
        if location not in self._files:
            try:
                self._files[location] = self._open(self._locate(location))
            except (OSError, ValueError) as error:
                raise FileError(
                    f"cannot read the external data {show_path(location)}: {describe(error)}"
                ) from None
        return self._files[location]

    def _locate(self, location: str) -> Path:
        """The real path of the existing file that the model calls `location`."""
        variants = dict.fromkeys([location.replace("\\", "/"), location])
        paths = [root / variant for root in self._roots for variant in variants]
        path, *others = [_resolve(p) for p in paths if os.path.lexists(p)] or [_resolve(paths[0])]
        is_inside = any(path.is_relative_to(root) for root in self._roots)
        if not is_inside or (PureWindowsPath(location).drive and not path.exists()):
            raise FileError(
                f"the external data location {show_path(location)} leads outside the model's "
                f"folder {show_path(self._roots[0])}; keep the data in that folder, "
                "as a real file under a relative location"
            )
        if not path.exists():
            raise FileError(
                f"the external data {show_path(location)} is missing from "
                f"{show_path(self._roots[0])}; copy or download it along with the model"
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
        if Stamp.of(self._model) != self._stamp:
            raise FileError(f"{show_path(self._model)} changed while it was loading; load it again")
        return DataFile(path, stamp)


def _resolve(path: Path) -> Path:
    """Like `Path.resolve`, which in some versions of Python raises on a loop of links."""
    return Path(os.path.realpath(path))
