import ml_dtypes
import numpy as np
import pytest

import irfront
from tests.support import check_node, node_model, normal

EDGES = np.float32([-np.inf, -1, -0.0, 0, 1, np.inf, np.nan])
TRUTHS = np.array([False, True])


@pytest.mark.parametrize("op", ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
@pytest.mark.parametrize("x", [EDGES, np.int64([-(2**63), 0, 2**53, 2**53 + 1])])
def test_comparisons_of_all_pairs(op, x):
    check_node(op, x[:, None], x, fed=2)


def test_strings_compare_and_select():
    words = np.array(["a", "é", ""], object)
    check_node("Equal", words, np.array("é", object))
    check_node("Where", TRUTHS[:, None], words, np.array("other", object))


@pytest.mark.parametrize("op", ["And", "Or", "Xor"])
def test_truth_tables(op):
    check_node(op, TRUTHS[:, None], TRUTHS, fed=2)


def test_where_broadcasts_all_three():
    check_node("Where", TRUTHS[:, None, None], normal(3, 1), normal(4), fed=3)


@pytest.mark.parametrize("negative", [0, 1])
@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_infinities_by_sign(negative, positive, dtype):
    expected = [np.array([negative, 0, 0, 0, 0, positive, 0], bool)]
    signs = {"detect_negative": negative, "detect_positive": positive}
    check_node("IsInf", EDGES.astype(dtype), expected=expected, **signs)
    check_node("IsNaN", EDGES.astype(dtype), expected=[np.arange(7) == 6])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64])
def test_bitwise(dtype):
    x = np.int64([0, 5, 12, -1, -100]).astype(dtype)
    check_node("BitwiseNot", x)
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        check_node(op, x[:, None], x, fed=2)


@pytest.mark.parametrize(
    ("direction", "expected"), [("LEFT", [-128, -16, 0, 0, 0]), ("RIGHT", [32, -4, -1, -1, 0])]
)
def test_shifts_beyond_the_width(direction, expected):
    x, by = np.int8([64, -8, -8, -8, 8]), np.int8([1, 1, 8, -1, 100])
    check_node("BitShift", x, by, direction=direction, opset=28, expected=[np.int8(expected)])


def test_a_condition_must_be_boolean():
    with pytest.raises(irfront.Error, match="is f32, but must be one of bool"):
        irfront.load(node_model("Where", normal(2), normal(2), normal(2))[0])
