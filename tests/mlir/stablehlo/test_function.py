"""Sizes are computed from the arguments, and requirements become shape assertions."""

import jax
import numpy as np
import pytest

import irfront
from tests.mlir.stablehlo.checks import check_model, refusals
from tests.mlir.stablehlo.compilers import xla
from tests.support import assert_same, ints, model, normal

NEGATE = "(float[n] x) => (float[] y) { y = Neg(x) }"


def test_formulas_round_as_python_does():
    proto = model(
        """(float[m] a, float[n] b) => (float[] y) {
            m = Shape(a) n = Shape(b) d = Sub(m, n)
            rest = Mod(d, three) part = Div(d, three) size = Add(part, three)
            shape = Concat<axis = 0>(rest, size) y = ConstantOfShape(shape)
        }""",
        three=ints(3),
    )
    check_model(proto, *({"a": normal(m), "b": normal(n)} for m, n in [(1, 5), (9, 2), (2, 2)]))


def test_a_size_that_is_divided_by_zero_is_an_error():
    proto = model(
        """(float[m] a, float[n] b) => (float[] y) {
            m = Shape(a) n = Shape(b) size = Div(m, n) y = ConstantOfShape(size)
        }"""
    )
    check_model(proto, {"a": normal(7), "b": normal(2)})
    with pytest.raises(jax.errors.JaxRuntimeError, match="requires"):
        xla(irfront.load(proto))({"a": normal(7), "b": normal(0)})


def test_a_broken_requirement_names_its_node():
    proto = model(
        """(float[n] x) => (float[] y) {
            s = Shape(x) n = Squeeze(s) i = Range(zero, n, one) y = Gather(table, i)
        }""",
        table=normal(4),
        zero=np.int64(0),
        one=np.int64(1),
    )
    proto.graph.node[-1].name = "look {7} up"
    check_model(proto, {"x": normal(4)})
    message = r'Gather "look \(7\) up" requires n <= 4, but the sides are 5 and 4'
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        xla(irfront.load(proto))({"x": normal(5)})


def test_axes_with_one_symbol_must_agree():
    proto = model("(float[n] a, float[n] b) => (float[] x, float[] y) { x = Neg(a) y = Neg(b) }")
    with pytest.raises(jax.errors.JaxRuntimeError, match='axis 0 of "b" == n'):
        xla(irfront.load(proto))({"a": normal(2), "b": normal(3)})


def test_a_symbol_is_solved_from_a_formula():
    proto = model("(float[n] x) => (float[] y) { y = Concat<axis = 0>(x, x) }")
    compiled = xla(irfront.load(proto, shapes={"x": [4 * irfront.Dim("tiles") + 1]}))
    assert_same(compiled({"x": normal(9)}), [np.tile(normal(9), 2)])
    with pytest.raises(jax.errors.JaxRuntimeError, match="requires"):
        compiled({"x": normal(8)})


def test_symbols_that_no_axis_tells_are_refused():
    shapes = {"x": [irfront.Dim("a") * irfront.Dim("b")]}
    assert refusals(model(NEGATE), shapes=shapes) == [
        'input "x": a and b cannot be worked out from its size a * b'
    ]
