import numpy as np
import pytest

import irfront
from tests.support import check_node, ints, node_model, normal, op_types, run_ort

IMAGE = normal(2, 3, 5, 8)
EMPTY = np.float32([])


@pytest.mark.parametrize(("mode", "row"), [("nearest", [0, 0, 4, 4]), ("bilinear", [0, 2, 4, 4])])
def test_upsample_1(mode, row):
    options = {"height_scale": 3.0, "width_scale": 2.0, "mode": mode, "opset": 1}
    check_node(
        "Upsample", np.float32([[[[0, 4]]]]), expected=[np.float32([[[row] * 3]])], **options
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsample_becomes_resize(mode):
    scales = [1.0, 1.0, 2.5, 3.0]
    check_node("Upsample", IMAGE, scales=scales, mode=mode, opset=7)
    graph = check_node("Upsample", IMAGE, np.float32(scales), mode=mode, opset=9, fed=2)
    assert op_types(graph) == ["Resize"]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(2.5, 3), (0.6, 0.7), (0.6, 1.7)])
@pytest.mark.parametrize("fed", [1, 2])
def test_resize_10(mode, scales, fed):
    check_node("Resize", IMAGE, np.float32([1, 1, *scales]), mode=mode, opset=10, fed=fed)


def test_resize_10_has_no_cubic_mode():
    with pytest.raises(irfront.Error, match="'nearest' or 'linear'"):
        irfront.load(node_model("Resize", normal(2), np.float32([2]), mode="cubic", opset=10)[0])


@pytest.mark.parametrize("opset", [11, 13])
def test_empty_operands_are_omitted(opset):
    inputs = IMAGE, EMPTY, EMPTY, ints(2, 3, 7, 3)
    expected = run_ort(*node_model("Resize", *inputs, opset=11))
    graph = check_node("Resize", *inputs, expected=expected, opset=opset)
    assert graph.nodes[0].inputs[1:3] == (None, None)
    check_node("Resize", *inputs, expected=expected, opset=opset, fed=4)


@pytest.mark.parametrize(
    ("mode", "rounding", "stays_resize"),
    [
        ("nearest", "floor", True),
        ("nearest", "round_prefer_floor", True),
        ("nearest", "round_prefer_ceil", False),
        ("nearest", "ceil", False),
        ("linear", "floor", False),
    ],
)
@pytest.mark.parametrize("fed", [1, 3])
def test_tf_half_pixel_for_nn(mode, rounding, stays_resize, fed):
    options = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "opset": 11, "fed": fed}
    scales = np.float32([1, 1, 1.5, 0.5])
    graph = check_node("Resize", IMAGE, EMPTY, scales, mode=mode, nearest_mode=rounding, **options)
    assert (op_types(graph) == ["Resize"]) == stays_resize


@pytest.mark.parametrize("attributes", [{}, {"mode": "bicubic"}, {"mode": "nearest"}])
def test_grid_sample_16(attributes):
    check_node("GridSample", IMAGE, normal(2, 3, 4, 2), opset=16, atol=1e-5, **attributes)


def test_roi_align_10_does_not_shift():
    rois = np.float32([[1, 0.5, 6, 4], [2, 2, 2.2, 2.2]])
    check_node("RoiAlign", IMAGE, rois, ints(1, 0), output_width=2, opset=10)
