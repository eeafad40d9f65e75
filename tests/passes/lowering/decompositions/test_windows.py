"""The rules of pools and convolutions for backends that support little."""

import numpy as np
import pytest

import irfront
from irfront.passes.lowering.decompositions import convolution, pooling
from tests.support import assert_same, check_node, node_model, normal, op_types, run
from tests.window_sweep import FAMILY, INTEGER_TYPES, POOLS, Case, extreme_integers, valid

pytestmark = pytest.mark.filterwarnings("ignore::irfront.ModelWarning")

NO_WINDOWS = sorted(cls.__name__ for cls in irfront.CORE if cls.__name__ not in FAMILY)


def unpadded(node):
    return node.op.pads is not None and not any(node.op.pads)


def rounds_down(node):
    return not getattr(node.op, "ceil_mode", False)


def planar(node):
    return len(node.op.strides) == 2


def unbiased(node):
    return len(node.inputs) < 3


def check_lowered(case, keep, *, symbolic=False):
    proto, feeds = case.model(symbolic=symbolic)
    graph = irfront.load(proto)
    lowered = irfront.lower(graph, keep=keep)
    assert_same(run(lowered, feeds), case.expected, atol=1e-5)
    assert set(lowered.requirements) <= set(graph.requirements)
    return op_types(lowered)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("op_type", FAMILY)
@pytest.mark.parametrize(
    "windows",
    [
        [],
        ["Conv"],
        *[dict.fromkeys(FAMILY, test).items() for test in (unpadded, rounds_down, planar)],
    ],
    ids=["none", "conv", "unpadded", "rounds_down", "planar"],
)
def test_sweep_on_small_targets(op_type, windows):
    for number, case in enumerate(valid(op_type, 20)):
        check_lowered(case, [*NO_WINDOWS, *windows], symbolic=number % 2 == 1)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_integer_means_stay_exact_on_small_targets(dtype):
    for number, case in enumerate(valid("AveragePool", 10)):
        case = case.with_input(extreme_integers(case.inputs[0].shape, dtype, number))
        keep = [*NO_WINDOWS, ("AveragePool", lambda node: unpadded(node) and rounds_down(node))]
        check_lowered(case, keep, symbolic=number % 2 == 1)


X, W = normal(2, 2, 6, 5), normal(2, 2, 2, 2)
SQUARE = {"kernel_shape": [2, 2]}


@pytest.mark.parametrize(
    ("case", "keep", "expected"),
    [
        (
            Case("Conv", X, W, auto_pad="SAME_UPPER"),
            [("Conv", unpadded), "Pad"],
            ["Pad", "Conv"],
        ),
        (
            Case("MaxPool", -abs(X), pads=[1, 0, 0, 1], **SQUARE),
            [("MaxPool", unpadded), "Pad"],
            ["Pad", "MaxPool"],
        ),
        (
            Case("AveragePool", X, pads=[1, 0, 0, 1], count_include_pad=1, **SQUARE),
            [("AveragePool", unpadded), "Pad"],
            ["Pad", "AveragePool"],
        ),
        (
            Case("AveragePool", X, pads=[1, 0, 0, 1], **SQUARE),
            [("AveragePool", unpadded), "Pad", "Mul"],
            ["Pad", "AveragePool", "Mul"],
        ),
        (
            Case("AveragePool", X, strides=[2, 2], ceil_mode=1, count_include_pad=1, **SQUARE),
            [("AveragePool", rounds_down)],
            ["AveragePool"],
        ),
        (Case("MaxPool", X, kernel_shape=[1, 1], strides=[2, 3]), ["Slice"], ["Slice"]),
        (Case("Conv", X, W, normal(2)), [("Conv", unbiased), "Add"], ["Conv", "Add"]),
        (
            Case("Conv", X[:, :, 0], W[:, :, 0], pads=[1, 0]),
            [("Conv", planar), "Reshape"],
            ["Reshape", "Conv", "Reshape"],
        ),
        (Case("ConvTranspose", X, W), ["Conv"], ["Conv"]),
        (Case("AveragePool", X, **SQUARE), ["Conv"], ["Conv"]),
        (
            Case("AveragePool", X[:, :, 0], kernel_shape=[3], pads=[1, 1], count_include_pad=1),
            [*NO_WINDOWS, "Conv"],
            ["Conv"],
        ),
        (
            Case("Conv", X, normal(3, 2, 1, 1)),
            ["MatMul", "Reshape"],
            ["Reshape", "MatMul", "Reshape"],
        ),
    ],
)
def test_each_route_is_short(case, keep, expected):
    assert check_lowered(case, keep) == expected


