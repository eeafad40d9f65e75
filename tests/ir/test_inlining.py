import numpy as np
import pytest

import irfront
from irfront import Builder, TensorType, ops
from tests.support import assert_same, ints, model, normal, run, run_ort

CONTROL = model("""(float[n, 2] x, bool flag, int64 trips) => (float[a, b] y, float[c, d] z) {
    y = If(flag) <
        then_branch = t () => (float[p, q] r) { r = Concat<axis = 0>(x, x) },
        else_branch = e () => (float[p, q] s) { n = Neg(x) s = Concat<axis = 0>(n, x) }>
    grown = Loop(trips, , x) <
        body = l (int64 i, bool go, float[u, v] c) => (bool on, float[w, v] m) {
        on = Identity(go) m = Concat<axis = 0>(c, x) }>
    z = Scan(grown) <num_scan_inputs = 1, body = s (float[2] row) => (float[2] o) { o = Abs(row) }>
}""")


def inlined(graph, *types):
    b = Builder()
    inputs = [b.input(v.name, t or v.type) for v, t in zip(graph.inputs, types, strict=True)]
    return b.finish(b.inline(graph, *inputs))


def test_subgraphs_are_typed_anew():
    graph = inlined(irfront.load(CONTROL), TensorType("float32", [3, 2]), None, None)
    assert str(graph["y"].type) == str(graph.nodes[0].op.else_branch["s"].type) == "f32[6, 2]"
    assert str(graph.nodes[1].op.body.inputs[-1].type) == "f32[3, 2]"
    feeds = {"x": normal(3, 2), "flag": np.array(False), "trips": np.array(2)}
    assert_same(run(graph, feeds), run_ort(CONTROL, feeds))


def test_a_graph_can_be_inlined_twice():
    double = irfront.load(model("(float[n] x) => (float[m] y) { y = Concat<axis = 0>(x, x) }"))
    b = Builder()
    (once,) = b.inline(double, b.input("x", TensorType("float32", ["k"])))
    graph = b.finish(b.inline(double, once))
    assert [str(value) for value in graph.outputs] == ['<Value "y_1": f32[4 * k]>']
    assert_same(run(graph, {"x": normal(2)}), [np.tile(normal(2), 4)])


def test_a_requirement_outlives_the_node_that_had_it():
    text = "(float[n] x) => (float[n] y) { p = Reshape(x, pairs) y = Reshape(p, flat) }"
    graph = irfront.simplify(irfront.load(model(text, pairs=ints(-1, 2), flat=ints(-1))))
    assert not graph.find(ops.Reshape)
    assert [str(r) for r in inlined(graph, TensorType("float32", ["k"])).requirements] == [
        "k % 2 == 0"
    ]
    with pytest.raises(irfront.ModelError, match="break the requirement n % 2 == 0"):
        inlined(graph, TensorType("float32", [3]))


@pytest.mark.parametrize("wrong", [("float64", [3, 2]), ("float32", [3, 4]), ("float32", [3])])
def test_an_input_must_fit(wrong):
    with pytest.raises(irfront.ModelError, match=r'input "x" of "test" is f32\[n, 2\], but'):
        inlined(irfront.load(CONTROL), TensorType(*wrong), None, None)


def test_an_opaque_node_takes_the_new_symbols():
    text = "(float[n] x) => (float[n] y) { y = vendor.Mystery(x) }"
    graph = irfront.load(model(text, opset={"": 21, "vendor": 1}), strict=False)
    assert str(inlined(graph, TensorType("float32", [5]))["y"].type) == "f32[5]"
