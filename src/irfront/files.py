"""The one way in which irfront writes files: completely or not at all, and never over an input."""

import contextlib
import os
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from irfront.errors import FileError, printable

StrPath: TypeAlias = str | os.PathLike[str]

STAGING_PREFIX = ".irfront-"
"""Starts the name of the hidden folder in which new files wait until they are complete."""


def write(path: StrPath, content: bytes) -> None:
    """Replace `path` by a file with this content."""
    with replacing(path) as [new]:
        new.write_bytes(content)


@contextlib.contextmanager
def replacing(*paths: StrPath, like: Path | None = None) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`. What the block writes there replaces them all.

    After an error, all paths are as they were. A path whose temporary file was not written is
    removed. List the main file last: it never stands beside files from another write.
    A file gets the permissions of `like`, or of the file that it replaces. A link is replaced,
    and its target stays.
    """
    targets = [as_path(path) for path in paths]
    check_outputs(targets)
    with reporting(targets[-1]), contextlib.ExitStack() as stack:
        # A file in a temporary folder follows the umask; a temporary file would be private.
        folders = {
            parent: stack.enter_context(_staging_folder(parent))
            for parent in dict.fromkeys(target.parent for target in targets)
        }
        staged = [folders[target.parent] / "new" / target.name for target in targets]
        yield staged
        for new, target in zip(staged, targets, strict=True):
            if new.exists():
                with new.open("r+b") as file:
                    os.fsync(file.fileno())
                with contextlib.suppress(OSError):  # No old file, or no permissions on this disk.
                    new.chmod((like or target).stat().st_mode | stat.S_IWUSR)
        moves = [move for move in zip(staged, targets, strict=True) if move[0].exists()]
        if len(moves) == len(targets) == 1:
            staged[0].replace(targets[0])
        else:
            old = [target for target in reversed(targets) if os.path.lexists(target)]
            _move_all([*((path, folders[path.parent] / "old" / path.name) for path in old), *moves])


def check_outputs(outputs: Iterable[StrPath], inputs: Iterable[StrPath] = ()) -> None:
    """Raise unless each output can be written, and is neither an input nor another output.

    `inputs` is iterated only if an output exists already, so it may be a slow generator.
    """
    claimed: dict[object, Path] = {}
    for path in map(as_path, outputs):
        with reporting(path):
            _check_writable(path)
        # Some file systems ignore case.
        key = identity(path) or os.path.realpath(path).casefold()
        if key in claimed:
            raise refusal(path, f"another output goes to {show_path(claimed[key])}, the same file")
        claimed[key] = path
    if any(path.exists() for path in claimed.values()):
        for source in inputs:
            if output := claimed.get(identity(source)):
                problem = f"that would replace the input {show_path(source)}; choose another path"
                raise refusal(output, problem)


def write_npz(path: Path, arrays: Iterable[tuple[str, NDArray[Any]]]) -> None:
    """Fill a path that `replacing` gave. Unlike `np.savez`, it takes any names, one at a time."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def as_path(path: StrPath) -> Path:
    """The path that a user gave to write to."""
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"cannot save to a {type(path).__name__}; pass a path")
    return Path(os.fsdecode(path))


def identity(path: StrPath) -> tuple[int, int] | None:
    """What all names of one file have in common, or `None` if there is no such file."""
    try:
        info = Path(path).stat()
    except (OSError, ValueError):
        return None
    return info.st_dev, info.st_ino


def refusal(path: StrPath, reason: str) -> FileError:
    """The error for a file that is not written."""
    return FileError(f"cannot write {show_path(path)}: {reason}")


@contextlib.contextmanager
def reporting(path: StrPath) -> Iterator[None]:
    """Turn an `OSError` into a `FileError` about writing `path`."""
    try:
        yield
    except OSError as error:
        raise refusal(path, reason_of(error)) from None


def show_path(path: StrPath) -> str:
    """A path as messages show it."""
    return f'"{printable(os.fspath(path))}"'


def reason_of(error: Exception) -> str:
    """The operating system's reason for an error, without the path."""
    return getattr(error, "strerror", None) or str(error)


def _check_writable(path: Path) -> None:
    if "\0" in str(path):
        raise refusal(path, "a path cannot hold a NUL character")
    if not path.parent.is_dir():
        raise refusal(path, f"there is no folder {show_path(path.parent)}; create it first")
    if not os.access(path.parent, os.W_OK):
        raise refusal(path, f"the folder {show_path(path.parent)} is read-only")
    if path.is_dir():
        raise refusal(path, "it is a directory; add a file name")
    if path.exists() and not path.is_file():
        raise refusal(path, "it is not a regular file")
    # A link is replaced, so what it points to may be read-only, as the blobs of a cache are.
    if path.exists() and not path.is_symlink() and not os.access(path, os.W_OK):
        raise refusal(path, "it is read-only; make it writable, or save to another path")


@contextlib.contextmanager
def _staging_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder with the subfolders `new` and `old`."""
    folder = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=parent))
    try:
        (folder / "new").mkdir()
        (folder / "old").mkdir()
        yield folder
        shutil.rmtree(folder / "old", ignore_errors=True)
    finally:
        # Old files that could not be put back after an error are the only copies, so they stay.
        shutil.rmtree(folder / "new" if any(folder.glob("old/*")) else folder, ignore_errors=True)


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """Rename each source to its destination, and undo that if any of them fails."""
    try:
        for source, destination in moves:
            source.replace(destination)
    except BaseException:
        for source, destination in reversed(moves):
            if not os.path.lexists(source):
                destination.replace(source)
        raise
