"""What authors of rules and operators need, through public names alone."""

import numpy as np
import pytest
from attrs import frozen

import irfront
from irfront import Builder, Dim, TensorType, ops, shapes
from tests.support import assert_same, model, normal, op_types, run


@frozen
class Halve(irfront.Op):
    def infer(self, x):
        rows, columns = shapes.require_rank(x, 2)
        shapes.require_divisible(columns, 2, "the columns must be even")
        return TensorType(x.dtype, (2 * rows, columns // 2))

    def compute(self, x):
        return x.reshape(2 * len(x), x.shape[1] // 2)


def halved(*shape):
    b = Builder()
    x = b.input("x", TensorType("float32", shape))
    return b.finish(b.emit(Halve(), x))


def test_a_type_rule_records_a_requirement():
    graph = halved("m", "n")
    assert graph.outputs[0].shape == (2 * Dim("m"), Dim("n") // 2)
    assert [need.holds({"n": n}) for need in graph.requirements for n in (4, 5)] == [True, False]
    with pytest.raises(irfront.ModelError, match="the columns must be even"):
        halved("m", 3)


def test_a_rule_emits_a_computed_shape():
    @irfront.rule(Halve)
    def as_reshape(b, node):
        target = shapes.emit_sizes(b, node.outputs[0].dims)
        return b.emit(ops.Reshape(allowzero=True), node.inputs[0], target)

    lowered = irfront.lower(halved("m", "n"), irfront.CORE, as_reshape)
    assert op_types(lowered)[-1] == "Reshape"
    for m, n in [(3, 4), (0, 2), (1, 0)]:
        x = normal(m, n)
        assert_same(run(lowered, {"x": x}), [x.reshape(2 * m, n // 2)])


def test_a_rule_that_demands_something_is_blamed_on_its_node():
    @irfront.rule(ops.Relu)
    def short_only(b, node):
        shapes.require_at_most(node.inputs[0].dims[0], 8, "too long")
        return b.emit(ops.Max(), node.inputs[0], b.constant(0, "float32"))

    graph = irfront.load(model("(float[n] x) => (y) { [gate] y = Relu(x) }"))
    (need,) = irfront.rewrite(graph, short_only).requirements
    assert (str(need), need.reason) == ("n <= 8", 'Relu "gate"')


def test_bind_gives_the_symbols_and_checks_the_feeds():
    graph = halved(3 * Dim("m") + 1, "n")
    assert shapes.bind(graph, {"x": normal(7, 4)}) == {"m": 2, "n": 4}
    for bad in (normal(7, 5), normal(6, 4), normal(7, 4, dtype=np.float64)):
        with pytest.raises(irfront.RunError):
            shapes.bind(graph, {"x": bad})


def test_a_value_as_sizes():
    b = Builder()
    x = b.input("x", TensorType("float32", ("n", 3)))
    free = b.input("free", TensorType("int64", (1,)))
    shape = b.emit(ops.Shape(), x)
    assert shape.as_sizes() == (Dim("n"), 3)
    assert b.constant([[1, -2], [3, 4]], "int32").as_sizes() == (1, -2, 3, 4)
    assert b.constant(5, "int64").as_sizes() == (5,)
    assert b.constant([], "int64").as_sizes() == ()
    partly_known = b.emit(ops.Concat(axis=0), shape, free)
    for value in (x, free, partly_known, b.emit(ops.Cast(to="float32"), shape), b.constant(1.0)):
        assert value.as_sizes() is None


def test_questions_can_be_asked_of_a_finished_graph():
    text = "(float[n, 2] x, float[m, 4] y) => (float[n, 6] z) { z = Concat<axis = 1>(x, y) }"
    graph, n, m = irfront.load(model(text)), irfront.Dim("n"), irfront.Dim("m")
    for question in (shapes.is_equal, shapes.is_at_most):
        assert (question(n, m), question(n, m, graph=graph)) == (None, True)
    assert shapes.is_divisible(n + m, 2, graph=graph)
