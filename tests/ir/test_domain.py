import pickle

import numpy as np
import pytest
from attrs import frozen

import irfront
from irfront import Builder, Family, TensorType, Trait, ops
from tests.support import assert_same, normal, op_types, run


@frozen
class ConvRelu(ops.Conv):
    domain = "test.domain"

    def compute(self, x, w):
        return np.maximum(ops.Conv.compute(self, x, w), 0)


class UndeclaredConvRelu(ops.Conv):
    compute = ConvRelu.compute


@frozen
class AddTwice(ops.Add):
    domain = "test.domain"

    def compute(self, a, b):
        return a + 2 * b


@frozen
class Hypot(irfront.Op):
    domain = "test.domain"
    traits = Trait.COMMUTATIVE | Trait.ELEMENTWISE
    family = Family.ELEMENTWISE

    def infer(self, a, b):
        return a.type

    def compute(self, a, b):
        return np.hypot(a, b)


@pytest.mark.parametrize("cls", [ConvRelu, UndeclaredConvRelu])
def test_rules_leave_a_redefined_operator_alone(cls):
    b, w, x = Builder(), normal(2, 2, 1, 1), normal(1, 2, 3, 3)
    y = b.emit(cls(), b.input("x", TensorType("float32", x.shape)), b.constant(w))
    graph = b.finish(b.emit(ops.Mul(), y, b.constant(-2, "float32")))
    expected = -2 * np.maximum(np.einsum("oi,nihw->nohw", w[:, :, 0, 0], x), 0)
    assert_same(run(irfront.simplify(graph), {"x": x}), [expected])
    with pytest.raises(irfront.LoweringError, match=cls.__name__):
        irfront.lower(graph, irfront.CORE)
    assert graph.find(ops.Conv) == []
    assert irfront.cost(graph).macs == 36


def test_a_redefined_operator_inherits_neither_traits_nor_size_arithmetic():
    assert AddTwice.traits is Trait.NONE
    b = Builder()
    shape = b.emit(ops.Shape(), b.input("x", TensorType("float32", ["n"])))
    graph = irfront.simplify(b.finish(b.emit(AddTwice(), shape, shape)))
    assert run(graph, {"x": normal(5)})[0].tolist() == [15]


def test_a_users_traits_count_and_a_missing_cost_is_listed():
    b = Builder()
    x = b.input("x", TensorType("float32", [2]))
    graph = b.finish(b.emit(Hypot(), b.constant(3, "float32"), b.emit(ops.Relu(), x)))
    pattern = irfront.Pattern.op(
        Hypot, irfront.Pattern.op(ops.Relu, ...), irfront.Pattern.weight("w")
    )
    assert pattern.match(graph.outputs[0])
    assert op_types(graph) == ["Relu", "Hypot"]
    assert irfront.cost(graph).uncounted == graph.nodes[1:]


def test_every_op_shows_its_attributes():
    attributes = ops.MaxPool(kernel_shape=(2, 3)).attributes
    assert attributes["kernel_shape"] == dict(attributes)["kernel_shape"] == (2, 3)
    assert "kernel_shape" in list(attributes) and attributes.kind("kernel_shape") == "INTS"
    assert "strides" not in attributes
    with pytest.raises(irfront.UnknownNameError, match='did you mean "kernel_shape"'):
        attributes["kernel_shap"]


@pytest.mark.parametrize("name", ["family", "traits", "macs"])
def test_a_field_may_not_hide_a_member_of_op(name):
    with pytest.raises(irfront.Error, match=f"field named {name}"):
        frozen(type("Mine", (irfront.Op,), {"__annotations__": {name: int}}))


@frozen
class Noise(irfront.Composite):
    domain = "test.domain"
    is_on: bool

    def expand(self, b, x):
        return b.emit(ops.RandomNormalLike() if self.is_on else ops.Neg(), x)


def test_purity_belongs_to_the_node():
    for is_on in (True, False, True):
        b = Builder()
        x = b.constant([1, 2], "float32")
        graph = b.finish(b.emit(ops.Add(), b.emit(Noise(is_on), x), b.emit(Noise(is_on), x)))
        graph = pickle.loads(pickle.dumps(irfront.rewrite(graph, [])))
        assert graph.nodes[0].is_pure is not is_on
        assert len(irfront.simplify(graph).nodes) == (3 if is_on else 0)
