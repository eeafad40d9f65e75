import numpy as np
import pytest

import irfront
from tests.support import model, normal


def traced(body, x, **weights):
    graph = irfront.load(model(f"(float[n] x) => (float[m] y) {{ {body} }}", **weights))
    return irfront.trace(graph, {"x": np.float32(x)})


def test_inputs_weights_and_results_have_statistics():
    x, w = normal(6), normal(1)
    trace = traced("s = Mul(x, w) y = Relu(s)", x, w=w)
    y = np.maximum(x * w, 0)
    assert list(trace) == ["x", "w", "s", "y"]
    assert (trace["y"].min, trace["y"].max, trace["w"].mean) == (0, y.max(), w[0])
    assert trace["y"].zeros == np.mean(y == 0)
    assert [(row["name"], row["op"]) for row in trace.rows][1:3] == [("w", "weight"), ("s", "Mul")]
    assert list(trace.times) == list(trace.graph.nodes)
    assert (trace.first_nonfinite, trace.float16_overflows) == (None, ())
    with pytest.raises(irfront.UnknownNameError):
        trace["nothing"]


def test_the_first_node_to_make_nan_comes_with_its_inputs():
    trace = traced("r = Relu(x) q = Div(r, r) y = Exp(q)", [-1, 2])
    assert trace.first_nonfinite.outputs[0].name == trace.nonfinite_sources["y"].name == "q"
    assert trace.nonfinite_inputs["r"].tolist() == [0, 2]
    assert trace["y"].nonfinite == 1
    assert "first appears at Div" in str(trace)


def test_an_output_is_traced_past_a_harmless_infinity():
    trace = traced("l = Log(x) e = Exp(l) n = Neg(e) y = Sqrt(n)", [0, 2])
    assert trace.first_nonfinite.op.op_type == "Log"
    assert trace.nonfinite_sources["y"].name == "y"


def test_nan_from_an_overflow_began_at_the_overflow():
    trace = traced("e = Exp(x) y = Div(e, e)", [100])
    assert trace.nonfinite_sources["y"].name == "e"


def test_an_infinite_mask_is_no_fault_but_a_row_that_it_empties_is():
    body, mask = "s = Add(x, mask) y = Softmax(s)", np.float32([-np.inf, 0])
    assert traced(body, [1, 2], mask=mask).first_nonfinite is None
    trace = traced(body, [1, 2], mask=mask[[0, 0]])
    assert trace.first_nonfinite.op.op_type == "Softmax"
    assert trace.nonfinite_sources["y"].name == "y"


def test_nan_in_a_feed_is_no_nodes_fault():
    trace = traced("y = Abs(x)", [np.nan])
    assert trace.first_nonfinite is None
    assert 'began in the input "x"' in str(trace)


def test_what_would_overflow_float16():
    body = "s = Mul(x, w) i = Cast<to = 7>(s) f = Cast<to = 1>(i) y = Div(f, w)"
    assert traced(body, [2], w=np.float32(1e5)).float16_overflows == ("w", "s", "f")


def test_it_looks_inside_a_loop():
    body = """y = Loop(trips, , x) <
        body = b (int64 i, bool go, float[n] c) => (bool on, float[n] d) {
        on = Identity(go) p = Mul(c, x) d = Mul(p, p) }>"""
    trace = traced(body, [10], trips=np.array(5))
    assert (trace["p"].count, trace["p"].min, trace["x"].count) == (5, 100, 1)
    assert trace["i"].max == 4
    assert trace.first_nonfinite.outputs[0].name == trace.nonfinite_sources["y"].name == "d"


def test_names_stay_text_in_the_page():
    proto = model("(float[2] x) => (float[2] y) { y = Log(x) }")
    proto.graph.node[0].name = "<script>\x1b"
    trace = irfront.trace(irfront.load(proto), {"x": [0.0, 1.0]})
    assert "&lt;script&gt;" in trace._repr_html_() and "<script" not in trace._repr_html_()
    assert "image/svg+xml" in trace._repr_html_()
    assert "\x1b" not in str(trace) + repr(trace)
