import itertools

import numpy as np
import pytest

import irfront
from tests.ops.microsoft.checks import check, load
from tests.support import normal


@pytest.mark.parametrize(
    ("op_type", "has_bias", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_activations(op_type, has_bias, attributes):
    check(op_type, normal(2, 3, 8) * 3, *[normal(8)] * has_bias, **attributes)


@pytest.mark.slow(sample=2)
@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, None) for name in (None, "Relu", "Tanh", "Sigmoid", "HardSwish")),
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
@pytest.mark.parametrize("has_sum", [False, True])
def test_conv(activation, parameters, has_sum):
    attributes = {"activation": activation, "activation_params": parameters}
    attributes = {name: value for name, value in attributes.items() if value}
    if has_sum:
        inputs = normal(6, 2, 3, 3), normal(6), normal(2, 6, 4, 3)
        attributes |= {"group": 2, "auto_pad": "SAME_UPPER", "strides": [2, 2]}
    else:
        inputs = (normal(6, 4, 2, 3),)
        attributes |= {"pads": [1, 0, 0, 2], "dilations": [2, 1], "kernel_shape": [2, 3]}
    check("FusedConv", normal(2, 4, 7, 6), *inputs, **attributes)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, "") for name in "Relu Sigmoid Softplus Softsign Tanh".split()),
        *((name, "alpha") for name in "Celu Elu LeakyRelu ThresholdedRelu".split()),
        *((name, "alpha beta") for name in "HardSigmoid ParametricSoftplus ScaledTanh".split()),
        ("Selu", "alpha gamma"),
    ],
)
def test_gemm(activation, parameters):
    attributes = {f"activation_{p}": 0.3 + k for k, p in enumerate(parameters.split())}
    attributes |= {"alpha": 0.7, "beta": 1.2, "transA": 1, "transB": len(parameters) % 2}
    check("FusedGemm", normal(4, 3), normal(4, 4), normal(4), activation=activation, **attributes)


@pytest.mark.parametrize("flags", list(itertools.product([0, 1], repeat=4)))
def test_matmul(flags):
    attributes = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
    check("FusedMatMul", normal(3, 3, 3, 3), normal(3, 3, 3, 3, seed=1), alpha=0.5, **attributes)


def test_a_vector_has_no_transpose():
    check("FusedMatMul", normal(4), normal(2, 3, 4), transA=1, transB=1)


def test_refusals():
    x, w = normal(1, 1, 2, 2), np.ones((1, 1, 1, 1), np.float32)
    with pytest.raises(irfront.ModelError, match="activation must be one of"):
        load("FusedConv", x, w, activation="Mish")
    with pytest.raises(irfront.ModelError, match="Clip needs 2 parameter"):
        load("FusedConv", x, w, activation="Clip", activation_params=[0.0])
    with pytest.raises(irfront.ModelError, match="one rank"):
        load("FusedMatMul", normal(2, 2), normal(2, 2), transBatchA=1)
