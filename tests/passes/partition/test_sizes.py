"""Each part computes its own sizes, and a supported part passes its `keep`."""

import numpy as np
import pytest

import irfront
from irfront import ops
from tests.support import assert_same, graph_of, ints, normal, op_types, run_ort

SIZES = (irfront.Op, lambda node: node.computes_sizes)
KNOWN_RESHAPE = ("Reshape", lambda node: node.inputs[1].as_sizes() is not None)
TARGET = "rows = Shape<end=1>(x) target = Concat<axis=0>(rows, tail)"
HALVE = "MaxPool<kernel_shape=[1, 1], strides=[2, 2]>"


def in_onnx_runtime(part):
    return lambda feeds: run_ort(irfront.to_onnx(part), feeds)


def cut(nodes, keep, inputs="float[n, 8] x", shape=(3, 8), **options):
    proto = graph_of(nodes, inputs, tail=ints(2, 4), zero=ints(0), w=normal(8, 8))
    parts = irfront.partition(irfront.load(proto), keep, **options)
    feeds = {"x": normal(*shape)}
    for backend in (None, in_onnx_runtime):
        results = parts.run(feeds, backend=backend, fallback=backend)
        assert_same(results, run_ort(proto, feeds), atol=1e-5)
    for part, is_supported in zip(parts, parts.supported, strict=True):
        if is_supported:
            assert op_types(irfront.lower(part, keep)) == op_types(part)
    return parts


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize(
    "keep", [["Relu", KNOWN_RESHAPE, SIZES], ["Relu", "Reshape", "Shape", "Concat"], ["Erf"]]
)
def test_sizes_come_from_the_inputs_of_the_part(keep):
    parts = cut(f"{TARGET} a = Relu(x) e = Erf(a) y = Reshape(e, target)", keep)
    assert [names(part.inputs) for part in parts] == [["x"], ["a"], ["e"]]
    assert op_types(parts[0]) == ["Relu"]
    assert parts[2].outputs[0].as_sizes() is None
    assert str(parts[2].outputs[0].type) == "f32[n, 2, 4]"
    assert parts[2].find("Reshape")[0].inputs[1].as_sizes() == (irfront.Dim("n"), 2, 4)


def test_a_size_that_no_input_has_is_read_where_the_graph_reads_it():
    nodes = "s = Shape(x) a = ReduceSum(x, zero) e = Erf(a) y = Expand(e, s)"
    parts = cut(nodes, ["ReduceSum", "Expand", SIZES])
    assert names(parts[-1].inputs) == ["x", "e"]
    assert str(parts[-1].outputs[0].type) == "f32[n, 8]"


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Reshape(a, target)", [["Relu", "Reshape"]]),
        ("s = Shape(x) y = Expand(a, s)", [["Relu"], ["Shape", "Expand"]]),
        ("f = Cast<to=1>(rows) y = Mul(a, f)", [["Shape", "Cast"], ["Relu", "Mul"]]),
    ],
)
def test_a_backend_that_computes_no_sizes(nodes, expected):
    parts = cut(f"{TARGET} a = Relu(x) {nodes}", ["Relu", "Reshape", "Expand", "Mul"])
    assert list(map(op_types, parts)) == expected
    assert parts[-1].outputs[0].type == parts.graph.outputs[0].type


def test_an_expression_stays_if_the_inputs_give_its_symbols():
    parts = cut("c = Concat<axis=0>(x, x) e = Erf(c) y = Relu(e)", ["Concat", "Relu"])
    assert parts[-1].outputs[0].type == parts.graph.outputs[0].type


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (f"b = {HALVE}(a)", "1, 1, (h_1 + 1) // 2, (w_1 + 1) // 2"),
        ("b = Flatten(a)", "1, h_1 * w_1"),
        ("b = Concat<axis=2>(a, a)", "1, 1, 2 * h_1, w_1"),
        ("b = MaxPool<kernel_shape=[1, 1], strides=[3, 2]>(x)", "1, 1, h_2, w_1"),
    ],
)
@pytest.mark.parametrize("shape", [(1, 1, 7, 10), (1, 1, 6, 1)])
def test_the_sizes_at_a_border_stay_related(nodes, expected, shape):
    sums = "s = ReduceSum<keepdims=0>(b) y = Mul(a, s)"
    parts = cut(
        f"a = {HALVE}(x) {nodes} {sums}", ["ReduceSum", "Mul"], "float[1, 1, h, w] x", shape
    )
    assert str(parts[1]["a"].type) == "f32[1, 1, h_1, w_1]"
    assert str(parts[1]["b"].type) == f"f32[{expected}]"


def test_a_condition_that_needs_the_whole_graph_sends_its_node_to_the_fallback():
    def has_rows(node):
        return irfront.shapes.is_at_most(1, node.inputs[0].dims[2]) is True

    nodes = "p = MaxPool<kernel_shape=[3], strides=[2]>(x) y = Sin(p)"
    assert cut(nodes, [(ops.Sin, has_rows)], "float[1, 1, n] x", (1, 1, 7)).supported == (False,)


def test_a_size_as_an_output():
    assert cut("e = Erf(x) y = Shape(e)", ["Shape"]).supported == (False,)
    assert cut("e = Erf(x) y = Shape(e)", ["Erf"]).supported == (True, False)


def test_parts_without_work_go_to_the_fallback():
    nodes, keep = (
        "a = Relu(x) b = Erf(a) c = MatMul(b, w) d = Erf(c) y = Relu(d)",
        ["Relu", "MatMul"],
    )
    assert len(cut(nodes, keep)) == 5
    parts = cut(nodes, keep, must_hold=["MatMul"])
    assert list(map(op_types, parts)) == [["Relu", "Erf"], ["MatMul"], ["Erf", "Relu"]]
    assert parts.supported == (False, True, False)


def test_each_side_gets_its_parts_and_feeds_are_checked():
    parts, seen = cut("a = Relu(x) y = Erf(a)", ["Erf"]), []
    parts.run({"x": normal(1, 8)}, backend=lambda part: seen.append(part) or in_onnx_runtime(part))
    assert seen == [parts[1]]
    with pytest.raises(irfront.RunError, match="must be f32"):
        parts.run({"x": np.zeros((1, 7), np.float32)}, fallback=in_onnx_runtime)
    with pytest.raises(irfront.RunError, match="got 0 result"):
        parts.run({"x": normal(1, 8)}, backend=lambda part: lambda feeds: [])
