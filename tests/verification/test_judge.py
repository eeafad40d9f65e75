from pathlib import Path

import numpy as np
import pytest

import irfront
from irfront.verification.judge import Judge, Outcome
from irfront.verification.run import Trial
from irfront.verification.tolerance import typical_magnitude
from tests.support import graph_of, model, normal, run, run_ort

PAIRS = sorted((Path(__file__).parent / "pairs").glob("*/*"))
DTYPES = {"float": np.float32, "float16": np.float16}


def load(text, **weights):
    return irfront.load(model(text, **weights))


@pytest.mark.parametrize("folder", PAIRS, ids=lambda folder: folder.name)
def test_pairs_and_the_feeds_that_show_their_difference(folder):
    before, after = (irfront.load(folder / f"{side}.onnxtxt") for side in ("before", "after"))
    report = irfront.verify(before, after)
    assert bool(report) == (folder.parent.name == "same")
    if report:
        assert report.feeds is None
    else:
        (a,), (b,) = (run_ort(irfront.to_onnx(each), report.feeds) for each in (before, after))
        assert not np.array_equal(a, b)
        assert irfront.verify(before, after, report.feeds).problems == report.problems


@pytest.mark.parametrize("fill", [-1e4, -1e9, -3.4e38])
@pytest.mark.parametrize("kept", [1, 0])
def test_a_mask_over_nearly_all_of_an_output_does_not_hide_the_rest(fill, kept):
    def masked(error):
        weights = {"scale": np.float32(kept), "bias": np.float32(np.where(np.eye(99), error, fill))}
        nodes = "t = Tanh(x) s = Mul(t, scale) y = Add(s, bias)"
        return irfront.load(graph_of(nodes, "float[99, 99] x", **weights))

    assert not irfront.verify(masked(0), masked(0.01))


@pytest.mark.parametrize("wrong", [np.inf, np.nan])
def test_an_infinite_mask_is_no_overflow(wrong):
    def masked(fill):
        weights = {"kept": np.arange(16) > 1, "fill": np.float32(fill)}
        return irfront.load(graph_of("y = Where(kept, x, fill)", "float[n, 16] x", **weights))

    report = irfront.verify(masked(-np.inf), masked(wrong))
    assert not report and not report.inconclusive


def test_graphs_that_differ_whenever_they_overflow_on_ordinary_feeds_do_not_pass():
    def hashed(factor):
        return irfront.load(graph_of("y = Mul(x, k)", "int64[n] x", k=np.int64(factor)))

    assert irfront.verify(hashed(3**39), hashed(3**39))
    assert not irfront.verify(hashed(3**39), hashed(3**39 + 2))


def test_zeros_beside_large_and_nearly_equal_numbers_keep_some_tolerance():
    assert typical_magnitude(np.float32([2896, 0, 2897, 0])) == 1


def test_the_typical_magnitude_ignores_both_tiny_elements_and_masks():
    x = normal(4000) * 10
    (gelu,) = run(load("(float[n] x) => (y) { y = Gelu(x) }"), {"x": x})
    assert 6 < typical_magnitude(gelu) < 9
    assert 9 < typical_magnitude(np.where(np.arange(4000) % 4, np.float32(-1e9), x)) < 11


def test_results_are_judged_without_a_second_graph():
    proto = model(
        "(float[8, 64] x) => (y) { t = MatMul(x, w) y = Softmax(t) }", w=normal(64, 64) * 20
    )
    feeds = {"x": normal(8, 64) + 50}
    judge, (theirs,) = Judge(irfront.load(proto), Trial(feeds)), run_ort(proto, feeds)
    assert not judge([theirs]).problems
    assert judge([theirs * 0]).outcomes == (Outcome.WRONG,)
    assert "f32[8, 63]" in judge([theirs[:, 1:]]).problems[0]


@pytest.mark.parametrize("feeds", [None, {"x": normal(64)}])
@pytest.mark.parametrize("wrong", ["Sub(x, x)", "Neg(x)", "Add(x, x)"])
def test_noise_as_large_as_the_signal_excuses_nothing(wrong, feeds):
    before = load("(float[64] x) => (y) { t = Add(x, c) y = Sub(t, c) }", c=np.float32(3e6))
    assert not irfront.verify(before, load(f"(float[64] x) => (y) {{ y = {wrong} }}"), feeds)


def test_a_result_that_rounding_decides_is_inconclusive():
    text = "(float[64] x) => (y) {{ {} u = Mul(t, big) y = Sin(u) }}"
    before = load(text.format("s = Div(x, c) t = Mul(s, c)"), c=np.float32(41), big=np.float32(1e9))
    after = load(text.format("t = Mul(x, c)"), c=np.float32(1 + 2e-7), big=np.float32(1e9))
    report = irfront.verify(before, after, {"x": normal(64)})
    assert (bool(report), report.inconclusive, report.feeds) == (False, True, None)


