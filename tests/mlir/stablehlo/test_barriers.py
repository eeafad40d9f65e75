"""XLA must compute float arithmetic in the order of the model wherever that matters."""

import numpy as np
import pytest

import irfront
from tests.mlir.stablehlo.checks import check_model
from tests.support import ints, model

NUMBERS = {"a": 1e30, "b": 1e20, "t": 1e-30, "u": 1e-20, "half": 0.5, "top": 3e38, "two": 2}
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()}
CONSTANTS |= {"row": np.float32([1e30, 1e25]), "shape": ints(2), "column": ints(2, 1)}
CASES = {
    "factors": ("h = Mul(x, a) y = Mul(b, h)", 1e-30),
    "small factors": ("h = Mul(x, t) y = Mul(h, u)", 1e30),
    "vectors": ("h = Mul(x, row) y = Mul(h, row)", 1e-30),
    "divisors": ("h = Div(x, a) y = Div(h, b)", 1e30),
    "a factor and a divisor": ("h = Mul(x, a) y = Div(h, u)", 1e-30),
    "a divisor and a factor": ("h = Div(x, t) y = Mul(h, b)", 1e-30),
    "fed divisors": ("h = Div(z, x) y = Div(h, x)", 1e30),
    "a quotient as the divisor": ("h = Div(x, a) y = Div(z, h)", 1e30),
    "a huge divisor": ("y = Div(x, top)", 1e38),
    "across a reshape": ("h = Mul(x, a) r = Reshape(h, column) y = Mul(r, b)", 1e-30),
    "across a negation": ("h = Mul(x, a) r = Neg(h) y = Mul(r, b)", 1e-30),
    "an expanded factor": ("e = Expand(a, shape) h = Mul(x, e) y = Mul(h, e)", 1e-30),
    "two scaled operands": ("h = Mul(x, t) g = Mul(z, u) y = Mul(h, g)", 1e30),
    "a square": ("h = Mul(x, t) y = Pow(h, two)", 1e30),
    "a shared factor": ("h = Mul(x, half) g = Mul(z, half) y = Add(h, g)", 3e38),
    "a scalar from data": ("s = ReduceMax(z) h = Mul(x, t) g = Mul(h, s) y = Mul(g, s)", 1e20),
    "offsets": ("h = Sub(x, top) r = Reshape(h, column) y = Sub(r, top)", 3e38),
}


@pytest.mark.parametrize(("nodes", "number"), CASES.values(), ids=CASES)
def test_nothing_overflows_that_did_not_in_the_model(nodes, number):
    proto = model(f"(float[2] x, float[2] z) => (y) {{ {nodes} }}", **CONSTANTS)
    x = np.float32([number, number / 2])
    check_model(proto, {"x": x, "z": x[::-1].copy()}, atol=0)


POWERS = {
    "log of exp": ("h = Exp(x) y = Log(h)", 200),
    "across steps that do nothing": ("h = Exp(x) g = Abs(h) k = Mul(g, one) y = Log(k)", 200),
    "log of a power": ("h = Pow(x, three) y = Log(h)", -2),
    "a power of exp": ("h = Exp(x) y = Pow(h, half)", 100),
    "the root of a square": ("h = Mul(x, x) y = Sqrt(h)", 1e25),
    "a square to the half": ("h = Pow(x, two) y = Pow(h, half)", 1e25),
    "a product of exps": ("n = Neg(z) h = Exp(x) g = Exp(n) y = Mul(h, g)", 120),
    "a quotient of exps": ("h = Exp(x) g = Exp(z) y = Div(h, g)", 120),
}


@pytest.mark.parametrize(("nodes", "number"), POWERS.values(), ids=POWERS)
def test_a_power_is_computed_as_the_model_has_it(nodes, number):
    text = f"(float[2] x, float[2] z) => (y) {{ {nodes} }}"
    proto = model(text, one=np.float32(1), three=np.float32(3), **CONSTANTS)
    x = np.float32([number, number / 2])
    check_model(proto, {"x": x, "z": x[::-1].copy()}, atol=0)


def test_ordinary_arithmetic_has_no_barrier():
    nodes = "h = Div(x, two) g = Add(h, half) p = Mul(g, two) y = Mul(p, z)"
    proto = model(f"(float[2] x, float[2] z) => (y) {{ {nodes} }}", **CONSTANTS)
    assert "optimization_barrier" not in irfront.to_stablehlo(irfront.load(proto))
