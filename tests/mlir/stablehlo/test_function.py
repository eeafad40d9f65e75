"""Sizes are computed from the arguments, and requirements become shape assertions."""

import jax
import numpy as np
import pytest

import irfront
from tests.mlir.stablehlo.checks import check_model, refusals
from tests.mlir.stablehlo.compilers import xla
from tests.support import assert_same, ints, model, normal, run_ort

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


@pytest.mark.parametrize(
    ("node", "right", "wrong"),
    [
        ("p = Concat <axis = 0> (any, s) r = Reshape(x, p) t = MatMul(x3, r)", 2, 3),
        ("e = Slice(x, zero, one) t = Expand(e, s)", 2, 5),
        ("e = Slice(x, zero, one) c = Concat <axis = 0> (e, e) t = Expand(c, s)", 1, 5),
        ("t = ConstantOfShape(s)", 2, 5),
        ("t = Slice(x, zero, s)", -4, 5),
        ("t, i = TopK(x, s)", 2, 5),
        ("n = Squeeze(s) r = Range(start, n, step) t = Cast <to = 1> (r)", 5, 7),
        ("n = Squeeze(s) r = Range(start, n, back) t = Cast <to = 1> (r)", -6, -3),
    ],
)
def test_a_size_from_data_must_be_the_one_that_later_nodes_require(node, right, wrong):
    constants = {"zero": ints(0), "one": ints(1), "any": ints(-1), "start": 0, "step": 3}
    text = f"(float[6] x, int64[1] s) => (y) {{ {node} y = MatMul(t, w) }}"
    proto = model(text, w=normal(2, 2), x3=normal(3), back=-3, **constants)
    compiled, x = xla(irfront.load(proto)), normal(6)
    feeds = {"x": x, "s": ints(right)}
    assert_same(compiled(feeds), run_ort(proto, feeds), atol=1e-6)
    assert np.isnan(compiled({"x": x, "s": ints(wrong)})[0]).all()


def test_a_negative_power_of_the_integer_zero_is_marked():
    compiled = xla(irfront.load(model("(int64[2] a, int64[2] b) => (y) { y = Pow(a, b) }")))
    assert_same(compiled({"a": ints(0, -1), "b": ints(2, -3)}), [ints(0, -1)])
    assert_same(compiled({"a": ints(0, 2), "b": ints(-1, 2)}), [ints(-(2**63), -(2**63))])