@pytest.mark.parametrize("feeds", [None, {"x": normal(2, 3)}, {"x": normal(0, 3)}])
def test_nothing_but_nan_is_inconclusive(feeds):
    graph = load("(float[n, 3] x) => (y) { z = Sub(x, x) y = Div(z, z) }")
    report = irfront.verify(graph, graph, feeds)
    assert not report
    assert report.inconclusive
    assert "inconclusive" in report.summary


def test_a_scatter_that_adds_has_rounding_noise():
    text = """(float[3] u) => (y) {{
        v = Gather(u, {}) y = ScatterElements<reduction = "add">(x, i, v) }}"""
    numbers = {"x": np.float32([0]), "i": np.zeros(3, int)}
    orders = {"exact": np.array([0, 2, 1]), "noisy": np.arange(3)}
    before, after = (load(text.format(name), **numbers, **orders) for name in orders)
    feeds = {"u": np.float32([1e4, 1.2339, -1e4])}
    assert not np.allclose(irfront.run(before, feeds), irfront.run(after, feeds), 1e-4, 0)
    assert irfront.verify(before, after, feeds)


def test_the_second_graph_is_free_on_feeds_that_the_first_refuses():
    before = load("(int64[n] a, int64[n] b) => (y) { y = Div(a, b) }")
    guarded = "z = Equal(b, zero) d = Where(z, one, b) y = Div(a, d)"
    after = load(f"(int64[n] a, int64[n] b) => (y) {{ {guarded} }}", zero=0, one=1)
    assert irfront.verify(before, after)


def test_a_difference_that_needs_infinite_inputs_is_a_note_unless_the_user_feeds_them():
    before = load("(float[4] x) => (y) { y = Tanh(x) }")
    text = "(float[4] x) => (y) {{ z = Sub(x, x) t = {}(x) y = Add(t, z) }}"
    report = irfront.verify(before, load(text.format("Tanh")))
    assert report
    assert report.notes == ("the graphs differ where an input is NaN or infinite",)
    assert not irfront.verify(before, load(text.format("Sin")))
    assert not irfront.verify(before, load(text.format("Tanh")), {"x": np.float32([1, np.inf] * 2)})


@pytest.mark.parametrize("others", [{}, {"k": normal(2)}], ids=["partial", "complete"])
@pytest.mark.parametrize(("test", "number"), [("IsNaN", np.nan), ("IsInf", -np.inf)])
def test_a_dropped_guard_shows_on_the_users_feeds(test, number, others):
    text = "(float[2] x, float[2] k) => (y) {{ {} }}"
    before = load(text.format(f"bad = {test}(x) y = Where(bad, k, x)"))
    feeds = {"x": np.float32([1, number]), **others}
    assert irfront.verify(before, before, feeds)
    assert irfront.verify(before, load(text.format("y = Identity(x)")), feeds).departure


@pytest.mark.parametrize(("source", "code", "error"), [("float", 11, 1e-3), ("float16", 1, 0.1)])
def test_a_wider_type_does_not_make_earlier_arithmetic_more_exact(source, code, error):
    def scaled(steps, factor):
        nodes = f"{steps} w = Cast<to = {code}>(t) y = Add(w, w)"
        numbers = np.array([factor, 3], DTYPES[source])
        return irfront.load(graph_of(nodes, f"{source}[64] x", a=numbers[0], b=numbers[1]))

    before, feeds = scaled("t = Div(x, b)", 1), {"x": normal(64).astype(DTYPES[source])}
    report = irfront.verify(before, scaled("t = Mul(x, a)", 1 / 3), feeds)
    assert report and report.error and not report.notes
    assert not irfront.verify(before, scaled("t = Mul(x, a)", (1 + error) / 3), feeds)


def test_a_cast_alone_loses_no_digits():
    before = irfront.load(graph_of("w = Cast<to = 11>(x) y = Exp(w)", "float[64] x"))
    after = irfront.load(graph_of("e = Exp(x) y = Cast<to = 11>(e)", "float[64] x"))
    assert not irfront.verify(before, after)


def test_scores_that_outweigh_their_mask_prove_nothing():
    def masked(fill):
        nodes = "s = Mul(q, k) m = Where(keep, s, fill) y = Softmax(m)"
        inputs = "float[8, 4] q, float[8, 4] k, bool[8, 4] keep"
        return irfront.load(graph_of(nodes, inputs, fill=np.float32(fill)))

    assert irfront.verify(masked(-1e9), masked(-1e30))
    assert not irfront.verify(masked(-1e9), masked(-100))


def test_a_quantizer_may_make_anything_of_nan():
    nodes = """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) m = ReduceMean(d, axes)
        r = QuantizeLinear(m, s, z) y = DequantizeLinear(r, s, z)"""
    weights = {"s": np.float32(0.03), "z": np.int8(-16), "axes": np.array([1])}
    graph = irfront.load(graph_of(nodes, "float[1, n, 4] x", **weights))
    assert irfront.verify(graph, irfront.to_integer(graph), quantization_steps=1)


