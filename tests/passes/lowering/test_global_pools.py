from fractions import Fraction

import numpy as np
import pytest

import irfront
from irfront import Builder, TensorType, ops
from tests.support import assert_same, normal, op_types, run
from tests.window_sweep import INTEGER_TYPES, extreme_integers

# It sums to 26 * 49. A running float32 mean, truncated, gives 25.
INT32_MAP = [
    [0, 8, 26, 35, 49, 45, 22],
    [2, 24, 48, 66, 60, 46, 26],
    [8, 41, 64, 68, 39, 18, 9],
    [10, 48, 72, 76, 42, 14, 9],
    [6, 29, 52, 65, 27, 7, 3],
    [1, 9, 24, 31, 18, 7, 1],
    [0, 0, 4, 6, 7, 1, 1],
]


def pooling(op, shape, dtype=np.float32):
    b = Builder()
    return b.finish(b.emit(op, b.input("x", TensorType(dtype, shape))))


def check_every_route(op, x, expected):
    for shape in (x.shape, ("batch", "channels", "height", "width"), None):
        graph = pooling(op, shape, x.dtype)
        for each in (graph, irfront.lower(graph), irfront.lower(graph, keep=irfront.CORE)):
            assert_same(run(each, {"x": x}), [expected])


@pytest.mark.parametrize("spatial", [(5,), (7, 7), (2, 1, 3)])
@pytest.mark.parametrize(
    ("op", "window", "fields"),
    [
        (ops.GlobalAveragePool(), ops.AveragePool, {}),
        (ops.GlobalMaxPool(), ops.MaxPool, {}),
        (ops.GlobalLpPool(p=3), ops.LpPool, {"p": 3}),
    ],
)
def test_static_sizes_give_one_window(op, window, fields, spatial):
    graph, ones = pooling(op, ("batch", 3, *spatial)), (1,) * len(spatial)
    lowered = irfront.lower(graph)
    plain = {"strides": ones, "dilations": ones, "pads": (0, 0) * len(spatial)}
    assert [node.op for node in lowered.nodes] == [window(kernel_shape=spatial, **plain, **fields)]
    feeds = {"x": normal(2, 3, *spatial)}
    assert_same(run(lowered, feeds), run(graph, feeds))


def test_symbolic_sizes_give_a_reduction():
    graph = pooling(ops.GlobalAveragePool(), ("batch", 3, "height", "width"))
    assert op_types(irfront.lower(graph)) == ["ReduceMean"]
    with pytest.raises(irfront.LoweringError, match="pin height and width"):
        irfront.lower(graph, keep=["AveragePool"])


def test_floats_on_every_route():
    x, over = normal(2, 3, 4, 5), {"axis": (2, 3), "keepdims": True}
    check_every_route(ops.GlobalAveragePool(), x, x.mean(**over))
    check_every_route(ops.GlobalMaxPool(), x, x.max(**over))
    for p in (1, 2, 3):
        check_every_route(ops.GlobalLpPool(p=p), x, (abs(x) ** p).sum(**over) ** (1 / p))


def test_int32_map_gives_26():
    check_every_route(ops.GlobalAveragePool(), np.int32([[INT32_MAP]]), np.int32([[[[26]]]]))


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
@pytest.mark.parametrize("spatial", [(1, 2), (5, 3)])
def test_integers_match_exact_fractions(dtype, spatial):
    x = extreme_integers((8, 9, *spatial), dtype)
    x[0, 0], x[0, 1] = np.iinfo(dtype).min, np.iinfo(dtype).max
    means = [round(Fraction(sum(plane), len(plane))) for plane in x.reshape(72, -1).tolist()]
    check_every_route(ops.GlobalAveragePool(), x, np.array(means, dtype).reshape(8, 9, 1, 1))
    check_every_route(ops.GlobalMaxPool(), x, x.max((2, 3), keepdims=True))
