"""`convert_types` with feeds."""

import numpy as np
import pytest

import irfront
from irfront import convert_types, mixed_precision
from tests.support import CNN, assert_same, model, normal, run, run_ort

F = np.float32
HALF = {"float32": "float16"}


def check(proto, feeds, types=HALF, *, rtol=1e-2, **options):
    narrow = convert_types(irfront.load(proto), types, feeds=feeds, rtol=rtol, **options)
    results = run(narrow, {v.name: feeds[v.name].astype(v.dtype) for v in narrow.inputs})
    assert_same([F(y) for y in results], run_ort(proto, feeds), of_largest=rtol)
    return narrow


def wide(graph):
    nodes = (node for node in graph.walk() if node.op.op_type != "Cast")
    return [node.op.op_type for node in nodes if node.outputs[0].dtype == F]


def chain(layers, middle):
    """Layers that keep the norm, with `middle` from `a` to `b` halfway."""
    names = [f"h{k}" for k in range(layers)]
    steps = list(zip(["x", *names], [*names, "y"], strict=True))
    lines = [f"{y} = MatMul({x}, w{k})" for k, (x, y) in enumerate(steps)]
    x, y = steps[layers // 2]
    lines[layers // 2] = f"a = Identity({x}) {middle} {y} = Identity(b)"
    rng = np.random.default_rng(0)
    weights = {f"w{k}": F(np.linalg.qr(rng.normal(size=(8, 8)))[0]) for k in range(layers + 1)}
    text = f"(float[n, 8] x) => (y) {{ {' '.join(lines)} }}"
    return model(text, large=F(3000), huge=F(1e6), **weights)


CANCELS = "c = Add(a, large) d = Transpose(c) e = Transpose(d) b = Sub(e, large)"


def test_only_what_overflows_stays_wide():
    proto = chain(4, "c = Mul(a, huge) b = Div(c, huge)")
    assert wide(check(proto, {"x": normal(4, 8)})) == ["Mul", "Div"]


def test_an_overflow_counts_even_if_no_output_shows_it():
    text = "(float[n] x) => (y) { q = Mul(x, x) y = Tanh(q) }"
    assert wide(check(model(text), {"x": F([300, 1])})) == ["Mul", "Tanh"]


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(("target", "rtol"), [("float16", 1e-2), ("bfloat16", 5e-2)])
def test_a_cancellation_is_found(target, rtol):
    narrow = check(chain(6, CANCELS), {"x": normal(4, 8)}, {"float32": target}, rtol=rtol)
    assert wide(narrow) == ["Add", "Transpose", "Transpose", "Sub"]


@pytest.mark.slow
def test_the_number_of_runs_is_logarithmic(monkeypatch):
    runs = []

    class Counted(mixed_precision.Run):
        def finish(self):
            runs.append(self)
            return super().finish()

    monkeypatch.setattr(mixed_precision, "Run", Counted)
    narrow = check(chain(250, CANCELS), {"x": normal(4, 8)}, rtol=5e-2)
    assert len(runs) <= 3 * 8 + 4
    assert wide(narrow).count("MatMul") <= 8


def test_a_layer_may_compute_wide_and_store_its_weights_narrow():
    text = """(float[n, 8] x) => (y) { a = Add(x, large) h = MatMul(a, w) y = Sub(h, large) }"""
    narrow = check(model(text, large=F(3000), w=np.eye(8, dtype=F)), {"x": normal(4, 8)})
    assert (wide(narrow), narrow["w"].dtype) == (["Add", "MatMul", "Sub"], np.float16)


def test_shifted_feeds_show_an_error_that_the_given_one_hides():
    text = """(float[1, n] x) => (y) {
        a = Slice(x, start, end, end) b = Add(a, large) c = Sub(b, large) y = Mul(x, c)
    }"""
    proto = model(text, start=np.int64([0]), end=np.int64([1]), large=F(3000))
    narrow = check(proto, {"x": F([[2, 0.7, 1.3, 0.9]])})
    feeds = {"x": np.float16([[1.1, 1, 2]])}
    expected = run_ort(proto, {"x": F(feeds["x"])})
    assert_same([F(y) for y in run(narrow, feeds)], expected, of_largest=1e-2)


def test_a_model_that_is_fine_converts_as_without_feeds():
    graph = irfront.load(CNN)
    assert not irfront.diff(convert_types(graph, HALF), convert_types(graph, HALF, feeds={}))


def test_a_sequence_can_be_a_feed():
    graph = irfront.load(model("(seq(float[2]) s) => (y) { y = ConcatFromSequence<axis = 0>(s) }"))
    narrow = convert_types(graph, HALF, feeds={"s": [normal(2), normal(2)]})
    assert wide(narrow) == []
    assert irfront.verify(graph, narrow)


def test_what_a_size_is_rounded_from_stays_wide():
    text = """(float[1, 8] x) => (y) {
        h = MatMul(x, v) t = ReduceMax<keepdims = 0>(h) c = Ceil(t) n = Cast<to = 7>(c)
        steps = Range(zero, n, one) z = MatMul(x, w) y = Gather<axis = 1>(z, steps)
    }"""
    proto = model(text, v=normal(8, 8), w=normal(8, 32), zero=np.int64(0), one=np.int64(1))
    narrow = check(proto, {"x": normal(1, 8)})
    assert (narrow["v"].dtype, narrow["w"].dtype) == (F, np.float16)


def test_an_output_that_cannot_fit_is_an_error_unless_it_stays_wide():
    proto, feeds = model("(float[n] x) => (y) { y = Mul(x, x) }"), {"x": F([300, 1])}
    with pytest.raises(irfront.Error, match=r'"y" is off .*convert_io=False'):
        check(proto, feeds)
    check(proto, feeds, convert_io=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"rtol": 0.1}, "needs feeds"), ({"rtol": -1, "feeds": {}}, "0 or more")],
)
def test_a_wrong_tolerance_is_an_error(options, message):
    with pytest.raises(irfront.Error, match=message):
        convert_types(irfront.load(CNN), HALF, **options)


def test_a_few_flips_at_ties_keep_nothing_wide():
    proto = model(
        "(float[n, 8] x) => (y) { h = MatMul(x, w) y = ArgMax<axis = 1>(h) }", w=normal(8, 9)
    )
    feeds = {"x": normal(20_000, 8)}
    narrow = convert_types(irfront.load(proto), HALF, feeds=feeds)
    flipped = run(narrow, {"x": np.float16(feeds["x"])})[0] != run_ort(proto, feeds)[0]
    assert narrow["w"].dtype == np.float16 and 0 < flipped.mean() < 0.01


def test_the_seed_chooses_the_generated_feeds(monkeypatch):
    seen = []
    trace = mixed_precision.trace
    monkeypatch.setattr(
        mixed_precision, "trace", lambda g, f: seen.append(f[0]["x"]) or trace(g, f)
    )
    for seed in (0, 1):
        convert_types(
            irfront.load(model("(float[4] x) => (y) { y = Abs(x) }")), HALF, feeds={}, seed=seed
        )
    assert not np.array_equal(*seen)
