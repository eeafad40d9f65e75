import numpy as np
import pytest

import irfront
from tests.support import check_node, node_model
from tests.window_sweep import Case, extreme_integers, quantized_conv_inputs


@pytest.mark.parametrize("x_type", [np.uint8, np.int8])
@pytest.mark.parametrize("w_type", [np.uint8, np.int8])
@pytest.mark.parametrize("channels", [2, 40])
def test_conv_integer_with_a_zero_point_for_each_filter(x_type, w_type, channels):
    x, x_zero = extreme_integers((2, 2 * channels, 5, 4), x_type), x_type(100)
    w, w_zero = extreme_integers((4, channels, 3, 3), w_type), extreme_integers(4, w_type)
    window = {"pads": [1, 0, 2, 1], "strides": [2, 1], "group": 2}
    centred = x.astype(np.int32) - 100, w.astype(np.int32) - w_zero.reshape(4, 1, 1, 1)
    expected = Case("Conv", *centred, **window).expected
    check_node("ConvInteger", x, w, x_zero, w_zero, expected=expected, **window)


@pytest.mark.parametrize("fed", [1, 2])
@pytest.mark.parametrize("channels", [259, 40001])
def test_sums_are_exact_beyond_float32_and_wrap_like_int32(channels, fed):
    x = np.full((1, channels, 1), 255, np.uint8)
    expected = np.full((1, 1, 1), channels * 255 * 255).astype(np.int32)
    check_node("ConvInteger", x, x, fed=fed, expected=[expected])


def test_qlinear_conv_matches_onnx_runtime():
    check_node("QLinearConv", *quantized_conv_inputs(), pads=[1, 2], strides=[2])


def test_qlinear_conv_rounds_ties_to_even_before_adding_the_zero_point():
    x, one, zero = np.uint8([[[1, 3, 5, 255]]]), np.float32(1), np.uint8(0)
    inputs = (x, one, zero, np.uint8([[[1]]]), one, zero, np.float32(2), np.int8(1))
    check_node("QLinearConv", *inputs, expected=[np.int8([[[1, 3, 3, 127]]])])


@pytest.mark.parametrize(
    ("zero_points", "message"),
    [
        ([np.int8(0)], "one element type"),
        ([np.uint8([1, 2])], "single element"),
        ([None, np.uint8([1, 2])], "does not broadcast"),
    ],
)
def test_invalid_zero_points_are_refused(zero_points, message):
    x = np.ones((3, 1, 2), np.uint8)
    with pytest.raises(irfront.ModelError, match=message):
        irfront.load(node_model("ConvInteger", x, x, *zero_points)[0])
