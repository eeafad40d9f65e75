import numpy as np
import pytest

import irfront
from tests.support import check_node, ints, node_model, normal, run, run_ort


@pytest.mark.parametrize("fed", [2, 3])
@pytest.mark.parametrize(("sizes", "stated"), [((4, 6), False), ((5, 7), True)])
def test_max_unpool_returns_maxima_to_their_places(sizes, stated, fed):
    x, window = normal(2, 3, *sizes), {"kernel_shape": [2, 2], "strides": [2, 2]}
    maxima, indices = run_ort(*node_model("MaxPool", x, outputs=2, **window))
    expected = [np.where(np.isin(x, maxima), x, 0)]
    shape = [ints(*x.shape)] * stated
    check_node("MaxUnpool", maxima, indices, *shape, fed=fed, expected=expected, **window)


def test_max_unpool_with_pads():
    window = {"kernel_shape": [3], "strides": [2], "pads": [1, 0]}
    check_node("MaxUnpool", normal(1, 1, 2), ints(3, 0).reshape(1, 1, 2), opset=21, **window)


@pytest.mark.parametrize("index", [-1, 2])
def test_max_unpool_refuses_an_index_outside_the_output(index):
    proto, feeds = node_model("MaxUnpool", normal(1, 1, 1), [[[index]]], kernel_shape=[2])
    with pytest.raises(irfront.RunError, match="outside the output's 2 elements"):
        run(proto, feeds)


@pytest.mark.parametrize("fed", [1, 2, 3])
@pytest.mark.parametrize(
    ("x", "image", "block", "attributes"),
    [
        ((2, 12, 9), (4, 5), (2, 3), {}),
        (
            (2, 12, 8),
            (4, 5),
            (2, 3),
            {"strides": [1, 2], "dilations": [2, 1], "pads": [1, 0, 1, 1]},
        ),
        ((1, 8, 12), (3, 2, 4), (2, 1, 2), {}),
    ],
)
def test_col2im_matches_onnx_runtime(x, image, block, attributes, fed):
    check_node("Col2Im", normal(*x), ints(*image), ints(*block), fed=fed, **attributes)


@pytest.mark.parametrize(("dtype", "middle"), [(np.int8, 2), (np.float16, 2), (bool, True)])
def test_col2im_adds_any_numbers(dtype, middle):
    expected = [np.array([[[1, middle, 1]]], dtype)]
    check_node("Col2Im", np.ones((1, 2, 2), dtype), ints(3), ints(2), expected=expected)


def test_col2im_shape_is_exact():
    proto, _ = node_model("Col2Im", normal(2, 12, 9), ints(4, 5), ints(2, 3))
    assert irfront.load(proto).outputs[0].shape == (2, 2, 4, 5)


@pytest.mark.parametrize("fed", [1, 3])
@pytest.mark.parametrize(
    ("image", "block", "message"),
    [(5, 2, "3 columns for 4 windows"), (5, 3, "do not divide"), (5, 0, "kernel is empty")],
)
def test_col2im_refuses_shapes_that_do_not_fit(image, block, message, fed):
    with pytest.raises(irfront.Error, match=message):
        run(*node_model("Col2Im", normal(1, 4, 3), ints(image), ints(block), fed=fed))
