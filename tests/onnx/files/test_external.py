"""External data is found, kept inside the model's folder, and never silently different."""

import gzip
import hashlib
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import irfront
from irfront.errors import FileError, ModelError
from irfront.onnx.files.external_data import DataFile
from irfront.onnx.files.reading import read_model
from tests.onnx.model_files import (
    GIB,
    MIB,
    W,
    affine,
    assert_affine,
    linux_only,
    point_to,
    run_capped,
    write_external,
    write_hub_cache,
    write_huge,
)
from tests.support import assert_same, model, normal


@pytest.mark.parametrize("one_file", [True, False])
def test_data_that_onnx_wrote(tmp_path, one_file):
    path = tmp_path / "model.onnx"
    onnx.save(affine(), path, save_as_external_data=True, all_tensors_to_one_file=one_file)
    assert len(list(tmp_path.iterdir())) == (2 if one_file else 3)
    assert_affine(path)


@pytest.mark.parametrize("location", ["sub/w", "sub\\w", ".\\sub\\w", "./sub/../sub//w"])
def test_offsets_and_spellings_of_a_location(tmp_path, location):
    assert_affine(write_external(tmp_path, location, stored_at="sub/w"))


def test_links_that_stay_inside(tmp_path):
    path = write_external(tmp_path / "real", "link", stored_at="data")
    (tmp_path / "real" / "link").symlink_to("data")
    (tmp_path / "hard link").hardlink_to(tmp_path / "real" / "data")
    (tmp_path / "folder link").symlink_to("real")
    (tmp_path / "model link").symlink_to(path)
    for source in (path, tmp_path / "folder link" / "model.onnx", tmp_path / "model link"):
        assert_affine(source)


def test_a_hugging_face_cache(tmp_path):
    assert_affine(write_hub_cache(tmp_path))


def test_a_linked_model_with_two_candidates_for_its_data_is_not_guessed_at(tmp_path):
    write_external(tmp_path, w=-W, name="other.onnx")
    (tmp_path / "latest.onnx").symlink_to(write_external(tmp_path / "v2"))
    with pytest.raises(FileError, match=r"may be .* or .*v2.*real path"):
        irfront.load(tmp_path / "latest.onnx")


def test_the_working_directory_does_not_matter_then_or_later(tmp_path, monkeypatch):
    write_external(tmp_path / "a")
    write_external(tmp_path / "decoy" / "a", w=-W)
    write_external(tmp_path, w=-W)
    monkeypatch.chdir(tmp_path)
    graph = irfront.load("a/model.onnx")
    monkeypatch.chdir(tmp_path / "decoy")
    assert_affine(graph)


