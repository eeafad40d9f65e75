"""`Op.formula` gives an operator its types, kernel, cost, lowering and ONNX function."""

import numpy as np
import pytest
from attrs import frozen

import irfront
from irfront import Builder, Op, TensorType, ops
from irfront.ir.domain import registry
from irfront.ops.bases import Binary, Unary
from tests.support import assert_same, normal, op_types, run, run_ort

X = normal(4, 3)


@frozen
class Dense(Op):
    domain = "test.formula"
    gain: float = 2.0

    def formula(self, x, w, bias=None):
        y = x @ w if bias is None else x @ w + bias
        return self.gain * y.maximum(0), y


def graph_of(op, *weights, outputs=1):
    b = Builder()
    x = b.input("x", TensorType("float32", ["n", 3]))
    return b.finish(b.emit_many(op, x, *map(b.constant, weights), outputs=outputs))


def test_a_formula_alone_makes_an_operator(monkeypatch):
    monkeypatch.setitem(registry, (Dense.domain, "Dense"), Dense)
    w, bias = normal(3, 5), normal(5)
    graph = graph_of(Dense(), w, bias, outputs=2)
    expected = [2 * np.maximum(X @ w + bias, 0), X @ w + bias]
    assert [str(value.type) for value in graph.outputs] == ["f32[n, 5]"] * 2
    assert str(irfront.cost(graph).macs) == "15 * n"
    assert_same(run(graph, {"x": X}), expected)
    assert_same(list(Dense().compute(X, w, bias)), expected)
    lowered = irfront.lower(graph, irfront.CORE)
    assert op_types(lowered) == ["MatMul", "Add", "Max", "Mul"]
    assert irfront.verify(graph, lowered)
    model = irfront.to_onnx(graph)
    assert [function.name for function in model.functions] == ["Dense"]
    assert_same(run_ort(model, {"x": X}), expected)
    assert irfront.load(model).nodes[0].op == Dense()


def test_bad_inputs_and_bad_formulas_are_errors():
    @frozen
    class Forgetful(Op):
        def formula(self, x):
            return x.value

    with pytest.raises(irfront.ModelError, match=r"(?s)Dense .*3 columns"):
        graph_of(Dense(), normal(4, 5))
    with pytest.raises(irfront.ModelError, match="the input w is missing"):
        graph_of(Dense())
    with pytest.raises(irfront.ModelError, match="must return terms"):
        graph_of(Forgetful())


def test_verify_checks_a_formula_against_the_kernel_beside_it():
    @frozen
    class Double(Op):
        domain = "test.formula"

        def formula(self, x):
            return x * 3

        def compute(self, x):
            return x * 2

    graph = graph_of(Double())
    assert not irfront.verify(graph, irfront.lower(graph, irfront.CORE))


def test_a_random_formula_is_not_merged():
    @frozen
    class Noise(Op):
        def formula(self, x):
            return x.apply(ops.RandomNormalLike())

    b = Builder()
    x = b.input("x", TensorType("float32", [3]))
    graph = b.finish(b.emit(ops.Sub(), b.emit(Noise(), x), b.emit(Noise(), x)))
    assert op_types(irfront.simplify(graph)) == ["Noise", "Noise", "Sub"]


@frozen
class TwiceMish(ops.Mish):
    def compute(self, x):
        return 2 * super().compute(x)


@frozen
class SineAsTan(ops.Tan):
    ufunc = np.sin


@frozen
class LeastAsL1(ops.ReduceL1):
    def reduce(self, x, axes):
        return x.min(axes, keepdims=True)


@frozen
class NegatedGelu(ops.microsoft.Gelu):
    def compute(self, x):
        return -x


@frozen
class NoDense(Dense):
    def compute(self, x, w):
        return x


@pytest.mark.parametrize(
    ("op", "weights", "expected"),
    [
        (TwiceMish(), [], 2 * X * np.tanh(np.log1p(np.exp(X)))),
        (SineAsTan(), [], np.sin(X)),
        (LeastAsL1(), [], X.min(keepdims=True)),
        (NegatedGelu(), [], -X),
        (NoDense(), [normal(3, 3)], X),
    ],
)
def test_a_subclass_with_another_kernel_is_not_lowered_by_the_inherited_formula(
    op, weights, expected
):
    graph = graph_of(op, *weights)
    assert_same(run(graph, {"x": X}), [expected])
    with pytest.raises(irfront.LoweringError):
        irfront.lower(graph, irfront.CORE)


def test_a_subclass_with_another_formula_inherits_neither_kernel_nor_type_rule():
    class Summing:
        def formula(self, x):
            return super().formula(x).sum([1])

    @frozen
    class RowSums(Summing, ops.Relu):
        pass

    graph = graph_of(RowSums())
    assert str(graph.outputs[0].type) == "f32[n]"
    for each in (graph, irfront.lower(graph, irfront.CORE)):
        assert_same(run(each, {"x": X}), [np.maximum(X, 0).sum(1)])


def test_a_plain_subclass_keeps_the_formula():
    @frozen
    class MySoftsign(ops.Softsign):
        pass

    graph = graph_of(MySoftsign())
    for each in (graph, irfront.lower(graph, irfront.CORE)):
        assert_same(run(each, {"x": X}), [X / (1 + abs(X))])


def test_an_operator_without_a_kernel_runs_and_checks_an_input_of_unknown_rank():
    b = Builder()
    graph = b.finish(b.emit(ops.Hardmax(), b.input("x", TensorType("float32", None))))
    assert_same(run(graph, {"x": X}), [(X.max(1, keepdims=True) == X).astype("float32")])
    with pytest.raises(irfront.RunError, match="axis"):
        run(graph, {"x": np.zeros((), "float32")})


def test_a_field_named_formula_or_a_method_named_expand_is_no_formula():
    @frozen
    class Evaluate(Op):
        domain = "test.formula"
        formula: str = "x"

        def expand(self):
            return self.formula

        def infer(self, x):
            return x.type

        def compute(self, x):
            return x

    graph = graph_of(Evaluate())
    assert_same(run(graph, {"x": X}), [X])
    assert not irfront.to_onnx(graph).functions


def test_a_formula_is_the_kernel_of_an_elementwise_operator_without_a_ufunc():
    @frozen
    class Square(Unary):
        def formula(self, x):
            return x * x

    @frozen
    class Gap(Binary):
        def formula(self, a, b):
            return abs(a - b)

    b = irfront.Builder()
    x = b.input("x", irfront.TensorType("float32", [2]))
    graph = b.finish(b.emit(Gap(), x, b.emit(Square(), x)))
    assert irfront.run(graph, {"x": [3, -1]})[0].tolist() == [6, 2]


def test_a_plain_subclass_is_lowered_to_the_variant_that_a_backend_keeps():
    @frozen
    class MyConv(ops.Conv):
        pass

    b = Builder()
    x = b.input("x", TensorType("float32", (1, 2, 8)))
    graph = b.finish(b.emit(MyConv(), x, b.constant(normal(3, 2, 3))))
    keep = dict.fromkeys(irfront.CORE, True) | {ops.Conv: lambda n: len(n.inputs[0].dims) == 4}
    assert op_types(irfront.lower(graph, keep)) == ["Unsqueeze", "Conv", "Squeeze"]
