from functools import partial

import ml_dtypes
import numpy as np
import pytest

import irfront
from irfront import ops
from tests.ops.microsoft import checks
from tests.ops.microsoft.checks import assert_same_codes, codes, contrib_model, load, scales
from tests.support import normal, op_types, run, run_ort

check = partial(checks.check, compare=assert_same_codes)
both_signs = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def grid(scale, zero_point, dtype):
    return np.float32(scale), None if zero_point is None else dtype(zero_point)


@both_signs
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize(("other", "zero"), [((3, 4, 5), 9), ((4, 1), None), ((), 100)])
def test_binary(op_type, dtype, other, zero):
    a, b = codes(3, 4, 5, dtype=dtype), codes(*other, dtype=dtype, seed=1)
    grids = [grid(scale, zero, dtype) for scale in (0.0213, 0.0171, 0.0637)]
    inputs = a, *grids[0], b, *grids[1], *grids[2]
    # ONNX Runtime refuses to load the node without zero points, unless irfront has saved it.
    proto, feeds = contrib_model(op_type, *(dtype(0) if x is None else x for x in inputs))
    expected = run_ort(proto, feeds)
    check(op_type, *inputs, expected=expected)
    assert_same_codes(run_ort(irfront.to_onnx(load(op_type, *inputs)), feeds), expected)


@both_signs
@pytest.mark.parametrize("zero", [None, 77])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [("QLinearSigmoid", {}), ("QLinearLeakyRelu", {}), ("QLinearLeakyRelu", {"alpha": 0.3})],
)
def test_activations(op_type, attributes, dtype, zero):
    x = np.arange(256).astype(dtype)
    check(op_type, x, *grid(0.0313, zero, dtype), *grid(0.0071, zero, dtype), **attributes)


@both_signs
@pytest.mark.parametrize(
    ("attributes", "steps"),
    [
        ({"opset": 13}, 256),
        ({"opset": 13, "axis": 1}, 255),
        ({"opset": 11, "axis": 1}, 256),
        ({"opset": 11}, 100.9),
    ],
)
def test_softmax(dtype, attributes, steps):
    x, output = codes(2, 3, 7, dtype=dtype), grid(1 / steps, np.iinfo(dtype).min, dtype)
    check("QLinearSoftmax", x, *grid(0.0313, 5, dtype), *output, **attributes)


@pytest.mark.parametrize(("dtype", "channels_last"), [(np.uint8, 0), (np.int8, 1)])
@pytest.mark.parametrize(
    "attributes",
    [
        {"kernel_shape": [3]},
        {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 2, 1]},
        {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "count_include_pad": 1},
        {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
        {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"kernel_shape": [2, 2, 2], "auto_pad": "VALID"},
    ],
)
def test_average_pool(dtype, channels_last, attributes):
    x = codes(2, 5, *[7, 5, 3][: len(attributes["kernel_shape"])], dtype=dtype)
    grids = *grid(0.0313, 5, dtype), *grid(0.0271, 9, dtype)
    check("QLinearAveragePool", x, *grids, channels_last=channels_last, **attributes)


@both_signs
@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("shape", [(2, 5, 7), (2, 5, 7, 3)])
def test_global_pool(dtype, channels_last, shape):
    inputs = codes(*shape, dtype=dtype), *grid(0.0313, 5, dtype), *grid(0.0271, 9, dtype)
    check("QLinearGlobalAveragePool", *inputs, channels_last=channels_last)
    for symbolic in (False, True):
        proto, feeds = contrib_model(
            "QLinearGlobalAveragePool", *inputs, symbolic=symbolic, channels_last=channels_last
        )
        lowered = irfront.lower(irfront.load(proto))
        assert ("ReduceMean" if symbolic else "QLinearAveragePool") in op_types(lowered)
        assert_same_codes(run(lowered, feeds), run_ort(proto, feeds))
        assert_same_codes(run_ort(irfront.to_onnx(lowered), feeds), run_ort(proto, feeds))


@both_signs
@pytest.mark.parametrize("axis", [0, -1])
def test_concat(dtype, axis):
    output = grid(0.0271, 9, dtype)
    parts = [(codes(3, 4, dtype=dtype), *output), (codes(3, 4, dtype=dtype), *grid(0.04, 3, dtype))]
    check("QLinearConcat", *output, *parts[0], *parts[1], axis=axis, fed=3)


@both_signs
def test_where(dtype):
    a = codes(3, 4, dtype=dtype), *grid(0.0313, 5, dtype)
    b = codes(4, dtype=dtype), *grid(0.0171, 50, dtype)
    check("QLinearWhere", normal(2, 3, 1) > 0, *a, *b, *grid(0.0271, 9, dtype), fed=2)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize(("shape", "attributes"), [((), {}), ((4,), {}), ((5,), {"axis": -1})])
def test_quantize_and_dequantize(dtype, shape, attributes):
    parameters = scales(*shape), codes(*shape, dtype=dtype) // 2
    checks.check("QuantizeLinear", normal(3, 4, 5), *parameters, **attributes)
    checks.check("DequantizeLinear", codes(3, 4, 5, dtype=dtype), *parameters, **attributes)


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.int4, np.int32])
def test_dequantized_weights_stay_quantised(dtype):
    inputs = codes(16, 8, dtype=np.int8).astype(dtype), scales(8)
    graph = checks.check("DequantizeLinear", *inputs, fed=0)
    assert [node.op for node in irfront.lower(graph, irfront.STANDARD).nodes] == [
        ops.DequantizeLinear()
    ]
    assert op_types(irfront.simplify(graph)) == ["DequantizeLinear"]


def test_refusals():
    x, one = codes(3, 4), grid(0.1, 0, np.uint8)
    with pytest.raises(irfront.ModelError, match="single element"):
        load("QLinearSigmoid", x, scales(4), None, *one)
    with pytest.raises(irfront.ModelError, match="one element type"):
        load("QLinearAdd", x, *one, x.view(np.int8), *grid(0.1, 0, np.int8), *one)
    with pytest.raises(irfront.ModelError, match="followed by its scale"):
        load("QLinearConcat", *one, x, one[0], axis=0)
