"""Kernels and rules for functions and activations, against float64, in units in the last place."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import irfront
from tests.support import node_model, op_types, run

ALPHA, GAMMA = 1.67326319217681884765625, 1.05070102214813232421875
TRUTHS = {
    "Expm1": np.expm1,
    "Log1p": np.log1p,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Erf": special.erf,
    "Sigmoid": special.expit,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Celu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Selu": lambda x: GAMMA * np.where(x < 0, ALPHA * np.expm1(x), x),
}
DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def arguments(dtype):
    """Every magnitude, the neighbourhood of 1, the edges of overflow, and the special values."""
    info = ml_dtypes.finfo(dtype)
    exponents = np.linspace(np.log2(float(info.tiny)), info.maxexp - 0.01, 300)
    near_one = 2.0 ** -np.arange(1, info.nmant + 1)
    edge = np.log(float(info.max)) + np.array([-0.5, 0.5, 1])
    parts = [2**exponents, 1 + near_one, 1 - near_one, np.linspace(0, 20, 201), edge]
    sizes = np.concatenate([*parts, [np.inf, np.nan]])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def assert_within_ulps(actual, truth, ulps):
    info = ml_dtypes.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        rounded = truth.astype(actual.dtype).astype(float)
    # Results among the smallest normal numbers may be flushed to zero.
    tolerances = {"rtol": ulps * float(info.eps), "atol": 128 * float(info.tiny)}
    if actual.dtype == np.float16:
        tolerances["atol"] = float(info.smallest_subnormal)
    np.testing.assert_allclose(actual.astype(float), rounded, **tolerances)


@pytest.mark.parametrize("op", TRUTHS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_few_units_in_the_last_place(op, dtype):
    x = arguments(dtype)
    with np.errstate(all="ignore"):
        truth = TRUTHS[op](x.astype(float))
    proto, feeds = node_model(op, x, opset=29)
    graph = irfront.load(proto)
    lowered = irfront.lower(graph, keep=irfront.CORE - {irfront.ops.Tanh})
    for form in (graph, lowered):
        assert_within_ulps(run(form, feeds)[0], truth, ulps=1 if x.itemsize == 2 else 4)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("op", ["Gelu", "GeGLU"])
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_keeps_its_negative_tail_in_half_precision(dtype, op, approximate):
    x = np.linspace(-3.5, 60, 255).astype(dtype)
    wide = x.astype(float)
    inner = np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3)
    gate = special.erf(wide / np.sqrt(2)) if approximate == "none" else np.tanh(inner)
    truth = wide * (1 + gate) / 2 * (wide if op == "GeGLU" else 1)
    inputs = [x, x] if op == "GeGLU" else [x]
    proto, feeds = node_model(op, *inputs, opset=29, approximate=approximate)
    graph = irfront.load(proto)
    for form in (graph, irfront.lower(graph, keep=irfront.CORE)):
        assert_within_ulps(run(form, feeds)[0], truth, ulps=1)


@pytest.mark.parametrize(
    ("op", "through"), [("Tanh", "Sigmoid"), ("Tanh", "Exp"), ("Sigmoid", "Tanh")]
)
def test_targets_that_cannot_select(op, through):
    x = arguments(np.float32)
    proto, feeds = node_model(op, x)
    lowered = irfront.lower(irfront.load(proto), keep=["Add", "Mul", "Div", through])
    assert through in op_types(lowered)
    np.testing.assert_allclose(run(lowered, feeds)[0], TRUTHS[op](x.astype(float)), 0, 3e-7)
