import numpy as np
import pytest

import irfront
from tests.support import graph_of, model, normal

FLOAT32, FLOAT16, BFLOAT16 = 1, 10, 16
NARROW = pytest.mark.parametrize("narrow", [FLOAT16, BFLOAT16], ids=["float16", "bfloat16"])


def computed_in(code, nodes, inputs="float[n, 16] x", **weights):
    """A graph that is float32 outside. `nodes` lead from `h` to `r`, under names of their own."""
    casts = " ".join(f"{name} = Cast<to = {code}>({name}_wide)" for name in weights)
    text = f"h = Cast<to = {code}>(x) {casts} {nodes} y = Cast<to = 1>(r)"
    text = text.replace("t ", f"t{code} ").replace("(t", f"(t{code}")
    wide = {f"{name}_wide": np.float32(each) for name, each in weights.items()}
    return irfront.load(graph_of(text, inputs, **wide))


def verify(narrow, nodes, feeds=None, **more):
    return irfront.verify(*(computed_in(t, nodes, **more) for t in (FLOAT32, narrow)), feeds)


@NARROW
def test_a_graph_that_is_narrow_only_inside_needs_no_rtol(narrow):
    nodes, w = "t = MatMul(h, w) r = Tanh(t)", normal(16, 16) / 4
    report = verify(narrow, nodes, w=w)
    assert report and "coarser type" in report.notes[0], str(report)
    assert not irfront.verify(computed_in(FLOAT32, nodes, w=w), computed_in(narrow, nodes, w=2 * w))


@pytest.mark.parametrize(("narrow", "offset"), [(FLOAT16, 300), (BFLOAT16, 200)])
def test_rounding_noise_is_no_excuse(narrow, offset):
    report = verify(narrow, "t = Add(h, c) r = Sub(t, c)", c=offset)
    assert not report and not report.inconclusive
    assert "of its signal" in report.problems[0]
    assert verify(narrow, "t = Add(h, c) r = Sub(t, c)", c=4)


def test_a_few_wrong_elements_are_a_mismatch():
    x = np.ones((500, 16), np.float32)
    x[0, 0] = 3001
    assert not verify(FLOAT16, "r = Cos(h)", {"x": x})


def test_resynchronizing_hides_nothing():
    x = np.float32(normal(50, 16) + 1500)
    report = verify(FLOAT16, "t = Floor(h) r = Sin(t)", {"x": x})
    assert not report and not report.inconclusive


@NARROW
def test_positions_in_a_narrow_type_are_caught_without_feeds(narrow):
    nodes = "t = Mul(h, rates) r = Cos(t)"
    report = verify(narrow, nodes, inputs="int64[n, 1] x", rates=[1, 0.1, 0.01, 0.001])
    assert not report and report.feeds["x"].max() > 2000


def test_one_number_that_comes_out_near_0_is_no_false_alarm():
    graphs = [computed_in(t, "r = ReduceSum(h)", "float[16] x") for t in (FLOAT32, FLOAT16)]
    assert all(irfront.verify(*graphs, seed=seed) for seed in range(5))


@pytest.mark.parametrize("inputs", ["float[1] x", "float[64] x"])
@pytest.mark.parametrize("seed", range(3))
def test_one_number_is_judged_by_its_usual_size(inputs, seed):
    def report(offset):
        nodes = "m = ReduceMean(h) t = Add(m, c) r = Sub(t, c)"
        graphs = [computed_in(t, nodes, inputs, c=offset) for t in (FLOAT32, FLOAT16)]
        return irfront.verify(*graphs, seed=seed)

    assert "of its signal" in report(1000).problems[0]
    assert report(1)


def test_a_looser_tolerance_of_the_users_holds():
    graphs = [computed_in(t, "t = Add(h, c) r = Sub(t, c)", c=300) for t in (FLOAT32, FLOAT16)]
    assert irfront.verify(*graphs, {"x": normal(9, 16)}, atol=0.3)


def test_a_bucket_of_a_position_is_no_tie():
    def buckets(code):
        text = f"""d = Cast<to = {code}>(x) f = Cast<to = {code}>(factor) l = Log(d) s = Mul(l, f)
            y = Cast<to = 7>(s)"""
        return irfront.load(graph_of(text, "int64[n] x", factor=np.float32(34.7)))

    wide, feeds = buckets(FLOAT32), {"x": np.arange(80, 800)}
    report = irfront.verify(wide, buckets(FLOAT16), feeds)
    assert not report and not report.inconclusive
    assert irfront.verify(wide, irfront.convert_types(wide, {"float32": "float16"}), feeds)


