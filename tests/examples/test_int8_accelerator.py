"""The example, on models that ONNX Runtime quantised. ONNX Runtime also runs the results."""

import runpy
from unittest import mock

import numpy as np
import onnx
import pytest

import irfront
from examples import int8_accelerator
from tests import networks
from tests.exact_products import run_ort_exactly
from tests.models import zoo
from tests.support import CNN, assert_same, normal, op_types, run, run_ort

MOBILENET_BLOCKS = [(16, 1), (24, 2), (24, 1), (40, 2), (40, 1), (80, 2), (80, 1), (112, 1)]


def check(source, feeds, tmp_path, *, error):
    """`error` is how far the steps of all layers may add up, as a share of the largest output."""
    sizes = irfront.shapes.bind(irfront.load(source), feeds)
    file = tmp_path / "compiled.onnx"
    arguments = [str(source), *(f"{k}={v}" for k, v in sizes.items()), "-o", str(file)]
    with mock.patch("sys.argv", ["int8_accelerator", *arguments]):
        runpy.run_path(int8_accelerator.__file__, run_name="__main__")
    graph = irfront.load(file)
    assert graph.symbols == ()
    floats = [v for node in graph.nodes for v in node.outputs if v.dtype.kind == "f"]
    assert set(floats) == set(graph.outputs)
    assert op_types(graph).count("Transpose") <= len(graph.inputs) + len(graph.outputs)
    for node in graph.nodes:
        if kernel := node.op.attributes.get("kernel_shape"):
            assert node.op.op_type.startswith("ChannelsLast") and max(kernel) <= 8
    assert {n.inputs[1].dtype for n in graph.find("ChannelsLastConvInteger")} == {np.dtype("int8")}
    results = run(graph, feeds)
    assert_same(run_ort(irfront.to_onnx(graph), feeds), results, rtol=0, atol=0)
    assert_same(results, run_ort_exactly(source, feeds), of_largest=error)


def check_network(proto, feeds, tmp_path, *options, error=0.03):
    onnx.save(networks.quantized(proto, feeds, *options), tmp_path / "int8.onnx")
    check(tmp_path / "int8.onnx", feeds, tmp_path, error=error)


@pytest.mark.slow
@pytest.mark.parametrize("options", [("QDQ", "QInt8", True), ("QOperator", "QUInt8", False)])
def test_a_small_classifier(options, tmp_path):
    check_network(networks.mobilenet(), {"x": normal(2, 3, 36, 68)}, tmp_path, *options)


@pytest.mark.slow
def test_a_small_segmenter_in_one_dimension(tmp_path):
    check_network(networks.segmenter(rank=1), {"x": normal(1, 3, 22)}, tmp_path)


def test_a_float_model_is_refused():
    graph = irfront.load(CNN)
    with pytest.raises(irfront.LoweringError, match="Conv"):
        int8_accelerator.compile_model(graph, dict.fromkeys(graph.symbols, 8))


@pytest.mark.models
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_mobilenet(form, tmp_path):
    proto = networks.mobilenet(MOBILENET_BLOCKS, classes=1000)
    check_network(proto, {"x": normal(1, 3, 224, 224)}, tmp_path, form)


@pytest.mark.models
@pytest.mark.torch
@pytest.mark.parametrize("name", ["resnet50_qdq", "resnet50_qoperator"])
def test_resnet50(name, tmp_path):
    check(zoo.path(name), zoo.feeds("resnet50"), tmp_path, error=0.03)
