"""Saving: the result opens everywhere, and nothing that was there before is lost."""

import contextlib
import errno
import itertools
import os
import pickle
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import irfront
from irfront.errors import ExportError, FileError
from irfront.ir.data import ArrayData
from irfront.onnx.files.writing import embed_weights, write_model
from tests.onnx.model_files import (
    GIB,
    MIB,
    B,
    W,
    X,
    affine,
    assert_affine,
    contents,
    full_disk,
    linux_only,
    run_capped,
    write_external,
    write_hub_cache,
    write_huge,
)
from tests.onnx.protos.test_tensors import NUMERIC, assert_same_bits, sample
from tests.support import assert_same, model, run_ort

both_layouts = pytest.mark.parametrize("external", [False, True])


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def save_other(path, external=True):
    """Save a model whose weights differ from those of `affine`."""
    irfront.save(irfront.load(affine(w=-W, b=2 * B)), path, external_data=external)


@pytest.mark.parametrize("external", [None, False, True])
@pytest.mark.parametrize("name", ["model.onnx", "a..b", "modèle.onnx"])
def test_the_result_opens_in_onnx_and_onnx_runtime(tmp_path, name, external):
    path = tmp_path / name
    irfront.save(irfront.load(affine()), path, external_data=external)
    assert len(names(tmp_path)) == (2 if external else 1)
    onnx.checker.check_model(path, full_check=True)
    assert_same(run_ort(path, {"x": X}), [X * W + B])
    assert_same(run_ort(onnx.load(path), {"x": X}), [X * W + B])


