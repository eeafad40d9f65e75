import numpy as np
import pytest

from tests.mlir.stablehlo.checks import check_model, check_node
from tests.support import model, node_model, normal


def check_at_sizes(op_type, *weights, **attributes):
    """The sizes leave each remainder by the strides."""
    images = [normal(2, 4, height, width) for height, width in [(6, 7), (7, 8), (5, 9)]]
    proto, _ = node_model(op_type, images[0], *weights, symbolic=True, **attributes)
    check_model(proto, *({"x0": image} for image in images))


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(
    "attributes",
    [
        {"pads": [1, 0, 2, 1], "ceil_mode": 1},
        {"pads": [1, 0, 2, 1], "ceil_mode": 1, "count_include_pad": 1},
        {"auto_pad": "SAME_LOWER"},
        {"dilations": [2, 1], "pads": [1, 1, 1, 1]},
    ],
)
def test_divisors_of_means(attributes):
    check_at_sizes("AveragePool", kernel_shape=[3, 3], strides=[2, 3], **attributes)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("outputs", [1, 2])
def test_padding_is_no_maximum(outputs):
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1}
    check_at_sizes("MaxPool", outputs=outputs, **window)


def test_nan_is_the_maximum_of_its_windows():
    x, expected = np.float32([[[1, np.nan, 2, 3]]]), np.float32([[[np.nan, np.nan, 3]]])
    check_node("MaxPool", x, kernel_shape=[2], expected=[expected])


@pytest.mark.parametrize(
    "attributes", [{"auto_pad": "SAME_UPPER"}, {"pads": [2, 0, 1, 1], "dilations": [2, 1]}]
)
def test_convolutions(attributes):
    check_at_sizes("Conv", normal(6, 2, 3, 3), normal(6), group=2, strides=[2, 3], **attributes)


@pytest.mark.parametrize(
    "attributes",
    [{"auto_pad": "SAME_UPPER"}, {"pads": [3, 0, 1, 1], "output_padding": [1, 2]}],
)
def test_transposed_convolutions(attributes):
    weights = normal(4, 3, 2, 3), normal(6)
    check_at_sizes("ConvTranspose", *weights, group=2, strides=[2, 3], **attributes)


def test_integer_convolutions_are_exact():
    x, w = np.full((1, 600, 3), 255, np.uint8), np.full((2, 600, 1), 255, np.uint8)
    x[0, 0] = 254
    check_node("ConvInteger", x, w, np.uint8(2), pads=[1, 0])


def test_an_upsampler_in_one_dimension():
    proto = model(
        """(float[n, 2, t] x) => (float[] y) {
            a = Conv<pads = [2, 2], dilations = [2]>(x, w)
            b = ConvTranspose<strides = [4], pads = [2, 2]>(a, v)
            c = Resize<mode = "linear">(b, , half)
            y = Resize<mode = "nearest">(c, , double)
        }""",
        w=normal(3, 2, 3),
        v=normal(3, 2, 8),
        half=np.float32([1, 1, 0.5]),
        double=np.float32([1, 1, 2]),
    )
    check_model(proto, {"x": normal(1, 2, 5)}, {"x": normal(2, 2, 8)})


def test_the_nearest_pixel_is_not_lost_to_rounding():
    x, scales = normal(1, 1, 100), np.float32([1, 1, 0.6])
    modes = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    check_node("Resize", x, None, scales, **modes)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_resize_to_the_size_of_another_tensor(mode):
    proto = model(
        f"""(float[1, 2, h, w] x, float[1, 2, p, q] like) => (float[] y) {{
            sizes = Shape(like)
            y = Resize<mode = "{mode}">(x, , , sizes)
        }}"""
    )
    likes = normal(1, 2, 9, 3), normal(1, 2, 5, 8)
    check_model(proto, *({"x": normal(1, 2, 5, 7), "like": like} for like in likes))
