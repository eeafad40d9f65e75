import tracemalloc

import numpy as np
import pytest

import irfront
from irfront import ops, rule
from irfront.passes.rewriter.rules import formula
from tests.support import graph_of, model, normal, run


def load(text, **weights):
    return irfront.load(model(text, **weights))


def network():
    return load(
        """(float[n, 4] x) => (float[n, 4] y) {
            [first] a = MatMul(x, w)
            [gate] b = Sigmoid(a)
            [rectify] c = Relu(a)
            [join] d = Add(b, c)
            [last] y = Tanh(d)
        }""",
        w=normal(4, 4),
    )


@formula(ops.Sigmoid)
def steep_sigmoid(op, x):
    return 1 / (1 + (x * -1.01).exp())


@formula(ops.Sigmoid)
def true_sigmoid(op, x):
    return 1 / (1 + (-x).exp())


def test_a_correct_rule_passes_at_several_sizes_including_1():
    report = irfront.verify(network(), irfront.rewrite(network(), [true_sigmoid]))
    assert report
    assert {sizes["n"] for sizes in report.trials} >= {0, 1, 2, 5, 131}
    assert not report.notes


def test_a_wrong_rule_is_named_with_its_node_even_after_later_passes():
    before = network()
    after = irfront.lower(irfront.rewrite(before, [steep_sigmoid]), keep=irfront.CORE)
    report = irfront.verify(before, after)
    assert not report
    assert report.departure.value.name == "b"
    assert report.departure.origin.nodes == ("gate",)
    assert report.departure.origin.rules == ("steep_sigmoid",)
    assert 1e-4 < report.departure.error < 3e-3
    assert all(word in str(report) for word in ("steep_sigmoid", '"gate"', "largest error"))


def test_a_rule_that_only_drops_a_node_is_named():
    @rule(ops.Relu)
    def drop_relu(b, node):
        return node.inputs[0]

    departure = irfront.verify(network(), irfront.rewrite(network(), [drop_relu])).departure
    assert (departure.origin.nodes[0], departure.origin.rules) == ("rectify", ("drop_relu",))


def test_a_reused_name_is_no_mismatch_and_gets_no_blame():
    text = "(float[3] x) => (float[3] y) {{ {} u = Abs(t) v = Exp(u) y = {}(v) }}"
    before = load(text.format("t = Neg(x)", "Sin"))
    assert irfront.verify(before, load(text.format("t = Identity(x)", "Sin")))
    report = irfront.verify(before, load(text.format("t = Identity(x)", "Cos")))
    assert report.departure.value.name == "y"


@pytest.mark.parametrize("step", ["Round(s)", "Floor(s)", "Cast<to=7>(s)", "Less(s, x)"])
def test_rounding_before_a_step_is_not_amplified(step):
    text = f"(float[n] x) => (y) {{ t = Div(x, c) s = Mul(t, c) y = {step} }}"
    before = load(text, c=np.float32(41))
    after = load(text.replace("Mul(t, c)", "Identity(x)"), c=np.float32(41))
    feeds = {"x": np.arange(2000, dtype=np.float32) / 2}
    assert not np.array_equal(run(before, feeds)[0], run(after, feeds)[0])
    assert irfront.verify(before, after, feeds)


def test_a_wrong_step_is_caught_on_its_ties():
    @formula(ops.Round)
    def half_up(op, x):
        return (x + 0.5).floor()

    before = load("(float[n] x) => (y) { y = Round(x) }")
    assert irfront.verify(before, irfront.rewrite(before, [half_up])).departure.origin.rules == (
        "half_up",
    )


def test_an_error_before_a_step_is_not_hidden():
    text = "(float[n] x) => (y) {{ s = Mul(x, c) y = Floor(s) }}".format()
    assert not irfront.verify(load(text, c=np.float32(100)), load(text, c=np.float32(101)))


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("float", "y = Clip(x, zero, six)", "y = Relu(x)"),
        ("int64", "y = Greater(x, none)", "y = GreaterOrEqual(x, none)"),
        ("int64", "y = Gather(table, x)", "i = Abs(x) m = Min(i, last) y = Gather(table, m)"),
    ],
)
def test_generated_feeds_reach_the_edges(kind, right, wrong):
    weights = {
        "zero": np.float32(0),
        "six": np.float32(6),
        "none": 0,
        "last": 4,
        "table": normal(5),
    }
    graphs = (load(f"({kind}[n] x) => (y) {{ {body} }}", **weights) for body in (right, wrong))
    assert not irfront.verify(*graphs)