@both_layouts
def test_every_element_type_is_written(tmp_path, external):
    arrays = {f"t{code}_{n}": sample(code, (n,)) for code in NUMERIC for n in (0, 3, 4099)}
    strings = np.array(["é"] * 2000, object)
    weights = {name: ArrayData(array) for name, array in {**arrays, "s": strings}.items()}
    write_model(model("() => () {}"), weights, tmp_path / "m", external_data=external)
    for proto in (onnx.load(tmp_path / "m"), embed_weights(model("() => () {}"), weights)):
        found = {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
        assert_same(found.pop("s"), strings)
        assert found.keys() == arrays.keys()
        for name, array in arrays.items():
            assert_same_bits(found[name], array)


def test_small_weights_stay_inline_and_large_ones_start_on_pages(tmp_path):
    weights = {"small": ArrayData(W[:256]), "w": ArrayData(W), "b": ArrayData(B)}
    write_model(model("() => () {}"), weights, tmp_path / "m", external_data=True)
    tensors = onnx.load(tmp_path / "m", load_external_data=False).graph.initializer
    assert [[entry.value for entry in tensor.external_data] for tensor in tensors] == [
        [],
        ["m.data", "0", "20000"],
        ["m.data", "20480", "20000"],
    ]


@pytest.mark.slow
@linux_only
def test_a_model_past_2_gb_is_streamed_to_external_data(tmp_path):
    write_huge(tmp_path, [2 * GIB + 4, MIB])
    code = """
        graph = irfront.load("huge.onnx")
        result = []
        irfront.save(graph, "saved.onnx")
        for export in (irfront.to_onnx, lambda g: irfront.save(g, "no", external_data=False)):
            try:
                export(graph)
            except irfront.ExportError as error:
                result.append(str(error))
    """
    used = run_capped(code, tmp_path)
    to_onnx_error, save_error = used["result"]
    assert used["peak"] < 300 * MIB
    assert "irfront.save" in to_onnx_error
    assert "external_data" in save_error
    assert names(tmp_path) == ["huge.bin", "huge.onnx", "saved.onnx", "saved.onnx.data"]
    saved = onnx.load(tmp_path / "saved.onnx", load_external_data=False)
    last_elements = {}
    for tensor in saved.graph.initializer:
        location, offset, length = (entry.value for entry in tensor.external_data)
        last = np.fromfile(tmp_path / location, "<f4", 1, offset=int(offset) + int(length) - 4)
        last_elements[tensor.name] = last.item()
    (tmp_path / "saved.onnx.data").unlink()
    assert last_elements == {"w0": 1, "w1": 2}


@both_layouts
def test_saving_over_the_loaded_model(tmp_path, external):
    path = write_external(tmp_path)
    graph, bystander = irfront.load(path), irfront.load(path)
    for _ in range(3):
        irfront.save(graph, path, external_data=external)
        assert names(tmp_path) == ["model.onnx", "model.onnx.data"][: 1 + external]
        assert_affine(path)
    assert_same(run_ort(path, {"x": X}), [X * W + B])
    save_other(path, external)
    assert_affine(path, -W, 2 * B)
    assert_affine(pickle.loads(pickle.dumps(graph)))
    assert_affine(graph)
    assert_affine(bystander)


@both_layouts
@pytest.mark.parametrize("share", ["copy", "hard link", "text", "link to the data"])
def test_data_that_another_model_uses_is_left_alone(tmp_path, share, external):
    path, other = write_external(tmp_path), tmp_path / "backup"
    if share == "copy":
        shutil.copy(path, other)
    elif share == "hard link":
        other.hardlink_to(path)
    elif share == "text":
        other = tmp_path / "backup.json"
        onnx.save(onnx.load(path, load_external_data=False), other)
    else:
        (tmp_path / "link").symlink_to("model.onnx.data")
        write_external(tmp_path, "link", name=other.name)
    for _ in range(2):
        save_other(path, external)
    assert_affine(other)
    assert_same(run_ort(path, {"x": X}), [X * -W + 2 * B])
    assert len([name for name in names(tmp_path) if name.endswith(".data")]) == 1 + external


def test_an_unreadable_neighbour_matters_only_if_it_may_be_a_model(tmp_path, monkeypatch):
    path = write_external(tmp_path)
    real_open = Path.open

    def open_unless_private(file, *args):
        if file.stem == "private":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(file, *args)

    for name, data_files in [("private.txt", 1), ("private.onnx", 2)]:
        (tmp_path / name).touch()
        with monkeypatch.context() as patch:
            patch.setattr(Path, "open", open_unless_private)
            patch.setattr(os, "access", lambda file, _: file.stem != "private")
            save_other(path)
        assert len(list(tmp_path.glob("*.data"))) == data_files


def test_files_that_the_old_model_does_not_own_are_left_alone(tmp_path):
    path = write_external(tmp_path, "shared.bin")
    (tmp_path / "model.onnx.data").write_text("somebody's")
    before = contents(tmp_path)
    save_other(path)
    del before["model.onnx"]
    assert before.items() <= contents(tmp_path).items()
    assert_affine(path, -W, 2 * B)


@both_layouts
def test_saving_into_a_hugging_face_cache_leaves_the_blobs_alone(tmp_path, external):
    path = write_hub_cache(tmp_path)
    graph, blobs = irfront.load(path), contents(tmp_path / "blobs")
    save_other(path, external)
    assert contents(tmp_path / "blobs") == blobs
    assert names(path.parent) == ["model.onnx", "model.onnx.data"][: 1 + external]
    assert_same(run_ort(path, {"x": X}), [X * -W + 2 * B])
    assert_affine(graph)


@linux_only
@both_layouts
def test_a_full_disk_changes_nothing(tmp_path, external):
    path = write_external(tmp_path)
    graph, before = irfront.load(path), contents(tmp_path)
    wordy = affine()
    wordy.doc_string = "long " * 20_000
    # The second has room for its data, but not for the model.
    for source, room in [(graph, 30_000), (irfront.load(wordy), 50_000)]:
        with full_disk(room), pytest.raises(FileError, match=r'write "\S*model\.onnx.*too large'):
            irfront.save(source, path, external_data=external)
        assert contents(tmp_path) == before
    assert_affine(graph)


def before_each_disk_step(patch, action):
    """Call `action` before everything that changes what a folder holds."""
    for name in ("link", "replace", "unlink", "fsync", "mkdir", "chmod"):

        def step(*args, original=getattr(os, name), **options):  # noqa: B008
            action()
            return original(*args, **options)

        patch.setattr(os, name, step)


def which_model(path):
    (y,) = run_ort(path, {"x": X})
    is_old = np.allclose(y, X * W + B, atol=1e-5)
    assert is_old or np.allclose(y, X * -W + 2 * B, atol=1e-5)
    return "old" if is_old else "new"


@both_layouts
def test_a_kill_at_any_step_leaves_the_old_model_or_the_new(tmp_path, monkeypatch, external):
    path = write_external(tmp_path)
    seen = []
    before_each_disk_step(monkeypatch, lambda: seen.append(which_model(path)))
    save_other(path, external)
    assert [state for state, _ in itertools.groupby(seen)] == ["old", "new"]


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failure_at_any_step_leaves_the_old_model_or_the_new(tmp_path, monkeypatch, failure):
    for failing in itertools.count():
        path, steps = write_external(tmp_path / str(failing)), itertools.count()
        before = contents(path.parent)

        def fail(steps=steps, failing=failing):
            if next(steps) == failing:
                raise failure

        with monkeypatch.context() as patch, contextlib.suppress(FileError, KeyboardInterrupt):
            before_each_disk_step(patch, fail)
            save_other(path)
        assert which_model(path) == "new" or contents(path.parent) == before
        if next(steps) <= failing:
            break
    assert failing > 10


@pytest.mark.slow
@linux_only
def test_a_killed_process_leaves_only_a_hidden_folder(tmp_path):
    write_external(tmp_path)
    before = contents(tmp_path)
    code = """
        import signal
        graph = irfront.load("model.onnx")
        if os.fork() == 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            irfront.save(graph, "model.onnx", external_data=True)
        result = signal.Signals(os.WTERMSIG(os.wait()[1])).name
    """
    assert run_capped(code, tmp_path)["result"] == "SIGXFSZ"
    (leftover,) = tmp_path.glob(".irfront-*")
    shutil.rmtree(leftover)
    assert contents(tmp_path) == before


def test_racing_saves_leave_one_whole_model(tmp_path):
    path = write_external(tmp_path)
    graphs = [irfront.load(path), irfront.load(affine(w=-W, b=2 * B))] * 6
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda graph: irfront.save(graph, path, external_data=True), graphs))
    assert which_model(path) in ("old", "new")
    assert len(names(tmp_path)) == 2


