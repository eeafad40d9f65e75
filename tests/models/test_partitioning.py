"""A real model in parts, which are saved and run in ONNX Runtime."""

import pytest

import irfront
from tests.cli.test_partitioning import run_folder
from tests.models import zoo
from tests.support import assert_same, run_ort

pytestmark = pytest.mark.models

KEEP = ["MatMul", "Add", "Mul", "Sub", "Div", "Sqrt", "Transpose", "Reshape"]


@pytest.mark.parametrize("sizes", [[], [(irfront.Op, lambda node: node.computes_sizes)]])
def test_minilm(tmp_path, sizes):
    path, feeds = zoo.path("minilm"), zoo.feeds("minilm")
    graph = irfront.load(path)
    parts = irfront.partition(graph, KEEP + sizes, must_hold=["MatMul"])
    for part, is_supported in zip(parts, parts.supported, strict=True):
        assert bool(part.find("MatMul")) == is_supported
        assert all(value.type == graph[value.name].type for value in part.outputs)
        if is_supported:
            assert not irfront.diff(part, irfront.lower(part, KEEP + sizes))
    irfront.save(parts, tmp_path)
    assert_same(run_folder(tmp_path, feeds), run_ort(path, feeds), atol=1e-5)
