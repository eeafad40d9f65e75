import numpy as np
import pytest

import irfront
from irfront.verification.trials import trials_for
from tests.support import ints, model, normal, run_ort

BRANCHES = """y = If(c) <
    then_branch = t() => (r) {{ {} }}, else_branch = e() => (q) {{ [other] q = Neg(x) }}
>"""


def load(text, **weights):
    return irfront.load(model(text, **weights))


def test_dims_fix_sizes_and_given_feeds_are_the_only_ones_run():
    graph = load("(float[n, s] x) => (y) { y = Neg(x) }")
    trials = irfront.verify(graph, graph, dims={"s": 7}).trials
    assert {sizes["s"] for sizes in trials} == {7}
    assert {sizes["n"] for sizes in trials} >= {0, 1, 2, 8, 131}
    assert irfront.verify(graph, graph, {"x": normal(2, 3)}).trials == ({"n": 2, "s": 3},)
    with pytest.raises(irfront.Error, match='no symbol named "t"'):
        irfront.verify(graph, graph, dims={"t": 7})


def test_feeds_that_are_left_out_are_generated_to_fit_the_others():
    graph = load("(float[n, s] x, float[s] k) => (y) { y = Mul(x, k) }")
    k = normal(5)
    for trial in trials_for([graph], {"k": k}):
        assert trial.feeds["x"].shape[1] == 5
        np.testing.assert_array_equal(trial.feeds["k"], k)


def test_the_same_seed_gives_the_same_trials():
    graph = load("(float[n] x) => (y) { y = Neg(x) }")
    draw = lambda seed: [t.feeds["x"].tobytes() for t in trials_for([graph], seed=seed)]  # noqa: E731
    assert draw(1) == draw(1) != draw(2)


def test_sizes_reach_the_limit_of_a_table():
    text = """(float[s] x) => (y) {
        n = Size(x) i = Range(zero, n, one) p = Gather(table, i) y = Add(x, p)
    }"""
    graph = load(text, zero=0, one=1, table=normal(300))
    assert max(sizes["s"] for sizes in irfront.verify(graph, graph).trials) == 300


@pytest.mark.parametrize("kept", ["x", "t"])
def test_each_of_two_sizes_that_broadcast_is_tried_at_1(kept):
    inputs = "(float[n] x, float[m] t) => (y)"
    other = "t" if kept == "x" else "x"
    before = load(f"{inputs} {{ s = Shape({other}) z = ConstantOfShape(s) y = Add({kept}, z) }}")
    assert not irfront.verify(before, load(f"{inputs} {{ y = Identity({kept}) }}"))


def windowed(window, limit):
    text = f"""(float[b, s, 8] x) => (y) {{
        shape = Shape(x) n = Gather(shape, one) keys = Range(zero, n, one)
        queries = Unsqueeze(keys, axis) distance = Sub(queries, keys)
        past = GreaterOrEqual(distance, zero) {limit}
        k = Transpose<perm=[0, 2, 1]>(x) scores = MatMul(x, k)
        masked = Where(seen, scores, low) p = Softmax(masked) y = MatMul(p, x)
    }}"""
    return load(text, zero=0, one=1, axis=ints(1), window=window, low=np.float32(-np.inf))


WINDOW, NO_WINDOW = "near = Less(distance, window) seen = And(past, near)", "seen = Identity(past)"


def test_sizes_go_past_a_window_that_only_one_graph_has():
    report = irfront.verify(windowed(1024, WINDOW), windowed(1024, NO_WINDOW))
    assert not report and report.trials[-1]["s"] > 1024


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("window", [32768, 2**20])
@pytest.mark.parametrize("wrong", [NO_WINDOW, WINDOW.replace("Less", "LessOrEqual")])
def test_a_window_that_costs_too_much_is_checked_in_small(window, wrong):
    report = irfront.verify(windowed(window, WINDOW), windowed(window, wrong))
    assert report.inconclusive and f"{window:,}" in report.problems[0]


IN_FLOATS = "f = Cast<to = 1>(distance) w = Cast<to = 1>(window) near = Less(f, w)"
IN_CHUNKS = "q = Div(queries, window) c = Div(keys, window) near = Equal(q, c)"
CLIPPED = "d = Min(distance, window) near = Equal(d, distance)"


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("near", [IN_FLOATS, IN_CHUNKS, CLIPPED])
def test_a_large_limit_in_another_form_is_noticed(near):
    before = windowed(32768, f"{near} seen = And(past, near)")
    assert irfront.verify(before, windowed(32768, NO_WINDOW)).inconclusive
    assert irfront.verify(before, irfront.simplify(before))


