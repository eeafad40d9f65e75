import numpy as np
import pytest

import irfront
from irfront import ops
from tests.support import assert_same, ints, model, normal, op_types, run, run_ort

NUMBERS = {"zero": 0, "one": 1, "half": 0.5, "cap": 3, "minus": -2, "large": -1e9, "mild": -5}
NUMBERS |= {"lowest": np.finfo(np.float32).min, "hidden": -np.inf}
WEIGHTS = {name: np.float32(number) for name, number in NUMBERS.items()}
WEIGHTS |= {"at1": ints(1), "at2": ints(2), "twice": ints(2, 1, 1), "four": ints(0, 4, -1, 8)}
WEIGHTS |= {"flat": ints(-1, 5, 8), "back": ints(-1, 4, 8, 5), "square": ints(3, 5)}
INPUTS = """float[b, 4, 3, 8] q, float[b, 4, 5, 8] k, float[b, 4, 5, 8] v, float[b, 2, 5, 8] g,
    float[b, 1, 1, 5] m, bool[b, 1, 3, 5] c, float[3, 1] column, float[b, 3, 8] r"""
FEEDS = {name: normal(2, 4, 5, 8, seed=k) for k, name in enumerate("kv")}
FEEDS |= {"q": normal(2, 4, 3, 8), "g": normal(2, 2, 5, 8), "m": normal(2, 1, 1, 5)}
FEEDS |= {"column": normal(3, 1), "r": normal(2, 3, 8)}
FEEDS["c"] = (normal(2, 1, 3, 5) > 0) & np.array([[True], [False], [True]])  # a row sees no key

TRANSPOSE = "t = Transpose<perm=[0, 1, 3, 2]>(k)"
SCORES = f"{TRANSPOSE} s = MatMul(q, t)"
PLAIN = "p = Softmax(a) y = MatMul(p, v)"
GUARDED = "p = Softmax(a) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)"
REPEAT = "u = Unsqueeze(g, at2) e = Expand(u, twice) h = Reshape(e, four)"


def fused(body, outputs="y"):
    proto = model(f"({INPUTS}) => ({outputs}) {{ {body} }}", **WEIGHTS)
    graph, expected = irfront.fuse(irfront.load(proto)), run_ort(proto, FEEDS)
    assert_same(run(graph, FEEDS), expected, atol=1e-5)
    assert_same(run_ort(irfront.to_onnx(graph), FEEDS), expected, atol=1e-5)
    return graph


@pytest.mark.parametrize(
    ("body", "attributes"),
    [
        (f"{TRANSPOSE} a = MatMul(q, t) {PLAIN}", {"scale": 1}),
        (f"{SCORES} d = Div(s, cap) a = Add(m, d) {PLAIN}", {"scale": 1 / 3}),
        (
            "f = Reshape(k, flat) e = Transpose<perm=[0, 2, 1]>(f) t = Reshape(e, back) "
            f"i = Mul(q, half) j = Mul(t, half) s = MatMul(i, j) a = Add(s, m) {GUARDED}",
            {"scale": 0.25},
        ),
        (
            f"{SCORES} d = Div(s, cap) h = Tanh(d) e = Mul(h, cap) a = Add(e, m) {PLAIN}",
            {"scale": 1, "softcap": 3},
        ),
        (
            f"{SCORES} o = Expand(one, square) l = Trilu<upper=0>(o) e = Equal(l, zero) "
            f"h = Where(e, hidden, zero) a = Add(s, h) {PLAIN}",
            {"scale": 1, "is_causal": True},
        ),
        (
            f"{REPEAT} t = Transpose<perm=[0, 1, 3, 2]>(h) a = MatMul(q, t) p = Softmax(a) "
            "o = Cast<to=1>(p) y = MatMul(o, h)",
            {"scale": 1},
        ),
    ],
)
def test_it_becomes_one_node(body, attributes):
    assert [node.op for node in fused(body).nodes] == [ops.Attention(**attributes)]


@pytest.mark.parametrize("ending", [PLAIN, GUARDED])
@pytest.mark.parametrize(
    "masking",
    [
        *(f"h = Where(c, zero, {fill}) a = Add(s, h)" for fill in ("hidden", "lowest", "mild")),
        *(f"a = Where(c, s, {fill})" for fill in ("hidden", "lowest", "large")),
        "d = Not(c) e = Where(d, lowest, s) a = Add(e, m)",
        "e = Add(s, m) a = Where(c, e, hidden)",
        "a = Add(s, column)",
    ],
)
def test_masks_keep_their_meaning_for_a_query_that_sees_no_key(masking, ending):
    types = op_types(fused(f"{SCORES} {masking} {ending}"))
    assert "Attention" in types
    assert "MatMul" not in types


def test_heads_that_are_merged_with_the_batch():
    body = "t = Transpose<perm=[0, 2, 1]>(r) s = MatMul(r, t) p = Softmax(s) y = MatMul(p, r)"
    assert "Attention" in op_types(fused(body))


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (f"{SCORES} a = Add(s, m) {PLAIN}", "y, p"),
        (f"{SCORES} a = Add(s, m) {GUARDED}", "y, p"),
        (f"{SCORES} a = Add(s, m) {PLAIN}", "y, s"),
        (f"{SCORES} p = Softmax<axis=2>(s) y = MatMul(p, v)", "y"),
        (f"{SCORES} a = Mul(s, minus) {PLAIN}", "y"),
        (f"{SCORES} a = Mul(s, m) {PLAIN}", "y"),
        (f"{SCORES} a = Where(c, s, mild) {PLAIN}", "y"),
        (f"{SCORES} e = Cast<to=10>(s) a = Cast<to=1>(e) {PLAIN}", "y"),
        (f"{TRANSPOSE} i = Unsqueeze(r, at1) a = MatMul(i, t) {PLAIN}", "y"),
    ],
)
def test_other_formulas_stay(body, outputs):
    assert "Attention" not in op_types(fused(body, outputs))


@pytest.mark.parametrize("mask", ["bool[1, 1, w]", "bool[1, 4, 1]"])
def test_attention_over_no_keys_gives_zeros(mask):
    text = f"""(float[1, 4, 4] q, float[1, w, 4] k, {mask} c) => (y) {{
        t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) m = Where(c, s, hidden)
        p = Softmax(m) y = MatMul(p, k) }}"""
    fused = irfront.fuse(irfront.load(model(text, hidden=WEIGHTS["hidden"])))
    assert fused.find("Attention")
    for keys, number in ((0, 0), (2, np.nan)):
        hides_all = np.zeros((1, 1, keys) if "w" in mask else (1, 4, 1), bool)
        feeds = {"q": normal(1, 4, 4), "k": normal(1, keys, 4), "c": hides_all}
        assert_same(irfront.run(fused, feeds), [np.full((1, 4, 4), number, np.float32)])
