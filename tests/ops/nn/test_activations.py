import numpy as np
import pytest

import irfront
from tests.fuzz.trial import steps_passed
from tests.onnx.model_files import linux_only
from tests.support import assert_same, check_node, ints, node_model, normal, run, run_ort

CASES = [
    *[(op, {}) for op in ("Relu", "Sigmoid", "HardSwish", "Mish", "Softplus", "Softsign", "Gelu")],
    *[("LeakyRelu", {"alpha": alpha}) for alpha in (0.1, 0.0, 3.0, -0.5)],
    ("ThresholdedRelu", {"alpha": -0.5}),
    ("Elu", {"alpha": 2.0}),
    ("Selu", {"alpha": 2.0, "gamma": 3.0}),
    ("Celu", {"alpha": 2.0}),
    ("Celu", {"alpha": -2.0}),
    ("Gelu", {"approximate": "tanh"}),
    ("HardSigmoid", {"alpha": -0.4, "beta": 0.1}),
    ("Swish", {"alpha": 1.7}),
    ("Shrink", {"bias": 0.3, "lambd": 1.0}),
]


@pytest.mark.parametrize(("op", "attributes"), CASES, ids=str)
@pytest.mark.parametrize("shape", [(4, 5), (), (0, 2)])
def test_against_onnx_runtime(op, attributes, shape):
    check_node(op, 3 * normal(*shape), **attributes)


@pytest.mark.parametrize("op", ["Relu", "LeakyRelu", "Elu", "Softplus"])
def test_infinities_and_nan(op):
    check_node(op, np.float32([-np.inf, np.inf, np.nan]))


def test_integers():
    check_node("Relu", np.int8([-128, 0, 5]))
    x, shrunk = np.int32([-5, 0, 1, 2**30 + 1]), np.int32([-3, 0, 0, 2**30 - 1])
    check_node("Shrink", x, bias=1.5, expected=[shrunk])
    check_node("PRelu", ints(-3, 4), ints(2), expected=[ints(-6, 4)])


@pytest.mark.parametrize("shape", [(), (4,), (3, 1)])
def test_slopes_broadcast(shape):
    graph = check_node("PRelu", normal(2, 3, 4), normal(*shape), fed=2)
    assert graph.outputs[0].type == graph.inputs[0].type


def test_a_slope_touches_only_negative_numbers():
    x, slope = np.float32([2, 0, -1]), np.float32([np.inf])
    check_node("PRelu", x, slope, expected=[np.float32([2, 0, -np.inf])])


@pytest.mark.parametrize("shape", [(2, 3), ()])
def test_gated_units(shape):
    a, b = normal(*shape), normal(*shape, seed=1)
    expected = [np.float32(a / (1 + np.exp(-2 * a)) * b)]
    check_node("SwiGLU", a, b, fed=2, alpha=2.0, opset=29, expected=expected)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("GeGLU", (normal(3), normal(1)), {}, r"must have shape \[3\]"),
        ("Celu", (normal(3),), {"alpha": 0.0}, "must not be 0"),
        ("Gelu", (normal(3),), {"approximate": "fast"}, "must be one of"),
    ],
)
def test_bad_nodes(op, inputs, attributes, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.load(node_model(op, *inputs, opset=29, **attributes)[0])


@pytest.mark.parametrize(("x", "slope"), [(normal(1), normal(3)), (normal(3), normal(1, 3))])
def test_only_the_importer_takes_a_slope_that_is_larger_than_the_input(x, slope):
    b = irfront.Builder()
    with pytest.raises(irfront.Error, match="broadcast to the shape of x"):
        b.emit(irfront.ops.PRelu(), b.constant(x), b.constant(slope))


@linux_only
@pytest.mark.parametrize("op_type", ["Elu", "Selu"])
@pytest.mark.parametrize("alpha", [np.inf, np.nan])
def test_a_factor_that_is_not_finite_leaves_the_other_side_alone(op_type, alpha):
    proto, feeds = node_model(op_type, np.float32([-1, 2]), alpha=alpha)
    assert_same(run(proto, feeds), run_ort(proto, feeds))
    assert "verify lower" in steps_passed(proto)