def test_changed_data_is_not_saved(tmp_path):
    graph = irfront.load(write_external(tmp_path))
    write_external(tmp_path, w=-W)
    with pytest.raises(FileError, match="changed on disk"):
        irfront.save(graph, tmp_path / "copy.onnx")
    assert names(tmp_path) == ["model.onnx", "model.onnx.data"]


@linux_only
def test_permissions_follow_the_umask_or_the_old_files(tmp_path):
    def modes():
        return [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in names(tmp_path)]

    umask = os.umask(0o027)
    try:
        save_other(tmp_path / "m")
        assert modes() == [0o640, 0o640]
        (tmp_path / "m").chmod(0o664)
        (tmp_path / "m.data").chmod(0o600)
        save_other(tmp_path / "m")
        assert modes() == [0o664, 0o600]
    finally:
        os.umask(umask)


def test_bad_targets_are_explained(tmp_path):
    for target, message in [
        (tmp_path, "is a directory"),
        (tmp_path / "absent" / "m.onnx", "no folder .*absent"),
        (tmp_path / ("x" * 300), "cannot write"),
        (tmp_path / "nul\0", "NUL"),
        (None, "pass a path"),
    ]:
        with pytest.raises(FileError, match=message):
            save_other(target)
    assert names(tmp_path) == []


def test_a_model_too_deep_to_read_back_is_not_written(tmp_path):
    proto = model("() => () {}")
    graph = proto.graph
    for _ in range(40):
        graph = graph.node.add().attribute.add().g
    graph.name = "innermost"
    with pytest.raises(ExportError, match="nested too deeply"):
        write_model(proto, {}, tmp_path / "m")
