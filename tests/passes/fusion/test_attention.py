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
WEIGHTS |= {"scales": normal(4, 1, 1), "flat_q": ints(-1, 3, 8), "apart": ints(-1, 4, 3, 5)}
WEIGHTS |= {"folded": ints(-1, 3, 5), "pairs": ints(-1, 2, 2, 3, 5), "table": normal(3, 5, 8)}
WEIGHTS |= {"bias": normal(4, 3, 5), "shifts": normal(2, 1, 3, 5), "across": ints(-1, 3, 4, 5)}
WEIGHTS |= {"turned": ints(-1, 4, 5, 3), "grid": normal(5, 1), "rows": ints(-1, 15)}
WEIGHTS |= {"line": normal(15)}
INPUTS = """float[b, 4, 3, 8] q, float[b, 4, 5, 8] k, float[b, 4, 5, 8] v, float[b, 2, 5, 8] g,
    float[b, 1, 1, 5] m, bool[b, 1, 3, 5] c, float[3, 1] column, float[b, 3, 8] r,
    bool[b, 1, 1, 5] seen"""
FEEDS = {name: normal(2, 4, 5, 8, seed=k) for k, name in enumerate("kv")}
FEEDS |= {"q": normal(2, 4, 3, 8), "g": normal(2, 2, 5, 8), "m": normal(2, 1, 1, 5)}
FEEDS |= {"column": normal(3, 1), "r": normal(2, 3, 8)}
FEEDS["c"] = (normal(2, 1, 3, 5) > 0) & np.array([[True], [False], [True]])  # a row sees no key
FEEDS["seen"] = np.array([[1, 0, 1, 1, 0], [0] * 5], bool).reshape(2, 1, 1, 5)

