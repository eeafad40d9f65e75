"""Branches that are never taken, loops that never run, and conditions of shape [1]."""

import itertools

import numpy as np
import onnx
import pytest

import irfront
from tests.fuzz.trial import steps_passed
from tests.onnx.exporter.checks import checked
from tests.onnx.model_files import linux_only
from tests.support import assert_same, graph_of, ints, model, normal, run_ort

SUMS = """(float[m] start, float[n, m] x) => (float[m] last, float[n, m] all) {
    last, all = Scan(start, x) <num_scan_inputs = 1, body = body(float[m] s, float[m] row)
        => (float[m] t, float[m] u) { t = Add(s, row)  u = Identity(t) }>
}"""


def test_a_lowered_scan_keeps_its_sizes_without_trips():
    proto = irfront.to_onnx(irfront.lower(irfront.load(model(SUMS)), keep=irfront.CORE))
    for rows, columns in ((0, 3), (2, 3), (2, 0)):
        start, x = normal(columns), normal(rows, columns)
        expected = [start + x.sum(0), start + x.cumsum(0)]
        assert_same(run_ort(proto, {"start": start, "x": x}), expected)


@linux_only
def test_a_loop_is_exported_with_a_scalar_condition():
    nodes = """y = Loop(n, go, x) <body = b (int64 i, bool c, float p) => (bool d, float q) {
      d = Identity(c) q = Add(p, p) }>"""
    assert "verify export" in steps_passed(graph_of(nodes, "float x, bool[1] go", n=ints(2)))


@pytest.mark.parametrize(("other", "kept"), [("Cast<to=7>(x)", "Neg"), ("Abs(x)", "If")])
def test_a_branch_of_another_type_that_is_never_taken(other, kept):
    text = f"""(float[2] x) => (y) {{
        y = If(yes) <then_branch = a () => (r) {{ r = Neg(x) }},
                     else_branch = b () => (s) {{ s = {other} }}>
    }}"""
    exported = irfront.to_onnx(irfront.load(model(text, yes=True)))
    onnx.checker.check_model(exported, full_check=True)
    assert [node.op_type for node in exported.graph.node] == [kept]
    assert_same(run_ort(exported, {"x": normal(2)}), [-normal(2)])


@pytest.mark.parametrize("ranks", list(itertools.product((0, 1), repeat=4)))
def test_a_loops_count_and_condition_may_be_vectors_outside_or_inside(ranks):
    n, go, i, c = ("[1]" * rank for rank in ranks)
    text = f"""(int64{n} n, bool{go} go, float[2] x) => (y, steps) {{
        y, steps = Loop(n, go, x) <body = b (int64{i} i, bool{c} c, float[2] v) => (d, w, j) {{
            d = Identity(c)  w = Add(v, v)  j = Identity(i) }}>
    }}"""
    feeds = {"n": np.full([1] * ranks[0], 3), "go": np.full([1] * ranks[1], True), "x": normal(2)}
    expected = [8 * normal(2), ints(0, 1, 2).reshape(3, *[1] * ranks[2])]
    for opset in (13, 21):
        assert_same(run_ort(checked(irfront.load(model(text)), opset), feeds), expected)
