import ml_dtypes
import numpy as np
import pytest

import irfront
from tests.support import check_node, node_model

f32 = np.float32


def octets(*shape, dtype="u1"):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 3, 4), (4, 5), (), (5,)],
        [(3, 3), (3, 3), (3,), (3,)],
        [(2, 3, 4), (2, 4, 5), (2, 3, 1), (2, 1, 5)],
        [(4,), (4,), (1,), (1,)],
    ],
)
def test_zero_points_per_row_and_column(shapes):
    a, b, a_zero, b_zero = (octets(*s, dtype=t) for s, t in zip(shapes, "BbBb", strict=True))
    rows = a_zero[:, None] if a_zero.ndim == 1 and a.ndim > 1 else a_zero
    expected = (a.astype("i4") - rows) @ (b.astype("i4") - b_zero)
    check_node("MatMulInteger", a, b, a_zero, b_zero, fed=4, expected=[expected])


def test_sums_beyond_float32_are_exact():
    a = np.full((1, 3001), 255, "u1")
    check_node("MatMulInteger", a, a.T, expected=[np.int32([[255 * 255 * 3001]])])


@pytest.mark.parametrize(("left", "right"), [((2, 3, 9), (9, 4)), ((9,), (9, 4)), ((3, 9), (9,))])
def test_requantising(left, right):
    columns = right[1:]
    b_scale = np.linspace(0.01, 0.02, *columns, dtype=f32) if columns else f32([0.01])
    a = octets(*left), f32(0.02), np.uint8(120)
    b = octets(*right, dtype="i1"), b_scale, np.full(b_scale.shape, 3, "i1")
    check_node("QLinearMatMul", *a, *b, f32(0.04), np.uint8(101), fed=8, opset=10)


def test_ties_round_to_even_before_the_zero_point_is_added():
    unit = f32(1), np.int8(0)
    a, b = np.int8([[1], [3], [5], [-1]]), np.int8([[1]])
    expected = [np.int8([[1], [3], [3], [1]])]
    check_node("QLinearMatMul", a, *unit, b, *unit, f32(2), np.int8(1), expected=expected)


def test_float8_saturates():
    f8 = ml_dtypes.float8_e4m3fn
    unit = f32(1), f8(0)
    a, b, y = (np.array(m, f8) for m in ([[1.5, 2], [448, 448]], [[0.5], [1]], [[2.75], [448]]))
    check_node("QLinearMatMul", a, *unit, b, *unit, *unit, expected=[y])


def test_a_zero_point_may_not_vary_along_the_sum():
    with pytest.raises(irfront.Error, match="does not broadcast"):
        irfront.load(node_model("MatMulInteger", octets(2, 3), octets(3, 4), octets(3))[0])
