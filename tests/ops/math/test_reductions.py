import math

import ml_dtypes
import numpy as np
import pytest

import irfront
from irfront import Dim, ops
from tests.support import assert_same, check_node, ints, model, node_model, normal, run

REDUCTIONS = ops.math.reductions.__all__
POSITIVE = abs(normal(2, 3, 4)) + 0.1
inf, nan = np.inf, np.nan


def data_for(name):
    return POSITIVE if name == "ReduceLogSum" else normal(2, 3, 4)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("keepdims", [0, 1])
def test_axes_as_constant_input_and_attribute(name, keepdims):
    x = data_for(name)
    check_node(name, x, keepdims=keepdims)
    check_node(name, x, ints(), keepdims=keepdims)
    check_node(name, x, ints(-1, 0), keepdims=keepdims, fed=2)
    check_node(name, x, ints(2, 1), keepdims=keepdims)
    check_node(name, x, axes=[-2], keepdims=keepdims, opset=11)


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("ReduceSum", np.copy),
        ("ReduceMean", np.copy),
        ("ReduceMax", np.copy),
        ("ReduceL1", np.abs),
        ("ReduceL2", np.abs),
        ("ReduceSumSquare", np.square),
        ("ReduceLogSum", np.log),
        ("ReduceLogSumExp", np.copy),
    ],
)
def test_reducing_no_axes_still_takes_the_other_steps(name, step):
    x = data_for(name)
    check_node(name, x, ints(), fed=2, noop_with_empty_axes=1, expected=[step(x)])
    check_node(name, x[0, 0, 0], expected=[step(x[0, 0, 0])])


@pytest.mark.parametrize(
    ("name", "dtype", "neutral"),
    [
        ("ReduceSum", "f4", 0),
        ("ReduceProd", "i4", 1),
        ("ReduceMean", "f4", nan),
        ("ReduceMean", "i8", 0),
        ("ReduceMax", "f2", -inf),
        ("ReduceMax", "i1", -128),
        ("ReduceMax", "?", False),
        ("ReduceMin", "u8", 2**64 - 1),
        ("ReduceMin", "?", True),
        ("ReduceL2", "f8", 0),
        ("ReduceLogSum", "f4", -inf),
        ("ReduceLogSumExp", "f4", -inf),
    ],
)
def test_empty_sets(name, dtype, neutral):
    x = np.zeros((2, 0), dtype)
    check_node(name, x, ints(1), fed=2, expected=[np.full((2, 1), neutral, dtype)])
    check_node(name, x.T, ints(1), keepdims=0, expected=[np.zeros(0, dtype)])


@pytest.mark.parametrize("dtype", ["i4", "i8", "u4", "u8"])
def test_integer_mean_is_exact_and_truncates(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = [[high, high, high - 1], [low, low, low + 1], [1, 2, 2], [high, low, 0]]
    rows += [[-1, -2, -2], [9, -1, -1], [-9, 1, 1], [-3, -3, -3]] if low else []
    means = [abs(sum(row)) // 3 * (-1 if sum(row) < 0 else 1) for row in rows]
    x, expected = np.array(rows, dtype), [np.array(means, dtype)]
    check_node("ReduceMean", x, ints(1), keepdims=0, expected=expected)


def test_integers_do_not_pass_through_floats():
    x = ints(2**53, 1, -4)
    check_node("ReduceSum", x, expected=[ints(2**53 - 3)])
    check_node("ReduceL1", x, expected=[ints(2**53 + 5)])
    check_node("ReduceSumSquare", ints(2**30 + 1, 2), expected=[ints((2**30 + 1) ** 2 + 4)])
    check_node("ReduceL2", np.int32([60000, 80000, 1]), expected=[np.int32([100000])])


def test_log_sum_exp_at_the_extremes():
    x = np.float32([[1e4, 1e4], [-1e4, -1e4], [-inf, -inf], [inf, 1e4], [nan, inf], [-inf, 2]])
    expected = np.float32([1e4 + math.log(2), -1e4 + math.log(2), -inf, inf, nan, 2])
    check_node("ReduceLogSumExp", x, ints(1), keepdims=0, expected=[expected])


@pytest.mark.parametrize("name", ["ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("length", [3, 40])
def test_a_nan_wins_wherever_it_stands(name, length):
    x = np.where(np.eye(length), np.float32(nan), normal(length, length))
    check_node(name, x, ints(1), expected=[np.full((length, 1), nan, "f4")])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_accumulates_in_float32(dtype):
    x = np.full((4096, 2), 512, dtype)
    check_node("ReduceMean", x, ints(0), expected=[x[:1]])
    check_node("ReduceL2", x, ints(0), expected=[x[:1] * dtype(64)])


@pytest.mark.parametrize(("shape", "axis"), [((300_000, 2), 0), ((2, 300_000), 1), ((9, 2000), 1)])
def test_long_sums_stay_accurate(shape, axis):
    x = np.full(shape, 0.1, "f4")
    for op, terms in ((ops.ReduceSum(), x), (ops.ReduceSumSquare(), x * x)):
        expected = terms.sum(axis, np.float64, keepdims=True).astype("f4")
        assert_same(op.compute(x, ints(axis)), expected, rtol=2e-6)


def shape_with_fed_axes(shape, count, keepdims):
    text = f"""(float[{shape}] x, int64[{count}] axes) => (float[] y)
        {{ y = ReduceSum<keepdims = {keepdims}>(x, axes) }}"""
    return irfront.load(model(text))["y"].shape


def test_run_time_axes_keep_what_holds_for_every_choice():
    first, second = shape_with_fed_axes("n, 1", 1, keepdims=1)
    assert second == 1
    assert first not in (1, Dim("n"))
    assert shape_with_fed_axes("n, 3", 2, keepdims=1) == (1, 1)
    assert shape_with_fed_axes("n, 3", 0, keepdims=0) == ()
    assert shape_with_fed_axes("n, 3", "k", keepdims=0) is None
    first, second = shape_with_fed_axes("n, 3, 3", 1, keepdims=0)
    assert second == 3
    assert first not in (3, Dim("n"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("ReduceProd", 105), ("ReduceSum", 15), ("ReduceMin", 3), ("ReduceMax", 7)],
)
def test_sizes_flow_through(name, expected):
    text = f"""(float[n, 5, m] x) => (float[] y)
        {{ s = Shape(x) r = {name}(s) y = ConstantOfShape(r) }}"""
    (size,) = irfront.load(model(text))["y"].shape
    assert size.evaluate({"n": 3, "m": 7}) == expected


@pytest.mark.parametrize(
    ("x", "axes", "message"),
    [
        (normal(2, 3), ints(2), "axis 2 is out of range"),
        (normal(2, 3), ints(1)[None], "vector of axes"),
        (normal(2, 3), np.int32([1]), "must be one of i64"),
        (np.int8([1]), None, "is i8, but must be"),
    ],
)
@pytest.mark.parametrize("fed", [1, 2])
def test_bad_operands(x, axes, message, fed):
    with pytest.raises(irfront.Error, match=message):
        run(*node_model("ReduceSum", x, axes, fed=fed))
