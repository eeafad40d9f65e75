"""Every option that writes, aimed at each input of its command and at a full disk."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import typer

import irfront
from irfront.cli import app, running
from tests.onnx.model_files import (
    W,
    X,
    affine,
    assert_affine,
    contents,
    full_disk,
    linux_only,
    write_external,
)

A, B = ["a.onnx", "a.bin"], ["b.onnx", "b.bin"]
FED = ["x.npy", *A]
# Each command line, the files that it reads, and the outputs in it.
WRITERS = {
    "run a.onnx --feed x=x.npy -o o.npz": (FED, ["o.npz"]),
    "draw a.onnx -o o.dot": (A, ["o.dot"]),
    "explore a.onnx --diff b.onnx -o o.html": ([*A, *B], ["o.html"]),
    "explore a.onnx --compare b.onnx --feed x.npy -o o.html": ([*FED, *B], ["o.html"]),
    "extract a.onnx --to scaled -o o.onnx": (A, ["o.onnx"]),
    "lower a.onnx --constant x=x.npy -o o.onnx": (["x.npy", "a.bin"], ["o.onnx"]),
    "lower a.onnx --feed x.npy -o o.json": (["x.npy", "a.bin"], ["o.json"]),
    "lower a.onnx --feed x.npy -o o.mlir": (FED, ["o.mlir"]),
    "lower a.onnx --feed x.npy -o o.tosa.mlir": (FED, ["o.tosa.mlir"]),
    "lower a.onnx --feed x.npy -o o.mlir --lift-weights": (FED, ["o.mlir", "o.npz"]),
    "lower a.onnx --feed x.npy --fuse -o new.onnx --save-feeds o.npz": (FED, ["o.npz"]),
    "simplify a.onnx --feed x.npy -o o.onnx": (["x.npy", "a.bin"], ["o.onnx"]),
    "verify a.onnx b.onnx --feed x.npy --save-feeds o.npz": ([*FED, *B], ["o.npz"]),
    "verify a.onnx --against wrong --feed x.npy --save-feeds o.npz": ([*FED, "be.py"], ["o.npz"]),
}
PARTITION = "partition a.onnx --keep Mul --feed x.npy -o parts"  # Its output is a folder.
AIMS = [
    (line, output, source)
    for line, (sources, outputs) in WRITERS.items()
    for output in outputs
    for source in sources
]


class WrongBackend:
    """Stands in for a child process, which takes a second to start."""

    source_files = ("be.py",)

    def __init__(self, *_):
        pass

    def __call__(self, graph):
        return lambda feeds: [y + 1 for y in irfront.run(graph, feeds)]

    def close(self):
        pass


@pytest.fixture(autouse=True)
def _inputs(cli, tmp_path, monkeypatch):
    write_external(tmp_path, "a.bin", name="a.onnx")
    write_external(tmp_path, "b.bin", name="b.onnx", w=-W)
    np.save("x.npy", X)
    Path("be.py").write_text("# A backend")
    monkeypatch.setattr(running, "IsolatedBackend", WrongBackend)
    monkeypatch.setattr(irfront, "fuse", lambda _: irfront.load(affine(w=-W)))


def assert_refused(cli, line, message):
    before = contents(Path())
    code, out, err = cli(line)
    assert (code, out) == (3, ""), "it must stop before the work"
    assert re.search(f"cannot write .*{message}", err)
    assert contents(Path()) == before


def test_the_table_has_every_option_that_writes():
    writing = {"--output": "-o", "--save-feeds": "--save-feeds", "--lift-weights": "--lift-weights"}
    commands = typer.main.get_command(app).commands
    for name, command in commands.items():
        lines = (line.split() for line in (*WRITERS, PARTITION))
        words = {word for line in lines if line[0] == name for word in line}
        assert {writing[o] for p in command.params for o in p.opts if o in writing} <= words


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(("line", "output", "source"), AIMS)
def test_no_output_replaces_an_input(cli, line, output, source, link):
    link(Path(output), source)
    assert_refused(cli, line, f"replace the input .*{source}")


@pytest.mark.parametrize(
    "line",
    [
        "run a.onnx -o a.onnx",
        "run sub/../a.onnx -o here/a.bin",
        "lower here/a.onnx -o sub/../a.bin",
        "lower sub/link.onnx -o a.bin",
        "lower a.onnx -o x.mlir --lift-weights --feed x.npz",
        "verify b.onnx a.onnx --save-feeds a.onnx",
        "run a.onnx -o be.py",
    ],
)
def test_other_names_of_an_input(cli, line, monkeypatch):
    Path("sub").mkdir()
    Path("here").symlink_to(".")
    Path("sub/link.onnx").symlink_to("../a.onnx")
    np.savez("x.npz", x=X)
    monkeypatch.setitem(sys.modules, "be", SimpleNamespace(__file__="be.py"))
    assert_refused(cli, line, "replace the input")


@pytest.mark.parametrize(
    "line",
    [
        "lower a.onnx -o o.onnx --save-feeds ./o.onnx",
        "lower a.onnx -o o.mlir --lift-weights --save-feeds o.npz",
        "verify a.onnx --against wrong --reproducer bug --save-feeds bug",
        "verify a.onnx --against wrong --reproducer bug --save-feeds bug/model.onnx",
    ],
)
def test_two_outputs_are_never_one_file(cli, line):
    assert_refused(cli, line, "(same file|reproducer's)")


@linux_only
@pytest.mark.parametrize("line", WRITERS)
def test_a_full_disk_leaves_the_earlier_result(cli, line):
    outputs = WRITERS[line][1]
    for output in outputs:
        Path(output).write_text("earlier")
    before = contents(Path())
    with full_disk(5000 if "explore" in line else 100):  # Graphviz needs a little room first.
        code, _, err = cli(line)
    assert code == 3 and re.search("cannot write .*too large", err)
    assert contents(Path()) == before
    assert cli(line).code < 2
    assert all(Path(output).read_bytes() != b"earlier" for output in outputs)


def test_a_model_is_lowered_over_itself_unless_that_loses_something(cli):
    assert cli("lower a.onnx -o a.onnx").code == 0
    assert_affine("a.onnx")
    proto = affine()
    proto.training_info.add()
    onnx.save(proto, "a.onnx")
    assert_refused(cli, "lower a.onnx -o a.onnx", "lose its training information")


def test_another_formats_suffix_is_refused(cli):
    assert_refused(cli, "lower a.onnx -o o.tflite", "TensorFlow Lite")


def test_lower_says_that_it_did_not_run_the_stablehlo_text(cli):
    assert "the text was not run" in cli("lower a.onnx -o o.mlir").out
    assert "Verified" not in cli("lower a.onnx -o o.mlir --no-verify").out


@linux_only
def test_a_reproducer_replaces_only_an_earlier_one_that_was_not_read(cli):
    line = "verify a.onnx --against wrong --reproducer bug"
    assert_refused(cli, line.replace("bug", "."), "new or empty folder")
    assert_refused(cli, line.replace("bug", "a.onnx"), "not a folder")
    assert cli(line).code == cli(line).code == 1
    assert_refused(cli, line.replace("a.onnx", "bug/model.onnx"), "replace the input")
    before = contents(Path())
    with full_disk(100):
        assert cli(f"{line} --seed 1").code == 3
    assert contents(Path()) == before


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize("source", FED)
def test_no_file_of_a_partition_replaces_an_input(cli, source, link):
    irfront.save(irfront.partition(irfront.load("b.onnx"), []), "parts")
    Path("parts/part_0.onnx").unlink()
    link(Path("parts/part_0.onnx"), Path(source).resolve())
    assert_refused(cli, PARTITION, f"replace the input .*{source}")
    assert_refused(cli, PARTITION.replace("parts", source), "not a folder")


@linux_only
def test_a_full_disk_leaves_the_earlier_partition(cli):
    irfront.save(irfront.partition(irfront.load("b.onnx"), []), "parts")
    before = contents(Path())
    with full_disk(100):
        code, _, err = cli(PARTITION)
    assert code == 3 and re.search("cannot write .*too large", err)
    assert contents(Path()) == before
    assert cli(PARTITION).code == 0
