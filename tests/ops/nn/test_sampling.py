import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import irfront
from irfront import Dim
from tests.support import check_node, ints, model, node_model, normal, run, run_ort


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(mode, padding, corners):
    options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    check_node(
        "GridSample", normal(2, 3, 4, 5), 2 * normal(2, 6, 3, 2), fed=2, atol=2e-5, **options
    )


@pytest.mark.parametrize("spatial", [(5,), (3, 1, 4), (2, 3, 2, 3)])
def test_grid_sample_of_any_rank(spatial):
    inputs = normal(2, 2, *spatial), normal(2, *[2] * len(spatial), len(spatial))
    proto, feeds = node_model("GridSample", *inputs, padding_mode="reflection")
    expected = ReferenceEvaluator(proto).run(None, feeds)
    check_node(
        "GridSample", *inputs, expected=expected, fed=2, padding_mode="reflection", atol=1e-5
    )


def test_positions_far_outside_read_zero_even_beside_infinity():
    x = np.float32([[[np.inf, 1, np.inf]]])
    grid = np.float32([np.nan, np.inf, -np.inf, 1e30, 3]).reshape(1, 5, 1)
    check_node("GridSample", x, grid, expected=[np.zeros((1, 1, 5), np.float32)], fed=2)


def test_a_constant_integer_image_survives_truncation():
    x, grid = np.full((1, 1, 3, 3), 255, np.uint8), normal(1, 9, 9, 2)
    expected = [np.full((1, 1, 9, 9), 255, np.uint8)]
    check_node("GridSample", x, grid, expected=expected, fed=2, mode="cubic", padding_mode="border")


def test_nearest_strings():
    x, grid = np.array([[["a", "b"]]], object), np.float32([[[0.6], [-0.6], [4]]])
    check_node(
        "GridSample", x, grid, expected=[np.array([[["b", "a", ""]]], object)], mode="nearest"
    )


@pytest.mark.parametrize(("batch", "points"), [(0, 2), (2, 0)])
def test_grid_sample_of_nothing(batch, points):
    inputs = normal(batch, 3, 4, dtype=np.float16), normal(batch, points, 1)
    check_node("GridSample", *inputs, expected=[np.zeros((batch, 3, points), np.float16)], fed=2)


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("spatial", [(3, 5), (2, 3, 4)])
def test_affine_grid(corners, spatial):
    theta = normal(2, len(spatial), len(spatial) + 1)
    for fed in (1, 2):
        check_node("AffineGrid", theta, ints(2, 1, *spatial), fed=fed, align_corners=corners)


@pytest.mark.parametrize("corners", [0, 1])
def test_a_single_position_lies_in_the_middle(corners):
    theta, expected = np.float32([[[2, 3, 5], [7, 11, 13]]]), np.float32([[[[5, 13]]]])
    check_node("AffineGrid", theta, ints(1, 1, 1, 1), expected=[expected], align_corners=corners)


def test_affine_grid_has_the_sizes_of_the_image():
    text = """(float[n, 2, 3] theta, float[n, 3, h, w] x) => (float[] y) {
        size = Shape(x)
        y = AffineGrid(theta, size)
    }"""
    assert irfront.load(model(text)).outputs[0].shape == (Dim("n"), Dim("h"), Dim("w"), 2)


def test_deform_conv_with_groups_mask_and_bias():
    inputs = normal(2, 6, 7, 6), normal(4, 3, 2, 3), 2 * normal(2, 36, 4, 4), normal(4)
    options = {"group": 2, "offset_group": 3, "strides": [2, 1], "dilations": [1, 2]}
    mask = normal(2, 18, 4, 4)
    check_node("DeformConv", *inputs, mask, fed=5, pads=[1, 0, 0, 2], atol=1e-5, **options)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("rank", [1, 3])
def test_whole_offsets_move_a_plain_convolution(rank):
    x, w = normal(1, 2, *[4] * rank), normal(3, 2, *[2] * rank)
    offset = np.zeros((1, 2**rank, rank, *[3] * rank), np.float32)
    offset[:, :, 0] = 1
    moved = np.concatenate([x[:, :, 1:], np.zeros_like(x[:, :, :1])], axis=2)
    expected = run_ort(*node_model("Conv", moved, w))
    check_node("DeformConv", x, w, offset.reshape(1, -1, *[3] * rank), expected=expected, atol=1e-5)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("GridSample", (normal(1, 1, 2, 2), normal(1, 2, 2, 3)), {}, "a coordinate for each"),
        ("GridSample", (normal(2, 1, 2), normal(1, 2, 1)), {}, "one grid for each image"),
        ("AffineGrid", (normal(1, 2, 3), ints(1, 1, 2, 2, 2)), {}, "two more entries"),
        ("AffineGrid", (normal(1, 2, 3), ints(2, 1, 2, 2)), {}, "number of matrices"),
        ("AffineGrid", (normal(1, 2, 3), ints(1, 1, -2, 2)), {"fed": 2}, "must not be negative"),
        ("DeformConv", (normal(1, 2, 3), normal(1, 2, 2), normal(1, 3, 2)), {}, "must have shape"),
        (
            "DeformConv",
            (normal(1, 3, 3), normal(1, 3, 2), normal(1, 4, 2)),
            {"offset_group": 2},
            "must divide",
        ),
    ],
)
def test_errors(op_type, inputs, attributes, message):
    with pytest.raises(irfront.Error, match=message):
        run(*node_model(op_type, *inputs, **attributes))