ATTEND = "t = Transpose<perm=[0, 2, 1]>(k) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, k)"


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("start, end", [(-32768, 2**63 - 1), (0, 32768)])
def test_a_limit_that_its_site_can_afford_is_a_mismatch(start, end):
    bounds = {"start": ints(start), "end": ints(end), "axis": ints(1)}
    before, after = (
        load(f"(float[b, n, 8] x) => (y) {{ k = {keys} {ATTEND} }}", **bounds)
        for keys in ("Slice(x, start, end, axis)", "Identity(x)")
    )
    report = irfront.verify(before, after)
    assert not report and not report.inconclusive
    assert report.reproducer.feeds["x"].shape[1] > 32768


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("keys", [
    'k = Pad<mode = "reflect">(x, pads)',
    "size = Shape(x) r = Resize(table, , , size) k = Add(x, r)",
])  # fmt: skip
def test_the_indices_of_a_lowering_are_no_limits(keys):
    weights = {"pads": ints(0, 40000, 0, 0, 0, 0), "table": normal(1, 40000, 8)}
    graph = load(f"(float[1, n, 8] x) => (y) {{ {keys} {ATTEND} }}", **weights)
    report = irfront.verify(graph, irfront.lower(graph, keep=irfront.CORE - {irfront.ops.Pad}))
    assert report, report


@pytest.mark.slow
def test_a_large_window_may_be_written_otherwise_or_be_out_of_reach():
    before = windowed(32768, WINDOW)
    assert irfront.verify(before, windowed(32767, WINDOW.replace("Less", "LessOrEqual")))
    assert irfront.verify(before, windowed(32768, f"{IN_FLOATS} seen = And(past, near)"))
    assert irfront.verify(before, irfront.fuse(irfront.simplify(before)))
    assert irfront.verify(before, windowed(32768, NO_WINDOW), dims={"s": 40})


@pytest.mark.slow
def test_the_window_of_an_attention_node_is_checked_in_small():
    def attention(window):
        b, type_ = irfront.Builder(), irfront.TensorType("float32", ["b", 2, "s", 8])
        op = irfront.ops.Attention(is_causal=True, left_window_size=window)
        return b.finish(b.emit(op, *(b.input(name, type_) for name in "qkv"), name="y"))

    assert irfront.verify(attention(32768), irfront.lower(attention(32768), keep=irfront.CORE))
    report = irfront.verify(attention(32768), attention(16384))
    assert report.inconclusive and max(sizes["s"] for sizes in report.trials) < 16384


def test_a_window_that_the_users_feeds_do_not_reach_is_a_note():
    report = irfront.verify(
        windowed(1024, WINDOW), windowed(1024, NO_WINDOW), {"x": normal(1, 9, 8)}
    )
    assert "limit 1,024, and no run had b, s beyond it" in report.notes[-1]


@pytest.mark.parametrize(("name", "step"), [("position_ids", "Tanh"), ("t", "Sin")])
def test_positions_reach_the_thousands_in_ordinary_trials(name, step):
    text = f"(int64[n] {name}) => (y) {{ f = Cast<to=1>({name}) a = Mul(f, c) y = {step}(a) }}"
    trials = trials_for([load(text, c=np.float32(0.01))])
    assert max(t.feeds[name].max(initial=0) for t in trials if not t.is_extreme) > 16_000


def test_nodes_that_no_trial_ran_are_reported():
    condition = "s = Sin(k) c = Equal(s, half) " + BRANCHES.format("[rare] r = Abs(x)")
    graph = load(f"(float[n] x, float k) => (y) {{ {condition} }}", half=np.float32(0.4321))
    report = irfront.verify(graph, irfront.simplify(graph))
    assert report
    assert [node.name for node in report.unchecked] == ["rare"]
    assert "1 node is unchecked" in report.summary
    assert 'no trial ran Abs "rare"' in str(report)


@pytest.mark.parametrize("default", ["", "<int64 sr = {16000}>"])
def test_a_requirement_inside_a_branch_is_met(default):
    arms = """y = If(c) <
        then_branch = t() => (r) { r = Conv<strides=[64]>(x, long) },
        else_branch = e() => (q) { q = Conv<strides=[32]>(x, short) }
    >"""
    text = f"(float[n, 1, t] x, int64 sr) => (y) {default} {{ c = Equal(sr, rate) {arms} }}"
    proto = model(text, rate=16000, long=normal(2, 1, 700), short=normal(2, 1, 96))
    graph = irfront.load(proto)
    assert run_ort(proto, irfront.sample_feeds(graph))[0].size
    report = irfront.verify(graph, graph)
    assert report
    assert not report.unchecked