def test_a_mask_of_huge_numbers_does_not_widen_the_tolerance():
    mask = np.triu(np.full((8, 8), -1e9, np.float32))
    text = "(float[8, 8] x) => (y) {{ t = {}(x) y = Add(t, mask) }}"
    assert not irfront.verify(
        load(text.format("Sin"), mask=mask), load(text.format("Tanh"), mask=mask)
    )


def test_a_result_that_is_mere_rounding_noise_passes_with_a_note():
    text = "(float[64] x) => (y) {{ {} y = Sub(t, x) }}"
    before = load(text.format("s = Div(x, c) t = Mul(s, c)"), c=np.float32(41))
    report = irfront.verify(before, load(text.format("t = Identity(x)")))
    assert report
    assert "rounding alone" in report.notes[0]


def test_tolerances_follow_the_dtype_or_the_arguments():
    def scaled(dtype, name, factor):
        return load(f"({name}[9] x) => (y) {{ y = Mul(x, c) }}", c=np.array(factor, dtype))

    single = scaled(np.float32, "float", 1), scaled(np.float32, "float", 1 + 1e-6)
    assert irfront.verify(*single)
    assert not irfront.verify(*single, rtol=0, atol=0)
    assert not irfront.verify(scaled(float, "double", 1), scaled(float, "double", 1 + 1e-6))
    assert not irfront.verify(scaled(int, "int64", 2**58), scaled(int, "int64", 2**58 + 1))


def test_nan_on_one_side_is_a_mismatch():
    before = load("(float[9] x) => (y) { t = Abs(x) y = Sqrt(t) }")
    after = load("(float[9] x) => (y) { y = Sqrt(x) }")
    assert not irfront.verify(before, after)
    assert irfront.verify(after, before)  # where the first graph gives NaN, the second is free


def test_random_operators_draw_the_same_numbers_on_both_sides():
    before = load(
        """(float[n] x) => (y) {
            r = RandomNormal<shape=[1]>() p = Sigmoid(x) k = Bernoulli(p) y = Add(k, r)
        }"""
    )
    assert irfront.verify(before, irfront.lower(before, keep=irfront.CORE))


@pytest.mark.parametrize(
    ("body", "doubt"),
    [("y = Sub(x, x)", "constant"), ("z = Sub(x, x) y = Div(z, z)", "all NaN")],
)
def test_it_says_when_a_check_proves_little(body, doubt):
    graph = load(f"(float[n, 3] x) => (y, other) {{ {body} other = Neg(x) }}")
    report = irfront.verify(graph, graph)
    assert report
    assert doubt in report.notes[0]


def test_graphs_that_do_not_fit_together():
    before = load("(float[3] x) => (y) { y = Neg(x) }")
    assert "input" in str(irfront.verify(before, load("(float[3] z) => (y) { y = Neg(z) }")))
    assert "outputs" in str(irfront.verify(before, load("(float[3] x) => (y, x) { y = Neg(x) }")))
    assert "fails" in str(irfront.verify(before, load("(float[4] x) => (y) { y = Neg(x) }")))
    assert "f64" in str(irfront.verify(before, load("(float[3] x) => (y) { y = Cast<to=11>(x) }")))
    with pytest.raises(irfront.RunError, match=r"must be f32\[3\]"):
        irfront.verify(before, before, {"x": normal(4)})


def test_a_default_that_was_baked_in_is_caught():
    text = "(float[2] x, float[2] w) => (y) <float[2] w = {1, 2}> { y = Add(x, %s) }"
    assert not irfront.verify(load(text % "w"), load(text % "c", c=np.float32([1, 2])))


def test_feeds_meet_requirements_and_keep_indices_in_range():
    graph = load(
        """(int64[b, n] ids, int64[b, n] mask, float[p, q] u, float[r, s] v) => (y, z, m) {
            flat = Cast<to=6>(ids)
            y = Gather(table, flat)
            z = MatMul(u, v)
            m = Reshape(u, by_seven)
        }""",
        table=normal(5, 2),
        by_seven=np.array([0, -1, 7]),
    )
    feeds = irfront.sample_feeds(graph, dims={"n": 40})
    assert set(feeds["ids"].flat) == {0, 1, 2, 3, 4}
    assert feeds["mask"].shape[1] == 40
    assert feeds["mask"][0].all()
    assert (np.diff(feeds["mask"]) <= 0).all()
    assert feeds["u"].shape[1] == feeds["v"].shape[0]
    assert feeds["u"].shape[1] % 7 == 0


