"""Every form of a model opens, and every other file is named for what it is."""

import gc
import gzip
import io
import os
import pickle
import struct
import tarfile
import threading
import warnings
import weakref
import zipfile

import numpy as np
import onnx
import pytest
from google.protobuf import json_format, text_format
from onnx import helper, numpy_helper

import irfront
from irfront.errors import FileError, ModelError
from irfront.onnx.files.reading import read_model
from tests.onnx.model_files import MIB, B, W, X, affine, assert_affine, linux_only, run_capped
from tests.support import assert_same, model

SMALL = {"w": np.float32([1.5, -2, 3]), "b": np.float32([0.25, 7, -1])}
TEXTS = {
    "onnxtxt": '# café (\n<\n  ir_version: 8,\n  opset_import: ["" : 17]\n>\n'
    "g (float[3] x) => (float[3] y)\n<float[3] w = {1.5, -2, 3}, float[3] b = {0.25, 7, -1}>\n"
    "{\n  scaled = Mul(x, w)\n  y = Add(scaled, b)\n}\n",
    "textproto": "# café\n" + text_format.MessageToString(affine(**SMALL)),
    "json": json_format.MessageToJson(affine(**SMALL), preserving_proto_field_name=True),
    "camelCase json": json_format.MessageToJson(affine(**SMALL), sort_keys=True),
}
BINARY = affine().SerializeToString()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n"


@pytest.mark.parametrize("name", ["MODEL.ONNX", "model", "m.json", "m.onnxtxt", "m.gz", "modèle 1"])
def test_the_name_does_not_matter(tmp_path, name):
    (tmp_path / name).write_bytes(BINARY)
    assert_affine(tmp_path / name)
    assert_affine(str(tmp_path / name))


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO, gzip.compress])
def test_bytes_and_files_open(wrap):
    assert_affine(wrap(BINARY))


def test_an_open_file_is_read_from_its_position_and_left_open(tmp_path):
    for prefix in (b"", b"header"):
        (tmp_path / "bundle").write_bytes(prefix + BINARY)
        with (tmp_path / "bundle").open("rb") as file:
            file.read(len(prefix))
            assert_affine(file)
            assert not file.closed


@linux_only
def test_a_pipe_opens(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[BINARY])
    writer.start()
    assert_affine(tmp_path / "pipe")
    writer.join()


def test_the_graph_does_not_share_the_callers_buffer():
    buffer = bytearray(BINARY)
    graph = irfront.load(buffer)
    buffer[:] = bytes(len(buffer))
    assert_affine(graph)


