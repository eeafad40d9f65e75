"""The small models in `cases/`, each of which shows a kind of fault that other tools have had."""

import json
from pathlib import Path

import numpy as np
import pytest

import irfront
from tests.support import assert_same, check_model, run

CASES = sorted(Path(__file__).with_name("cases").iterdir())


def round_trip(graph):
    proto = irfront.to_onnx(graph)
    check_model(proto)
    return irfront.load(proto)


def to_core(graph):
    return irfront.lower(graph, keep=irfront.CORE)


PASSES = {
    "load": [],
    "simplify": [irfront.simplify],
    "fuse": [irfront.fuse],
    "lower": [irfront.lower],
    "core": [to_core],
    "export": [round_trip],
    "all": [irfront.simplify, irfront.fuse, to_core, irfront.simplify, round_trip],
}


def array(stored):
    values = [float(item) if isinstance(item, str) else item for item in stored["data"]]
    return np.array(values, stored["dtype"]).reshape(stored["shape"])


@pytest.mark.filterwarnings("ignore:the model breaks the ONNX specification")
@pytest.mark.parametrize("passes", PASSES)
@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(folder, passes):
    original = graph = irfront.load(folder / "model.onnxtxt")
    for step in PASSES[passes]:
        graph = step(graph)
    for side in ("inputs", "outputs"):
        assert [v.name for v in getattr(graph, side)] == [v.name for v in getattr(original, side)]
    for case in json.loads((folder / "case.json").read_text())["runs"]:
        feeds = {name: array(stored) for name, stored in case["inputs"].items()}
        for result, stored in zip(run(graph, feeds), case["outputs"], strict=True):
            # One float16 step: ONNX Runtime, which gave the values, does not round between nodes.
            rtol = 2**-10 if stored["dtype"] == "float16" else 1e-5
            assert_same(result, array(stored), rtol=rtol, atol=0)
    if irfront.diff(original, graph):
        report = irfront.verify(original, graph)
        assert report, str(report)
