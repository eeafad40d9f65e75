"""Convolutions, products and reductions for a backend that keeps only their plain forms."""

import numpy as np
import pytest

import irfront
from irfront import ops
from tests.support import assert_same, graph_of, ints, normal, op_types, run, run_ort

SIZES = (irfront.Op, lambda node: node.outputs[0].as_sizes() is not None)
PLAIN_CONV = (ops.Conv, lambda node: node.op.group == 1 and max(node.op.dilations) == 1)


def lowered(proto, keep, feeds):
    graph, expected = irfront.lower(irfront.load(proto), keep), run_ort(proto, feeds)
    assert_same(run(graph, feeds), expected, atol=1e-5)
    assert_same(run_ort(irfront.to_onnx(graph), feeds), expected, atol=1e-5)
    return graph


@pytest.mark.parametrize("sizes", ["2, 4, 9, 8", "n, 4, h, w"])
@pytest.mark.parametrize(
    ("attributes", "weights", "convs"),
    [
        ("group=2, pads=[1, 0, 1, 2]", (6, 2, 3, 3), 2),
        ("group=4, strides=[2, 1]", (4, 1, 3, 2), 4),
        ("dilations=[2, 1], strides=[2, 3], pads=[1, 0, 2, 1]", (3, 4, 3, 2), 3),
        ("dilations=[2, 3], group=2", (2, 2, 2, 3), 12),
        ("dilations=[2, 2], pads=[1, 1, 1, 1]", (3, 4, 1, 1), 1),
    ],
)
def test_grouped_and_dilated_convolutions(sizes, attributes, weights, convs):
    nodes = f"y = Conv<{attributes}>(x, k, b)"
    proto = graph_of(nodes, f"float[{sizes}] x", k=normal(*weights), b=normal(weights[0]))
    x = normal(2, 4, 9, 8)
    x[0, 0, 4, 4] = np.inf  # It must reach only the windows that read it.
    graph = lowered(proto, [PLAIN_CONV, "Slice", "Concat", "Pad", "Add", "MatMul"], {"x": x})
    assert len(graph.find(ops.Conv)) == convs


@pytest.mark.parametrize(
    ("nodes", "weight"),
    [
        ("y = MatMul(x, w)", (4, 5)),
        ("y = MatMul(x, w)", (4,)),
        ("y = MatMul(w, x)", (5, 3)),
        ("f = Flatten(x) y = Gemm<transB=1>(f, w)", (5, 12)),
    ],
)
def test_a_product_with_a_weight_as_a_convolution(nodes, weight):
    proto = graph_of(nodes, "float[n, 3, 4] x", w=normal(*weight))
    graph = lowered(proto, ["Conv", "Reshape", SIZES], {"x": normal(2, 3, 4)})
    (conv,) = graph.find(ops.Conv)
    assert conv.op.kernel_shape == (1, 1)
    assert conv.inputs[1].constant is not None


def test_a_product_of_activations_is_no_convolution():
    with pytest.raises(irfront.LoweringError):
        irfront.lower(
            irfront.load(graph_of("y = MatMul(x, x)", "float[3, 3] x")), ["Conv", "Reshape"]
        )


def on_one_axis(node):
    return len(node.op.known_axes(*node.inputs)) == 1


@pytest.mark.parametrize("name", ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "LogSumExp"])
@pytest.mark.parametrize(("call", "steps"), [("<keepdims=0>(x, axes)", 2), ("(x)", 3)])
def test_a_reduction_one_axis_at_a_time(name, call, steps):
    proto = graph_of(f"y = Reduce{name}{call}", "float[n, 3, 4] x", axes=ints(0, -1))
    graph = lowered(proto, [(f"Reduce{name}", on_one_axis)], {"x": normal(2, 3, 4)})
    assert op_types(graph) == [f"Reduce{name}"] * steps


def test_a_mean_of_integers_is_not_rounded_twice():
    proto = graph_of("y = ReduceMean(x)", "int32[2, 2] x")
    keep = [("ReduceMean", on_one_axis), *irfront.CORE]
    lowered(proto, keep, {"x": np.array([[0, 1], [1, 2]], np.int32)})


BRANCH = """If(c) <then_branch = a () => (float[?, ?, ?, ?] u) { u = GlobalAveragePool(z) },
    else_branch = b () => (float[?, ?, ?, ?] v) { v = GlobalMaxPool(z) }>"""
NESTED = f"""If(c) <then_branch = d () => (float[?, ?, ?, ?] p) {{ p = {BRANCH} }},
    else_branch = e () => (float[?, ?, ?, ?] q) {{ q = GlobalMaxPool(z) }}>"""
LOOP = """Loop(two) <body = l (int64 i, bool go) => (bool on, float[?, ?, ?, ?] u) {
    on = Identity(go) u = GlobalAveragePool(z) }>""".replace("(two)", '(two, "")')


@pytest.mark.parametrize("user", [BRANCH, NESTED, LOOP], ids=["if", "nested", "loop"])
@pytest.mark.parametrize(
    "source",
    [
        "z = Concat<axis=2>(x, x)",
        "z = Concat<axis=2>(x, t)",
        "z = MaxPool<kernel_shape=[3, 3], strides=[2, 2]>(x)",
    ],
)
def test_a_formula_in_a_subgraph_may_need_any_size(source, user):
    inputs = "float[1, 2, h, w] x, float[1, 2, g, w] t, bool c"
    proto = graph_of(f"{source} y = {user}", inputs, two=np.int64(2))
    feeds = {"x": normal(1, 2, 7, 5), "t": normal(1, 2, 2, 5), "c": np.array(True)}
    lowered(proto, irfront.CORE, feeds)


def test_a_symbol_is_worked_out_from_an_input():
    n = irfront.Dim("n")
    b = irfront.Builder()
    graph = b.finish(b.emit(ops.Relu(), b.input("x", irfront.TensorType("int64", [8 * n + 1]))))
    plus_n = irfront.formula(ops.Relu)(lambda op, x: x + x.sizes([n]))
    assert_same(
        run(irfront.rewrite(graph, plus_n), {"x": np.zeros(25, np.int64)}), [np.full(25, 3)]
    )
