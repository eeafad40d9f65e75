import numpy as np
import pytest

import irfront
from tests.support import assert_same, ints, model, normal, op_types, run, run_ort

TABLE = np.tile(normal(9, 4), 2)
WEIGHTS = {f"i{k}": ints(k) for k in (0, 1, 2, 3, 4, 8)} | {"last": ints(-1)}
WEIGHTS |= {"same": ints(0, 0, 0, 8), "rows": ints(0, 8), "table": TABLE, "other": normal(9, 8)}
INPUTS = """float[b, 3, s, 8] x, float[b, s, 3, 8] z, float[s, 4] angles, float[s, 8] free,
    int64[b, 1, s] positions"""
FEEDS = {"x": normal(2, 3, 5, 8), "z": normal(2, 5, 3, 8), "angles": normal(5, 4)}
FEEDS |= {"free": normal(5, 8), "positions": np.arange(10).reshape(2, 1, 5) % 9}

HALVES = "l = Slice(x, i0, i4, i3) r = Slice(x, i4, i8, last, i1)"
SPLIT = "l, r = Split<axis=-1, num_outputs=2>(x)"
ALTERNATE = "l = Slice(x, i0, i8, i3, i2) r = Slice(x, i1, i8, i3, i2)"
TWICE = "a = Concat<axis=-1>(angles, angles)"
IN_PAIRS = "f = Unsqueeze(angles, last) g = Expand(f, i2) a = Reshape(g, rows)"
WAVES = "c = Cos(a) s = Sin(a)"
SUM = "p = Mul(c, x) q = Mul(t, s) y = Add(p, q)"
ROTATE = f"n = Neg(r) t = Concat<axis=3>(n, l) {SUM}"
PARTS = """c = Cos(angles) s = Sin(angles) lc = Mul(c, l) rs = Mul(s, r) ls = Mul(s, l)
    rc = Mul(c, r) p = Sub(lc, rs) q = Add(rc, ls)"""


def stack(first, second, result):
    return f"""u = Unsqueeze({first}, last) v = Unsqueeze({second}, last)
        w = Concat<axis=-1>(u, v) {result} = Reshape(w, same)"""


def fused(body):
    proto = model(f"({INPUTS}) => (y) {{ {body} }}", **WEIGHTS)
    graph, expected = irfront.fuse(irfront.load(proto)), run_ort(proto, FEEDS)
    assert_same(run(graph, FEEDS), expected, atol=1e-5)
    assert_same(run_ort(irfront.to_onnx(graph), FEEDS), expected, atol=1e-5)
    return op_types(graph)


@pytest.mark.parametrize(
    "body",
    [
        f"{TWICE} {WAVES} {HALVES} {ROTATE}",
        f"a = Gather(table, positions) {WAVES} {SPLIT} {ROTATE}",
        f"{IN_PAIRS} {WAVES} {ALTERNATE} n = Neg(r) {stack('n', 'l', 't')} {SUM}",
        f"{SPLIT} {PARTS} y = Concat<axis=3>(p, q)",
        f"{ALTERNATE} {PARTS} {stack('p', 'q', 'y')}",
        f"e = Concat<axis=1>(angles, angles) a = Unsqueeze(e, i1) {WAVES} "
        + f"{HALVES} {ROTATE}".replace("(x,", "(z,").replace(", x)", ", z)"),
    ],
)
def test_rotations(body):
    types = fused(body)
    assert "RotaryEmbedding" in types
    assert "Mul" not in types


@pytest.mark.parametrize(
    "body",
    [
        f"a = Identity(free) {WAVES} {HALVES} {ROTATE}",
        f"a = Gather(other, positions) {WAVES} {HALVES} {ROTATE}",
        f"{IN_PAIRS} {WAVES} {HALVES} {ROTATE}",
        f"{TWICE} e = Add(a, free) c = Cos(a) s = Sin(e) {HALVES} {ROTATE}",
        f"{TWICE} {WAVES} {ALTERNATE} {ROTATE}",
        f"{TWICE} {WAVES} {HALVES} n = Neg(l) t = Concat<axis=3>(n, r) {SUM}",
        f"{SPLIT} a = Concat<axis=3>(l, l) {WAVES} {ROTATE}",
    ],
)
def test_other_formulas_stay(body):
    assert "RotaryEmbedding" not in fused(body)
