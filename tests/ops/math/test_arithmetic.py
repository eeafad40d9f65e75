import ml_dtypes
import numpy as np
import pytest

import irfront
from tests.support import check_node, ints, node_model, normal, run

INF, NAN = np.inf, np.nan
f32 = np.float32


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean"])
@pytest.mark.parametrize("shapes", [((2, 1, 3), (4, 1)), ((), ()), ((0, 3), (1, 3)), ((), (2,))])
def test_operands_broadcast(op, shapes):
    check_node(op, normal(*shapes[0]), normal(*shapes[1], seed=1), fed=2)


@pytest.mark.parametrize("op", ["Max", "Min", "Sum", "Mean"])
@pytest.mark.parametrize("count", [1, 4])
def test_any_number_of_operands(op, count):
    check_node(op, *(normal(*[2, 3, 4][k:], seed=k) for k in range(count)), fed=count)


def test_broadcasting_two_symbols_assumes_neither_is_larger():
    graph = check_node("Add", normal(3), normal(1), fed=2)
    (size,) = graph.outputs[0].shape
    assert [size.evaluate({"x0_0": m, "x1_0": n}) for m, n in [(1, 5), (5, 1), (0, 1)]] == [5, 5, 0]


@pytest.mark.parametrize("op", ["Max", "Min"])
def test_nan_wins_on_either_side(op):
    check_node(op, f32([NAN, 1]), f32([1, NAN]), fed=2, expected=[f32([NAN, NAN])])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_sums_are_rounded_once(dtype):
    big, one = np.array([2048], dtype), np.array([1], dtype)
    check_node("Sum", big, one, -big, fed=3, expected=[one])


def test_half_precision_mean_does_not_overflow():
    x = np.float16([60000])
    check_node("Mean", x, x, fed=2, expected=[x])


def test_integer_division_truncates_exactly():
    a, b = ints(-9, 9, -9, 9, 2**53 + 3, -(2**63)), ints(4, -4, -4, 4, 1, 3)
    check_node("Div", a, b, expected=[ints(-2, -2, 2, 2, 2**53 + 3, -(2**63 // 3))])


@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_the_two_signs_of_mod(fmod, dtype):
    check_node("Mod", dtype([-7, 7, -7, 7, -6]), dtype([3, -3, -3, 3, 3]), fmod=fmod)


@pytest.mark.parametrize(
    ("op", "a", "b"), [("Div", 1, 0), ("Mod", 1, 0), ("Pow", 0, -1)], ids=["Div", "Mod", "Pow"]
)
def test_integer_division_by_zero_is_an_error(op, a, b):
    with pytest.raises(irfront.Error, match=r"by zero|negative power"):
        run(*node_model(op, ints(a), ints(b)))


def test_integer_powers_are_exact():
    base, exponent = ints(3, -2, 2, -1, -1, 1, 0), ints(39, 3, -1, -3, -2, -5, 0)
    check_node("Pow", base, exponent, expected=[ints(3**39, -8, 0, -1, 1, 1, 1)])


@pytest.mark.parametrize("exponent", [0.5, 2, 3, 4, -1, 1.5])
@pytest.mark.parametrize("shape", [(), (1, 1)])
def test_powers_by_one_constant(exponent, shape):
    check_node("Pow", f32([-INF, -2.5, -0.0, 0.3, 7, INF, NAN]), np.full(shape, exponent, f32))


def test_mixed_types_in_pow():
    check_node("Pow", f32([-1, -1]), ints(2**24 + 1, 2**24), expected=[f32([-1, 1])])
    check_node("Pow", np.int32([10, 2]), f32([0.5, -1]), expected=[np.int32([3, 0])])


@pytest.mark.parametrize("dtype", [f32, np.float16, np.int32])
@pytest.mark.parametrize("bounds", [(1, 3), (None, 3), (1, None), (3, 1), (None, None)])
def test_clip(dtype, bounds):
    check_node("Clip", dtype([-4, 0, 2, 9]), *(b and dtype(b) for b in bounds), fed=3)


def test_clip_passes_nan_and_unbounded_infinities():
    check_node("Clip", f32([-INF, NAN, INF]), f32(0), expected=[f32([0, NAN, INF])])


def test_a_bound_adds_no_axis():
    check_node("Clip", f32(5), f32([0]), f32([1]), expected=[f32(1)])


@pytest.mark.parametrize("op", ["Neg", "Abs", "Sign", "Reciprocal", "Floor", "Ceil", "Round"])
def test_edge_values(op):
    check_node(op, f32([-INF, -2.5, -1.5, -0.5, -0.0, 0, 0.5, 1.2, 2.5, 1e20, INF, NAN]))


@pytest.mark.parametrize("x", [np.int8([-128, -1, 0, 5]), np.uint8([0, 1, 200])])
def test_sign_of_integers(x):
    check_node("Sign", x)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Add", (normal(2), normal(3)), "do not broadcast"),
        ("Add", (normal(2), ints(1, 2)), "one element type"),
        ("Max", (normal(2), normal(2), ints(1, 2)), "one element type"),
        ("Neg", (np.uint8([1]),), "is u8, but must be"),
        ("Sqrt", (ints(4),), "is i64, but must be"),
        ("Clip", (normal(2), normal(2)), "single element"),
    ],
)
def test_bad_operands(op, inputs, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.load(node_model(op, *inputs)[0])


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Mod", "Pow"])
@pytest.mark.parametrize("dtype", [f32, np.int64])
@pytest.mark.parametrize("reused", [0, 1])
def test_a_kernel_may_write_over_an_input(op, dtype, reused):
    operands = [dtype([-7, 9]), dtype([2, 5])]
    kernel = getattr(irfront.ops, op)().compute
    expected = kernel(*operands)
    np.testing.assert_array_equal(kernel(*operands, out=operands[reused]), expected)
