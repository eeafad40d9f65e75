"""A group of files is replaced as a whole."""

import contextlib
import errno
import itertools
import os

import pytest

from irfront import FileError, files
from tests.onnx.model_files import contents

OLD = {"stale": b"old", "weights": b"old", "main": b"old"}
NEW = {"added": b"new", "weights": b"new", "main": b"new"}


def replace_all(folder, patch, before_rename):
    folder.mkdir(exist_ok=True)
    for name, content in OLD.items():
        (folder / name).write_bytes(content)

    def rename(*paths, original=os.replace):
        before_rename()
        original(*paths)

    patch.setattr(os, "replace", rename)
    with files.replacing(*(folder / name for name in ("stale", *NEW))) as [_, *new]:
        for path in new:
            path.write_bytes(b"new")


def test_the_main_file_never_stands_beside_files_of_another_write(tmp_path, monkeypatch):
    seen = []

    def look():
        seen.append({k: v for k, v in contents(tmp_path).items() if not k.startswith(".")})

    replace_all(tmp_path, monkeypatch, look)
    assert [state for state in seen if "main" in state] == [OLD]
    assert contents(tmp_path) == NEW
    assert len(list(tmp_path.iterdir())) == len(NEW)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
@pytest.mark.parametrize("failing", range(6))
def test_a_failed_rename_puts_the_old_files_back(tmp_path, monkeypatch, failure, failing):
    steps = itertools.count()

    def fail():
        if next(steps) == failing:
            raise failure

    with pytest.raises((FileError, KeyboardInterrupt)):
        replace_all(tmp_path, monkeypatch, fail)
    assert contents(tmp_path) == OLD
    assert len(list(tmp_path.iterdir())) == len(OLD)


def test_old_files_that_cannot_be_put_back_are_kept(tmp_path, monkeypatch):
    steps = itertools.count()

    def fail():
        if next(steps) >= 2:
            raise OSError(errno.EIO, "Input/output error")

    with contextlib.suppress(FileError):
        replace_all(tmp_path, monkeypatch, fail)
    assert list(contents(tmp_path).values()) == [b"old"] * len(OLD)
