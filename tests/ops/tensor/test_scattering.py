import numpy as np
import pytest

import irfront
from tests.ops.plumbing import counting
from tests.support import assert_same, check_node, ints, node_model, normal, run

REDUCTIONS = ["add", "mul", "max", "min"]


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_scatter_elements_with_repeats(reduction):
    indices = np.int32([[1, -3, 1], [0, 3, -1]])
    check_node("ScatterElements", normal(3, 4), indices, normal(2, 3), axis=1, reduction=reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("fed", [1, 3])
def test_scatter_nd_with_repeats(reduction, fed):
    indices = ints(1, -1, 0, 1, -1, 2).reshape(3, 1, 2)
    check_node("ScatterND", normal(2, 3, 4), indices, normal(3, 1, 4), reduction=reduction, fed=fed)


def test_scatter_nd_without_indices():
    x = counting(2, 3)
    check_node("ScatterND", x, ints().reshape(0, 2), counting(0), fed=3, expected=[x])
    check_node("ScatterND", x, ints().reshape(1, 0), -x[None], fed=3, expected=[-x])


@pytest.mark.parametrize(
    ("dtype", "numbers", "mean"),
    [
        (np.int8, [127, 127, 126], 126),
        (np.int64, [-1, -2, -2], -2),
        (np.int64, [2**63 - 1, 2**63 - 2, 2**63 - 3], 2**63 - 2),
        (np.uint64, [2**64 - 1, 2**64 - 1, 2**64 - 4], 2**64 - 2),
        (np.float16, [60000, 60000, 60000], 60000),
        (np.float64, [1.5e308, 1.5e308, 0], 1e308),
        (np.float32, [1, np.inf, 2], np.inf),
    ],
)
def test_a_mean_rounds_down_and_does_not_overflow(dtype, numbers, mean):
    x, updates = np.array([numbers[0], 5], dtype), np.array(numbers[1:], dtype)
    options = {"reduction": "mean", "opset": 29, "fed": 3}
    graph = irfront.load(node_model("ScatterElements", x, ints(0, -2), updates, **options)[0])
    plain = ("ScatterElements", lambda node: node.op.reduction != "mean")
    lowered = irfront.lower(graph, keep=[*irfront.CORE - {irfront.ops.ScatterElements}, plain])
    assert all(getattr(node.op, "reduction", "") != "mean" for node in lowered.nodes)
    for form in (graph, lowered):
        feeds = {"x0": x, "x1": ints(0, -2), "x2": updates}
        assert_same(run(form, feeds), [np.array([mean, 5], dtype)])


def test_half_precision_sums_are_rounded_once():
    ones, expected = np.ones(4, np.float16), [np.float16([2052])]
    x = np.float16([2048])
    check_node("ScatterElements", x, ints(0, 0, 0, 0), ones, reduction="add", expected=expected)


@pytest.mark.parametrize(("mode", "starts"), [("linear", (0, 2)), ("circular", (3, 9))])
def test_tensor_scatter(mode, starts):
    check_node("TensorScatter", normal(2, 3, 4, 2), normal(2, 3, 2, 2), ints(*starts), mode=mode)


@pytest.mark.parametrize(
    ("op_type", "operands", "message"),
    [
        ("ScatterElements", [ints(2).reshape(1, 1, 1), normal(1, 1, 1)], "out of range"),
        ("ScatterElements", [ints(0).reshape(1, 1, 1), normal(1, 1, 2)], "must have shape"),
        ("ScatterND", [ints(0, 3), normal(1)], "out of range"),
        ("ScatterND", [ints(0, 0, 0, 0), normal()], "too many axes"),
        ("TensorScatter", [normal(2, 2, 1), ints(0, 2)], "do not fit"),
        ("TensorScatter", [normal(2, 4, 1)], "longer than the cache"),
    ],
)
def test_bad_input(op_type, operands, message):
    with pytest.raises(irfront.Error, match=message):
        check_node(op_type, normal(2, 3, 1), *operands, expected=[])
