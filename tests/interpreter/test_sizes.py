"""A run computes sizes with the model's own arithmetic, whatever the types state."""

import attrs
import numpy as np
import pytest

import irfront
from irfront import ops
from irfront.interpreter import Execution
from tests.support import assert_same, ints, model, normal, run_ort

MODELS = {
    "of inputs": "s = Shape(x) r = Gather(s, swap) y = Reshape(x, r) z = Mul(s, r)",
    "twice the same": "y = Shape(x) a = Neg(x) z = Shape(a)",
    "that depend on data": """a = Relu(x) i = NonZero(a) s = Shape(i) z = Add(s, s)
        y = ConstantOfShape(z)""",
    "that are fixed": "a = ReduceSum(x) y = Shape(a) s = Size(a) z = Add(s, swap)",
    "that change in a loop": """y, z = Loop(three, "", x) <
        body = g (int64 i, bool c, float[] s) => (d, t, k) {
            d = Identity(c) t = Concat<axis=0>(s, x) k = Shape(t)
        }>""",
    "in a branch": """k = Size(x) c = Greater(k, three) z = Shape(x) y = If(c) <
        then_branch = a () => (p) { p = Shape(x) },
        else_branch = b () => (q) { t = Transpose(x) q = Shape(t) }>""",
}


@pytest.mark.parametrize("nodes", MODELS.values(), ids=MODELS)
def test_sizes_follow_the_feeds(nodes):
    proto = model(f"(float[n, m] x) => (y, z) {{ {nodes} }}", swap=ints(1, 0), three=3)
    graph = irfront.load(proto)
    for seed, shape in enumerate([(2, 3), (2, 3), (1, 2), (5, 4), (2, 3)]):
        feeds = {"x": normal(*shape, seed=seed)}
        results = irfront.run(graph, feeds)
        assert_same(results, run_ort(proto, feeds))
        assert not np.shares_memory(*results)
        for result in results:
            result[...] = 0


@attrs.frozen
class Shorten(irfront.Op):
    """Its type rule is wrong."""

    def infer(self, x):
        return x.type

    def compute(self, x):
        return x[1:]


class Recorder:
    def __init__(self):
        self.seen = []

    def compute(self, node, arguments, kernel):
        self.seen.append(node.op.op_type)
        return kernel(arguments)


@pytest.mark.parametrize("size", [3, "n"])
def test_a_run_does_not_trust_the_types(size):
    b = irfront.Builder()
    x = b.input("x", irfront.TensorType(np.float32, [size]))
    graph = b.finish(b.emit(ops.Neg(), b.emit(ops.Shape(), b.emit(Shorten(), x))))
    assert_same(irfront.run(graph, {"x": normal(3)}), [ints(-2)])
    with pytest.raises(irfront.RunError, match="Shorten"):
        irfront.run(graph, {"x": normal(3)}, check=True)
    hook = Recorder()
    assert_same(Execution(graph, [normal(3)], graph.outputs, hook=hook).finish(), [ints(-2)])
    assert hook.seen == ["Shorten", "Shape", "Neg"]
    assert len(list(Execution(graph, [normal(3)], graph.outputs).steps())) == 3


def test_a_node_that_is_only_measured_still_fails():
    text = "(int64[n] i) => (y) { a = Gather(w, i) y = Shape(a) }"
    with pytest.raises(irfront.RunError, match="out of range"):
        irfront.run(irfront.load(model(text, w=normal(3))), {"i": ints(3)})


def test_feeds_are_checked_again_after_good_ones():
    graph = irfront.load(model("(float[n] a, float[n] b) => (y) { y = Add(a, b) }"))
    for wrong in (normal(1), normal(2, dtype=float)):
        irfront.run(graph, {"a": normal(2), "b": normal(2)})
        with pytest.raises(irfront.RunError, match="do not suit"):
            irfront.run(graph, {"a": normal(2), "b": wrong})


OVERFLOWS = {
    "a remainder": "y = Mod(p, thousand)",
    "a quotient": "y = Div(p, m)",
    "a sign": "y = GreaterOrEqual(p, zero)",
    "a magnitude": "y = Abs(p)",
    "a maximum": "y = Max(p, zero)",
    "a multiple": "t = Mul(p, thousand) y = Mod(t, thousand)",
}


@pytest.mark.parametrize("nodes", OVERFLOWS.values(), ids=OVERFLOWS)
@pytest.mark.parametrize("rewrite", [lambda graph: graph, irfront.simplify, irfront.lower])
def test_sizes_that_overflow_are_refused_where_it_would_show(nodes, rewrite):
    text = f"""(float[0, rows] a, float[0, columns] b) => (y) {{
        m = Shape<start = 1>(a) n = Shape<start = 1>(b) s = Mul(n, n) p = Mul(s, m) {nodes} }}"""
    proto = model(text, thousand=1000, zero=0)
    graph = rewrite(irfront.load(proto))
    small = {"a": normal(0, 5), "b": normal(0, 7)}
    assert_same(irfront.run(graph, small), run_ort(proto, small))
    with pytest.raises(irfront.RunError, match=r"requires \w+ <= "):
        irfront.run(graph, {"a": normal(0, 2_200_001), "b": normal(0, 2_200_003)})


def test_a_slice_refuses_a_bound_that_overflows():
    text = """(float[n] a, float[m] b) => (y) {
        n = Shape(a) m = Shape(b) s = Mul(n, n) p = Mul(s, m) y = Slice(a, zero, p) }"""
    graph = irfront.load(model(text, zero=ints(0)))
    long = np.broadcast_to(np.float32(1), 2**22)
    assert irfront.run(graph, {"a": long[:5], "b": long[:3]})[0].shape == (5,)
    with pytest.raises(irfront.RunError, match=r"requires n <= "):
        irfront.run(graph, {"a": long, "b": long[: 2**20]})


def test_an_export_refuses_them_too():
    text = """(float[0, n] a) => (y) { n = Shape<start = 1>(a) p = Mul(n, n) y = Less(p, zero) }"""
    exported = irfront.to_onnx(irfront.simplify(irfront.load(model(text, zero=0))))
    assert_same(run_ort(exported, {"a": normal(0, 5)}), [np.array([False])])
    with pytest.raises(Exception, match="n <= 3037000499"):
        run_ort(exported, {"a": np.zeros((0, 3_037_000_500), np.float32)})


def test_a_product_wraps_around_as_in_the_model():
    proto = model("(float[0, n] a) => (y) { n = Shape(a) y = Mul(n, n) }")
    feeds = {"a": np.zeros((0, 2**32 + 1), np.float32)}
    assert_same(irfront.run(irfront.simplify(irfront.load(proto)), feeds), run_ort(proto, feeds))


def test_the_axes_of_one_input_need_no_requirement():
    graph = irfront.load(model("(float[b, h, w] x) => (y) { n = Size(x) y = Div(n, k) }", k=7))
    assert not graph.requirements
    assert not irfront.simplify(graph).requirements