@pytest.mark.parametrize("form", TEXTS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_text_forms_open_in_any_encoding(form, newline, mark):
    text = mark + TEXTS[form].replace("\n", newline)
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        assert_affine(text.encode(encoding), **SMALL)
    assert_affine(gzip.compress(text.encode()), **SMALL)


def test_line_ends_inside_strings_are_kept():
    text = (
        '<ir_version: 8, opset_import: ["": 17]>\ng () => (string s) <string s = {"a\r\nb\r"}> {}'
    )
    assert irfront.load(text.encode())["s"].constant.item() == "a\r\nb\r"


def _archive(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "content")
    return buffer.getvalue()


def _safetensors(header_size):
    header = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'.ljust(header_size)
    return struct.pack("<Q", header_size) + header + bytes(4)


MISTAKES = {
    "empty": (b"", "is empty; download"),
    "blank": (b"\xef\xbb\xbf \r\n", "is empty"),
    "empty gzip": (gzip.compress(b""), "is empty"),
    "cut": (BINARY[:30_000], r"truncated: it has 30,000 bytes of at least 40,\d+; download"),
    "cut gzip": (gzip.compress(BINARY)[:999], "truncated gzip"),
    "damaged gzip": (gzip.compress(BINARY)[:-8] + bytes(8), "damaged gzip"),
    "gzip twice": (gzip.compress(gzip.compress(BINARY)), "twice.*gunzip"),
    "copied as text": (BINARY.replace(b"\n", b"\r\n"), "damaged.*copied as text"),
    "zero-filled": (BINARY[:-6] + bytes(4096), "damaged.*unfinished"),
    "lfs": (LFS_POINTER, "Git LFS pointer.*git lfs pull"),
    "html": (b"\n<!DOCTYPE html>\n<html>", "HTML page.*raw file"),
    "html in UTF-16": ("<HTML lang=en>".encode("utf-16"), "HTML page"),
    "pytorch": (_archive("m/data.pkl", "m/data/0"), "a PyTorch checkpoint; .*torch.onnx.export"),
    "old pytorch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "a PyTorch checkpoint; "),
    "pickle": (pickle.dumps({"a": 1}), "pickle"),
    "zip": (_archive("model.onnx"), "zip archive; unpack"),
    "tar.gz": (gzip.compress(tarfile.TarInfo("model.onnx").tobuf()), "tar archive; unpack"),
    "safetensors": (_safetensors(64), "safetensors.*no graph; export"),
    "safetensors that starts with 8": (_safetensors(0x108), "safetensors"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(40), "TFLite.*tf2onnx"),
    "gguf": (b"GGUF\x03\0\0\0" + bytes(40), "GGUF.*export"),
    "keras": (b"\x89HDF\r\n\x1a\n" + bytes(40), "Keras"),
    "weights": (W.tobytes(), "not an ONNX model.*external data"),
    "a tensor": (numpy_helper.from_array(W).SerializeToString(), "no graph"),
    "config": (b'{"model_type": "bert"}', "JSON without"),
    "message": (b"Entry not found", "text that starts with 'Entry not found'"),
    "latin-1": (TEXTS["onnxtxt"].encode("latin-1"), "byte 5 is not UTF-8"),
    "typo": (TEXTS["onnxtxt"].replace("y =", "y").encode(), "not valid ONNX text.*line: 10"),
    "unknown field": (b"ir_version: 8\ngrahp {}", "not valid ONNX textproto: 2:1"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_are_named_with_their_cure(tmp_path, mistake):
    content, message = MISTAKES[mistake]
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(FileError, match=f"model.onnx.*{message}"):
        irfront.load(tmp_path / "model.onnx")


def test_a_model_is_not_mistaken_for_what_its_producer_spells():
    proto = affine()
    proto.producer_name = "TFL3 converter"
    assert proto.SerializeToString()[4:8] == b"TFL3"
    assert_affine(proto.SerializeToString())


def test_a_file_cut_anywhere_is_called_truncated():
    content = affine(**SMALL).SerializeToString()
    for end in range(1, len(content)):
        with pytest.raises(FileError, match="truncated"):
            irfront.load(content[:end])


def test_a_file_cut_before_a_domain_or_a_function_may_be_truncated():
    proto = model(
        """(float x) => (float y) { y = lib.Twice(x) }
        <domain: "lib", opset_import: ["": 21]> Twice (p) => (q) { q = Add(p, p) }""",
        opset={"": 21, "lib": 1},
    )
    content = proto.SerializeToString()
    for end in range(1, len(content)):
        with pytest.raises(irfront.Error, match="truncated"):
            irfront.load(content[:end])


def test_an_unknown_operator_of_onnx_is_not_blamed_on_a_cut():
    with pytest.raises(irfront.UnsupportedError, match=r"keep them opaque\.$"):
        irfront.load(model("(float x) => (float y) { y = Twice(x) }"))


@pytest.mark.parametrize("form", TEXTS)
def test_cut_text_is_called_truncated(form):
    for share in (0.3, 0.6, 0.97):
        with pytest.raises(FileError, match="truncated"):
            irfront.load(TEXTS[form][: int(share * len(TEXTS[form]))].encode())


def test_a_proto_without_a_graph_is_refused():
    with pytest.raises(ModelError, match="no graph"):
        irfront.load(onnx.ModelProto())


def test_opsets_may_be_absent_before_they_existed():
    proto = affine()
    proto.ir_version = 2
    del proto.opset_import[:]
    assert len(read_model(proto.SerializeToString()).proto.graph.node) == 2


def test_a_directory_names_its_models(tmp_path):
    with pytest.raises(FileError, match=r"directory; it holds no \.onnx"):
        irfront.load(tmp_path)
    (tmp_path / "onnx").mkdir()
    for name in ("A.ONNX", "onnx/b.onnx", "onnx/b.onnx.data", "config.json"):
        (tmp_path / name).touch()
    with pytest.raises(FileError, match=r'directory; .*: "A.ONNX", "onnx/b.onnx"$'):
        irfront.load(tmp_path)


def test_bad_sources_are_explained(tmp_path):
    (tmp_path / "model.onnx").write_bytes(BINARY)
    (tmp_path / "link").symlink_to("gone")
    with (tmp_path / "model.onnx").open() as text, (tmp_path / "model.onnx").open("rb") as closed:
        closed.close()
        for source, message in [
            (tmp_path / "modle.onnx", 'does not exist; did you mean "model.onnx"'),
            (tmp_path / "no" / "folder.onnx", "does not exist"),
            (tmp_path / "link", 'link to "gone"'),
            (tmp_path / "model.onnx" / "inside", "cannot read"),
            ("https://example.com/model.onnx", "download the model first"),
            ("nul\0.onnx", "cannot read"),
            (TEXTS["onnxtxt"], r"text\.encode"),
            (text, 'mode "rb"'),
            (closed, "closed file"),
            (affine().graph, "from a GraphProto; pass a path"),
            (None, "from a NoneType"),
        ]:
            with pytest.raises(FileError, match=message):
                irfront.load(source)


def test_weights_are_aligned_read_only_and_outlive_the_file():
    for padding in range(1, 9):
        proto = affine()
        proto.graph.name = "n" * padding
        proto.graph.initializer.append(helper.make_tensor("typed", 11, [2], [0.5, 3]))
        for source in (proto, proto.SerializeToString()):
            file = read_model(source)
            tensors = [file.tensor(tensor) for tensor in file.proto.graph.initializer]
            alive = weakref.ref(file)
            del file
            gc.collect(0)
            assert alive() is None
            for data, expected in zip(tensors, [W, B, [0.5, 3]], strict=True):
                np.testing.assert_array_equal(data.read(), expected)
                assert data.read().ctypes.data % 8 == 0
                assert not data.read().flags.writeable


def test_reading_weights_apart_agrees_with_protobuf_on_damaged_files():
    rng = np.random.default_rng(0)
    starts = [BINARY.index(weight.tobytes()) for weight in (W, B)]
    structure = np.setdiff1d(range(len(BINARY)), np.add.outer(starts, range(W.nbytes)))
    compared = 0
    for _ in range(1000):
        damaged = bytearray(BINARY)
        damaged[rng.choice(structure)] ^= 1 << rng.integers(8)
        try:
            file = read_model(damaged)
            tensors = [file.tensor(tensor).read() for tensor in file.proto.graph.initializer]
        except irfront.Error:
            continue
        expected = onnx.ModelProto.FromString(bytes(damaged)).graph.initializer
        assert [tensor.tobytes() for tensor in tensors] == [tensor.raw_data for tensor in expected]
        compared += 1
    assert compared > 200


def test_weights_after_very_many_nodes_are_read_too():
    proto = affine()
    for k in range(500):
        proto.graph.node.add(op_type="Neg", input=["x"], output=[f"n{k}"])
    assert_affine(proto.SerializeToString())


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("count", [1, 200])
def test_a_load_needs_the_size_of_the_file_once(tmp_path, count):
    size = 64 * MIB
    weights = {f"w{k}": np.full(size // count // 4, k, np.float32) for k in range(count)}
    nodes = " ".join(f"y{k} = Mul(x, w{k})" for k in range(count))
    onnx.save(model(f"(float x) => (float[n] y0) {{ {nodes} }}", **weights), tmp_path / "m.onnx")
    used = run_capped("graph = irfront.load('m.onnx')", tmp_path)
    assert 0.9 * size < used["held"] - used["start"] < 1.3 * size
    assert used["peak"] - used["start"] < 1.3 * size


def test_a_bad_escape_is_a_syntax_error_where_warnings_are_errors():
    with warnings.catch_warnings(action="error"), pytest.raises(irfront.FileError, match="escape"):
        irfront.load(rb'ir_version: 8 graph { name: "\-" }')


def test_large_weights_in_constant_nodes_reach_every_reader():
    """They are read apart from the proto, also where a function or an opaque node holds them."""
    text = """(float[5000] x) => (y, z) <float[5000] z> {
      c = Constant<value = float {0}>()  t = lib.Scaled<k = float {0}>(x)  y = Add(t, c)
      z = lib.Wrapped<k = float {0}>(x) }
    <domain: "lib", opset_import: ["": 21]>
    Scaled <k> (p) => (q) { w = Constant<value: tensor = @k>()  q = Mul(p, w) }
    <domain: "lib", opset_import: ["": 21, "acme": 1]>
    Wrapped <k> (p) => (q) {
      q = acme.Map<f = g () => (r) { r = Constant<value: tensor = @k>() }>(p) }"""
    proto = model(text, opset={"": 21, "lib": 1, "acme": 1})
    for position, array in ((0, B), (1, W), (3, W)):
        proto.graph.node[position].attribute[0].t.CopyFrom(numpy_helper.from_array(array))
    with pytest.warns(irfront.ModelWarning, match="guesses"):
        graph = irfront.load(proto.SerializeToString(), strict=False)
    assert_same(irfront.run(graph, {"x": X}, ["y"]), [X * W + B])
    (body,) = graph["z"].producer.op.attributes.values()
    raw = onnx.GraphProto.FromString(body.serialized)
    assert_same(numpy_helper.to_array(raw.node[0].attribute[0].t), W)


def test_weights_of_every_size_are_aligned_and_survive_a_pickle():
    sizes = [3, 20_001, 2**17 - 1, 2**17 + 5, 2**22 + 7]
    weights = {f"w{k}": np.full(size, k, np.uint8) for k, size in enumerate(sizes)}
    graph = irfront.load(model("() => () {}", **weights).SerializeToString())
    for name, expected in weights.items():
        assert np.array_equal(pickle.loads(pickle.dumps(graph[name].data)).read(), expected)
        assert graph[name].constant.ctypes.data % 8 == 0
