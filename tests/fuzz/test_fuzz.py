"""A short run of the fuzzer, and proof that it notices what it is there to find."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import irfront
from tests.fuzz.mutants import mutant
from tests.fuzz.originals import DATA_FILES, own_families
from tests.fuzz.trial import Trial
from tests.onnx.model_files import linux_only
from tests.support import model

pytestmark = linux_only


@pytest.mark.slow
def test_mutants_give_a_result_or_an_error():
    process = subprocess.run(
        [sys.executable, "-m", "tests.fuzz", "--quick", "--count", "400"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert "'all': 400" in process.stdout
    assert "'verify lower'" in process.stdout


@pytest.mark.filterwarnings("ignore:the model breaks the ONNX specification")
def test_the_originals_load_and_run(tmp_path):
    for name, content in DATA_FILES.items():
        (tmp_path / name).write_bytes(content)
    for (original,) in own_families():
        (tmp_path / "model.onnx").write_bytes(original.model.SerializeToString())
        graph = irfront.load(tmp_path / "model.onnx", strict=False)
        if original.name != "foreign":
            irfront.run(graph, irfront.sample_feeds(graph), check=True)


def test_a_seed_decides_its_mutant():
    first, second = ([mutant(k, conformance=False).content for k in range(30)] for _ in range(2))
    assert first == second
    assert len(set(first)) > 25


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        (lambda self, x: x[9], "IndexError"),
        (lambda self, x: x[:1], "run: Relu"),
        (lambda self, x: -x, "verify lower: Relu differs"),
    ],
)
def test_a_faulty_kernel_is_noticed(monkeypatch, kernel, kind):
    graph = irfront.load(model("(float[3] x) => (float[3] y) { y = Relu(x) }"))
    monkeypatch.setattr(irfront.ops.Relu, "compute", kernel)
    trial = Trial()
    trial.use(graph, {"x": np.float32([1, -2, 3])})
    assert any(fault.kind.startswith(kind) for fault in trial.faults), trial.faults
