import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import irfront
from irfront import ops
from tests.ops.plumbing import check_sizes, counting, load, shape_text
from tests.support import assert_same, check_node, graph_of, ints, run


@pytest.mark.parametrize(
    ("bounds", "shape"),
    [
        ("zero, n, one", "n"),
        ("m, total, one", "n"),
        ("zero, n, two", "(n + 1) // 2"),
        ("one, n, one", "max(n - 1, 0)"),
        ("n, zero, back", "n"),
        ("m, n, one", "max(n - m, 0)"),
    ],
)
def test_range_with_symbolic_limits(bounds, shape):
    body = f"n = Size(x)  m = Size(z)  total = Add(n, m)  y = Range({bounds})"
    check_sizes("float[n] x, float[m] z", body, shape=shape, zero=0, one=1, two=2, back=-1)


@pytest.mark.parametrize(("delta", "shape"), [(1, "n"), (0.5, "2 * n"), (1.5, "(2 * n + 2) // 3")])
def test_float_range_up_to_a_size(delta, shape):
    body = "n = Size(x)  limit = Cast<to=1>(n)  y = Range(zero, limit, delta)"
    numbers = {"zero": np.float32(0), "delta": np.float32(delta)}
    check_sizes("float[n] x", body, shape=shape, requirements=["n <= 16777216"], **numbers)


def test_a_step_that_floats_cannot_hold_is_not_guessed():
    body = "n = Size(x)  limit = Cast<to=1>(n)  y = Range(zero, limit, delta)"
    assert shape_text(load("float[n] x", body, zero=np.float32(0), delta=np.float32(0.1))) == "size"


def test_range_contents():
    body = "n = Size(x)  end = Add(n, two)  r = Range(n, end, one)  y = ConstantOfShape(r)"
    check_sizes("float[n] x", body, shape="n, n + 1", one=1, two=2)


@pytest.mark.parametrize("bounds", [(0.5, 2, 0.25), (3, -1, -1.5), (2, 1, 1), (0, 0.9, 0.3)])
@pytest.mark.parametrize("fed", [0, 3])
def test_float_range(bounds, fed):
    check_node("Range", *np.float64(bounds), fed=fed)


def test_range_is_exact_for_large_integers():
    start = 2**62 + 1
    check_node("Range", *ints(start, start + 5, 2), expected=[ints(0, 2, 4) + start])
    check_node("Range", *np.int16([-30000, 30001, 30000]), expected=[np.int16([-3, 0, 3]) * 10000])


def test_one_run_time_integer_is_one_symbol():
    body = """r = Range(zero, k, one)  v = Unsqueeze(k, axes)  s = Concat<axis=0>(two, v, v)
        y = ConstantOfShape(s)  e = Expand(one, s)  h = OneHot(one, k, values)"""
    graph = load("int64 k", body, zero=0, one=1, axes=[0], two=[2], values=[0, 1])
    shapes = [shape_text(graph, name) for name in "ryeh"]
    assert shapes == ["size", "2, size, size", "2, size, size", "size"]
    assert run(graph, {"k": np.int64(-2)}, ["r"])[0].shape == (0,)


def test_a_narrowing_cast_makes_another_integer():
    body = """r = Range(zero, k, one)  short = Cast<to=6>(k)  long = Cast<to=7>(short)
        y = Range(zero, long, one)"""
    graph = load("int64 k", body, zero=0, one=1)
    assert graph["r"].shape != graph["y"].shape


@pytest.mark.parametrize("dtype", [bool, np.int8, ml_dtypes.float8_e5m2, ml_dtypes.int4])
@pytest.mark.parametrize("shape", [(), (2, 0), (2, 3)])
def test_constant_of_shape(dtype, shape):
    fill = np.array([3]).astype(dtype)
    value = numpy_helper.from_array(fill)
    check_node("ConstantOfShape", ints(*shape), value=value, expected=[np.full(shape, fill[0])])


def test_a_constant_built_by_hand():
    b = irfront.Builder()
    graph = b.finish(b.emit(ops.Constant(value_floats=(1.5, 2))))
    for form in (graph, irfront.lower(graph, keep=irfront.CORE)):
        assert_same(run(form, {}), [np.float32([1.5, 2])])


@pytest.mark.parametrize("k", [-9, -1, 0, 2, 2**63 - 1, -(2**63)])
def test_eye_like(k):
    expected = np.array([[column - row == k for column in range(4)] for row in range(3)])
    check_node("EyeLike", counting(3, 4), k=k, dtype=9, expected=[expected])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("fed", [1, 3])
def test_one_hot_marks_nothing_out_of_range(axis, fed):
    indices = ints(0, -1, 3, -4, 2, -3).reshape(2, 3)
    check_node("OneHot", indices, ints(3), ints(5, 7), axis=axis, fed=fed)


def test_one_hot_counts_from_the_end_at_opset_9_too():
    check_node("OneHot", ints(-1, 1), ints(3), ints(5, 7), opset=9)


def test_one_hot_truncates_floats():
    values, expected = np.array(["no", "yes"], object), np.array(["no", "yes"], object)
    check_node("OneHot", np.float32(1.7), np.float32(2.9), values, expected=[expected])


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("Range", ints(0, 5, 0), "delta cannot be 0"),
        ("Range", np.float32([0, np.inf, 1]), "has no end"),
        ("Range", np.float32([0, np.nan, 1]), "has no end"),
        ("Range", ints(0, 2**62, 1), "too large"),
        ("ConstantOfShape", [ints(2, -1)], "must not be negative"),
        ("ConstantOfShape", [ints(2**40, 2**40)], "too large"),
        ("OneHot", [ints(1), ints(-2), ints(0, 1)], "depth must be"),
        ("OneHot", [ints(1), ints(2), ints(0, 1, 2)], "must have shape"),
    ],
)
@pytest.mark.parametrize("fed", [0, 3])
def test_bad_input(op_type, inputs, message, fed):
    with pytest.raises(irfront.Error, match=message):
        check_node(op_type, *inputs, fed=fed, expected=[])


def test_sizes_pass_through_one_hot():
    nodes = "n = Shape<end=1>(x) v = Concat<axis=0>(one, n) r = OneHot(k, depth, v) y = Tile(x, r)"
    proto = graph_of(nodes, "float[n, 3] x", one=ints(1), k=np.int64(1), depth=np.int64(2))
    assert str(irfront.load(proto).outputs[0].type) == "f32[n, 3 * n]"