@pytest.mark.parametrize("names", ["s", "other"])
@pytest.mark.parametrize(
    "text",
    [
        "BODY y = Identity(r)",
        "y = If(on) <then_branch = t() => (r) { BODY }, else_branch = e() => (q) { q = Neg(x) }>",
        """y = Loop(two, on) <body = b(int64 i, bool go) => (more, r) {
            more = Identity(go) BODY }>""",
        "y = Scan(x) <num_scan_inputs = 1, body = b(float item) => (r) { ITEM }>",
    ],
    ids=["top", "If", "Loop", "Scan"],
)
def test_steps_are_handled_in_subgraphs_and_under_other_names(text, names):
    def graph(body):
        filled = text.replace("BODY", body).replace("ITEM", body.replace("(x", "(item"))
        return load(f"(float[n] x, bool on) => (y) {{ {filled} }}", c=np.float32(41), two=2)

    before = graph("d = Div(x, c) s = Mul(d, c) r = Floor(s)")
    after = graph(f"{names} = Identity(x) r = Floor({names})")
    feeds = {"x": np.arange(200, dtype=np.float32), "on": np.array(True)}
    assert not np.array_equal(run(before, feeds)[0], run(after, feeds)[0])
    report = irfront.verify(before, after, feeds)
    assert report
    assert not report.notes
    feeds["x"] += 0.25
    assert not irfront.verify(before, graph(f"{names} = Identity(x) r = Ceil({names})"), feeds)


def quantized(offset, gain=40):
    """Two quantised layers, of which the first is `offset` steps off."""
    text = """(float[n, 16] x) => (y) {
        shifted = Add(x, offset)
        [first] q = QuantizeLinear(shifted, s, z) d = DequantizeLinear(q, s, z)
        t = Mul(d, gain)
        [second] r = QuantizeLinear(t, s, z) y = DequantizeLinear(r, s, z)
    }"""
    text = text.replace("shifted", f"shifted_{offset * 10:.0f}")
    scale = np.float32(0.125)
    return load(
        text, offset=np.float32(offset * scale), gain=np.float32(gain), s=scale, z=np.int8(0)
    )


def test_quantization_steps_go_on_from_equal_values():
    assert not irfront.verify(quantized(0), quantized(0.7))
    report = irfront.verify(quantized(0), quantized(0.7), quantization_steps=1)
    assert (bool(report), report.error) == (True, 1)
    assert irfront.verify(quantized(0), quantized(1.7), quantization_steps=2)


@pytest.mark.parametrize("gain", [40, 0.1])
def test_a_layer_that_is_two_steps_off_is_named_even_if_the_next_shrinks_its_error(gain):
    report = irfront.verify(quantized(0, gain), quantized(1.7, gain), quantization_steps=1)
    assert report.departure.node.name == "first"


@pytest.mark.parametrize("steps", [-1, 0.5, "1"])
def test_quantization_steps_are_a_count(steps):
    with pytest.raises(irfront.Error, match="quantization_steps must be"):
        irfront.verify(quantized(0), quantized(0), quantization_steps=steps)


def attention(factor=0.25):
    text = """(float[n, s, 16] x, int64[n, s] mask) => (y, bias, best) {
        m = Cast<to=1>(mask) inverse = Sub(one, m) low = Mul(inverse, least)
        bias = Unsqueeze(low, axis)
        k = Transpose<perm=[0, 2, 1]>(x) p = MatMul(x, k) [scale] scaled = Mul(p, factor)
        scores = Add(scaled, bias) a = Softmax(scores) y = MatMul(a, x)
        best = ArgMax<axis=2>(y)
    }"""
    numbers = {"one": 1, "least": -3.4e38, "factor": factor}
    return load(text, axis=np.array([1]), **{k: np.float32(v) for k, v in numbers.items()})


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(
    "types", [{"float32": "float16"}, {"float32": "bfloat16", "int64": "int32"}]
)
def test_converted_graphs_get_the_coarser_tolerance_and_no_more(types):
    report = irfront.verify(attention(), irfront.convert_types(attention(), types))
    assert report, str(report)
    assert "coarser type" in report.notes[0]
    report = irfront.verify(attention(), irfront.convert_types(attention(0.1), types))
    assert report.departure.node.name == "scale"


def test_an_overflow_after_conversion_is_a_mismatch_unless_the_feeds_are_extreme():
    def verify(factor, feeds=None):
        graph = load("(float[n] x) => (y) { t = Mul(x, c) y = Mul(t, t) }", c=np.float32(factor))
        return irfront.verify(graph, irfront.convert_types(graph, {"float32": "float16"}), feeds)

    assert "too large" in verify(1).notes[-1]
    assert verify(1)
    assert not verify(1, {"x": np.float32([1, 300])})
    assert not verify(1000)
