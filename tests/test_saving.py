"""`save` goes by the suffix, and no write from Python damages the model that a graph came from."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import irfront
from tests.onnx.model_files import (
    B,
    W,
    X,
    affine,
    assert_affine,
    contents,
    full_disk,
    linux_only,
    write_external,
    write_hub_cache,
)
from tests.support import assert_same, model, run_ort

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("suffix", ["onnxtxt", "textproto", "pbtxt", "json", "pb", "bin"])
def test_onnx_opens_what_each_suffix_gives(tmp_path, suffix, external):
    path = tmp_path / f"m.{suffix}"
    irfront.save(irfront.load(affine(W[:300], B[:300])), path, external_data=external)
    assert_same(run_ort(onnx.load(path), {"x": X[:300]}), [(X * W + B)[:300]])
    assert_affine(path, W[:300], B[:300])


@pytest.mark.parametrize("suffix", ["onnxtxt", "textproto", "json"])
def test_text_keeps_extreme_floats(tmp_path, suffix):
    w = np.float32([np.nan, -np.inf, -0.0, 1e-42, np.finfo(np.float32).max])
    irfront.save(irfront.load(model("() => (float[5] w) {}", w=w)), tmp_path / f"m.{suffix}")
    assert irfront.load(tmp_path / f"m.{suffix}")["w"].constant.tobytes() == w.tobytes()


def test_what_onnxs_syntax_leaves_out_is_not_lost_silently(tmp_path):
    graph = irfront.load(model("() => (complex64[1] w) {}", w=np.complex64([1j])))
    with pytest.raises(irfront.ExportError, match="reads back the same"):
        irfront.save(graph, tmp_path / "m.onnxtxt")
    assert contents(tmp_path) == {}
    proto = affine(W[:2], B[:2])
    proto.graph.node[0].doc_string = "Scales"
    with pytest.warns(irfront.ModelWarning, match="doc strings") as caught:
        irfront.save(irfront.load(proto), tmp_path / "m.onnxtxt")
    assert caught[0].filename == __file__


def test_mlir_is_stablehlo(tmp_path):
    graph = irfront.load(affine())
    irfront.save(graph, tmp_path / "m.mlir")
    assert (tmp_path / "m.mlir").read_text() == irfront.to_stablehlo(graph)
    for options in ({"opset": 17}, {"external_data": True}):
        with pytest.raises(irfront.ExportError, match="StableHLO has no"):
            irfront.save(graph, tmp_path / "m.mlir", **options)


@pytest.mark.parametrize("name", ["m.tflite", "m.TFLite", "m.ort", "m.pt", "m.npz", "m.onnx.gz"])
def test_the_suffix_of_another_format_is_refused(tmp_path, name):
    with pytest.raises(irfront.FileError, match=r"stands for .*use \.onnx"):
        irfront.save(irfront.load(affine()), tmp_path / name)
    assert contents(tmp_path) == {}


WRITES = {
    "save": irfront.save,
    "weights": lambda graph, path: irfront.to_stablehlo(graph, weights=path),
    "page": lambda graph, path: irfront.explore(graph).save(path),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("layout", [write_external, write_hub_cache])
def test_the_files_of_the_graphs_model_are_not_replaced(tmp_path, write, layout):
    path = layout(tmp_path)
    graph, before = irfront.simplify(irfront.load(path)), contents(tmp_path)
    data = path.with_name("model.onnx.data")
    for target in [data, data.resolve(), *([] if write == "save" else [path])]:
        with pytest.raises(irfront.FileError, match="replace the input"):
            WRITES[write](graph, target)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("result", ["diff", "compare"])
def test_a_page_does_not_replace_the_model_that_it_compares_with(tmp_path, result):
    path, graph = write_external(tmp_path), irfront.load(affine())
    before = contents(tmp_path)
    page = irfront.explore(graph, **{result: getattr(irfront, result)(irfront.load(path), graph)})
    for target in (path, tmp_path / "model.onnx.data"):
        with pytest.raises(irfront.FileError, match="replace the input"):
            page.save(target)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("write", "data"),
    [
        *((write, "weights.bin") for write in WRITES.values()),
        (irfront.save, "weights.mlir"),
        (irfront.save, "weights.tosa.mlir"),
        (lambda graph, path: irfront.draw(graph).save(path), "weights.dot"),
    ],
)
def test_a_graph_built_from_a_model_does_not_replace_its_weights(tmp_path, write, data):
    graph, b = irfront.load(write_external(tmp_path, data)), irfront.Builder()
    built = b.finish(b.inline(graph, b.input("x", graph.inputs[0].type)))
    with pytest.raises(irfront.FileError, match="replace the input"):
        write(built, tmp_path / data)


def test_the_replaced_models_data_stays_if_the_source_uses_it(tmp_path):
    target = write_external(tmp_path / "sub")
    source = write_external(tmp_path, "sub/model.onnx.data")
    irfront.save(irfront.load(source), target)
    assert_affine(source)


@linux_only
@pytest.mark.parametrize("write", WRITES)
def test_a_full_disk_leaves_the_earlier_file(tmp_path, write):
    (tmp_path / "out").write_text("earlier")
    with full_disk(100), pytest.raises(irfront.FileError, match="too large"):
        WRITES[write](irfront.load(affine()), tmp_path / "out")
    assert contents(tmp_path) == {"out": b"earlier"}


def _documented_attribute(proto):
    proto.graph.node.append(helper.make_node("Elu", ["x"], ["z"]))
    proto.graph.node[-1].attribute.append(helper.make_attribute("alpha", 2.0, doc_string="Why"))


LOSSES = {
    "training information": lambda m: m.training_info.add(),
    "device configurations": lambda m: m.graph.node[0].device_configurations.add(),
    "doc strings of attributes": _documented_attribute,
    'unused constants, such as "spare"': lambda m: m.graph.initializer.append(
        numpy_helper.from_array(W, "spare")
    ),
    'unused functions, such as "F"': lambda m: m.functions.add(name="F", domain="mine"),
    "fields that the installed onnx does not know": lambda m: m.graph.MergeFromString(b"\xc0>\1"),
}


@pytest.mark.filterwarnings("ignore:the export leaves out")
@pytest.mark.parametrize("loss", LOSSES)
def test_a_model_is_not_saved_over_itself_if_it_would_lose_something(tmp_path, loss):
    proto, path = affine(), tmp_path / "m.onnx"
    LOSSES[loss](proto)
    onnx.save(proto, path)
    (tmp_path / "link.onnx").symlink_to(path)
    for source in (path, tmp_path / "link.onnx"):
        with pytest.raises(irfront.FileError, match=f"would lose its {loss}"):
            irfront.save(irfront.simplify(irfront.load(source)), path)
    assert path.read_bytes() == proto.SerializeToString()
    irfront.save(irfront.load(path), tmp_path / "copy.onnx")
    irfront.save(irfront.load(tmp_path / "copy.onnx"), path)
    assert_affine(path)


def test_a_model_that_came_as_a_proto_keeps_its_training_information_too(tmp_path):
    proto = affine()
    proto.training_info.add()
    onnx.save(proto, tmp_path / "m.onnx")
    with pytest.raises(irfront.FileError, match="would lose its training information"):
        irfront.save(irfront.load(proto), tmp_path / "m.onnx")


def test_comments_are_not_saved_over(tmp_path):
    path = tmp_path / "m.onnxtxt"
    text = '<opset_import: ["" : 21], doc_string: "#1"> g (float x) => (float y) { y = Neg(x) }'
    path.write_text(text)
    irfront.save(irfront.load(path), path)
    path.write_text(f"{text} # Negates")
    with pytest.raises(irfront.FileError, match="would lose its comments"):
        irfront.save(irfront.load(path), path)
