"""Sequences and optionals: their values against ONNX Runtime, and how exact their types are."""

import numpy as np
import pytest

import irfront
from irfront import Dim, ModelError, RunError
from tests.support import assert_same, ints, model, normal, run, run_ort

N, M = Dim("n"), Dim("m")
NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "last": np.int64(-1)}
FEEDS = {"x": normal(5, 3), "z": normal(2, 3), "i": np.array(1)}


def load(nodes, **weights):
    text = f"(float[n, 3] x, float[m, 3] z, int64 i) => (y) {{ {nodes} }}"
    proto = model(text, **NUMBERS, **weights)
    return proto, irfront.load(proto)


def checked(nodes, **weights):
    proto, graph = load(nodes, **weights)
    assert_same(run(graph, FEEDS), run_ort(proto, FEEDS))
    return graph


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = SequenceEmpty<dtype=7>()", "sequence<0 x i64[...]>"),
        ("y = SequenceConstruct(x, x)", "sequence<2 x f32[n, 3]>"),
        ("y = SequenceConstruct(x, z)", "sequence<2 x f32[?, 3]>"),
        ("f = ReduceSum<keepdims=0>(x)  y = SequenceConstruct(x, f)", "sequence<2 x f32[...]>"),
        ("s = SequenceEmpty()  y = SequenceInsert(s, x)", "sequence<1 x f32[n, 3]>"),
        ("s = SequenceConstruct(x, x)  y = SequenceInsert(s, z, last)", "sequence<3 x f32[?, 3]>"),
        ("s = SplitToSequence(x)  y = SequenceErase(s, i)", "sequence<n - 1 x f32[1, 3]>"),
        ("s = SequenceConstruct(x, z)  y = SequenceErase(s)", "sequence<1 x f32[?, 3]>"),
        ("y = SplitToSequence<axis=-1, keepdims=0>(x)", "sequence<3 x f32[n]>"),
        ("y = SplitToSequence<keepdims=0>(x, one)", "sequence<n x f32[3]>"),
        ("y = SplitToSequence<keepdims=0>(x, i)", "sequence<f32[...]>"),
        ("y = SplitToSequence(x, two)", "sequence<(n + 1) // 2 x f32[?, 3]>"),
        ("y = SplitToSequence(x, i)", "sequence<f32[?, 3]>"),
        ("s = SequenceConstruct(x, z)  y = SequenceAt(s, last)", "f32[m, 3]"),
        ("s = SplitToSequence<keepdims=0>(x)  y = SequenceAt(s, i)", "f32[3]"),
        ("s = SplitToSequence<axis=1>(x, two)  y = SequenceAt(s, zero)", "f32[n, 2]"),
        ("s = SplitToSequence<axis=1>(x, two)  y = SequenceAt(s, last)", "f32[n, 1]"),
        ("s = SplitToSequence<axis=1>(x, parts)  y = SequenceAt(s, two)", "f32[n, 2]"),
        ("s = SplitToSequence(x, two)  y = SequenceAt(s, zero)", "f32[min(n, 2), 3]"),
        ("s = SequenceConstruct(x, z)  y = ConcatFromSequence<axis=-2>(s)", "f32[m + n, 3]"),
        ("s = SplitToSequence(x, i)  y = ConcatFromSequence<axis=0>(s)", "f32[n, 3]"),
        ("s = SplitToSequence(x)  y = ConcatFromSequence<axis=1>(s)", "f32[1, 3 * n]"),
        ("s = SplitToSequence(x)  y = ConcatFromSequence<axis=-1, new_axis=1>(s)", "f32[1, 3, n]"),
        ("s = SplitToSequence(x)  k = SequenceLength(s)  y = Range(zero, k, one)", "i64[n]"),
        ("o = Optional(x)  y = OptionalGetElement(o)", "f32[n, 3]"),
        ("o = Optional<type = float[4]>()  y = OptionalHasElement(o)", "bool[]"),
    ],
)
def test_types_are_exact(nodes, expected):
    assert str(checked(nodes, parts=ints(1, 0, 2))["y"].type) == expected


def test_items_of_a_ragged_sequence_do_not_share_their_sizes():
    graph = checked(
        """s = SequenceConstruct(x, z)  j = Sub(i, one)
           a = SequenceAt(s, i)  b = SequenceAt(s, j)  y = Concat<axis=0>(a, b)"""
    )
    assert len({graph["a"].shape[0], graph["b"].shape[0], N, M}) == 4


def test_a_named_size_of_an_input_sequence_may_differ_between_items():
    proto = model("(seq(float[n, 3]) s, float[n] x) => (y) { y = ConcatFromSequence<axis=0>(s) }")
    feeds = {"s": [normal(2, 3), normal(4, 3)], "x": normal(5)}
    assert_same(run(proto, feeds), [np.concatenate(feeds["s"])])
    assert str(irfront.load(proto, dims={"n": 2})["s"].type) == "sequence<f32[2, 3]>"


APPEND = """size = Shape(x)  rows = Gather(size, zero)  empty = SequenceEmpty()
    s = Loop(rows, , empty) <body = b (int64 k, bool c, seq(float) v) => (c2, v2) {{
        c2 = Identity(c)  {}  v2 = SequenceInsert(v, item) }}>"""


def test_a_list_that_a_loop_appends_to_stacks_to_an_exact_shape():
    nodes = APPEND.format("item = Gather(x, k)") + "y = ConcatFromSequence<axis=0, new_axis=1>(s)"
    assert checked(nodes)["y"].shape == (N, 3)


def test_a_list_of_items_that_grow_is_ragged():
    nodes = APPEND.format("item = Range(zero, k, one)").replace("seq(float)", "seq(int64)")
    graph = checked(nodes.replace("Empty()", "Empty<dtype=7>()") + "y = Identity(s)")
    assert str(graph["y"].type) == "sequence<n x i64[?]>"


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = SequenceConstruct(x, i)", "cannot hold"),
        ("y = SequenceAt(x, zero)", "must be a sequence"),
        ("s = SequenceConstruct(x, z)  y = SequenceAt(s, two)", "position 2 is out of range"),
        ("s = SequenceEmpty()  y = SequenceErase(s)", "the sequence is empty"),
        ("y = SplitToSequence(x, zero)", "must be 1 or more"),
        ("y = SplitToSequence<axis=1>(x, parts)", "do not split an axis of 3"),
        ("s = SplitToSequence(x)  y = ConcatFromSequence<axis=2>(s)", "out of range"),
        ("y = Optional()", "needs an input or a type"),
    ],
)
def test_bad_nodes_are_refused(nodes, message):
    with pytest.raises(ModelError, match=message):
        load(nodes, parts=ints(2, 2))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("s = SequenceConstruct(x)  y = SequenceAt(s, i)", "position 1 is out of range"),
        ("s = SequenceEmpty()  y = SequenceInsert(s, x, i)", "position 1 is out of range"),
        ("s = SequenceEmpty()  y = ConcatFromSequence<axis=0>(s)", "the sequence is empty"),
        ("s = SequenceConstruct(x, z)  y = ConcatFromSequence<axis=1>(s)", "cannot be joined"),
        ("p = Unsqueeze(i, axes)  y = SplitToSequence(x, p)", "do not split an axis of 5"),
        ("o = Optional<type = float[4]>()  y = OptionalGetElement(o)", "the optional is empty"),
    ],
)
def test_bad_data_is_refused(nodes, message):
    _, graph = load(nodes, axes=ints(0))
    with pytest.raises(RunError, match=message):
        run(graph, FEEDS)
