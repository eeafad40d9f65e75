import numpy as np
import pytest

import irfront
from tests.ops.plumbing import check_sizes, counting, shape_text
from tests.support import assert_same, check_node, ints, op_types, run_ort


def test_nonzero_counts_nan_but_not_negative_zero():
    check_node("NonZero", np.float32([[0, np.nan], [-0.0, 2]]))


def test_nonzero_of_strings_and_scalars():
    check_node("NonZero", np.array(["", "0"], object), expected=[ints(1).reshape(1, 1)])
    check_node("NonZero", np.float32(2), expected=[ints().reshape(0, 1)])


@pytest.mark.parametrize(("fill", "count"), [(1, "3 * n"), (0, "0")])
def test_nonzero_of_a_filled_tensor_has_an_exact_size(fill, count):
    body = f"s = Shape(x) f = ConstantOfShape<value=int64[1] {{{fill}}}>(s) y = NonZero(f)"
    check_sizes("float[n, 3] x", body, shape=f"2, {count}")


def test_nonzero_of_ones_lowers_to_a_range():
    body = "s = Shape(x) f = ConstantOfShape<value=int64[1] {1}>(s) y = NonZero(f)"
    graph = check_sizes("float[n] x", body, shape="1, n")
    lowered = irfront.lower(graph, irfront.CORE - {irfront.ops.NonZero})
    assert "NonZero" not in op_types(lowered)
    assert_same(run_ort(irfront.to_onnx(lowered), {"x": counting(3)}), [ints(0, 1, 2)[None]])


def test_one_mask_selects_one_number_of_elements():
    body = """mask = Greater(x, two)  where = NonZero(mask)  y = Compress(x, mask)
        other = NonZero(x)"""
    graph = check_sizes("float[n] x", body, shape="nonzero", sizes=(1, 5), two=np.float32(2))
    assert [shape_text(graph, name) for name in ("where", "other")] == [
        "1, nonzero",
        "1, nonzero_1",
    ]


@pytest.mark.parametrize("options", [{}, {"axis": -1}])
@pytest.mark.parametrize("condition", [[False, True], [False, False], [True, False, True]])
@pytest.mark.parametrize("fed", [1, 2])
def test_compress(options, condition, fed):
    check_node("Compress", counting(2, 3), condition, fed=fed, **options)


def test_compress_beyond_the_axis():
    with pytest.raises(irfront.Error, match="index 1 is out of range"):
        check_node("Compress", counting(1), [False, True], expected=[])


@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"axis": -1}])
@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("dtype", [np.int64, str])
def test_unique(options, is_sorted, dtype):
    x = np.array([[3, 1, 3, 0], [2, 2, 2, 1], [3, 1, 3, 0], [2, 0, 2, 5]]).astype(dtype)
    x = x.astype(object) if dtype is str else x
    check_node("Unique", x, sorted=is_sorted, outputs=4, lowers=False, **options)


def test_unique_takes_all_nans_as_one():
    expected = [np.float32([0, 1, np.nan]), ints(2, 0, 1), ints(1, 2, 0, 0, 2), ints(2, 1, 2)]
    x = np.float32([1, np.nan, 0, -0.0, np.nan])
    check_node("Unique", x, outputs=4, lowers=False, expected=expected)


def test_unique_of_nothing():
    x = counting(0, 2)
    check_node("Unique", x, axis=0, outputs=4, lowers=False, expected=[x, ints(), ints(), ints()])
