"""No export multiplies uint8 by int8, which ONNX Runtime saturates on some processors."""

import numpy as np
import pytest

import irfront
from tests.onnx.exporter.checks import checked, written_ops
from tests.support import assert_same, node_model, run, run_ort

A, W = np.full((2, 64), 255, np.uint8), np.full((64, 4), 127, np.int8)
W[::5, 1] = -128
IMAGE, FILTERS = A.reshape(2, 64, 1, 1), W.T.reshape(4, 64, 1, 1)
S, T, U, V = np.float32(0.01), np.float32(1), np.uint8(0), np.int8(-3)
COLUMNS = np.float32([0.01, 0.02, 0.03, 0.04])

PRODUCTS = [
    ("MatMulInteger", A, W),
    ("MatMulInteger", A, W, None, np.int8([1, -128, 127, 0])),
    ("ConvInteger", IMAGE, FILTERS),
    ("ConvInteger", IMAGE, FILTERS, U, np.int8([1, -128, 127, 0])),
    ("QLinearMatMul", A, S, U, W, S, V, T, U),
    ("QLinearConv", IMAGE, S, U, FILTERS, S, V, T, U),
    ("com.microsoft.QGemm", A, S, U, W, S, V),
    ("com.microsoft.MatMulIntegerToFloat", A, W, S, COLUMNS),
    ("com.microsoft.DynamicQuantizeMatMul", np.float32(A), W, COLUMNS),
]


def product(name, *inputs, fed=1):
    domain, _, op_type = name.rpartition(".")
    options = {"domain": domain, "opset": 1} if domain else {"opset": 21}
    proto, feeds = node_model(op_type, *inputs, fed=fed, **options)
    return irfront.load(proto), feeds


@pytest.mark.parametrize("case", PRODUCTS, ids=lambda case: case[0])
@pytest.mark.parametrize("layout", [lambda graph: graph, irfront.channels_last])
def test_constant_weights_are_stored_unsigned(case, layout):
    graph, feeds = product(*case)
    proto = checked(layout(graph))
    assert {value.dtype for value in irfront.load(proto).constants}.isdisjoint([W.dtype])
    assert_same(run_ort(proto, feeds), run(graph, feeds))


def test_computed_weights_are_converted_by_nodes():
    graph, feeds = product("MatMulInteger", A, W, fed=2)
    proto = checked(graph)
    assert written_ops(proto.graph) == ["Cast", "Add", "MatMulInteger"]
    assert_same(run_ort(proto, feeds), [A.astype(np.int32) @ W])


def test_other_backends_get_the_weights_as_they_are():
    graph, _ = product("MatMulInteger", A, W)
    (weights,) = irfront.load(irfront.to_onnx(graph, for_onnxruntime=False)).constants
    assert_same(weights.constant, W)