def test_open_files_and_gzip_have_a_folder(tmp_path):
    path = write_external(tmp_path)
    (tmp_path / "model.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert_affine(tmp_path / "model.gz")
    with path.open("rb") as plain, gzip.open(tmp_path / "model.gz") as compressed:
        assert_affine(plain)
        assert_affine(compressed)


def test_bytes_and_protos_have_no_folder(tmp_path, monkeypatch):
    path = write_external(tmp_path)
    monkeypatch.chdir(tmp_path)
    for source in (path.read_bytes(), onnx.load(path, load_external_data=False)):
        with pytest.raises(FileError, match=r'"w".*model\.onnx\.data.*by its path'):
            irfront.load(source)


def test_packed_types_without_offset_or_length(tmp_path):
    array = (normal(3001) * 3).astype(np.int8).astype(ml_dtypes.int4)
    proto = model("() => (int4[3001] w) {}", w=array)
    (tmp_path / "w").write_bytes(numpy_helper.from_array(array).raw_data)
    point_to(proto.graph.initializer[0], "w")
    onnx.save(proto, tmp_path / "model.onnx")
    assert_same(irfront.load(tmp_path / "model.onnx")["w"].constant, array)


def test_small_tensors_are_read_at_load(tmp_path):
    proto = model("(float[6] x) => (float[a, b] y) { y = Reshape(x, s) }", s=np.int64([2, 3]))
    options = {"save_as_external_data": True, "size_threshold": 0, "location": "data"}
    onnx.save(proto, tmp_path / "model.onnx", **options)
    graph = irfront.load(tmp_path / "model.onnx")
    (tmp_path / "data").unlink()
    assert graph["y"].shape == (2, 3)
    assert graph["s"].constant.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.unlink(), "is missing from .*along with the model"),
        (
            lambda data: os.truncate(data, 40_004),
            'has 40,004 bytes, but tensor "w" ends at.*40,005',
        ),
        (lambda data: data.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda data: (data.unlink(), data.mkdir()), "not a regular file"),
        (lambda data: (data.unlink(), data.symlink_to(data.name)), "is missing"),
        pytest.param(lambda data: (data.unlink(), os.mkfifo(data)), "regular", marks=linux_only),
    ],
)
def test_unusable_data_is_found_at_load(tmp_path, damage, message):
    path = write_external(tmp_path)
    damage(tmp_path / "model.onnx.data")
    with pytest.raises(FileError, match=rf"model\.onnx\.data.*{message}"):
        irfront.load(path)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("", {}, "no location"),
        ("data", {"offset": -1}, 'offset "-1" is not a number'),
        ("data", {"length": "1e3"}, 'length "1e3" is not a number'),
        ("data", {"offset": "9" * 5000}, "not a number"),
        ("data", {"length": 24}, "needs 20,000 bytes of external data, but there are 24"),
    ],
)
def test_malformed_references(tmp_path, location, entries, message):
    proto = affine()
    point_to(proto.graph.initializer[0], location, **entries)
    onnx.save(proto, tmp_path / "model.onnx")
    with pytest.raises(ModelError, match=f'tensor "w".*{message}'):
        irfront.load(tmp_path / "model.onnx")


@pytest.mark.parametrize("location", ["nul\0", "x" * 5000])
def test_impossible_locations(tmp_path, location):
    with pytest.raises(FileError, match="external data"):
        irfront.load(write_external(tmp_path, location, stored_at="data"))


@pytest.mark.parametrize(
    "location",
    ["../model-2/data", "..\\model-2\\data", "{}/model-2/data", "file link", "link/data", "C:\\w"],
)
def test_a_location_cannot_lead_outside(tmp_path, location):
    folder = tmp_path / "model"
    path = write_external(folder, location.format(tmp_path), stored_at=tmp_path / "model-2/data")
    (folder / "file link").symlink_to("../model-2/data")
    (folder / "link").symlink_to("../model-2")
    with pytest.raises(FileError, match="leads outside the model's folder"):
        irfront.load(path)


def write_with_checksums(folder, of_whole_file, size=300):
    """A model that adds up 20 weights from one file, and that file."""
    weights = {f"w{k}": np.full(size, k, np.float32) for k in range(20)}
    proto = model(f"() => (float[{size}] y) {{ y = Sum({', '.join(weights)}) }}", **weights)
    content = b"".join(w.tobytes() for w in weights.values())
    for k, tensor in enumerate(proto.graph.initializer):
        checksum = hashlib.sha1(content if of_whole_file else tensor.raw_data).hexdigest()
        point_to(tensor, "data", offset=4 * size * k, checksum=checksum.upper())
    onnx.save(proto, folder / "model.onnx")
    (folder / "data").write_bytes(content)
    return folder / "model.onnx", folder / "data"


@pytest.mark.parametrize("of_whole_file", [True, False])
def test_checksums_are_checked_late_and_once(tmp_path, monkeypatch, of_whole_file):
    path, data = write_with_checksums(tmp_path, of_whole_file)
    sizes, read = [], DataFile.read
    monkeypatch.setattr(DataFile, "read", lambda f, at, n: sizes.append(n) or read(f, at, n))
    graph = irfront.load(path)
    assert sizes == []
    assert_same(irfront.run(graph, {}), [np.full(300, 190, np.float32)])
    assert sum(sizes) < 2.1 * data.stat().st_size