def test_a_branch_that_decides_the_rank_is_taken():
    text = """(float[n, k, 1, w] x) => (y) {
        s = Shape(x) d = Gather(s, one) c = Equal(d, one)
        r = If(c) <then_branch = t() => (a) { a = Squeeze(x, one) },
                   else_branch = e() => (b) { [kept] b = Identity(x) }>
        y = Conv<kernel_shape=[2]>(r, kernel)
    }"""
    graph = load(text, one=ints(1), kernel=normal(2, 1, 2))
    assert irfront.sample_feeds(graph)["x"].shape[1] == 1
    report = irfront.verify(graph, graph)
    assert max(sizes["w"] for sizes in report.trials) > 128
    assert [node.name for node in report.unchecked] == ["kept"]


@pytest.mark.parametrize("name", ["attention_mask", "valid"])
def test_the_mask_of_a_decoder_covers_the_past_and_the_new_tokens(name):
    text = f"""(float[b, total] {name}, float[b, seq] x, float[b, past] cache) => (y) {{
        keys = Concat<axis=1>(cache, x)
        shape = Shape(keys) n = Gather(shape, one) r = Range(zero, n, one) i = Add(r, zero)
        m = Gather<axis=1>({name}, i)
        y = Mul(keys, m)
    }}"""
    graph = load(text, zero=0, one=1)
    trials = irfront.verify(graph, graph).trials
    assert len(trials) > 20
    assert all(sizes["total"] == sizes["past"] + sizes["seq"] for sizes in trials)


@pytest.mark.parametrize("seed", range(5))
def test_a_speed_is_near_1_and_durations_do_not_explode(seed):
    text = """(float[n] x, float[1] speed) => (y) {
        e = Exp(x) d = Div(e, speed) c = Ceil(d) t = ReduceSum<keepdims=0>(c) n = Cast<to=7>(t)
        r = Range(zero, n, one) f = Cast<to=1>(r) column = Unsqueeze(f, axis) y = Add(column, f)
    }"""
    graph = load(text, zero=0, one=1, axis=ints(1))
    assert 0.5 < irfront.sample_feeds(graph, seed=seed)["speed"][0] < 2
    assert irfront.verify(graph, irfront.simplify(graph), seed=seed)


def test_a_loop_with_a_fed_trip_count_stays_short():
    text = """(float[4] x, int64 k) => (y) {
        trips = Mul(k, k)
        y = Loop(trips, yes, x) <body = b(int64 i, bool c, float[4] v) => (d, u) {
            d = Identity(c) u = Cos(v)
        }>
    }"""
    graph = load(text, yes=True)
    assert irfront.verify(graph, graph)


@pytest.mark.slow
@pytest.mark.parametrize("join", ["Concat<axis=1>", "Sum"])
def test_hundreds_of_unnamed_batch_sizes_come_out_equal(join):
    names = [f"x{k}" for k in range(250)]
    inputs = ", ".join(f"float[?, 1] {name}" for name in names)
    feeds = irfront.sample_feeds(load(f"({inputs}) => (y) {{ y = {join}({', '.join(names)}) }}"))
    assert {feed.shape for feed in feeds.values()} == {(2, 1)}


@pytest.mark.parametrize("search", [irfront.sample_feeds, lambda g: irfront.verify(g, g)])
def test_where_no_feeds_are_found_the_error_names_the_input(search):
    graph = load(
        "(float[101] x, int64[2] parts, float k) => (y, z, n) { y, z = Split(x, parts) n = Neg(k) }"
    )
    with pytest.raises(
        irfront.RunError, match=r'(?s)no feeds for "parts", "x" that.*--shape.*--feed'
    ):
        search(graph)


def test_dims_may_name_the_symbols_of_the_second_graph():
    general, fixed, renamed = (
        load(f"(float[{size}] x) => (y) {{ y = Neg(x) }}") for size in ("n", 3, "m")
    )
    assert irfront.verify(fixed, general, dims={"n": 3})
    trials = irfront.verify(renamed, general, dims={"n": np.int64(5)}).trials
    assert {sizes["m"] for sizes in trials} == {5}
    assert len(irfront.compare(fixed, general, dims={"n": 3})) > 0
    for check in (irfront.verify, irfront.compare):
        with pytest.raises(irfront.Error, match='"n" cannot be 4: the first graph has 3 there'):
            check(fixed, general, dims={"n": 4})
        with pytest.raises(irfront.Error, match='"n" cannot be 4: the first graph has 2 there'):
            check(renamed, general, dims={"m": 2, "n": 4})
