import numpy as np
import pytest

from tests.mlir.stablehlo.checks import check_node
from tests.support import ints, normal

NAN = np.nan


def test_half_precision_is_summed_in_float32():
    ones, total = np.ones(4096, np.float16), [np.float16(4096)]
    check_node("ReduceSum", ones, keepdims=0, expected=total)
    check_node("MatMul", ones, ones, fed=2, expected=total)


@pytest.mark.parametrize(
    ("op_type", "dtype", "neutral"),
    [
        ("ReduceMax", np.float32, -np.inf),
        ("ReduceMin", np.uint8, 255),
        ("ReduceMin", bool, True),
        ("ReduceProd", np.int32, 1),
    ],
)
def test_reductions_of_nothing(op_type, dtype, neutral):
    check_node(
        op_type, np.zeros((2, 0), dtype), ints(1), expected=[np.full((2, 1), neutral, dtype)]
    )


@pytest.mark.parametrize(("op_type", "oracle"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_nan_and_ties_in_a_search(op_type, oracle):
    x = np.float32([[1, NAN, 5, NAN], [2, 0, 2, 0], [-np.inf] * 4])
    check_node(op_type, x, axis=1, keepdims=0, expected=[oracle(x, 1)])
    last = [3 - oracle(x[:, ::-1], 1)]
    check_node(op_type, x, axis=1, keepdims=0, select_last_index=1, expected=last)


@pytest.mark.parametrize(("largest", "order"), [(1, [1, 3, 0, 2]), (0, [4, 0, 2, 3])])
def test_top_k_is_stable_and_ranks_nan_highest(largest, order):
    x = np.float32([-0.0, NAN, 0, np.inf, -1])
    check_node("TopK", x, ints(4), largest=largest, outputs=2, expected=[x[order], ints(*order)])


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_running_sums(exclusive, reverse):
    check_node("CumSum", normal(2, 5), np.int64(-1), exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize(
    ("left", "right"),
    [((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((2, 1, 4, 3), (5, 3, 2)), ((2, 0), (0, 3))],
)
def test_products_of_vectors_and_batches(left, right):
    a, b = normal(*left), normal(*right)
    check_node("MatMul", a, b, fed=2, expected=[a @ b])
