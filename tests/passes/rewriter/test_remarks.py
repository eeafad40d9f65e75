import numpy as np
import pytest

import irfront
from irfront import ops
from irfront.passes.rewriter import rewriting
from tests.support import graph_of, normal, op_types


def load(nodes, inputs="float[2, 4] x", **weights):
    return irfront.load(graph_of(nodes, inputs, **weights))


def logged(function, *args, **kwargs):
    """The rules that applied, and the reason of each that declined."""
    with irfront.remarks() as log:
        function(*args, **kwargs)
    declined = {(r.node.op.op_type, r.rule): r.reason for r in log if not r.applied}
    return [r.rule for r in log if r.applied], declined


@irfront.formula(ops.Relu)
def relu_as_max(op, x):
    if x.dtype != np.float32:
        raise irfront.NotApplicable("only float32")
    return x.apply(ops.Max(), x.constant(0))


def test_what_applied_and_why_not():
    graph = load("[a] r = Relu(x) c = Cast<to=11>(r) [b] y = Relu(c)")
    with irfront.remarks() as outer, irfront.remarks() as log:
        irfront.rewrite(graph, relu_as_max)
    irfront.rewrite(graph, relu_as_max)
    found = [(r.node.name, r.rule, r.applied, r.reason) for r in log]
    assert found == [("a", "relu_as_max", True, ""), ("b", "relu_as_max", False, "only float32")]
    assert list(outer) == list(log)
    assert str(log).split("\n") == [
        "Remarks: 1 applied, 1 declined",
        "Applied",
        "  relu_as_max 1",
        "Declined",
        '  relu_as_max on Relu "b": only float32',
    ]
    assert "only float32" in log._repr_html_()


def test_nothing_is_made_when_nobody_listens(monkeypatch):
    monkeypatch.setattr(rewriting, "Remark", None)
    assert op_types(irfront.simplify(load("a = Relu(x) b = Relu(x) y = Add(a, b)"))) == [
        "Relu",
        "Add",
    ]


@pytest.mark.parametrize("is_undone_by_the_rule", [False, True])
def test_work_that_was_undone_is_not_recorded(is_undone_by_the_rule):
    @irfront.rule(ops.Abs)
    def detour(b, node):
        start = b.checkpoint()
        b.emit(ops.Relu(), node.inputs[0])
        if is_undone_by_the_rule:
            b.rollback(start)
            return node.inputs[0]
        return None

    applied, _ = logged(irfront.rewrite, load("y = Abs(x)"), [detour, relu_as_max])
    assert applied == ["detour"] * is_undone_by_the_rule


def test_lower_records_the_route_that_it_took():
    graph, keep = load("y = Softsign(x)"), ["Max", "Add", "Mul", "Div"]
    applied, _ = logged(irfront.lower, graph, keep)
    assert set(applied) == {r for n in irfront.lower(graph, keep).nodes for r in n.origin.rules}
    with irfront.remarks() as log, pytest.raises(irfront.LoweringError):
        irfront.lower(graph, keep[:-1])
    assert log
    assert not any(remark.applied for remark in log)


def test_subgraphs_are_recorded_once():
    branch = "g () => (float[2, 4] {0}) {{ {0} = Relu(x) }}".format
    nodes = f"y = If(c) <then_branch = {branch('u')}, else_branch = {branch('v')}>"
    graph = load(nodes, "float[2, 4] x, bool c")
    assert logged(irfront.rewrite, graph, relu_as_max) == (["relu_as_max"] * 2, {})


@pytest.mark.parametrize(
    ("softmax", "reason"),
    [
        ("p = Softmax<axis=1>(s)", "the Softmax is over axis 1, not over the keys"),
        ("a = Relu(s) p = Softmax(a)", "the scores come from Relu, not from MatMul"),
        ("a = Softmax(s) p = Sqrt(a)", "the weights come from Sqrt, not from Softmax"),
    ],
)
def test_why_attention_was_not_fused(softmax, reason):
    graph = load(f"s = MatMul(x, x) {softmax} y = MatMul(p, x)", "float[2, 4, 4] x")
    assert logged(irfront.fuse, graph) == ([], {("MatMul", "fuse_attention"): reason})


def test_only_a_formula_that_stays_is_a_near_miss():
    nodes = "d = Div(x, root) e = Erf(d) s = Add(e, one) p = Mul(x, s) y = Mul(p, half)"
    numbers = {"one": np.float32(1), "half": np.float32(0.5)}
    assert logged(irfront.fuse, load(nodes, root=np.float32(2**0.5), **numbers)) == (
        ["fuse_gelu"],
        {},
    )
    _, declined = logged(irfront.fuse, load(nodes, root=np.float32(1.5), **numbers))
    assert '"root" is 1.5, not 1.41' in declined["Mul", "fuse_gelu"]


def test_why_a_layer_stayed_in_float():
    nodes = """q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) h = Hardmax(d)
        r = QuantizeLinear(h, s) e = DequantizeLinear(r, s) y = Add(e, d)"""
    _, declined = logged(irfront.to_integer, load(nodes, s=np.float32(0.1)))
    assert declined["Hardmax", "to_integer_codes"] == "Hardmax has no integer form"
    assert declined["Add", "to_integer_codes"] == "its result is needed in float"


def test_why_a_pool_kept_its_layout():
    graph = load("y, i = MaxPool<kernel_shape=[2]>(x)", "float[1, 2, 4] x")
    _, declined = logged(irfront.channels_last, graph)
    assert "first of its outputs" in declined["MaxPool", "move_channels_last"]


def test_simplify_skips_each_rule_that_it_shows():
    nodes = """k = Neg(w) c = Conv(x, k) n = BatchNormalization(c, v, v, v, v) i = Identity(n)
        t = Transpose<perm=[0, 2, 1]>(i) a = Relu(t) b = Relu(t) s = Add(a, b)
        u = Transpose<perm=[0, 2, 1]>(s) h = Shape(u) y = ConstantOfShape(h) """
    graph = load(
        nodes.replace("y = C", "z = C") + "y = Add(u, z)",
        "float[n, 2, 5] x",
        w=normal(2, 2, 1),
        v=np.ones(2, np.float32),
    )
    applied, _ = logged(irfront.simplify, graph)
    assert {"fold_constants", "merge_duplicates", "sink_transposes"} <= set(applied)
    for name in set(applied):
        assert name not in logged(irfront.simplify, graph, skip=[name])[0]
    assert op_types(irfront.simplify(graph, skip=applied)) == op_types(graph)
    assert graph.find("BatchNormalization")
    assert irfront.simplify(graph, skip="batch_norm_into_conv").find("BatchNormalization")
    with pytest.raises(irfront.UnknownNameError, match=r'"fold".*fold_constants'):
        irfront.simplify(graph, skip=["fold"])
