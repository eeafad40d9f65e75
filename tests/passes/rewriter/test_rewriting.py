import numpy as np
import pytest

import irfront
from irfront import ops, rule
from irfront.passes.rewriter.rules import formula, only_if
from tests.support import assert_same, ints, model, normal, op_types, run


def load(text, **weights):
    return irfront.load(model(text, **weights))


@formula(ops.Relu)
def relu_as_max(op, x):
    return x.maximum(0)


@rule(ops.Identity)
def drop_identity(b, node):
    return node.inputs[0]


def test_a_replacement_takes_the_old_names_and_the_old_graph_stays():
    before = load("(float[n] x) => (y) { [act] t = Relu(x) y = Neg(t) }")
    listing = str(before)
    after = irfront.rewrite(before, [relu_as_max])
    assert str(before) == listing
    assert op_types(after) == ["Max", "Neg"]
    assert after["t"].producer.name == "act"
    assert after["t"].producer.origin == irfront.Origin(("act",), ("relu_as_max",))


def test_a_rule_that_emits_its_own_operator_ends():
    @formula(ops.Relu)
    def twice(op, x):
        return x.apply(op).apply(op)

    graph = load("(float[n] x) => (y) { y = Relu(x) }")
    assert op_types(irfront.rewrite(graph, [twice])) == ["Relu", "Relu"]
    assert op_types(irfront.rewrite(graph, [twice, relu_as_max])) == ["Max", "Max"]


def test_a_rule_that_gives_up_leaves_no_nodes_and_no_requirements():
    @rule(ops.Neg)
    def hesitant(b, node):
        b.emit(ops.MatMul(), node.inputs[0], b.constant(normal(3)))

    after = irfront.rewrite(load("(float[n] x) => (y) { y = Neg(x) }"), [hesitant])
    assert (op_types(after), after.requirements) == (["Neg"], ())


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda b, x: b.emit(ops.Cast(to=np.float64), x), r"from f32\[n, 2\] to f64\[n, 2\]"),
        (lambda b, x: b.emit(ops.Concat(axis=1), x, x), r"to f32\[n, 4\]"),
        (lambda b, x: b.emit(ops.Unsqueeze(), x, b.constant(ints(0))), r"to f32\[1, n, 2\]"),
        (lambda b, x: b.emit(ops.Not(), x), "Not .* cannot take"),
        (lambda b, x: 3, "not a Value"),
    ],
)
def test_a_rule_that_changes_the_type_fails_at_once_by_name(replace, message):
    @rule(ops.Relu)
    def careless(b, node):
        return replace(b, node.inputs[0])

    graph = load("(float[n, 2] x) => (y) { [act] y = Relu(x) }")
    with pytest.raises(irfront.RuleError, match=f'careless cannot replace Relu "act".*{message}'):
        irfront.rewrite(graph, [careless])


def test_outputs_keep_their_names_when_their_nodes_go():
    before = load(
        """(float[2] x) => (a, b, c, k) {
            t = Neg(x) a = Identity(t) b = Identity(t) c = Identity(x) k = Identity(w)
        }""",
        w=normal(2),
    )
    after = irfront.rewrite(before, [drop_identity])
    assert [value.name for value in after.outputs] == ["a", "b", "c", "k"]
    assert op_types(after) == ["Neg", "Identity", "Identity"]
    assert irfront.verify(before, after)


def test_requirements_outlive_the_nodes_that_made_them():
    before = load("(float[n] x) => (y) { dead = MatMul(x, w) y = Relu(x) }", w=normal(3))
    after = irfront.rewrite(before, [relu_as_max])
    assert op_types(after) == ["Max"]
    assert [str(requirement) for requirement in after.requirements] == ["n == 3"]


def test_a_size_that_depends_on_data_keeps_its_symbol():
    before = load("(float[n] x) => (y) { t = Relu(x) i = NonZero(t) y = Neg(i) }")
    assert irfront.rewrite(before, [relu_as_max])["y"].type == before["y"].type


def test_subgraphs_are_rewritten():
    before = load(
        """(bool c, float[2] x) => (y) {
            y = If(c) <then_branch = a () => (r) { r = Relu(x) },
                       else_branch = b () => (r) { r = Neg(x) }>
        }"""
    )
    after = irfront.rewrite(before, [relu_as_max])
    assert sorted(node.op.op_type for node in after.walk()) == ["If", "Max", "Neg"]
    assert_same(run(after, {"c": True, "x": [-1, 2]}), [np.float32([0, 2])])


def test_a_fused_node_comes_from_all_that_it_replaces():
    @rule(ops.Mul)
    def swish(b, node):
        return b.emit(ops.Swish(), node.inputs[1].producer.inputs[0])

    graph = load("(float[n] x) => (y) { [a] t = Neg(x) [b] s = Sigmoid(t) [c] y = Mul(t, s) }")
    assert irfront.rewrite(graph, [swish])["y"].producer.origin.nodes == ("c", "b")


def test_misuse_is_explained():
    graph = load("(float[n] x) => (y) { y = Relu(x) }")
    with pytest.raises(irfront.Error, match="decorate it"):
        irfront.rewrite(graph, [lambda b, node: None])
    with pytest.raises(irfront.Error, match="op classes"):
        rule("Relu")
    with pytest.raises(irfront.Error, match="needs a Graph"):
        irfront.rewrite("model.onnx", [])


def test_a_rule_sees_the_users_of_a_value():
    text = """(float[2] x) => (float[2] y, float[2] z) {
        r = Relu(x) same = Identity(r) y = Neg(r) e = Exp(same) z = Abs(e) }"""
    seen = {}

    @irfront.rule(ops.Identity)
    def drop(b, node):
        return node.inputs[0]

    @irfront.rule(ops.Exp)
    def look(b, node):
        for value in (*node.inputs, *node.outputs):
            seen[value.name] = sorted(user.op.op_type for user in b.users(value))

    irfront.rewrite(irfront.load(model(text)), [drop, look])
    assert seen == {"r": ["Exp", "Neg"], "e": ["Abs"]}


def test_a_rule_is_not_offered_the_nodes_that_fail_its_quick_test():
    picky = only_if(lambda node: node.name == "second")(relu_as_max)
    wrapped = rule(ops.Relu)(lambda b, node: picky(b, node))
    graph = load("(float[n] x) => (y) { [first] t = Relu(x) [second] y = Relu(t) }")
    for each in (picky, wrapped):
        assert op_types(irfront.rewrite(graph, each)) == ["Relu", "Max"]
