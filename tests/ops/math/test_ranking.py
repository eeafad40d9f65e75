import itertools

import numpy as np
import pytest

import irfront
from irfront import Dim
from tests.support import check_node, ints, model, node_model, normal, run

TIES = np.random.default_rng(0).integers(0, 9, (3, 64, 2))


@pytest.mark.parametrize("name", ["ArgMax", "ArgMin"])
def test_ties_go_to_the_first_or_last(name):
    for last, keepdims in itertools.product((0, 1), repeat=2):
        check_node(name, TIES.astype("f4"), axis=-2, keepdims=keepdims, select_last_index=last)
    check_node(name, normal(3, 4), opset=7)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "u8"])
def test_the_ends_of_integer_types(dtype):
    x = np.array([1, np.iinfo(dtype).min, np.iinfo(dtype).max, 2], dtype)
    check_node("ArgMin", x, expected=[ints(1)])
    check_node("TopK", x, ints(3), outputs=2, expected=[x[[2, 3, 0]], ints(2, 3, 0)])


def test_an_empty_axis_is_refused_only_if_a_choice_is_needed():
    check_node("ArgMax", normal(0, 0), keepdims=0, expected=[ints()])
    for symbolic in (False, True):
        with pytest.raises(irfront.Error, match="axis of size 0"):
            run(*node_model("ArgMax", normal(0, 2), symbolic=symbolic))


@pytest.mark.parametrize("k", [0, 1, 8, 9, 64])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_keeps_equals_in_order(k, largest):
    check_node("TopK", TIES.astype("f4"), ints(k), fed=2, axis=1, largest=largest, outputs=2)


def test_top_k_counts_nan_as_greatest():
    x = np.float32([1, np.nan, np.inf, -np.inf])
    for largest, order in ((1, ints(1, 2, 0, 3)), (0, ints(3, 0, 2, 1))):
        check_node("TopK", x, ints(4), largest=largest, outputs=2, expected=[x[order], order])


def test_k_was_an_attribute():
    check_node("TopK", normal(3, 5), k=2, opset=9, outputs=2)


def test_a_symbolic_k_is_stated_and_bounded():
    text = "(float[n] x, float[k] z) => (float[] y) { s = Shape(z) y, i = TopK(x, s) }"
    graph = irfront.load(model(text))
    assert graph["y"].shape == (Dim("k"),)
    with pytest.raises(irfront.Error, match="do not suit"):
        run(graph, {"x": normal(2), "z": normal(3)})


@pytest.mark.parametrize("k", [-1, 4])
@pytest.mark.parametrize("fed", [1, 2])
def test_k_out_of_range(k, fed):
    with pytest.raises(irfront.Error, match=f"k is {k}"):
        run(*node_model("TopK", normal(3), ints(k), fed=fed, outputs=2))
