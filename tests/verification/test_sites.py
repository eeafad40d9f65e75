import re

import numpy as np
import pytest
from attrs import frozen

import irfront
from irfront import ops
from irfront.verification import lockstep
from tests.support import model, normal, run, run_ort

NUMBERS = {"zero": 0, "one": 1, "half": 0.5, "three": 3, "far": 20480, "key": 1234}


def load(inputs, nodes, outputs="y", **weights):
    numbers = {name: np.float32(number) for name, number in NUMBERS.items()}
    return irfront.load(model(f"({inputs}) => ({outputs}) {{ {nodes} }}", **numbers, **weights))


def versions(inputs, nodes, old, new, **weights):
    return [load(inputs, nodes.replace("SITE", each), **weights) for each in (old, new)]


RARE_BRANCH = """s = ReduceSum<keepdims = 0>(x) d = Sub(s, key) a = Abs(d) c = Less(a, half)
    y = If(c) <then_branch = t() => (p) { SITE }, else_branch = e() => (r) { r = Neg(x) }>"""


def test_a_threshold_deep_in_a_network_is_reached():
    nodes = "a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) SITE y = Where(d, c, zero)"
    changed = "d = Greater(c, half)", "d = GreaterOrEqual(c, half)"
    report = irfront.verify(*versions("float[n, 8] x", nodes, *changed, w=normal(8, 8)))
    assert not report and not report.inconclusive and report.feeds is None
    assert report.departure.value.name == "d"
    case = report.reproducer
    old, new = (run_ort(irfront.to_onnx(each), case.feeds)[0] for each in (case.graph, case.after))
    assert not np.array_equal(old, new)


@pytest.mark.slow
def test_a_wrong_branch_that_no_feed_takes_has_a_seeded_reproducer():
    secret = normal(4) + 7
    changed = "q = Mul(x, w) p = Sin(q)", "q = Mul(x, w) p = Cos(q)"
    report = irfront.verify(*versions("float[4] x", RARE_BRANCH, *changed, w=secret))
    assert not report and not report.inconclusive
    case = report.reproducer
    assert case.private == ()
    held = [value.constant for graph in (case.graph, case.after) for value in graph.constants]
    assert not any(np.isin(secret, each).any() for each in held)
    assert not np.allclose(run(case.graph, case.feeds), run(case.after, case.feeds))


@pytest.mark.slow
def test_the_feeds_of_a_site_do_not_reveal_the_range_of_a_weight(unaimed):
    secret, nodes = normal(3000) + 7, f"v = Neg(w) {RARE_BRANCH}"
    graphs = versions("float[3000] x", nodes, "p = Add(x, v)", "p = Sub(x, v)", w=secret)
    case = irfront.verify(*graphs).reproducer
    assert case.private == ()
    assert not np.isin([-secret.min(), -secret.max()], case.feeds["v"]).any()


@pytest.mark.parametrize("feeds", [None, {"x": normal(4)}])
def test_a_right_branch_that_no_feed_takes_is_checked_alone(feeds):
    graphs = versions("float[4] x", RARE_BRANCH, "p = Add(x, x)", "p = Sum(x, x)")
    report = irfront.verify(*graphs, feeds)
    assert report and report.sites and not report.unchecked


def test_a_removed_branch_that_nothing_ran_is_inconclusive():
    before = load("float[4] x", RARE_BRANCH.replace("SITE", "p = Sin(x)"))
    report = irfront.verify(before, load("float[4] x", "y = Neg(x)"), {"x": normal(4)})
    assert report.inconclusive
    assert "Sin" in report.problems[0]


def test_a_converted_branch_that_may_overflow_is_inconclusive():
    before = load("float[4] x", RARE_BRANCH.replace("SITE", "q = Mul(x, key) p = Div(q, key)"))
    report = irfront.verify(before, irfront.convert_types(before, {"float32": "float16"}))
    assert report.inconclusive
    assert "Mul" in [node.op.op_type for node in report.unchecked]


def test_a_converted_branch_that_only_overflows_on_huge_operands_passes():
    before = load("float[4] x", RARE_BRANCH.replace("SITE", "p = Mul(x, w)"), w=np.float32(50))
    assert irfront.verify(before, irfront.convert_types(before, {"float32": "float16"}))


