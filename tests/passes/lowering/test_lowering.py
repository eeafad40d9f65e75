import pickle

import numpy as np
import pytest

import irfront
from irfront import ops
from irfront.passes.rewriter.rules import formula
from tests.support import graph_of, model, normal, op_types


def load(text, **weights):
    return irfront.load(model(text, **weights))


def lowered(graph, keep, rules=()):
    result = irfront.lower(graph, keep, rules)
    report = irfront.verify(graph, result)
    assert report, str(report)
    return result


def test_core_is_small():
    assert len(irfront.CORE) <= 64


def test_the_route_depends_on_what_is_kept():
    graph = load("(float[n] x, float[n] z) => (y) { y = Sub(x, z) }")
    assert op_types(lowered(graph, ["Sub", "Add", "Neg"])) == ["Sub"]
    assert op_types(lowered(graph, [ops.Add, ops.Neg])) == ["Neg", "Add"]
    assert op_types(lowered(graph, {"Add", "Mul"})) == ["Mul", "Add"]


def test_rules_that_lead_in_a_circle_end_in_an_error_with_the_partly_lowered_graph():
    graph = load("(float[n] x) => (y) { [a] t = Sub(x, x) [b] u = Sub(t, x) [c] y = Relu(u) }")
    with pytest.raises(irfront.LoweringError) as caught:
        irfront.lower(graph, keep=["Max"])
    assert 'Sub "a" and 1 more: its rules need' in str(caught.value)
    assert [node.name for node in caught.value.remaining] == ["a", "b"]
    assert op_types(caught.value.graph) == ["Sub", "Sub", "Max"]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_the_reason_says_what_to_pin():
    graph = load("(float[n, 3, height, width] x) => (y) { y = GlobalAveragePool(x) }")
    with pytest.raises(irfront.LoweringError, match="pin height and width"):
        irfront.lower(graph, keep=["AveragePool"])


def test_an_operator_kept_under_a_condition():
    graph = load("(float[n, 2, 9] x) => (y) { y = Conv(x, w) }", w=normal(3, 2, 3))
    two_dimensional = (ops.Conv, lambda node: len(node.inputs[0].shape) == 4)
    result = lowered(graph, [two_dimensional, "Reshape"])
    assert [len(n.inputs[0].shape) for n in result.nodes if isinstance(n.op, ops.Conv)] == [4]
    with pytest.raises(irfront.LoweringError, match="does not meet the condition"):
        irfront.lower(graph, keep=[two_dimensional])


def test_own_rules_come_first_but_leave_kept_operators_alone():
    @formula(ops.Relu)
    def by_magnitude(op, x):
        return (x + abs(x)) * 0.5

    graph = load("(float[n] x) => (y) { y = Relu(x) }")
    assert op_types(lowered(graph, irfront.CORE, [by_magnitude])) == ["Abs", "Add", "Mul"]
    assert op_types(lowered(graph, ["Max"], [by_magnitude])) == ["Max"]
    assert op_types(lowered(graph, [*irfront.CORE, "Relu"], [by_magnitude])) == ["Relu"]


def test_only_other_nodes_are_folded():
    graph = load("(float[2] x) => (y) { s = Sin(w) t = Add(s, w) y = Add(x, t) }", w=normal(2))
    assert op_types(lowered(graph, ["Add"])) == ["Add", "Add"]


def test_a_huge_constant_is_not_allocated():
    graph = load("() => (y) { y = ConstantOfShape(size) }", size=np.array([2**20, 2**20]))
    assert op_types(irfront.lower(graph, keep=irfront.CORE)) == ["Expand"]


def test_an_output_that_repeats_an_input_needs_no_identity():
    graph = load("(float[n, 2] x) => (y) { y = Identity(x) }")
    assert op_types(lowered(graph, ["Reshape"])) == ["Reshape"]


def test_the_result_is_the_same_every_time():
    text = "(float[n, 4] x) => (y) { t = Gelu(x) y = Softmax(t) }"
    assert str(irfront.lower(load(text), irfront.CORE)) == str(
        irfront.lower(load(text), set(irfront.CORE))
    )


def test_a_mistyped_operator_suggests_the_nearest():
    with pytest.raises(irfront.Error, match='did you mean "MatMul"'):
        irfront.lower(load("(float[n] x) => (y) { y = Relu(x) }"), keep=["Matmul"])


def test_a_rule_is_not_blamed_for_a_node_that_folding_shows_to_be_invalid():
    nodes = "t = ReduceL1(many) y = NegativeLogLikelihoodLoss(x, t, w)"
    graph = irfront.load(graph_of(nodes, "float[1, 3] x, float[3] w", many=np.full(300, 1)))
    with (
        pytest.warns(irfront.ModelWarning, match="fails whenever it runs"),
        pytest.raises(irfront.LoweringError, match="target 300 is out of range"),
    ):
        irfront.lower(graph, keep=irfront.CORE)
