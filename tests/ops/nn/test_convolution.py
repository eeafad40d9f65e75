import numpy as np
import pytest

import irfront
from tests.support import assert_same, check_node, node_model, normal, run, run_ort
from tests.window_sweep import Case


@pytest.mark.parametrize(
    ("op_type", "x", "w", "attributes"),
    [
        ("Conv", (2, 16, 70, 60), (12, 16, 3, 3), {"pads": [1, 0, 2, 1]}),
        ("Conv", (2, 40, 30, 31), (40, 1, 3, 5), {"group": 40, "dilations": [2, 1]}),
        ("Conv", (1, 4, 6, 7, 8), (8, 1, 2, 3, 3), {"group": 4, "pads": [1] * 6}),
        ("Conv", (1, 4, 40000), (3, 4, 7), {"dilations": [12], "pads": [36, 36]}),
        ("Conv", (2, 6, 5, 4), (9, 2, 1, 1), {"group": 3}),
        ("Conv", (2, 6, 7), (60, 3, 1), {"group": 2}),
        ("Conv", (2, 6, 5, 7), (70, 6, 3, 3), {}),
        ("ConvTranspose", (2, 4, 6), (4, 9, 4), {"strides": [2]}),
        ("Conv", (2, 40, 9, 7), (40, 1, 3, 2), {"group": 40, "pads": [1, 0, 2, 3]}),
        ("Conv", (1, 40, 9, 12), (40, 1, 2, 3), {"group": 40, "strides": [3, 2]}),
        ("Conv", (2, 64, 2000, 7), (64, 1, 3, 3), {"group": 64, "pads": [2, 1, 3, 0]}),
        ("Conv", (3, 32, 9), (32, 1, 3), {"group": 32, "dilations": [2], "pads": [1, 1]}),
        ("Conv", (1, 24, 4, 5, 6), (24, 1, 2, 3, 2), {"group": 24, "pads": [1, 0, 0, 0, 2, 0]}),
        ("ConvTranspose", (1, 4, 9000), (4, 6, 16), {"strides": [8], "pads": [4, 4]}),
    ],
)
def test_larger_layers_match_onnx_runtime(op_type, x, w, attributes):
    proto, feeds = node_model(op_type, normal(*x), normal(*w), **attributes)
    assert_same(run(proto, feeds), run_ort(proto, feeds), of_largest=1e-6)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_symbolic_weights(op_type):
    x, w = normal(2, 4, 6, 5), normal(4, 4, 3, 2)
    check_node(op_type, x, w, normal(4), fed=3, auto_pad="SAME_LOWER", strides=[2, 1], atol=1e-5)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(("batch", "channels"), [(0, 2), (1, 0)])
def test_empty_batch_or_channels(op_type, batch, channels):
    w = normal(3, channels, 2) if op_type == "Conv" else normal(channels, 3, 2)
    case = Case(op_type, normal(batch, channels, 4), w, normal(3))
    check_node(op_type, *case.inputs, expected=case.expected)


def test_a_nan_reaches_only_its_own_windows():
    x = np.zeros((1, 1, 8, 8), np.float32)
    x[0, 0, 4, 0] = np.nan
    case = Case("Conv", x, normal(1, 1, 3, 3))
    check_node("Conv", *case.inputs, expected=case.expected)


def test_half_precision_sums_in_float32():
    ones = np.ones((1, 1, 4096), np.float16)
    check_node("Conv", ones, ones, expected=[np.full((1, 1, 1), 4096, np.float16)])


@pytest.mark.parametrize(
    ("attributes", "pads", "output_padding"),
    [
        ({"output_shape": [6]}, (1, 0), (0,)),
        ({"output_shape": [6], "auto_pad": "SAME_UPPER"}, (0, 1), (0,)),
        ({"output_shape": [1, 1, 8], "pads": [2, 2]}, (0, 0), (1,)),
        ({"auto_pad": "SAME_LOWER", "output_padding": [1]}, (1, 1), (1,)),
    ],
)
def test_transposed_output_size_becomes_pads(attributes, pads, output_padding):
    x, w = normal(1, 1, 3), normal(1, 1, 3)
    op = irfront.load(node_model("ConvTranspose", x, w, strides=[2], **attributes)[0]).nodes[0].op
    assert (op.pads, op.output_padding) == (pads, output_padding)
    assert (op.auto_pad, op.output_shape) == ("NOTSET", None)


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes", "message"),
    [
        ("Conv", [(8, 3, 1)], {}, "has 4 channels, but the weights expect 3"),
        ("Conv", [(3, 2, 1)], {"group": 2}, "group=2 does not divide"),
        ("Conv", [(3, 4, 1)], {"group": 0}, "group must be from 1"),
        ("Conv", [(3, 4, 2)], {"kernel_shape": [3]}, "unlike the shape of the weights"),
        ("Conv", [(3, 4, 0)], {}, "kernel is empty"),
        ("Conv", [(3, 4, 1, 1)], {}, "must have rank 3"),
        ("Conv", [(3, 4, 1), (4,)], {}, r"must have shape \[3\]"),
        ("ConvTranspose", [(4, 1, 2)], {"output_padding": [1]}, "output_padding must be at most 0"),
        ("ConvTranspose", [(4, 1, 2)], {"output_shape": [7]}, "out of reach"),
        ("ConvTranspose", [(4, 1, 2)], {"pads": [3, 3]}, "leave no output"),
        ("CausalConvWithState", [(4, 2, 2)], {"opset": 29}, "must have shape"),
        ("CausalConvWithState", [(4, 1, 2)], {"opset": 29, "dilation": 0}, "dilation must be"),
    ],
)
def test_invalid_operands_are_refused(op_type, shapes, attributes, message):
    others = [normal(*shape) for shape in shapes]
    with pytest.raises(irfront.ModelError, match=message):
        irfront.load(node_model(op_type, normal(1, 4, 5), *others, **attributes)[0])


@pytest.mark.parametrize("length", [0, 1, 9])
@pytest.mark.parametrize("with_state", [False, True])
def test_causal_conv(length, with_state):
    x, w, bias = normal(2, 3, length), normal(3, 1, 3), normal(3)
    state = normal(2, 3, 4) * with_state
    samples = np.concatenate([state, x], axis=2)
    z = bias[:, None] + sum(w[:, :, j] * samples[..., 2 * j : 2 * j + length] for j in range(3))
    inputs = [x, w, bias, state][: 3 + with_state]
    expected = [z / (1 + np.exp(-z)), samples[..., -4:]]
    options = {"opset": 29, "outputs": 2, "dilation": 2, "activation": "silu"}
    check_node("CausalConvWithState", *inputs, expected=expected, **options)
