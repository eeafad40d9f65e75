"""Conditions in `keep`, and the reasons that `lower` gives when they fail."""

import pytest

import irfront
from irfront import ops, shapes
from tests.support import ints, model, normal, op_types


def load(text, **weights):
    return irfront.load(model(text, **weights))


def reasons(graph, keep):
    with pytest.raises(irfront.LoweringError) as caught:
        irfront.lower(graph, keep)
    return list(caught.value.remaining.values())


def is_matrix(node):
    return len(node.inputs[0].dims) == 2


def test_the_reason_names_the_condition():
    graph = load("(float[n] x) => (y) { y = Sin(x) }")
    assert reasons(graph, [(ops.Sin, is_matrix)]) == ["it does not meet the condition is_matrix"]


def test_the_reason_tells_why_a_kept_operator_is_no_route():
    def refuse(node):
        raise irfront.NotApplicable("the unit is busy")

    (reason,) = reasons(load("(float[n] x) => (y) { y = Neg(x) }"), [(ops.Mul, refuse)])
    assert reason == "its rules need Sub; a rule gives Mul, but the unit is busy"


def test_the_reason_names_what_is_missing_at_the_end_of_a_route():
    graph = load("(float[n, 3] x, int64[n] t) => (y) { y = SoftmaxCrossEntropyLoss(x, t) }")
    expected = "its rules need GatherElements"
    assert reasons(graph, irfront.CORE - {ops.GatherElements}) == [expected]


def test_the_reason_of_a_condition_on_every_operator():
    def has_no_division(node):
        if node.op.op_type in ("Div", "Softsign", "Reciprocal", "Pow"):
            raise irfront.NotApplicable(f"this target has no {node.op.op_type}")
        return True

    (reason,) = reasons(
        load("(float[n] x) => (y) { y = Softsign(x) }"), {irfront.Op: has_no_division}
    )
    assert reason.startswith("this target has no Softsign; ")
    assert "a rule gives Div, but this target has no Div" in reason


@pytest.mark.parametrize("keep", [[], ["Add", "Reshape"], [("Mul", is_matrix)]])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = LayerNormalization(x, w, w)",
        "s = Softmax(x) d = Sub(s, x) t = Tan(d) u = Mul(t, t) y = Gelu(u)",
        "y = If(c) <then_branch = a () => (r) { r = Elu(x) }, else_branch = b () => (x) {}>",
    ],
)
def test_the_error_names_operators_that_are_enough(nodes, keep):
    graph = load(f"(float[n, 2, 4] x, bool c) => (y) {{ {nodes} }}", w=normal(4))
    with pytest.raises(irfront.LoweringError) as caught:
        irfront.lower(graph, keep)
    enough = caught.value.enough
    assert str(caught.value).endswith(", ".join(enough))
    assert set(enough) <= {cls.__name__ for cls in irfront.CORE}
    irfront.lower(graph, [*keep, *enough])
    if len(graph.nodes) == 1 and not keep:
        for name in enough:
            assert reasons(graph, set(enough) - {name})


def test_a_condition_may_ask_for_a_rank_that_is_unknown():
    graph = load("(float[m, n] x) => (y) { t = Squeeze(x) y = Sin(t) }")
    assert reasons(graph, ["Squeeze", (ops.Sin, is_matrix)]) == ['the rank of "t" is unknown']


def test_a_condition_knows_the_requirements():
    def is_filled(node):
        return shapes.is_at_most(1, node.inputs[0].dims[2]) is True

    graph = load("(float[1, 1, n] x) => (t, y) { t = MaxPool<kernel_shape = [1]>(x) y = Sin(x) }")
    keep = ["MaxPool", (ops.Sin, is_filled)]
    assert op_types(irfront.lower(graph, keep)) == ["MaxPool", "Sin"]
    assert irfront.partition(graph, keep).supported == (True,)
    assert reasons(load("(float[1, 1, n] x) => (y) { y = Sin(x) }"), keep)


def test_the_base_class_stands_for_every_operator():
    graph = load("(float[m, n] x) => (y, z) { s = Shape(x) y = Neg(s) z = Neg(x) }")
    keep = ["Mul", (irfront.Op, lambda node: node.outputs[0].as_sizes() is not None)]
    assert op_types(irfront.lower(graph, keep)) == ["Shape", "Neg", "Mul"]


@pytest.mark.parametrize("name", ["ReduceSum", "ReduceMax", "ReduceL2"])
@pytest.mark.parametrize("operands", ["x, axes", "x"])
def test_a_target_whose_reductions_keep_the_rank(name, operands):
    text = f"(float[n, 3, 4] x) => (y) {{ y = {name}<keepdims = 0>({operands}) }}"
    graph = load(text, axes=ints(-1, 0))
    lowered = irfront.lower(graph, [(name, lambda node: node.op.keepdims), "Squeeze"])
    assert op_types(lowered) == [name, "Squeeze"]
    assert irfront.verify(graph, lowered)


@pytest.mark.parametrize(("left", "right"), [("3", (2, 3, 4)), ("n, 2, 3", (3,)), ("3", (3,))])
def test_a_target_that_multiplies_no_vectors(left, right):
    graph = load(f"(float[{left}] x) => (y) {{ y = MatMul(x, w) }}", w=normal(*right))
    matrices = (ops.MatMul, lambda node: all(len(value.dims) > 1 for value in node.inputs))
    assert irfront.verify(graph, irfront.lower(graph, [matrices, "Squeeze", "Unsqueeze"]))


@pytest.mark.parametrize("entry", [("Cos", "Sin"), (ops.Sin, ops.Cos), ("Sin", "Cos", "Add")])
def test_a_tuple_of_operators_is_no_condition(entry):
    with pytest.raises(irfront.Error, match="an operator and a condition"):
        irfront.lower(load("(float[n] x) => (y) { y = Sin(x) }"), [entry])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Gelu", "Add"], [ops.Gelu, ops.Add, ops.Gelu]),
        (["com.microsoft.Gelu", "BiasGelu"], [ops.microsoft.Gelu, ops.microsoft.BiasGelu]),
        (["Gelu", "com.microsoft.BiasGelu"], [ops.Gelu, ops.microsoft.BiasGelu]),
    ],
)
def test_a_standard_name_does_not_keep_a_built_in_namesake(names, expected):
    text = "(float[3] x) => (y) { t = com.microsoft.Gelu(x) y = com.microsoft.BiasGelu(t, x) }"
    graph = load(text, opset={"": 17, "com.microsoft": 1})
    assert [type(node.op) for node in irfront.lower(graph, names).nodes] == expected
