import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tests.mlir.stablehlo.checks import check_model, check_node, refusals
from tests.support import ints, model, node_model, normal

NAN, INF = np.nan, np.inf


def floats(*values, dtype=np.float32):
    return np.array(values, dtype)


def test_integer_division_rounds_toward_zero():
    check_node("Div", ints(7, -7, 7, -7), ints(2, 2, -2, -2), fed=2, expected=[ints(3, -3, -3, 3)])


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float16])
@pytest.mark.parametrize(("fmod", "oracle"), [(0, np.remainder), (1, np.fmod)])
def test_remainders(dtype, fmod, oracle):
    a, b = np.array([[7], [-7], [6], [-128]], dtype), np.array([3, -3, 127], dtype)
    check_node("Mod", a, b, fed=2, fmod=fmod, opset=28, expected=[oracle(a, b)])


def test_unsigned_numbers_keep_their_order_and_have_no_sign():
    x = np.array([0, 1, 2**63, 2**64 - 1], np.uint64)
    check_node("Max", x, x[::-1], fed=2, expected=[np.maximum(x, x[::-1])])
    check_node("Abs", x, expected=[x])
    check_node("Sign", x, expected=[np.sign(x)])


@pytest.mark.parametrize("op_type", ["Max", "Min"])
def test_nan_spreads_from_either_side(op_type):
    a, b = floats(NAN, 1, 2), floats(1, NAN, 2)
    check_node(op_type, a, b, fed=2, expected=[floats(NAN, NAN, 2)])


def test_halves_round_to_even():
    check_node("Round", floats(0.5, 1.5, 2.5, -2.5), expected=[floats(0, 2, 2, -2)])


def test_integer_powers_wrap_around():
    base, exponent = ints(2, 3, -1, -1, 5, 0), ints(64, 70, -3, -4, -1, 0)
    wrapped = (3**70 + 2**63) % 2**64 - 2**63
    check_node("Pow", base, exponent, fed=2, expected=[ints(0, wrapped, -1, 1, 0, 1)])


def test_an_integer_exponent_keeps_its_parity():
    check_node("Pow", floats(-1, -1), ints(2**24 + 1, 2**24), fed=2, expected=[floats(-1, 1)])


@pytest.mark.parametrize(
    ("direction", "expected"), [("LEFT", [-16, 0, 0, 0]), ("RIGHT", [-4, -1, -1, -1])]
)
def test_long_shifts_move_every_bit_out(direction, expected):
    a, b, expected = np.int8([-8] * 4), np.int8([1, 8, 100, -1]), [np.int8(expected)]
    check_node("BitShift", a, b, fed=2, direction=direction, opset=28, expected=expected)


@pytest.mark.parametrize(
    ("x", "to"),
    [
        (floats(0, -0.0, 0.25, NAN), TensorProto.BOOL),
        (ints(0, 2, 256), TensorProto.BOOL),
        (np.array([True, False]), TensorProto.INT8),
        (floats(-1.9, 1.9), TensorProto.INT32),
        (floats(-1.9, 300), TensorProto.UINT8),
        (floats(200, -200), TensorProto.INT8),
        (ints(300, -1), TensorProto.UINT8),
        (np.uint32([2**32 - 1]), TensorProto.INT64),
    ],
)
def test_casts(x, to):
    check_node("Cast", x, to=to)


@pytest.mark.parametrize(("saturate", "beyond"), [(1, 448), (0, NAN)])
def test_float8_saturates_on_request(saturate, beyond):
    expected = [floats(beyond, -beyond, NAN, 0.5, dtype=ml_dtypes.float8_e4m3fn)]
    x = floats(1000, -INF, NAN, 0.5)
    check_node("Cast", x, to=TensorProto.FLOAT8E4M3FN, saturate=saturate, expected=expected)


@pytest.mark.parametrize("narrow", ["FLOAT16", "BFLOAT16", "FLOAT8E4M3FN"])
def test_a_detour_through_a_narrow_float_rounds(narrow):
    to = getattr(TensorProto, narrow)
    proto = model(f"(float[n] x) => (float[n] y) {{ h = Cast<to={to}>(x) y = Cast<to=1>(h) }}")
    check_model(proto, {"x": normal(9)}, rtol=0, atol=0)


def test_rounding_to_powers_of_two_is_refused():
    proto, _ = node_model("Cast", floats(3), to=TensorProto.FLOAT8E8M0)
    assert refusals(proto) == ['Cast "node": StableHLO has no rounding modes for f8e8m0']


def test_booleans_are_bytes_to_a_bit_cast():
    x = np.uint8([0, 1, 2])
    check_node("BitCast", x, to=TensorProto.BOOL, opset=26, expected=[x != 0])
    check_node("BitCast", x != 0, to=TensorProto.INT8, opset=26, expected=[np.int8([0, 1, 1])])


def test_either_symbolic_size_may_be_the_one_that_broadcasts():
    proto = model("(float[m] a, float[n] b) => (float[] y) { y = Sub(a, b) }")
    sizes = [(3, 3), (1, 3), (3, 1), (0, 1)]
    check_model(proto, *({"a": normal(m), "b": normal(n, seed=1)} for m, n in sizes))


@pytest.mark.parametrize(
    "quotient",
    [
        "q = Div(x, c)",
        "p = Div(x, c) q = Concat<axis = 0>(p, p)",
        "p = Div(x, c) q = ReduceMax(p)",
        "p = Div(x, x) q = AveragePool<kernel_shape = [41]>(p)",
        """q = If<then_branch = t () => (float[] a) { a = Div(x, c) },
                  else_branch = e () => (float[] b) { b = Neg(x) }>(flag)""",
    ],
)
def test_a_quotient_that_is_rounded_is_exact(quotient):
    text = f"(float[1, 1, n] x, bool flag) => (float[] y) {{ {quotient} y = Floor(q) }}"
    x = np.resize(floats(41, 82, 40), (1, 1, 42))
    check_model(model(text, c=np.float32(41)), {"x": x, "flag": np.array(True)})


def test_adding_and_subtracting_a_large_constant_rounds():
    text = "(float[n] x) => (float[n] y) { s = Add(x, c) y = Sub(s, c) }"
    check_model(model(text, c=np.float32(3 * 2**22)), {"x": normal(9)})


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
def test_an_integer_division_by_zero_gives_the_marker(op_type):
    check_node(op_type, ints(4, 5), ints(2, 0), fed=2, expected=[ints(-(2**63), -(2**63))])
