import ml_dtypes
import numpy as np
import pytest

import irfront
from tests.support import check_node, node_model, normal

f32 = np.float32
LAYOUTS = [
    ((), {}),
    ((1,), {"axis": 7}),
    ((5,), {}),
    ((2,), {"axis": 0}),
    ((3,), {"axis": -1}),
    ((2, 3, 3), {"block_size": 2}),
    ((2, 5, 1), {"block_size": 4, "axis": -1}),
]


@pytest.mark.parametrize(("shape", "attributes"), LAYOUTS, ids=str)
@pytest.mark.parametrize("dtype", [np.int8, np.uint16])
@pytest.mark.parametrize("fed", [1, 3])
def test_every_granularity(shape, attributes, dtype, fed):
    scale, zero_point = abs(normal(*shape)) / 20, (abs(normal(*shape, seed=1)) * 20).astype(dtype)
    check_node("QuantizeLinear", 5 * normal(2, 5, 3), scale, zero_point, fed=fed, **attributes)
    codes = np.arange(30).reshape(2, 5, 3).astype(dtype)
    check_node("DequantizeLinear", codes, scale, zero_point, fed=fed, **attributes)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0)])
def test_scalars_and_empty_tensors(shape):
    check_node("QuantizeLinear", normal(*shape), f32(0.01))
    check_node("DequantizeLinear", np.full(shape, 7, np.uint8), f32(0.5), np.uint8(9))
    check_node("DynamicQuantizeLinear", normal(*shape), outputs=3)


@pytest.mark.parametrize("opset", [10, 13, 24])
def test_ties_go_to_even_before_the_zero_point_is_added(opset):
    x, expected = f32([1, 3, 5, -1, -5, 1e20, -np.inf]), np.int8([3, 5, 5, 3, 1, 127, -128])
    check_node("QuantizeLinear", x, f32(2), np.int8(3), opset=opset, expected=[expected])


def test_narrow_codes_saturate():
    x = f32([-100, -1.5, 2.5, 100])
    check_node(
        "QuantizeLinear", x, f32(1), output_dtype=22, expected=[np.array([-8, -2, 2, 7], "int4")]
    )
    overflowed = np.array([np.nan, -384, np.nan, np.nan], ml_dtypes.float8_e4m3fn)
    check_node(
        "QuantizeLinear", x, f32(1 / 256), output_dtype=17, saturate=0, expected=[overflowed]
    )


def test_the_precision_of_the_division():
    operands = np.float16([1000]), np.float16(0.3), np.uint16(0)
    check_node("QuantizeLinear", *operands, expected=[np.uint16([3332])])
    check_node("QuantizeLinear", *operands, precision=1, expected=[np.uint16([3333])])


def test_scales_that_are_powers_of_two():
    scale = np.array(4, ml_dtypes.float8_e8m0fnu)
    check_node("QuantizeLinear", f32([10, 14]), scale, expected=[np.uint8([2, 4])])
    check_node("DequantizeLinear", np.int8([-3]), scale, output_dtype=1, expected=[f32([-12])])


def test_half_precision_is_rounded_once():
    operands = np.uint16([65535, 2049]), np.float16(0.5), np.uint16(2048)
    check_node("DequantizeLinear", *operands, expected=[np.float16([31744, 0.5])])


@pytest.mark.parametrize("x", [normal(3, 4), f32([1, 2]), f32([-3, -1]), f32([0, 0])], ids=str)
def test_dynamic_quantization(x):
    check_node("DynamicQuantizeLinear", x, outputs=3, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("parameters", "attributes", "message"),
    [
        ((normal(3),), {}, "1 or 4 elements"),
        ((normal(2),), {"axis": 2}, "single element"),
        ((normal(2, 2),), {}, "rank 0 or 1"),
        ((normal(2, 3),), {"block_size": 2}, r"must have shape \[2, 2\]"),
        ((normal(2, 2),), {"block_size": -2}, "must not be negative"),
        ((f32(1), np.int8(0)), {"output_dtype": 2}, "must be one of u8"),
        ((f32(1),), {"output_dtype": 1}, "cannot quantize to f32"),
        ((f32(1),), {"precision": 7}, "precision must be"),
    ],
)
def test_bad_nodes(parameters, attributes, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.load(node_model("QuantizeLinear", normal(2, 4), *parameters, **attributes)[0])
