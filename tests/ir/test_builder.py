import attrs
import numpy as np
import pytest

import irfront
from irfront import Builder, Dim, TensorType, ops
from tests.support import ints, normal


def small_graph():
    b = Builder("net")
    x = b.input("x", TensorType(np.float32, ("batch", "width")))
    product = b.emit(ops.MatMul(), x, b.constant(normal(4, 6), name="w"), name="product")
    clipped = b.emit(ops.Clip(), product, None, b.constant(6, np.float32), name="a name")
    halves = b.emit_many(ops.Split(axis=-1, num_outputs=2), clipped, outputs=["left", "right"])
    return b.finish(halves)


def test_the_listing():
    assert str(small_graph()).splitlines() == [
        "graph net(x: f32[batch, width]) -> (left, right) {",
        "  require width == 4",
        "  %product = MatMul(x, w: f32[4, 6]) : f32[batch, 6]",
        '  %"a name" = Clip(%product, _, f32(6.0)) : f32[batch, 6]',
        '  %left, %right = Split(%"a name", axis=1, num_outputs=2) : f32[batch, 3], f32[batch, 3]',
        "}",
    ]


def test_values_know_their_types_producers_and_users():
    graph = small_graph()
    product = graph["product"]
    assert (product.dtype, product.shape) == (np.float32, (Dim("batch"), 6))
    assert product.producer is graph.nodes[0]
    assert graph.users("product") == (graph.nodes[1],)
    assert (product.constant, graph["w"].producer) == (None, None)
    with pytest.raises(irfront.Error, match='did you mean "product"'):
        graph["produkt"]


def test_nothing_can_be_changed():
    weights = normal(3)
    constant = Builder().constant(weights)
    weights[:] = 0
    assert np.array_equal(constant.constant, normal(3))
    with pytest.raises(ValueError, match="read-only"):
        constant.constant[0] = 1
    graph = small_graph()
    for item, field in [(graph, "nodes"), (graph.nodes[0], "op"), (graph["x"], "name")]:
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            setattr(item, field, None)


def test_ops_compare_by_value_in_one_spelling():
    assert ops.Transpose(perm=[np.int64(1), 0]) == ops.Transpose(perm=(1, 0))
    assert ops.Gemm(transB=1).transB is True
    assert ops.LeakyRelu(alpha=0.1) == ops.LeakyRelu(alpha=np.float32(0.1))
    assert len({ops.Relu(), ops.Relu(), ops.Neg()}) == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.Transpose(perm=1), "Transpose: perm must be a sequence"),
        (lambda: ops.Gemm(transB=2), "transB must be true or false"),
        (lambda: ops.Gelu(approximate="fast"), "must be one of 'none', 'tanh'"),
        (lambda: ops.Cast(to="colour"), "not an element type"),
        (lambda: TensorType(np.float32, (-1,)), "integer >= 0"),
        (lambda: TensorType(np.float32, (1,) * 33), "at most 32 axes"),
    ],
)
def test_wrong_fields(make, message):
    with pytest.raises(irfront.Error, match=message):
        make()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b, x: b.emit(ops.Add(), x), "is missing"),
        (lambda b, x: b.emit(ops.Relu(), x, x), "at most 1 input"),
        (lambda b, x: b.emit_many(ops.Relu(), x, outputs=2), "at most 1 output"),
        (lambda b, x: b.emit(ops.Relu, x), "an instance"),
        (lambda b, x: b.emit(ops.Add(), x, 1.0), "Builder.constant"),
        (lambda b, x: b.emit(ops.Add(), x, normal(3)), "Builder.constant"),
        (lambda b, x: b.emit(ops.Add(), x, b.constant(ints(1))), "one element type"),
        (lambda b, x: b.emit(ops.Add(), x, b.constant(normal(2))), "do not broadcast"),
        (lambda b, x: b.emit(ops.Relu(), small_graph()["x"]), "not a value of this graph"),
        (lambda b, x: b.finish(b.emit(ops.Relu(), x, name="x")), '2 values are named "x"'),
    ],
)
def test_an_ill_formed_graph_cannot_be_built(misuse, message):
    b = Builder()
    with pytest.raises(irfront.Error, match=message):
        misuse(b, b.input("x", TensorType(np.float32, (3,))))


def test_a_refused_node_requires_nothing():
    b = Builder()
    x = b.input("x", TensorType(np.float32, (2, "n")))
    with pytest.raises(irfront.ModelError):
        b.emit(ops.Gemm(), x, b.constant(normal(4, 5)), b.constant(normal(7)))
    assert b.finish(x).requirements == ()


@pytest.mark.slow
def test_nothing_recurses_along_a_long_chain():
    b = Builder()
    value = b.input("x", TensorType(np.float32, ()))
    for _ in range(5001):
        value = b.emit(ops.Neg(), value)
    graph = irfront.lower(b.finish(value), keep=["Mul"])
    assert len(repr(graph) + repr(value) + repr(value.producer)) < 150
    assert irfront.run(graph, {"x": 2.0}) == [-2]