def test_intermediates_are_not_held():
    steps = " ".join(f"t{k + 1} = Sin(t{k})" for k in range(100))
    graph = load(f"(float[250000] t0) => (t100) {{ {steps} }}")
    tracemalloc.start()
    assert irfront.verify(graph, graph, {"t0": normal(250000)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15e6  # each of the 200 values takes 1e6 bytes


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("branch", ["Neg", "Abs"])
def test_a_flag_takes_both_values(branch, seed):
    before = load(
        """(float[8] x, bool flag) => (y) {
            y = If(flag) <
                then_branch = t() => (r) { r = Neg(x) }, else_branch = e() => (s) { s = Abs(x) }
            >
        }"""
    )
    after = load(f"(float[8] x, bool flag) => (y) {{ y = {branch}(x) }}")
    assert not irfront.verify(before, after, seed=seed)


def test_a_few_other_draws_are_a_mismatch():
    before = load("(float[4000] x) => (y) { p = Sigmoid(x) [draw] y = Bernoulli(p) }")
    text = "(float[4000] x) => (y) { u = Mul(x, k) q = Sigmoid(u) [draw] y = Bernoulli(q) }"
    assert irfront.verify(before, load(text, k=np.float32(1)))
    assert not irfront.verify(before, load(text, k=np.float32(1.02)))


def test_the_name_of_a_step_may_be_reused_for_a_sequence():
    before = load("(float[4] x) => (y) { s = Neg(x) r = Round(s) y = Neg(r) }")
    body = "r = SequenceConstruct(x) q = ConcatFromSequence<axis=0>(r) y = Round(q)"
    assert irfront.verify(before, load(f"(float[4] x) => (y) {{ {body} }}"))


@pytest.mark.parametrize("size", [-1, 2.5, "m"])
def test_sample_feeds_takes_only_sizes(size):
    with pytest.raises(irfront.Error, match='the size of "n" must be an integer'):
        irfront.sample_feeds(network(), dims={"n": size})


@pytest.mark.parametrize("shape", ["2", "n", "1, n", "2, 2"])
def test_a_mask_that_is_ignored_is_caught_even_in_one_row(shape):
    text = f"(float[{shape}] x, float[{shape}] mask) => (y) {{ y = %s }}"
    assert not irfront.verify(load(text % "Mul(x, mask)"), load(text % "Identity(x)"))


def test_outputs_in_another_order_are_traced_to_their_nodes():
    text = "(float[8] x) => (%s) { [negate] y = Neg(x) [sine] z = Sin(x) }"
    report = irfront.verify(load(text % "y, z"), load(text % "z, y"))
    assert report.departure.origin.nodes == ("sine",)


def test_feeds_that_no_memory_holds_are_refused():
    with pytest.raises(irfront.Error, match="past the limit"):
        irfront.sample_feeds(irfront.load(graph_of("y = Neg(x)", f"float[{2**62}] x")))


def test_an_overflow_inside_a_float16_graph_is_no_conversion_even_if_names_are_shared():
    def root_mean_square(inner):
        nodes = f"""a = Cast<to = {inner}>(x) b = Mul(a, a) c = ReduceMean(b) d = Sqrt(c)
            y = Cast<to = 10>(d)"""
        return irfront.load(graph_of(nodes, "float16[n, 16] x"))

    report = irfront.verify(root_mean_square(1), root_mean_square(10))
    assert not report and not report.inconclusive


def test_nodes_that_a_rule_inlines_are_blamed_on_it():
    part = irfront.load(graph_of("t = Abs(x) y = Identity(t)", "float[n] x"))

    @irfront.rule(ops.Relu)
    def from_a_file(b, node):
        return b.inline(part, *node.inputs)

    graph = irfront.load(graph_of("[act] y = Relu(x)", "float[n] x"))
    origin = irfront.verify(graph, irfront.rewrite(graph, from_a_file)).departure.origin
    assert origin.rules == ("from_a_file",) and "act" in origin.nodes
