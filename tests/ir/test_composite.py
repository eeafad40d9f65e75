import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from attrs import frozen

import irfront
from irfront import Builder, Dim, TensorType, ops, shapes
from irfront.ir.term import Term
from tests.support import assert_same, normal, op_types, run, run_ort


@frozen
class Dense(irfront.Composite):
    domain = "test.composite"
    groups: int = 1

    def expand(self, b, x, w, bias=None):
        shapes.require_divisible(x.dims[0], self.groups, "the rows do not form whole groups")
        y = b.emit(ops.MatMul(), x, w)
        y = y if bias is None else b.emit(ops.Add(), y, bias)
        return b.emit(ops.Relu(), y), y


@frozen
class TwoLayers(irfront.Composite):
    domain = "test.composite"

    def expand(self, b, x, w):
        return b.emit(Dense(), b.emit(Dense(), x, w), w)


@frozen
class Noise(irfront.Composite):
    domain = "test.composite"

    def expand(self, b, x):
        return b.emit(ops.RandomNormalLike(), x)


@frozen
class Rows(irfront.Composite):
    domain = "test.composite"

    def expand(self, b, x):
        return (Term(b, x).sizes([x.dims[0]]) * 2).value, b.emit(ops.Neg(), x)


W, BIAS, X = normal(3, 3), normal(3), normal(4, 3)


def graph_of(op, *weights, outputs=1):
    b = Builder()
    x = b.input("x", TensorType("float32", ["n", 3]))
    return b.finish(b.emit_many(op, x, *map(b.constant, weights), outputs=outputs, name="layer"))


def test_it_is_typed_run_and_costed_by_its_formula():
    graph = graph_of(Dense(groups=2), W, BIAS, outputs=2)
    assert [str(value.type) for value in graph.outputs] == ["f32[n, 3]"] * 2
    assert [(str(r), r.reason) for r in graph.requirements] == [("n % 2 == 0", 'Dense "layer"')]
    assert_same(run(graph, {"x": X}), [np.maximum(X @ W + BIAS, 0), X @ W + BIAS])
    cost = irfront.cost(graph)
    assert (cost.macs, cost.uncounted) == (9 * Dim("n"), ())


def test_it_is_kept_whole_or_lowered():
    graph = graph_of(TwoLayers(), W)
    assert op_types(irfront.lower(graph, [TwoLayers])) == ["TwoLayers"]
    assert op_types(irfront.lower(graph, [Dense])) == ["Dense", "Dense"]
    lowered = irfront.lower(graph, irfront.CORE)
    assert op_types(lowered) == ["MatMul", "Max"] * 2
    for each in (graph, lowered):
        assert_same(run(each, {"x": X}), [np.maximum(np.maximum(X @ W, 0) @ W, 0)])


def test_it_has_a_kernel_and_folds():
    big = normal(200, 3)
    assert_same(TwoLayers().compute(big, W), np.maximum(np.maximum(big @ W, 0) @ W, 0))
    b = Builder()
    folded = irfront.simplify(b.finish(b.emit(Dense(), b.constant(big), b.constant(W))))
    assert_same(folded.outputs[0].constant, np.maximum(big @ W, 0))


@pytest.mark.parametrize("outputs", [1, 2])
def test_sizes_pass_through_it(outputs):
    assert graph_of(Rows(), outputs=outputs).outputs[0].as_sizes() == (2 * Dim("n"),)


def test_a_random_formula_is_not_merged_and_draws_the_same_once_lowered():
    b = Builder()
    x = b.input("x", TensorType("float32", [4, 3]))
    graph = b.finish([b.emit(Noise(), x), b.emit(Noise(), x)])
    first, second = run(irfront.simplify(graph), {"x": X})
    assert not np.array_equal(first, second)
    assert_same(run(irfront.lower(graph, irfront.CORE), {"x": X}), [first, second])


def test_an_error_names_the_composite_and_its_inputs():
    with pytest.raises(irfront.ModelError, match=r'(?s)Dense "layer".*3 columns.*w is "const"'):
        graph_of(Dense(), normal(5, 3))
    with pytest.raises(irfront.ModelError, match="the input w is missing"):
        graph_of(Dense())


@frozen
class Flat(irfront.Composite):
    domain = "test.composite"

    def expand(self, b, x):
        rows, columns = x.dims
        shapes.require_divisible(rows, 2, "the rows do not form pairs")
        return b.emit(ops.Reshape(), x, shapes.emit_sizes(b, [rows // 2, 2 * columns]))


def test_a_formula_computes_with_sizes_that_are_expressions():
    b = Builder()
    x = b.input("x", TensorType("float32", ["n", "m"]))
    padded = b.emit(ops.Pad(), x, b.constant([0, 0, 2, 1], "int64"))
    graph = b.finish(b.emit(Flat(), padded, name="y"))
    assert graph["y"].shape == (Dim("n") // 2 + 1, 2 * Dim("m") + 2)
    assert [need.reason for need in graph.requirements] == ['Flat "flat"']
    expected = [np.pad(X, [(0, 2), (0, 1)]).reshape(3, 8)]
    assert_same(run(graph, {"x": X}), expected)
    assert_same(run(irfront.lower(graph, irfront.CORE), {"x": X}), expected)
    assert_same(run_ort(irfront.to_onnx(graph), {"x": X}), expected)


@pytest.mark.slow
def test_another_process_knows_that_a_formula_is_random():
    b = Builder()
    x = b.input("x", TensorType("float32", [3]))
    graph = b.finish(b.emit(ops.Sub(), b.emit(Noise(), x), b.emit(Noise(), x)))
    script = (
        "import irfront, pickle, sys\n"
        "assert len(irfront.simplify(pickle.load(sys.stdin.buffer)).nodes) == 3"
    )
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(graph), cwd=root, check=True)
