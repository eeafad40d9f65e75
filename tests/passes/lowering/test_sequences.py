import numpy as np
import pytest

import irfront
from tests.support import assert_same, graph_of, ints, normal, op_types, run, run_ort

X = normal(5, 3)
NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "last": np.int64(-1)}


def lowered(nodes, inputs, *feeds, **constants):
    """The graph in CORE, which must give what ONNX Runtime gives for the original."""
    proto = graph_of(nodes, inputs, **NUMBERS | constants)
    graph = irfront.lower(irfront.load(proto), irfront.CORE)
    for feed in feeds:
        expected = run_ort(proto, feed)
        assert_same(run(graph, feed), expected)
        assert_same(run_ort(irfront.to_onnx(graph), feed), expected)
    return graph


SPLITS = [
    "SplitToSequence(x)",
    "SplitToSequence<keepdims = 0>(x)",
    "SplitToSequence<keepdims = 0, axis = 1>(x)",
    "SplitToSequence(x, two)",
    "SplitToSequence<axis = 1>(x, sizes)",
]


@pytest.mark.parametrize("rows", ["5", "n"])
@pytest.mark.parametrize("position", ["one", "last", "i"])
@pytest.mark.parametrize("split", SPLITS)
def test_a_part_of_a_split(split, position, rows):
    feeds = ({"x": X, "i": np.array(i)} for i in (0, -1))
    nodes = f"s = {split}  y = SequenceAt(s, {position})"
    lowered(nodes, f"float[{rows}, 3] x, int64 i", *feeds, sizes=ints(1, 2))


@pytest.mark.parametrize("join", ["axis = 0", "axis = 1", "axis = 1, new_axis = 1"])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_split_of_symbolic_length_is_joined(keepdims, join):
    nodes = f"s = SplitToSequence<keepdims = {keepdims}>(x)  y = ConcatFromSequence<{join}>(s)"
    lowered(nodes, "float[n, 3, 2] x", {"x": normal(4, 3, 2)})


@pytest.mark.parametrize(
    "reader",
    [
        "ConcatFromSequence<axis = 0>(u)",
        "SequenceAt(u, last)",
        "SequenceLength(u)",
        "ConcatFromSequence<axis = 0>(mapped)",
    ],
)
def test_edits(reader):
    nodes = f"""s = SplitToSequence(x, two)  t = SequenceInsert(s, x, last)
        u = SequenceErase(t, zero)
        mapped = SequenceMap<body = g (float[k, 3] a) => (float[k, 3] b) {{ b = Neg(a) }}>(u)
        y = {reader}"""
    lowered(nodes, "float[5, 3] x", {"x": X})


def test_a_position_at_run_time():
    nodes = "z = Abs(x)  s = SequenceConstruct(x, z)  y = SequenceAt(s, i)"
    lowered(nodes, "float[n, 3] x, int64 i", {"x": X, "i": np.array(1)})
    with pytest.raises(irfront.LoweringError, match="items differ in shape"):
        lowered(nodes.replace("Abs", "Transpose"), "float[5, 3] x, int64 i")


def appending(step, trips, item="float[3]"):
    return f"""n = Shape<end = 1>(x)  empty = SequenceEmpty()
        rows = SplitToSequence<keepdims = 0>(x)
        all, total = Loop<body = g (int64 i, bool going, seq({item}) s, float[3] sum)
            => (bool still, seq({item}) t, float[3] next) {{
            still = Identity(going)  row = SequenceAt(rows, i)  next = Add(sum, row)  {step}
        }}>({trips}, "", empty, start)
        joined = ConcatFromSequence<axis = 0>(all)  y = Concat<axis = 0>(joined, total)"""


def test_a_loop_that_appends_scans():
    nodes = appending("t = SequenceInsert(s, next)", "n")
    graph = lowered(nodes, "float[n, 3] x", {"x": X}, {"x": X[:1]}, start=normal(3))
    assert "Loop" in op_types(graph)


def test_no_trip_splits_the_whole_tensor_even_if_splits_are_kept():
    nodes = appending("t = SequenceInsert(s, next)", "n")
    proto = graph_of(nodes, "float[n, 3] x", start=normal(3))
    graph = irfront.lower(irfront.load(proto), [*irfront.CORE, "SplitToSequence", "SequenceAt"])
    (loop,) = graph.find("Loop")
    assert "SplitToSequence" not in op_types(loop.op.body)
    assert_same(run(graph, {"x": X}), run_ort(proto, {"x": X}))


def test_any_other_loop_of_constant_length_is_unrolled():
    step = "t = SequenceInsert(s, next, zero)"
    graph = lowered(appending(step, "two"), "float[n, 3] x", {"x": X}, start=normal(3))
    assert "Loop" not in op_types(graph)
    with pytest.raises(irfront.LoweringError, match="must be pinned"):
        lowered(appending(step, "n"), "float[n, 3] x", start=normal(3))


def repeat_interleave(axis, *, new_axis=None, count="count"):
    """As PyTorch's TorchScript exporter writes it, for a matrix whose other size is 3."""
    sizes = f"head, {count}, tail" if axis == 0 else f"tail, head, {count}"
    return f"""n = Shape(repeats)  ones = ConstantOfShape<value = int64[1] {{1}}>(n)
        counts = SplitToSequence(repeats, ones)  slices = SplitToSequence<axis = {axis}>(x, ones)
        empty = SequenceEmpty()
        runs = Loop<body = g (int64 i, bool going, seq(float[?, ?]) s)
            => (bool still, seq(float[?, ?]) t)
            <int64[1] head = {{1}}, int64[1] tail = {{3}},
             int64[1] axes = {{{axis + 1 if new_axis is None else new_axis}}},
             int64[2] flat = {{{"3, -1" if axis else "-1, 3"}}}> {{
            count = SequenceAt(counts, i)  slice = SequenceAt(slices, i)  more = Add(count, head)
            lifted = Unsqueeze(slice, axes)  shape = Concat<axis = 0>({sizes})
            copies = Expand(lifted, shape)  item = Reshape(copies, flat)
            t = SequenceInsert(s, item)  still = Identity(going)
        }}>(n, "", empty)
        y = ConcatFromSequence<axis = {axis}>(runs)"""


@pytest.mark.parametrize("axis", [0, 1])
def test_repeat_interleave(axis):
    counts = ints(2, 0, 1, 3, 0), ints(0, 0, 1, 1, 2), ints(0, 0, 0, 0, 0)
    feeds = ({"x": X.T if axis else X, "repeats": repeats} for repeats in counts)
    inputs = f"float[{'3, n' if axis else 'n, 3'}] x, int64[n] repeats"
    assert "Loop" not in op_types(lowered(repeat_interleave(axis), inputs, *feeds))


@pytest.mark.parametrize("change", [{"count": "more"}, {"new_axis": 2}])
def test_a_loop_that_only_resembles_repeat_interleave(change):
    with pytest.raises(irfront.LoweringError):
        lowered(repeat_interleave(0, **change), "float[n, 3] x, int64[n] repeats")
