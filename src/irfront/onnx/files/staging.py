"""Files that are written out of sight, and take their name only once they are complete."""

import contextlib
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np

from irfront.ir.dtypes import Array

Chunk: TypeAlias = bytes | Array
"""A run of bytes; an array is flat and of uint8."""

_BLOCK_BYTES = 2**20
_OWN_DESCRIPTORS = Path("/proc/self/fd")


class StagedFile:
    """A new file in `folder` that vanishes on closing unless it was published.

    On Linux it has no name until then, so that even a killed process leaves nothing behind.
    """

    def __init__(self, folder: Path) -> None:
        self._path = _temporary_name(folder)
        descriptor = _open_unnamed(folder)
        self._is_unnamed = descriptor is not None
        self._file = self._path.open("xb") if descriptor is None else os.fdopen(descriptor, "wb")

    def write(self, chunks: Iterable[Chunk]) -> None:
        """Write the whole content through to the disk. Long runs of zeros become holes."""
        zeros = bytes(_BLOCK_BYTES)
        for chunk in chunks:
            view = np.frombuffer(chunk, np.uint8).data
            for start in range(0, len(chunk), _BLOCK_BYTES):
                block = view[start : start + _BLOCK_BYTES]
                if len(block) == _BLOCK_BYTES and zeros.startswith(block):
                    self._file.seek(_BLOCK_BYTES, os.SEEK_CUR)
                else:
                    self._file.write(block)
        self._file.truncate()
        os.fsync(self._file.fileno())

    def publish(self, path: Path, mode: int | None) -> None:
        """Put the file in the place of `path` in one step, with the permissions `mode` if given."""
        if self._is_unnamed:
            with _opened(_OWN_DESCRIPTORS) as descriptors:
                os.link(str(self._file.fileno()), self._path, src_dir_fd=descriptors)
        self._file.close()
        if mode is not None:
            with contextlib.suppress(PermissionError):  # Some file systems have no permissions.
                self._path.chmod(mode)
        self._path.replace(path)
        _sync(path.parent)

    def close(self) -> None:
        """Discard the file, unless it was published."""
        with contextlib.suppress(OSError):  # Flushing to a full disk fails again.
            self._file.close()
        self._path.unlink(missing_ok=True)


def staged(folder: Path) -> contextlib.closing[StagedFile]:
    """A `StagedFile` for a `with` block."""
    return contextlib.closing(StagedFile(folder))


def _temporary_name(folder: Path) -> Path:
    """A hidden name that nothing in `folder` has."""
    return folder / f".irfront-{secrets.token_hex(8)}.tmp"


def _sync(folder: Path) -> None:
    """Make the renames in `folder` survive a power cut, where the system can."""
    with contextlib.suppress(OSError), _opened(folder) as descriptor:
        os.fsync(descriptor)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[bool]:
    """Keep other saves out of `folder`, and tell whether the system could."""
    with contextlib.ExitStack() as stack:
        is_locked = False
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.flock(stack.enter_context(_opened(folder)), fcntl.LOCK_EX)
                is_locked = True
        yield is_locked


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _open_unnamed(folder: Path) -> int | None:
    if sys.platform == "linux" and _OWN_DESCRIPTORS.is_dir():
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None
