"""Every exported window passes ONNX's checker, and means the same to ONNX Runtime."""

import numpy as np
import onnx
import pytest

import irfront
from tests.support import assert_same, node_model, normal, ort_session, run
from tests.window_sweep import (
    FAMILY,
    INTEGER_TYPES,
    Case,
    extreme_integers,
    quantized_conv_inputs,
    valid,
)

pytestmark = pytest.mark.filterwarnings("ignore::irfront.ModelWarning")


def check_export(proto, feeds, expected=None, *, opset=13):
    graph = irfront.load(proto)
    exported = irfront.to_onnx(graph, opset)
    onnx.checker.check_model(exported, full_check=True)
    results = ort_session(exported, optimise=True).run(None, feeds)
    assert_same(results, expected or run(graph, feeds), atol=1e-5)
    return [node.op_type for node in exported.graph.node]


@pytest.mark.slow
@pytest.mark.parametrize("op_type", FAMILY)
def test_sweep(op_type):
    for number, case in enumerate(valid(op_type, 90)):
        proto, feeds = case.model(symbolic=number % 2 == 1)
        check_export(proto, feeds, case.expected, opset=(13, 19, 24)[number % 3])


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool"])
def test_integer_pools(op_type, dtype):
    for number, case in enumerate(valid(op_type, 8)):
        case = case.with_input(extreme_integers(case.inputs[0].shape, dtype, number))
        check_export(*case.model(symbolic=number % 2 == 1), case.expected)
    x = extreme_integers((2, 3, 40, 50), dtype)
    x[0, 0], x[0, 1] = np.iinfo(dtype).min, np.iinfo(dtype).max
    whole = Case(op_type, x, kernel_shape=[40, 50])
    check_export(*whole.model(), whole.expected)
    check_export(*node_model(f"Global{op_type}", x, symbolic=True), whole.expected)


def test_index_of_the_lowest_byte():
    case = Case("MaxPool", np.zeros((1, 2, 4), np.uint8), kernel_shape=[2], outputs=2)
    check_export(*case.model(), case.expected)


def test_quantized_convolutions_with_dilated_same():
    x, _, x_zero, w, _, w_zero, *_ = inputs = quantized_conv_inputs()
    window = {"auto_pad": "SAME_UPPER", "dilations": [2], "strides": [2], "symbolic": True}
    check_export(*node_model("QLinearConv", *inputs, **window))
    check_export(*node_model("ConvInteger", x, w, x_zero, w_zero, **window))


def test_conv_integer_with_a_zero_point_for_each_filter():
    x, w = extreme_integers((2, 4, 7), np.uint8), extreme_integers((4, 2, 3), np.uint8)
    zero_points = np.uint8(9), np.uint8([1, 200, 30, 4])
    check_export(*node_model("ConvInteger", x, w, *zero_points, group=2, pads=[1, 2]))


def test_dilated_same_on_an_input_of_unknown_rank():
    case = Case(
        "MaxPool",
        normal(1, 2, 7),
        kernel_shape=[2],
        strides=[2],
        dilations=[3],
        auto_pad="SAME_UPPER",
    )
    proto, feeds = case.model()
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    exported = irfront.to_onnx(irfront.load(proto))
    assert_same(ort_session(exported).run(None, feeds), case.expected)


X, W = normal(1, 2, 8), normal(2, 2, 3)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    "case",
    [
        Case("MaxPool", X, kernel_shape=[3], strides=[2], ceil_mode=1, outputs=2),
        Case("MaxPool", np.int8(X * 9), kernel_shape=[3], pads=[1, 2]),
        Case("AveragePool", X, kernel_shape=[3], strides=[2], auto_pad="SAME_LOWER"),
        Case("LpPool", X, kernel_shape=[3], pads=[1, 1]),
        Case("Conv", X, W, strides=[2], auto_pad="SAME_UPPER"),
        Case("Conv", X, W, dilations=[4], pads=[4, 4]),
        Case("ConvTranspose", X, W, strides=[2], output_padding=[1], pads=[1, 1]),
    ],
    ids=repr,
)
def test_ordinary_windows_are_left_alone(case, symbolic):
    assert check_export(*case.model(symbolic=symbolic), case.expected) == [case.op_type]
