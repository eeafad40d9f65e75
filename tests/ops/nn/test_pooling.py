import ml_dtypes
import numpy as np
import pytest

import irfront
from tests.support import assert_same, check_node, ints, node_model, normal, run
from tests.window_sweep import INTEGER_TYPES, Case, extreme_integers, valid

NAN, INF = np.nan, np.inf


def row(*values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, 1, -1)


def test_max_pool_keeps_nan_and_minus_infinity_and_ignores_padding():
    x = row(-INF, -INF, 1, NAN, NAN, 2, 2)
    maxima = row(-INF, -INF, 1, NAN, NAN, NAN, 2, 2)
    expected = [maxima, row(0, 0, 2, 3, 3, 4, 5, 6, dtype=np.int64)]
    check_node("MaxPool", x, kernel_shape=[2], pads=[1, 1], outputs=2, expected=expected)


@pytest.mark.parametrize(("order", "position"), [(0, 2), (1, 4)])
def test_index_is_the_first_maximum_in_row_major_order(order, position):
    x = np.broadcast_to(np.float32([[0, 0, 7], [7, 0, 0]]), (2, 2, 2, 3))
    indices = (ints(0, 6, 12, 18) + position).reshape(2, 2, 1, 1)
    expected = [np.full((2, 2, 1, 1), 7, np.float32), indices]
    check_node("MaxPool", x, kernel_shape=[2, 3], storage_order=order, outputs=2, expected=expected)


@pytest.mark.filterwarnings("ignore::irfront.ModelWarning")
@pytest.mark.parametrize("dtype", INTEGER_TYPES)
@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool"])
def test_integer_pools_match_exact_fractions(op_type, dtype):
    for seed, case in enumerate(valid(op_type, 25)):
        case = case.with_input(extreme_integers(case.inputs[0].shape, dtype, seed))
        assert_same(run(*case.model()), case.expected)


def test_integer_means_round_ties_to_even():
    x = row(0, 1, 1, 2, -1, 0, -2, -1, -3, -2, dtype=np.int8)
    expected = [row(0, 2, 0, -2, -2, dtype=np.int8)]
    check_node("AveragePool", x, kernel_shape=[2], strides=[2], expected=expected)


@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool", "LpPool"])
def test_few_long_windows(op_type):
    window = {"kernel_shape": [19], "strides": [9], "dilations": [2], "pads": [3, 5]}
    case = Case(op_type, normal(2, 2, 50), **window)
    check_node(op_type, *case.inputs, expected=case.expected, **window)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool"])
def test_few_long_windows_of_integers(op_type, dtype):
    case = Case(op_type, extreme_integers((2, 2, 30), dtype), kernel_shape=[21], strides=[9])
    assert_same(run(*case.model()), case.expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("op_type", "result"),
    [("GlobalAveragePool", 512), ("GlobalMaxPool", 512), ("GlobalLpPool", 2**14)],
)
def test_half_precision_sums_in_float32(op_type, result, dtype):
    x = np.full((1, 1, 32, 32), 512, dtype)
    check_node(op_type, x, expected=[np.full((1, 1, 1, 1), result, dtype)])


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pools(op_type):
    for shape in [(2, 3, 5), (2, 3, 4, 5), (1, 2, 3, 1, 4)]:
        check_node(op_type, normal(*shape), opset=21)
    check_node(op_type, normal(0, 3, 5), expected=[normal(0, 3, 1)])
    with pytest.raises(irfront.ModelError, match="no positions to pool"):
        irfront.load(node_model(op_type, normal(1, 3, 0))[0])
    with pytest.raises(irfront.ModelError, match="rank 3 or more"):
        irfront.load(node_model(op_type, normal(1, 3))[0])


@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool", "LpPool"])
def test_empty_batch(op_type):
    check_node(op_type, normal(0, 2, 5), kernel_shape=[2], expected=[normal(0, 2, 4)])


def test_norms_of_integers_are_refused():
    with pytest.raises(irfront.ModelError, match="is i32, but must be"):
        irfront.load(node_model("LpPool", row(3, 4, dtype=np.int32), kernel_shape=[2])[0])
