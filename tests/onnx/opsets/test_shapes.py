import numpy as np
import pytest

import irfront
from tests.ops.plumbing import counting, load, needs
from tests.support import check_node, ints

X = counting(2, 1, 4)


@pytest.mark.parametrize(
    ("op_type", "opset", "options"),
    [
        ("Squeeze", 11, {"axes": [-2]}),
        ("Squeeze", 11, {}),
        ("Unsqueeze", 11, {"axes": [-1, 0]}),
        ("Split", 11, {"axis": -1, "split": [1, 3], "outputs": 2}),
        ("Split", 11, {"outputs": 2}),
        ("Split", 13, {"axis": 2, "outputs": 4}),
        ("Slice", 9, {"starts": [1, 0], "ends": [1000, -1], "axes": [2, 0]}),
        ("Slice", 9, {"starts": [1], "ends": [2]}),
        ("Pad", 10, {"pads": [1, 0, 0, 0, 0, 2], "value": -1.5}),
        ("Pad", 10, {"pads": [1, 0, 0, 0, 0, 2], "mode": "reflect"}),
    ],
)
def test_attributes_that_became_inputs(op_type, opset, options):
    check_node(op_type, X, opset=opset, **options)


def test_scatter_became_scatter_elements():
    graph = check_node("Scatter", X, ints(3, 0).reshape(2, 1, 1), -X[..., :1], axis=2, opset=9)
    assert [node.op for node in graph.nodes] == [irfront.ops.ScatterElements(axis=2)]


@pytest.mark.parametrize(
    ("op_type", "operands", "options", "expected"),
    [
        ("Reshape", [], {"shape": [0, -1], "consumed_inputs": [0]}, [X.reshape(2, 4)]),
        ("Concat", [-X], {}, [np.concatenate([X, -X], 1)]),
        ("Split", [], {"outputs": 2}, [X[:1], X[1:]]),
        ("Split", [np.float32([1, 3])], {"axis": 2, "outputs": 2}, [X[..., :1], X[..., 1:]]),
        ("Pad", [], {"paddings": [1, 0, 0, 0, 0, 2]}, [np.pad(X, [(1, 0), (0, 0), (0, 2)])]),
        ("Tile", [np.float32(3), np.float32(2)], {}, [np.tile(X, (1, 1, 3))]),
    ],
)
def test_opset_1(op_type, operands, options, expected):
    check_node(op_type, X, *operands, opset=1, expected=expected, **options)


def test_parts_had_to_be_equal():
    assert needs(load("float[n] x", "y, z = Split(x)", opset=13)) == ["n % 2 == 0"]
    with pytest.raises(irfront.Error, match="2 equal parts"):
        load("float[5] x", "y, z = Split(x)", opset=13)
