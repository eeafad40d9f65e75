"""The `partition` command, and the folder that it and `save` write."""

import json
from pathlib import Path

import numpy as np
import pytest

import irfront
from irfront.onnx.exporter.exporter import Export
from tests.onnx.model_files import contents
from tests.support import CNN, assert_same, normal, op_types, run, run_ort

KEEP = "Conv,Relu,Add,BatchNormalization,Gemm"


def run_folder(folder, feeds):
    manifest, values = json.loads(Path(folder, "manifest.json").read_text()), dict(feeds)
    for part in manifest["parts"]:
        inputs, outputs = ([v["name"] for v in part[side]] for side in ("inputs", "outputs"))
        results = run_ort(Path(folder, part["model"]), {name: values[name] for name in inputs})
        values.update(zip(outputs, results, strict=True))
    return [values[value["name"]] for value in manifest["outputs"]]


def parts_of_cnn():
    return irfront.partition(irfront.load(CNN), KEEP.split(","))


@pytest.mark.parametrize(
    ("options", "count"),
    [("", 5), ("--must-hold Gemm", 2), ("--keep Reshape,ReduceMean,MaxPool --lower", 1)],
)
@pytest.mark.slow(sample=1)
def test_the_saved_parts_run_in_onnx_runtime(cli, options, count):
    code, out, _ = cli(f"partition CNN -o parts --dim batch=2 --keep {KEEP} {options}")
    assert (code, f"Wrote {count} part" in out) == (0, True)
    feeds = {"pixels": normal(2, 3, 17, 9)}
    assert_same(run_folder("parts", feeds), run(irfront.load(CNN), feeds), atol=1e-5)


def test_a_backend_may_keep_an_unknown_operator(cli):
    assert cli("partition unknown.onnx -o parts --keep acme.Glow --opaque --no-verify").code == 0
    assert op_types(irfront.load("parts/part_0.onnx", strict=False)) == ["Glow"]


def test_an_earlier_partition_is_replaced_whole(cli):
    b = irfront.Builder()
    x = b.input("x", irfront.TensorType("float32", [4096]))
    graph = b.finish(b.emit(irfront.ops.Add(), x, b.constant(normal(4096))))
    irfront.save(irfront.partition(graph, ["Add"]), "parts", external_data=True)
    assert Path("parts/part_0.onnx.data").exists()
    assert_same(run_folder("parts", {"x": np.zeros(4096, np.float32)}), [normal(4096)])
    irfront.save(parts_of_cnn(), "parts")
    irfront.save(irfront.partition(graph, []), "parts")
    assert sorted(path.name for path in Path("parts").iterdir()) == ["manifest.json", "part_0.onnx"]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("CNN -o .", 'holds "cnn.onnxtxt"'),
        ("CNN -o CNN", "not a folder"),
        ("CNN -o no/parts", "there is no folder"),
        ("CNN -o notes", 'holds "notes.txt"'),
        ("CNN -o foreign", 'holds "manifest.json"'),
        ("parts/part_0.onnx -o parts", "replace the input"),
        ("link.onnx -o parts", "replace the input"),
    ],
)
def test_nothing_else_is_replaced(cli, line, problem):
    for folder in ("parts", "notes"):
        irfront.save(irfront.partition(irfront.load(CNN), []), folder)
    Path("notes/notes.txt").write_text("mine")
    Path("foreign").mkdir()
    Path("foreign/manifest.json").write_text('{"name": "an app"}')
    Path("link.onnx").symlink_to("parts/part_0.onnx")
    before = contents(Path())
    code, out, err = cli(f"partition {line} --keep Conv")
    assert (code, out, problem in err) == (3, "", True)
    assert contents(Path()) == before


@pytest.mark.parametrize("folder", ["parts", "new"])
def test_a_failure_leaves_everything_as_it_was(cli, monkeypatch, folder):
    irfront.save(irfront.partition(irfront.load(CNN), []), "parts")
    before, save = contents(Path()), Export.save

    def fail_late(export, path, **options):
        if path.name == "part_3.onnx":
            raise OSError(28, "No space left on device")
        save(export, path, **options)

    monkeypatch.setattr(Export, "save", fail_late)
    with pytest.raises(irfront.FileError, match="No space"):
        irfront.save(parts_of_cnn(), folder)
    assert contents(Path()) == before
    assert not Path("new").exists()
