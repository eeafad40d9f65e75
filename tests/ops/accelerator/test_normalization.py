"""NumPy in float64 judges each operator, on the rows that are hardest for it."""

import numpy as np
import pytest

import irfront
from irfront.ops.accelerator import (
    IntegerLayerNormalization,
    IntegerRMSNormalization,
    IntegerSoftmax,
)
from irfront.ops.accelerator.normalization import normalization_error, softmax_error
from tests.ops.accelerator.test_integer import check, graph_of
from tests.passes.integer.test_sweep import centred, normalized, softmax
from tests.support import op_types, run

OPS = [
    IntegerSoftmax(axis=1, scale=0.05, max_length=8),
    IntegerLayerNormalization(axes=(1,), epsilon=0.3),
    IntegerRMSNormalization(axes=(1,), epsilon=0.3),
]
FORMATS = [(np.int8, 127), (np.uint16, 65535), (np.int32, 40000), (np.int32, 2**29)]


def hard_rows(dtype, high, size):
    """Random ones, and level ones with up to two outliers of any height."""
    rng, low = np.random.default_rng(size), max(-high, np.iinfo(dtype).min)
    heights = np.geomspace(1, high - low, 30).astype(int)
    rows = np.zeros((4, len(heights), size), int)
    rows[0, :, 0] = rows[1, :, 0] = heights
    rows[1, :, 1:-1] = heights[:, None] // 2
    rows[2] = rng.integers(0, heights[:, None], rows[2].shape, endpoint=True)
    rows = rows.reshape(-1, size)
    return np.concatenate([low + rows, high - rows, rows.clip(max=high)]).astype(dtype)


@pytest.mark.parametrize(("dtype", "high"), FORMATS)
@pytest.mark.parametrize("size", [1, 5, 1000])
def test_softmax_keeps_to_its_error(size, dtype, high):
    x = hard_rows(dtype, high, size)
    for scale in (1e-9, 3 / high, 0.1, 50):
        op = IntegerSoftmax(scale=scale, max_length=size)
        (y,) = run(graph_of(op, x), {"x": x})
        assert abs(y / 2**28 - softmax(x * op.scale)).max() <= softmax_error(op, x.dtype) < 1e-5


@pytest.mark.parametrize(("dtype", "high"), FORMATS)
@pytest.mark.parametrize("sizes", [(1,), (2,), (5,), (768,), (6, 41)])
@pytest.mark.parametrize("cls", [IntegerLayerNormalization, IntegerRMSNormalization])
def test_a_normalization_keeps_to_its_error(cls, sizes, dtype, high):
    count, axes = int(np.prod(sizes)), tuple(range(1, len(sizes) + 1))
    x = hard_rows(dtype, high, count).reshape(-1, *sizes)
    reals = centred(x.astype(float), axes) if cls is IntegerLayerNormalization else x.astype(float)
    for epsilon in (1e-12, 1.02, high**2 / 9, 2**58):
        op = cls(axes=axes, epsilon=epsilon)
        (y,) = run(graph_of(op, x), {"x": x})
        error = abs(y / 2**20 - normalized(reals, op.epsilon, axes)).max()
        assert error <= normalization_error(op, count, high) < 2e-4


@pytest.mark.parametrize("op", OPS)
def test_it_is_saved_as_a_function_and_loads_as_itself(op):
    x = hard_rows(np.int8, 127, 7)
    graph = graph_of(op, x)
    check(graph, x, run(graph, {"x": x})[0])
    assert [node.op for node in irfront.load(irfront.to_onnx(graph)).nodes] == [op]


@pytest.mark.parametrize("op", OPS)
def test_transposes_cross_it(op):
    b = irfront.Builder()
    x = irfront.Term(b, b.input("x", irfront.TensorType(np.int8, (2, 3, 7))))
    graph = b.finish(x.transpose(0, 2, 1).apply(op).transpose(0, 2, 1).value)
    assert op_types(simple := irfront.simplify(graph)) == [op.op_type]
    assert irfront.verify(graph, simple)


@pytest.mark.parametrize(
    ("op", "problem"),
    [
        (IntegerSoftmax(scale=1, max_length=3), "longer than max_length"),
        (IntegerSoftmax(scale=0, max_length=4), "scale must be positive"),
        (IntegerRMSNormalization(axes=(0,), epsilon=-1), "epsilon must be"),
        (IntegerLayerNormalization(axes=(), epsilon=1), "its axes must have sizes"),
        (IntegerLayerNormalization(axes=(1,), epsilon=1), "out of range"),
    ],
)
def test_bad_fields(op, problem):
    with pytest.raises(irfront.ModelError, match=problem):
        graph_of(op, np.zeros(4, np.int8))