TRANSPOSE = "t = Transpose<perm=[0, 1, 3, 2]>(k)"
SCORES = f"{TRANSPOSE} s = MatMul(q, t)"
PLAIN = "p = Softmax(a) y = MatMul(p, v)"
GUARDED = "p = Softmax(a) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)"
FOLDED = """i = Reshape(q, flat_q) f = Reshape(k, flat) t = Transpose<perm=[0, 2, 1]>(f)
    s = MatMul(i, t) u = Reshape(v, flat)"""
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
        (f"{SCORES} d = Div(s, cap) a = Add(bias, d) {PLAIN}", {"scale": 1 / 3}),
        (
            "f = Reshape(k, flat) e = Transpose<perm=[0, 2, 1]>(f) t = Reshape(e, back) "
            f"i = Mul(q, half) j = Mul(t, half) s = MatMul(i, j) a = Add(s, m) {GUARDED}",
            {"scale": 0.25},
        ),
        (
            f"{SCORES} d = Div(s, cap) h = Tanh(d) e = Mul(h, cap) a = Add(e, bias) {PLAIN}",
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


@pytest.mark.parametrize(
    ("masking", "dtype"),
    [
        ("h = Where(c, zero, lowest) a = Add(s, h)", "float16"),
        ("e = Add(s, bias) h = Where(c, zero, lowest) a = Add(h, e)", "float16"),
        ("a = Where(c, s, lowest)", "float16"),
        ("e = Add(s, bias) d = Mul(e, half) a = Where(c, d, large)", "float16"),
        ("h = Where(c, zero, large) a = Add(s, h)", "float32"),
        ("a = Add(s, m)", "float32"),
    ],
)
def test_it_is_found_after_a_conversion(masking, dtype):
    proto = model(f"({INPUTS}) => (y) {{ {SCORES} {masking} {PLAIN} }}", **WEIGHTS)
    half = irfront.convert_types(irfront.load(proto), {"float32": "float16"})
    graph, (expected,) = irfront.fuse(half), run_ort(proto, FEEDS)
    assert [node.outputs[0].dtype for node in graph.find("Attention")] == [dtype]
    feeds = {value.name: FEEDS[value.name].astype(value.dtype) for value in graph.inputs}
    for results in (run(graph, feeds), run_ort(irfront.to_onnx(graph), feeds)):
        assert_same(results, [np.float16(expected)], of_largest=5e-3)
    assert irfront.verify(half, graph)


def einsum(equation):
    return f'Einsum<equation="{equation}">'


@pytest.mark.parametrize(
    "body",
    [
        # Products
        f"a = {einsum('bnid,bnjd->bnij')}(q, k) {PLAIN}",
        f"a = {einsum('bnjd,bnid->jinb')}(k, q) p = Softmax<axis=0>(a) "
        f"y = {einsum('bnjd,jinb->ibdn')}(v, p)",
        f"a = {einsum('bnid,bjd->bnij')}(q, r) p = Softmax(a) y = {einsum('bnij,bjd->bnid')}(p, r)",
        f"{SCORES} p = Softmax(s) w = Transpose<perm=[0, 1, 3, 2]>(p) "
        "u = Transpose<perm=[0, 1, 3, 2]>(v) y = MatMul(u, w)",
        f"{SCORES} e = Transpose<perm=[0, 1, 3, 2]>(s) h = Transpose<perm=[0, 1, 3, 2]>(m) "
        f"a = Add(e, h) p = Softmax<axis=2>(a) y = {einsum('bnji,bnjd->bnid')}(p, v)",
        # Heads that are folded or split
        f"{FOLDED} e = Reshape(s, apart) a = Where(c, e, hidden) p = Softmax(a) "
        "w = Reshape(p, folded) y = MatMul(w, u)",
        f"{FOLDED} e = Reshape(s, apart) h = Add(e, m) l = Max(h, lowest) a = Reshape(l, folded) "
        "p = Softmax(a) y = MatMul(p, u)",
        f"{SCORES} e = Reshape(s, pairs) h = Add(e, shifts) a = Reshape(h, apart) {PLAIN}",
        "i = Unsqueeze(q, at1) j = Unsqueeze(k, at1) u = Unsqueeze(v, at1) "
        f"a = {einsum('...id,...jd->...ij')}(i, j) p = Softmax(a) y = MatMul(p, u)",
        # Queries or keys that are spread over other axes
        f"{SCORES} a = Reshape(s, across) p = Softmax(a) w = Reshape(p, apart) y = MatMul(w, v)",
        f"{SCORES} e = Reshape(s, turned) h = Add(e, grid) a = Reshape(h, apart) {PLAIN}",
        f"{SCORES} e = Reshape(s, rows) d = Mul(e, half) h = Add(d, line) l = Max(h, lowest) "
        f"o = Reshape(l, apart) a = Add(o, m) {PLAIN}",
        f"{SCORES} e = Reshape(s, across) a = Where(seen, e, hidden) p = Softmax(a) "
        "w = Reshape(p, apart) y = MatMul(w, v)",
        # Scales and biases
        f"{SCORES} e = Mul(s, scales) a = Add(e, m) {PLAIN}",
        f"{SCORES} a = Div(s, scales) {PLAIN}",
        f"{SCORES} e = Add(s, bias) h = Mul(e, half) a = Sub(h, m) {PLAIN}",
        f"{SCORES} e = Where(c, s, lowest) a = Div(e, cap) {PLAIN}",
        f"{SCORES} e = Mul(s, half) h = {einsum('bnid,ijd->bnij')}(q, table) a = Add(h, e) {PLAIN}",
    ],
)
def test_other_forms_are_recognized(body):
    types = op_types(fused(body))
    assert "Attention" in types and "Softmax" not in types and "MatMul" not in types


@pytest.mark.parametrize("fill", ["hidden", "lowest"])
@pytest.mark.parametrize(
    ("condition", "masking"),
    [
        ("c", "w = Where(c, p, zero)"),
        ("c", "n = Not(c) w = Where(n, zero, p)"),
        ("c", "n = Cast<to=1>(c) w = Mul(n, p)"),
        ("c", "w = Where(seen, p, zero)"),
        ("seen", "w = Where(seen, p, zero)"),
        ("c", "n = Mul(p, m) w = Mul(n, column)"),
        ("c", "w = Mul(p, scales)"),
    ],
)
def test_a_mask_after_the_softmax(condition, masking, fill):
    before = f"{SCORES} e = Add(s, bias) a = Where({condition}, e, {fill}) p = Softmax(a)"
    assert "Softmax" not in op_types(fused(f"{before} {masking} y = MatMul(w, v)"))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("p = Softmax(s) w = Where(c, p, zero)", "need not be 0"),
        ("a = Where(c, s, lowest) p = Softmax(a) w = Where(c, zero, p)", "need not be 0"),
        ("e = Add(s, m) a = Where(c, e, lowest) p = Softmax(a) w = Where(c, p, zero)", "not be 0"),
        ("p = Softmax(s) w = Add(p, m)", "no place for this Add"),
        ("a = Sub(m, s) w = Softmax(a)", "no place for this Sub"),
        ("e = Add(s, m) a = Mul(e, scales) w = Softmax(a)", "no place for this Mul"),
        (
            "a = Reshape(s, across) p = Softmax<axis=2>(a) w = Reshape(p, apart)",
            "not over the keys",
        ),
        ("a = Reshape(s, turned) p = Softmax(a) w = Reshape(p, apart)", "not over the keys"),
        (
            "i = Transpose<perm=[0, 1, 3, 2]>(q) e = MatMul(k, i) a = Reshape(e, apart) "
            "w = Softmax(a)",
            "which scores belong to a query",
        ),
    ],
)
def test_a_near_miss_gives_its_reason(body, reason):
    with irfront.remarks() as log:
        assert "Attention" not in op_types(fused(f"{SCORES} {body} y = MatMul(w, v)"))
    assert any(reason in remark.reason for remark in log if remark.rule == "fuse_attention")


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


@pytest.mark.parametrize(
    "masking",
    [
        "a = Add(s, m)",
        "f = Cast<to=1>(seen) h = Log(f) a = Add(s, h)",
        "f = Where(seen, zero, lowest) h = Add(f, f) a = Add(s, h)",
        "f = Where(seen, zero, lowest) e = Where(c, s, lowest) a = Add(e, f)",
    ],
)
def test_a_mask_that_only_a_run_makes_infinite_still_gives_nan(masking):
    proto = model(f"({INPUTS}) => (y) {{ {SCORES} {masking} {PLAIN} }}", **WEIGHTS)
    feeds = FEEDS | {"m": np.where(FEEDS["seen"], 0, -np.inf).astype(np.float32)}
    graph, expected = irfront.fuse(irfront.load(proto)), run_ort(proto, feeds)
    assert graph.find("Attention") and np.isnan(expected[0]).any()
    assert_same(run(graph, feeds), expected, atol=1e-5)