@pytest.mark.slow
@pytest.mark.parametrize("op_type", POOLS)
def test_a_long_kernel_costs_few_slices(op_type):
    outputs = 2 if op_type == "MaxPool" else 1
    window = {"kernel_shape": [203], "strides": [7], "dilations": [2], "pads": [5, 9]}
    case = Case(op_type, np.round(normal(1, 2, 450)), outputs=outputs, **window)
    keep = [name for name in NO_WINDOWS if name != "MatMul"]
    assert check_lowered(case, keep).count("Slice") < 60


def test_slices_find_the_first_nan_and_never_the_padding():
    x = np.float32([[[-np.inf, -np.inf, 1, np.nan, np.nan, 2, 2]]])
    check_lowered(Case("MaxPool", x, outputs=2, kernel_shape=[3], pads=[2, 2]), NO_WINDOWS)


@pytest.mark.parametrize(
    ("rule", "case"),
    [
        (pooling.unit_pool_as_slice, Case("MaxPool", X, **SQUARE)),
        (pooling.unit_pool_as_slice, Case("MaxPool", X, kernel_shape=[1, 1], outputs=2)),
        (pooling.unit_pool_as_slice, Case("LpPool", X, kernel_shape=[1, 1], pads=[1] * 4)),
        (pooling.pool_without_ceil_mode, Case("MaxPool", X, **SQUARE)),
        (pooling.pool_in_two_dimensions, Case("MaxPool", X, **SQUARE)),
        (pooling.pool_without_padding, Case("MaxPool", X, **SQUARE)),
        (pooling.pool_without_padding, Case("MaxPool", X, pads=[1] * 4, outputs=2, **SQUARE)),
        (pooling.pool_without_padding, Case("AveragePool", np.int8(X), pads=[1] * 4, **SQUARE)),
        (pooling.average_pool_as_conv, Case("AveragePool", np.int8(X), **SQUARE)),
        (convolution.conv_in_two_dimensions, Case("Conv", X, W)),
        (convolution.conv_without_padding, Case("Conv", X, W)),
        (convolution.conv_without_bias, Case("Conv", X, W)),
    ],
    ids=repr,
)
def test_rule_does_not_fire(rule, case):
    (node,) = irfront.rewrite(irfront.load(case.model()[0]), rule).nodes
    assert not node.origin.rules


def test_symbolic_kernel_has_no_slices():
    graph = irfront.load(node_model("Conv", X, W, fed=2, symbolic=True)[0])
    with pytest.raises(irfront.LoweringError, match="not a fixed number of slices"):
        irfront.lower(graph, keep=NO_WINDOWS)


@pytest.mark.parametrize("scale", [1e-20, 1e-9, 1, 1e6, 1e20])
@pytest.mark.parametrize("p", [3, 8])
def test_high_powers_of_an_lp_pool_stay_in_range(p, scale):
    x = normal(1, 2, 4) * np.float32(scale)
    expected = np.linalg.norm(x.astype(float), p, axis=2, keepdims=True).astype(np.float32)
    check_node("LpPool", x, expected=[expected], atol=0, p=p, kernel_shape=[4])
    check_node("GlobalLpPool", x, expected=[expected], atol=0, p=p)