@pytest.mark.parametrize("wrong", ["u2", "v2"])
def test_like_sites_that_no_trial_ran_do_not_vouch_for_each_others_weights(wrong):
    u, v = normal(2, 4, 600)
    weights = {"u": u, "v": v, "u2": u / 2, "v2": v / 2}
    old = "i = Mul(x, u) j = Mul(i, half) k = Sin(j) l = Mul(k, v) m = Mul(l, half) p = Cos(m)"
    new = "j = Mul(x, u2) k = Sin(j) m = Mul(k, v2) p = Cos(m)"
    before, right = versions("float[4, 600] x", RARE_BRANCH, old, new, **weights)
    weights[wrong] = -weights[wrong] + 1
    broken = load("float[4, 600] x", RARE_BRANCH.replace("SITE", new), **weights)
    feeds = {"x": normal(4, 600)}
    assert irfront.verify(before, right, feeds) and not irfront.verify(before, broken, feeds)


CHAIN = " ".join(f"t{k + 1} = Mul(t{k}, t{k})" for k in range(6))


@pytest.mark.parametrize(
    ("nodes", "old", "new"),
    [
        ("a = Floor(x) b = Mul(a, three) SITE y = Sin(c)", "c = Floor(b)", "c = Identity(b)"),
        (f"t0 = Sigmoid(x) {CHAIN} SITE y = Sin(c)", "c = Clip(t6, zero, one)", "c = Abs(t6)"),
        ("a = Tanh(x) SITE d = Transpose(c) y = Softmax(d)", "c = Add(a, one)", "c = Identity(a)"),
        (f"a = Sin(x) SITE t0 = Cos(c) {CHAIN} y = Neg(t6)", "c = Neg(a)", "c = Identity(a)"),
        ("a = Sin(x) e = Exp(x) b = Add(a, e) SITE y = Mul(c, b)", "c = Min(a, b)", "c = Min(a)"),
    ],
    ids=[
        "whole numbers",
        "a distant bound",
        "a later Softmax",
        "a reused name",
        "related operands",
    ],
)
def test_a_rewrite_that_is_right_in_its_context_passes(nodes, old, new):
    assert irfront.verify(*versions("float[n, 6] x", nodes, old, new))


def test_a_site_gets_no_operand_that_contradicts_a_size_that_it_computes():
    nodes = f"""c = Greater(x, zero) n = NonZero(c) i = Transpose(n) t0 = GatherND(x, i)
        {CHAIN} u = Sin(t6) SITE y = Cos(p)"""
    sliced = """e = Identity(c) m = NonZero(e) j = Transpose(m) count = Shape<end = 1>(j)
        v = Slice(u, start, count) p = ScatterND(x, j, v)"""
    graph = load("float[n] x", nodes.replace("SITE", sliced), start=np.array([0]))
    assert irfront.verify(graph, irfront.simplify(graph))


@pytest.mark.slow
def test_every_form_of_site_is_checked_before_a_second_of_any():
    rows = " ".join(f"a{k} = Add(x, w{k}) b{k} = Sin(a{k}) SITE{k}" for k in range(1, 80))
    weights = {f"w{k}": normal(k, 1) for k in range(1, 80)}
    ends = ", ".join(f"c{k}" for k in range(1, 80))

    def graph(twice, last):
        nodes = re.sub(r"SITE(\d+)", rf"c\1 = {twice}(b\1, b\1)", rows)
        tail = f"t = Sinh(x) u = {last}(t, half) y = Not(u)"
        return load("float[4] x", f"{nodes} {tail}", f"{ends}, y", **weights)

    report = irfront.verify(graph("Add", "Greater"), graph("Sum", "Greater"))
    assert report and report.sites + report.skipped_sites == 79 and report.sites > 50
    assert not irfront.verify(graph("Add", "Greater"), graph("Sum", "GreaterOrEqual"))


def test_a_rewrite_may_rely_on_how_sizes_are_related():
    nodes = "a = Concat<axis = 0>(x, x) b = Sin(a) SITE y = Cos(c)"
    in_pairs = "p = Reshape(b, pairs) c = Reshape(p, flat)"
    shapes = {"pairs": np.array([2, -1]), "flat": np.array([-1])}
    report = irfront.verify(*versions("float[n] x", nodes, "c = Identity(b)", in_pairs, **shapes))
    assert report and report.sites


@pytest.mark.slow
def test_a_site_with_large_fixed_tensors_is_checked_at_small_sizes():
    changed = "y = Greater(a, half)", "y = GreaterOrEqual(a, half)"
    graphs = versions("float[4, 500, 500] x", "a = Sinh(x) SITE", *changed)
    (feed,) = irfront.verify(*graphs).reproducer.feeds.values()
    assert feed.size < 1000


