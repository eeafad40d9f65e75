"""Arm's reference model and Vela, which `make test-all` installs in build/tosa."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import irfront
from irfront import ops

PROGRAMS = Path(__file__).parents[3] / "build" / "tosa" / "bin"
TARGET = "specification_version=1.0 level=8k profiles=pro_int,pro_fp"


def call(program, *arguments, folder):
    assert (PROGRAMS / program).exists(), (
        "Arm's tools are missing: run `make build/tosa/.installed`"
    )
    command = [PROGRAMS / program, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    printed = done.stdout + done.stderr
    assert done.returncode == 0, f"{program}: {printed[:1500]}"
    assert "UNPREDICTABLE" not in printed, printed[:1500]
    return printed


class Compiled:
    """A graph as a TOSA file that is valid at level 8K. Calling it runs the reference model."""

    def __init__(self, graph):
        self.graph, self.text = graph, irfront.to_tosa(graph)
        self._temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self._temporary.name)
        (self.folder / "m.mlir").write_text(self.text)
        passes = (
            f"--tosa-attach-target={TARGET}",
            "--tosa-validate=strict-op-spec-alignment validate-function-signature",
        )
        call("tosa-opt", "m.mlir", *passes, "-o", "valid.mlir", folder=self.folder)
        call("tosa-translate", "--serialize", "m.mlir", "-o", "m.tosa", folder=self.folder)

    def __call__(self, feeds):
        inputs = [value for value in self.graph.inputs if value.name not in self.graph.defaults]
        for k, value in enumerate(inputs):
            np.save(self.folder / f"x{k}.npy", np.asarray(feeds[value.name], order="C"))
        options = [
            "--tosa_file=m.tosa",
            "--flatbuffer_dir=.",
            "--output_dir=.",
            "--tosa_level=EIGHTK",
        ]
        for option, name, file, values in (
            ("ifm", "Input", "x", inputs),
            ("ofm", "Output", "y", self.graph.outputs),
        ):
            if numbers := range(len(values)):
                options += [f"--{option}_name", ",".join(f"Tosa{name}_{k}" for k in numbers)]
                options += [f"--{option}_file", ",".join(f"{file}{k}.npy" for k in numbers)]
        call("tosa_reference_model", *options, folder=self.folder)
        results = [np.load(self.folder / f"y{k}.npy") for k in range(len(self.graph.outputs))]
        return [_typed(y, value) for y, value in zip(results, self.graph.outputs, strict=True)]

    def cpu_operators(self):
        """How many operators Vela leaves to the CPU on an Ethos-U85, and all that it printed."""
        options = "--accelerator-config", "ethos-u85-256", "--show-cpu-operations"
        printed = call("vela", "m.tosa", *options, folder=self.folder)
        return int(re.search(r"CPU operators = (\d+)", printed)[1]), re.sub(
            r" *NPU: .*\n", "", printed
        )


def _typed(array, value):
    """TOSA's files have no unsigned types."""
    assert array.dtype.itemsize == value.dtype.itemsize
    return array.view(value.dtype) if value.dtype.kind == "u" else array


def check(graph, *feeds, **options):
    """`verify_backend` on the reference model. Integers have to be exact."""
    compiled = Compiled(graph)
    report = irfront.verify_backend(
        graph,
        lambda other: compiled if other is graph else Compiled(other),
        feeds or None,
        **options,
    )
    assert report, str(report)
    return compiled


def side_by_side(cases):
    """One graph and its feeds for many, by name, since the tools are slow to start."""
    b, feeds, outputs = irfront.Builder(), {}, []
    for k, (name, (graph, own)) in enumerate(cases.items()):
        fed = [value for value in graph.inputs if value.name not in graph.defaults]
        feeds |= {f"{k}/{value.name}": own[value.name] for value in fed}
        inputs = [b.input(f"{k}/{v.name}", v.type) if v in fed else None for v in graph.inputs]
        for position, y in enumerate(b.inline(graph, *inputs)):
            outputs += b.emit_many(ops.Identity(), y, outputs=[f"{name} #{position}"])
    return b.finish(outputs), feeds


def check_exact(cases):
    """The reference model gives the very numbers of the interpreter for each graph and feeds."""
    graph, feeds = side_by_side(cases)
    compiled = Compiled(graph)
    got, expected = compiled(feeds), irfront.run(graph, feeds)
    pairs = zip(graph.outputs, got, expected, strict=True)
    assert [value.name for value, a, b in pairs if not np.array_equal(a, b)] == []
    return compiled, feeds


def operations(graph):
    """The names of the operations in the text, other than constants."""
    return re.findall(r'"tosa\.(?!const)(\w+)"', irfront.to_tosa(graph))


def refusals(graph):
    with pytest.raises(irfront.ExportError, match="cannot be written as TOSA") as caught:
        irfront.to_tosa(graph)
    return [line.strip() for line in str(caught.value).splitlines()[1:]]