def test_buckets_of_large_integers_are_tried_without_feeds():
    def buckets(code):
        text = f"""a = Abs(x) d = Cast<to = {code}>(a) f = Cast<to = {code}>(factor) s = Mul(d, f)
            y = Cast<to = 7>(s)"""
        return irfront.load(graph_of(text, "int64[n] x", factor=np.float32(0.25)))

    report = irfront.verify(buckets(FLOAT32), buckets(FLOAT16))
    assert not report and report.feeds["x"].max() > 2048


def test_a_mask_must_leave_room_for_the_scores():
    def attention(code, lowest):
        text = f"""s = Cast<to = {code}>(x) z = Cast<to = {code}>(zero) l = Cast<to = {code}>(low)
            p = Where(mask, z, l) m = Add(s, p) w = Softmax(m) y = Cast<to = 1>(w)"""
        constants = {"zero": np.float32(0), "low": np.float32(lowest)}
        return irfront.load(graph_of(text, "float[n, 64] x, bool[n, 64] mask", **constants))

    wide = attention(FLOAT32, -3e38)
    report = irfront.verify(wide, attention(FLOAT16, -65504))
    assert not report and not report.feeds["mask"][-1].any()
    assert irfront.verify(wide, irfront.convert_types(wide, {"float32": "float16"}))


@pytest.mark.parametrize(
    ("narrow", "low", "kind"),
    [
        (FLOAT16, -1e4, "Add"),
        (FLOAT16, 1e4, "Sub"),
        (BFLOAT16, -1e4, "Add"),
        (BFLOAT16, -1e6, "Add"),
    ],
)
def test_a_mask_must_not_blur_the_scores_of_a_wholly_masked_row(narrow, low, kind):
    def attention(code):
        text = f"""s = Cast<to = {code}>(x) z = Cast<to = {code}>(zero) l = Cast<to = {code}>(low)
            p = Where(mask, z, l) m = {kind}(s, p) w = Softmax(m) y = Cast<to = 1>(w)"""
        constants = {"zero": np.float32(0), "low": np.float32(low)}
        return irfront.load(graph_of(text, "float[n, 64] x, bool[n, 64] mask", **constants))

    wide = attention(FLOAT32)
    report = irfront.verify(wide, attention(narrow))
    assert not report and not report.feeds["mask"][-1].any()
    target = "float16" if narrow == FLOAT16 else "bfloat16"
    assert irfront.verify(wide, irfront.convert_types(wide, {"float32": target}))


@pytest.mark.slow
def test_a_loop_is_run_until_a_narrow_sum_stalls():
    def total(code):
        text = f"""h = Cast<to = {code}>(x) z = Sub(h, h)
            r = Loop(n, go, z) <body = b (i, c, s) => (d, t) {{ d = Identity(c) t = Add(s, h) }}>
            y = Cast<to = 1>(r)"""
        return irfront.load(graph_of(text, "float[1] x, int64 n", go=np.array(True)))

    wide = total(FLOAT32)
    report = irfront.verify(wide, total(FLOAT16))
    assert not report and report.feeds["n"] > 2048
    assert irfront.verify(wide, irfront.convert_types(wide, {"float32": "float16"}))


def test_widening_may_remove_an_overflow():
    narrow = irfront.load(
        graph_of("h = Cast<to = 10>(x) e = Exp(h) y = Cast<to = 1>(e)", "float[n] x")
    )
    wide = irfront.convert_types(narrow, {"float16": "float32"})
    assert (report := irfront.verify(narrow, wide)), str(report)
    wrong = irfront.load(graph_of("h = Identity(x) e = Cosh(h) y = Identity(e)", "float[n] x"))
    assert not irfront.verify(narrow, wrong)


@pytest.mark.slow
def test_an_overflow_that_widening_removes_excuses_no_other_output():
    def graph(result):
        text = f"(float16[8] x) => (y, z) {{ z = Mul(x, gain) y = {result} }}"
        return irfront.load(model(text, gain=np.float16(3000), top=np.float16(100)))

    def widened(result):
        return irfront.convert_types(graph(result), {"float16": "float32"})

    assert irfront.verify(graph("Relu(x)"), widened("Relu(x)"))
    assert not irfront.verify(graph("Identity(x)"), widened("Min(x, top)"))