def test_unchanged_nodes_run_once_and_inner_values_are_not_compared(monkeypatch):
    calls = []

    @frozen
    class Counted(irfront.Op):
        def infer(self, x):
            return x.type

        def compute(self, x):
            calls.append(1)
            return x + 1

    def graph(last):
        b = irfront.Builder()
        x = b.emit(Counted(), b.input("x", irfront.TensorType("float32", [5])), name="a")
        return b.finish(b.emit(ops.Sin(), b.emit(last, x, x, name="b"), name="y"))

    monkeypatch.setattr(lockstep, "compare", None)
    assert irfront.verify(graph(ops.Add()), graph(ops.Sum()), {"x": normal(5)})
    assert len(calls) == 1


def test_a_default_that_was_changed_is_no_unchanged_input():
    text = "(float[2] x, float[2] w) => (y) <float[2] w = {1, %d}> { y = Add(x, w) }"
    before, after = (irfront.load(model(text % number)) for number in (2, 3))
    assert not irfront.verify(before, after, {"x": normal(2)})


def with_offset(inputs, nodes, offset, **weights):
    """A graph that adds `offset` to `x`, and the same in float16."""
    text = f"moved = Add(x, offset) {nodes}"
    return (
        load(inputs, text, offset=np.float32(offset), **weights),
        load(inputs.replace("float", "float16", 1), text, offset=np.float16(offset), **weights),
    )


@pytest.mark.parametrize(
    ("offset", "x", "is_tie"), [(20480, [1, 3, 7, 5], False), (1, [1, 7, 7.001, 5], True)]
)
def test_other_picks_are_a_mismatch_unless_they_are_tied(offset, x, is_tie):
    before, after = with_offset("float[4] x", "y = ArgMax(moved)", offset)
    assert run(before, {"x": np.float32(x)})[0] != run(after, {"x": np.float16(x)})[0]
    report = irfront.verify(before, after, {"x": np.float32(x)})
    assert bool(report) == is_tie and not report.inconclusive


def test_boxes_that_an_offset_blurs_are_a_mismatch():
    inputs = "float[1, 3, 4] x, float[1, 1, 3] scores"
    nodes = "boxes = Cast<to = 1>(moved) y = NonMaxSuppression(boxes, scores, most, half)"
    graphs = with_offset(inputs, nodes, 20480, most=np.array([3]))
    boxes = np.float32([[[0, 0, 9, 9], [7, 7, 16, 16], [100, 300, 130, 330]]])
    report = irfront.verify(*graphs, {"x": boxes, "scores": np.float32([[[0.9, 0.8, 0.7]]])})
    assert not report and not report.inconclusive


@pytest.mark.parametrize(
    "names", [{"a": "r", "r": "a"}, {"a": "b", "b": "a"}, {"r": "y", "y": "r"}]
)
def test_swapped_names_are_no_mismatch(names):
    graph = load("float[n] a, float[n] b", "r = Relu(a) y = Sub(r, b)")
    assert irfront.verify(graph, irfront.rename(graph, names))


def test_inputs_in_another_order_still_match_by_name():
    before = load("float[3] a, float[3] b", "y = Sub(a, b)")
    assert irfront.verify(before, load("float[3] b, float[3] a", "y = Sub(a, b)"))
    assert not irfront.verify(before, load("float[3] a, float[3] b", "y = Sub(b, a)"))


def test_a_report_says_which_feeds_it_used_and_lists_only_runs_that_count():
    graph = load("float[n] x", "y = Log(x)")
    report = irfront.verify(graph, graph, [{"x": np.float32([1, 2])}, {"x": -np.ones(7, "f4")}])
    assert (report.trials, report.feed_kinds) == (({"n": 2},), ("given",))
    assert "on your feeds" in str(report)
    report = irfront.verify(*versions("float[n] x", "SITE", "y = Min(x, key)", "y = Identity(x)"))
    assert "on extreme generated feeds" in str(report)


def test_a_growing_sequence_is_not_looked_through_in_every_iteration(monkeypatch):
    nodes = """empty = SequenceEmpty()
        rows = Loop(count, "", empty) <body = b(int64 i, bool c, seq(float[2]) old) => (d, new) {
            d = Identity(c) row = Gather(x, i) new = SequenceInsert(old, row)
        }>
        y = ConcatFromSequence<axis = 0>(rows)"""
    graph, looks = load("float[n, 2] x, int64 count", nodes), []
    bindings = irfront.interpreter.bindings.Bindings
    match = bindings._match_tensor
    monkeypatch.setattr(bindings, "_match_tensor", lambda *args: looks.append(match(*args)))
    monkeypatch.setattr(lockstep, "compare", None)
    assert irfront.verify(graph, graph, {"x": normal(100, 2), "count": np.array(100)})
    assert len(looks) < 1000
