import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import irfront
from irfront import ops
from irfront.ir.dtypes import ALL, COMPLEX, STRING
from tests.support import assert_same, check_node, ints, model, node_model, run, run_ort

INF, NAN = np.inf, np.nan
f32 = np.float32


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def check_cast(x, expected, **attributes):
    options = {"expected": [expected], "opset": 28, "rtol": 0, "atol": 0}
    return check_node("Cast", x, to=code(expected.dtype), **options, **attributes)


def text(*items):
    return np.array(items, object)


@pytest.mark.parametrize("source", sorted(ALL - COMPLEX, key=str), ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (2,)])
def test_one_is_one_in_every_type(source, shape):
    def one(dtype):
        return np.full(shape, "1" if dtype == STRING else 1.0).astype(dtype)

    for target in ALL - COMPLEX:
        result = ops.Cast(target).compute(one(source))
        assert_same(np.asarray(result), one(target))


def test_half_precision_rounds_underflows_and_overflows():
    check_cast(f32([2049, 1e-9, 7e4, -7e4]), np.float16([2048, 0, INF, -INF]))


def test_floats_truncate_and_integers_wrap():
    check_cast(f32([-2.7, -0.5, 2.7]), ints(-2, 0, 2))
    check_cast(ints(200, -129), np.int8([-56, 127]))
    check_cast(ints(9, -9, 2**40 + 3), np.array([-7, 7, 3], ml_dtypes.int4))
    check_cast(np.array([-1, 7], ml_dtypes.int4), np.array([15, 7], ml_dtypes.uint4))
    check_cast(f32([0, -0.0, 0.2, NAN]), np.array([False, False, True, True]))


@pytest.mark.parametrize("to", [17, 18, 19, 20])
@pytest.mark.parametrize("opset", [19, 24])
def test_float8_saturates(to, opset):
    graph = f"(float[n] x) => (float[n] y) {{ t = Cast<to={to}>(x) y = Cast<to=1>(t) }}"
    proto, feeds = model(graph, opset=opset), {"x": f32([1e9, -INF, NAN, 0.3, 17, 19])}
    assert_same(run(proto, feeds), run_ort(proto, feeds))


def test_float8_overflows_on_request():
    check_cast(ints(10**6, 3), np.array([NAN, 3], ml_dtypes.float8_e4m3fn), saturate=0)
    check_cast(f32([-1e9]), np.array([-INF], ml_dtypes.float8_e5m2), saturate=0)


@pytest.mark.parametrize(
    ("mode", "powers"), [("up", [2, 2, 4]), ("down", [1, 1, 4]), ("nearest", [1, 2, 4])]
)
@pytest.mark.parametrize(("saturate", "ends"), [(1, [2.0**-127, 2.0**127]), (0, [NAN, NAN])])
def test_powers_of_two(mode, powers, saturate, ends):
    expected = np.array([*powers, *ends, NAN]).astype(ml_dtypes.float8_e8m0fnu)
    check_cast(f32([1.25, 1.5, 4, 0, INF, NAN]), expected, round_mode=mode, saturate=saturate)


def test_attributes_without_effect_have_one_spelling():
    graph = check_cast(f32([1]), ints(1), saturate=0, round_mode="down")
    assert graph.nodes[0].op == ops.Cast(np.int64)


def test_numbers_become_text():
    check_node("Cast", f32([0.1, -3, 314.15927, INF, -INF, NAN]), to=8)
    check_node("Cast", ints(-5, 2**62 + 1), to=8)
    check_cast(f32([1e10, 1e-7]), text("10000000000", "0.0000001"))


def test_text_becomes_numbers():
    check_node("Cast", text("3.14", "1E8", "-1e-5", "+INF", "-inf", "nAn"), to=1)
    check_cast(text("100.5", "-7", str(2**62 + 1)), ints(100, -7, 2**62 + 1))
    check_cast(text(str(2**64 - 1)), np.uint64([2**64 - 1]))
    check_cast(text("0", "2"), np.array([False, True]))


@pytest.mark.parametrize("word", ["Hello", "", "NaN", "1e999999999"])
def test_text_that_is_no_integer(word):
    with pytest.raises(irfront.Error, match=r"is not a number|does not fit"):
        run(*node_model("Cast", text(word), to=7))


def test_cast_like_takes_only_the_type():
    check_node("CastLike", f32([[1.5, -2.5]]), np.zeros(0, np.int32), fed=2)


def test_bit_cast():
    def check(x, expected):
        check_node("BitCast", x, to=code(expected.dtype), opset=26, expected=[expected])

    check(f32([1, -0.0]), np.uint32([0x3F800000, 0x80000000]))
    check(np.array(-1, ml_dtypes.int4), np.array(15, ml_dtypes.uint4))
    check(np.array([7, 9], ml_dtypes.uint4), np.array([6, -0.5], ml_dtypes.float4_e2m1fn))
    check(np.uint8([0, 2]), np.array([False, True]))


@pytest.mark.parametrize(
    ("op", "x", "to", "message"),
    [
        ("Cast", f32([1]), np.complex64, "from or to c64"),
        ("BitCast", f32([1]), np.int64, "differ in width"),
        ("BitCast", np.int8([1]), ml_dtypes.int4, "differ in width"),
    ],
)
def test_impossible_casts(op, x, to, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.load(node_model(op, x, to=code(to), opset=26)[0])
