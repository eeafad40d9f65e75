import numpy as np
import pytest

import irfront
from tests.ops.plumbing import check_sizes, counting, load, shape_text
from tests.support import check_node, ints


def test_concat_adds_one_axis_and_equates_the_others():
    inputs, body = "float[a, n] x, float[b, m] z", "y = Concat<axis=-1>(x, z, x)"
    check_sizes(inputs, body, shape="a, m + 2 * n", requirements=["a == b"])


@pytest.mark.parametrize("fed", [1, 2])
def test_split_with_an_empty_part(fed):
    check_node("Split", counting(2, 5), ints(2, 0, 3), axis=-1, outputs=3, fed=fed)


def test_split_leaves_the_rest_to_the_last_part():
    graph = check_node("Split", counting(7, 2), num_outputs=2, outputs=2)
    assert [shape_text(graph, y) for y in ("y0", "y1")] == [
        "(x0_0 + 1) // 2, x0_1",
        "x0_0 // 2, x0_1",
    ]
    parts = [np.float32(part) for part in ([1, 2], [3, 4], [])]
    check_node("Split", counting(4), num_outputs=3, outputs=3, expected=parts)


def test_the_one_unknown_part_is_the_rest():
    body = "s = Concat<axis=0>(two, rest)  z, y = Split(x, s)"
    assert shape_text(load("float[n] x, int64[1] rest", body, two=[2])) == "n - 2"


def test_expand_does_not_assume_which_side_is_one():
    inputs, body = "float[n, 1] x, float[k, m, 3] z", "s = Shape(z)  y = Expand(x, s)"
    shape, requirements = "k, broadcast(m, n), 3", ["n broadcasts with m"]
    check_sizes(inputs, body, shape=shape, requirements=requirements, sizes=(1, 2, 3))


def test_expand_as_pytorch_writes_it():
    body = """n = Shape(z)  s = Concat<axis=0>(n, keep)  is_kept = Equal(s, keep)
        target = Where(is_kept, one, s)  y = Expand(x, target)"""
    check_sizes("float[1, m] x, float[n] z", body, shape="n, m", keep=[-1], one=[1])


@pytest.mark.parametrize("target", [(), (1,), (4, 1, 0), (2, 3)])
@pytest.mark.parametrize("fed", [1, 2])
def test_expand(target, fed):
    x = counting(2, 1)
    check_node("Expand", x, ints(*target), fed=fed, expected=[x * np.ones(target, x.dtype)])


@pytest.mark.parametrize("repeats", [(2, 3, 1), (1, 1, 1), (0, 2, 2)])
@pytest.mark.parametrize("fed", [1, 2])
def test_tile(repeats, fed):
    check_node("Tile", counting(2, 1, 3), ints(*repeats), fed=fed)


def test_tile_by_a_size():
    body = "s = Shape(x)  y = Tile(x, s)"
    graph = check_sizes("float[n, 2] x", body, shape="n**2, 4")
    assert shape_text(irfront.lower(graph, keep=irfront.CORE)) == "n**2, 4"


@pytest.mark.parametrize(
    ("op_type", "operands", "options", "message"),
    [
        ("Transpose", [], {"perm": [0, 0]}, "one axis twice"),
        ("Transpose", [], {"perm": [0]}, "must have rank 1"),
        ("Concat", [counting(2, 4)], {"axis": 0}, "sizes of axis 1 differ"),
        ("Concat", [counting(3)], {"axis": 0}, "must have rank 2"),
        ("Split", [ints(1, 1)], {"num_outputs": 2, "outputs": 2}, "either the input split"),
        ("Split", [], {"num_outputs": 2**40, "outputs": 2}, "num_outputs is"),
        ("Split", [ints(1, 2)], {"outputs": 2, "fed": 2}, "do not add up"),
        ("Split", [ints(3, -1)], {"outputs": 2}, "must not be negative"),
        ("Split", [], {"axis": 1, "num_outputs": 5, "outputs": 5}, "cannot be split"),
        ("Expand", [ints(4)], {"fed": 2}, "cannot expand"),
        ("Expand", [ints(2**62, 1, 1)], {"fed": 2}, "too large"),
        ("Tile", [ints(2)], {}, "must have shape"),
        ("Tile", [ints(2, -1)], {"fed": 2}, "not be negative"),
    ],
)
def test_bad_input(op_type, operands, options, message):
    with pytest.raises(irfront.Error, match=message):
        check_node(op_type, counting(2, 3), *operands, expected=[], **options)
