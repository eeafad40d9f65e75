import numpy as np
import pytest

import irfront
from tests.support import check_node, node_model, normal, op_types

NAMES = ["Softmax", "LogSoftmax", "Hardmax"]
inf, nan = np.inf, np.nan


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [0, 1, -2, -1])
def test_axes_before_and_after_opset_13(name, opset, axis):
    check_node(name, normal(2, 3, 4), axis=axis, opset=opset)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 3, 0)])
def test_empty(name, opset, shape):
    check_node(name, normal(*shape), opset=opset, expected=[normal(*shape)])


@pytest.mark.parametrize("shape", [(2, 5), (2, 5, 1, 1), (2, 1, 5)])
def test_old_softmax_over_one_long_axis_is_one_node(shape):
    check_node("Softmax", normal(*shape), opset=9)
    assert op_types(irfront.load(node_model("Softmax", normal(*shape), opset=9)[0])) == ["Softmax"]


def test_extreme_scores():
    x = np.float32([[1e4, 1e4], [-inf, 3], [-inf, -inf], [0, -200], [nan, 0]])
    y = np.float32([[0.5, 0.5], [0, 1], [nan, nan], [1, 0], [nan, nan]])
    check_node("Softmax", x, expected=[y])
    logs = np.float32([[-np.log(2)] * 2, [-inf, 0], [nan, nan], [0, -200], [nan, nan]])
    check_node("LogSoftmax", x, expected=[logs])


def test_log_probabilities_next_to_0_keep_their_digits():
    expected = [np.float32([-np.exp(-30), -30])]
    check_node("LogSoftmax", np.float32([0, -30]), expected=expected, atol=0)


def test_hardmax_marks_one_of_equals():
    x = np.float32([[1, 2, 2], [-inf, -inf, -inf]])
    check_node("Hardmax", x, expected=[np.float32([[0, 1, 0], [1, 0, 0]])])


def test_half_precision_sums_in_float32():
    check_node("Softmax", np.zeros(2**17, "f2"), expected=[np.full(2**17, 2**-17, "f2")], atol=0)