@pytest.mark.parametrize("size", [2, 300])
@pytest.mark.parametrize("of_whole_file", [True, False])
def test_data_that_contradicts_its_checksum_is_neither_run_nor_saved(tmp_path, of_whole_file, size):
    path, data = write_with_checksums(tmp_path, of_whole_file, size)
    data.write_bytes(data.read_bytes()[:-1] + b"?")
    for use in (lambda g: irfront.run(g, {}), lambda g: irfront.save(g, tmp_path / "copy.onnx")):
        with pytest.raises(irfront.Error, match="does not have the SHA-1 checksum"):
            use(irfront.load(path))


def _overwrite(data):
    with data.open("r+b") as file:
        file.write(bytes(40_005))


def _overwrite_keeping_times(data):
    before = data.stat()
    _overwrite(data)
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))


def _replace(data):
    _overwrite_keeping_times(shutil.copy2(data, data.with_name("copy")))
    data.with_name("copy").replace(data)


@pytest.mark.parametrize(
    "change",
    [_overwrite, _overwrite_keeping_times, _replace, os.unlink, lambda data: os.truncate(data, 9)],
)
def test_a_change_after_the_load_is_an_error(tmp_path, change):
    path = write_external(tmp_path)
    unread, read = irfront.load(path), irfront.load(path)
    assert_same([read["w"].constant], [W])
    assert read["b"].constant is not None
    change(tmp_path / "model.onnx.data")
    with pytest.raises(FileError, match=r"model\.onnx\.data.*load the model again"):
        assert_affine(unread)
    assert_affine(read)


def test_stat_and_fstat_may_disagree_on_the_change_time_as_on_windows(tmp_path, monkeypatch):
    def fstat(descriptor, real=os.fstat):
        info = real(descriptor)
        fields = {name: getattr(info, name) for name in dir(info) if name.startswith("st_")}
        return SimpleNamespace(**{**fields, "st_ctime_ns": info.st_ctime_ns - 10**9})

    path = write_external(tmp_path)
    monkeypatch.setattr(os, "fstat", fstat)
    graph = irfront.load(path)
    irfront.save(graph, path, external_data=True)
    assert_affine(graph)
    assert_affine(path)


def test_a_model_replaced_during_its_load_is_not_paired_with_the_new_data(tmp_path):
    path = write_external(tmp_path)
    file = read_model(path)
    irfront.save(irfront.load(affine(w=-W)), path, external_data=True)
    with pytest.raises(FileError, match="changed while it was loading"):
        file.tensor(file.proto.graph.initializer[1])


@pytest.mark.slow
@linux_only
def test_8_gib_of_weights_stay_on_disk(tmp_path):
    write_huge(tmp_path, [5 * GIB, 3 * GIB])
    code = """
        graph = irfront.load("huge.onnx")
        result = [str(irfront.simplify(irfront.lower(graph))), irfront.draw(graph).svg]
        try:
            graph["w0"].constant
        except irfront.FileError as error:
            result.append(str(error))
    """
    used = run_capped(code, tmp_path)
    listing, picture, error = used["result"]
    assert "f32[1342177280]" in listing
    assert "Mul" in picture
    assert "more memory than there is" in error
    assert used["peak"] < 300 * MIB


def test_a_pickle_refers_to_the_file(tmp_path):
    pickled = pickle.dumps(irfront.load(write_external(tmp_path)))
    assert len(pickled) < W.nbytes
    assert_affine(pickle.loads(pickled))
    _overwrite(tmp_path / "model.onnx.data")
    with pytest.raises(FileError, match="changed on disk"):
        assert_affine(pickle.loads(pickled))


def test_threads_can_share_a_graph(tmp_path):
    path = write_external(tmp_path)
    graphs = [irfront.load(path) for _ in range(10)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(assert_affine, [graph for graph in graphs for _ in range(8)]))


@linux_only
def test_no_file_stays_open(tmp_path):
    path = write_external(tmp_path)
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    graph = irfront.load(path)
    assert_affine(graph)
    assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208
