import numpy as np
import pytest

import irfront
from tests.support import check_node, ints, node_model, normal, run

IMAGES = normal(2, 3, 9, 11)
# Ordinary, tiny, partly outside, wholly outside, inverted, and with corners halfway between pixels.
BOXES = np.float32(
    [
        [1.2, 0.4, 19.3, 15.1],
        [4, 4, 4.5, 4.2],
        [-7, -5, 8, 30],
        [40, 40, 50, 50],
        [12, 9, 3, 2],
        [1, -1, 13, 9],
    ]
)
OWNERS = ints(1, 0, 1, 0, 1, 0)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align(mode, transform, ratio):
    options = {"mode": mode, "coordinate_transformation_mode": transform, "sampling_ratio": ratio}
    options |= {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "opset": 16}
    check_node("RoiAlign", IMAGES - 2, BOXES, OWNERS, fed=3, atol=1e-5, **options)


@pytest.mark.parametrize("bins", [(1, 1), (3, 7)])
def test_max_roi_pool(bins):
    rois = np.column_stack([OWNERS, BOXES]).astype(np.float32)
    check_node(
        "MaxRoiPool", IMAGES - 2, rois, fed=2, pooled_shape=bins, spatial_scale=0.5, opset=21
    )


def test_no_regions():
    x, expected = IMAGES.astype(np.float16), [np.zeros((0, 3, 1, 1), np.float16)]
    none = np.zeros((0, 5), np.float16)
    check_node("RoiAlign", x, none[:, 1:], ints(), fed=3, expected=expected)
    check_node("MaxRoiPool", x, none, fed=2, expected=expected, pooled_shape=[1, 1])


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limits", [(), (5,), (100, 0.2), (100, 0.1, 0.5), (-1, 0.5)])
def test_non_max_suppression(centred, limits):
    boxes, scores = normal(2, 300, 4), np.round(2 * normal(2, 3, 300)) / 2
    boxes[:, 3] = 0
    operands = [*map(ints, limits[:1]), *(np.float32([limit]) for limit in limits[1:])]
    options = {"center_point_box": centred, "fed": 2, "lowers": False}
    check_node("NonMaxSuppression", boxes, scores, *operands, **options)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("RoiAlign", (IMAGES, BOXES, OWNERS + 1), {"fed": 3}, "image 2, but the batch has 2"),
        ("RoiAlign", (IMAGES, BOXES * np.float32("nan"), OWNERS), {}, "must be finite"),
        ("RoiAlign", (IMAGES, BOXES * 1e9, OWNERS), {}, "too large to sample"),
        ("RoiAlign", (IMAGES, BOXES, OWNERS[:2]), {}, r"must have shape \[6\]"),
        ("RoiAlign", (IMAGES, BOXES, OWNERS), {"sampling_ratio": -1}, "sampling_ratio"),
        ("RoiAlign", (IMAGES, BOXES, OWNERS), {"output_width": 0}, "positive height and width"),
        ("MaxRoiPool", (IMAGES, BOXES), {"pooled_shape": [1, 1]}, r"shape \[6, 5\]"),
        (
            "NonMaxSuppression",
            (normal(1, 2, 4), normal(1, 1, 2), ints(1), np.float32([2])),
            {},
            "between 0 and 1",
        ),
    ],
)
def test_errors(op_type, inputs, attributes, message):
    with pytest.raises(irfront.Error, match=message):
        run(*node_model(op_type, *inputs, **attributes))
