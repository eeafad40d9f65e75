import itertools

import numpy as np
import pytest

import irfront
from tests.ops.plumbing import check_sizes, counting, load, needs, proto_of, shape_text
from tests.support import assert_same, check_node, ints, run, run_ort


@pytest.mark.parametrize(
    ("target", "shape", "requirements"),
    [
        ([0, 0, 2, 3], "b, n, 2, 3", []),
        ([-1, 3], "2 * b * n, 3", []),
        ([-1], "6 * b * n", []),
        ([-1, 4], "(3 * b * n) // 2, 4", ["(b * n) % 2 == 0"]),
    ],
)
def test_constant_targets(target, shape, requirements):
    inputs, body = "float[b, n, 6] x", "y = Reshape(x, target)"
    check_sizes(inputs, body, shape=shape, requirements=requirements, target=target)


def test_a_size_that_copies_itself_may_be_zero():
    body = "s = Shape<end=2>(x)  t = Concat<axis=0>(s, heads)  y = Reshape(x, t)"
    check_sizes("float[b, past, 6] x", body, shape="b, past, 2, 3", heads=[2, 3])


def test_a_size_may_be_zero_if_the_one_it_copies_is_zero_too():
    body = """b = Shape<end=1>(x)  rows = Mul(b, two)  t = Concat<axis=0>(rows, three)
        y = Reshape(x, t)"""
    check_sizes("float[b, 6] x", body, shape="2 * b, 3", two=[2], three=[3])


@pytest.mark.parametrize(("allowzero", "requirements"), [(0, ["n >= 1"]), (1, [])])
def test_a_zero_that_would_copy_another_size_is_excluded(allowzero, requirements):
    body = f"""n = Shape<start=1>(x)  t = Concat<axis=0>(n, three)
        y = Reshape<allowzero={allowzero}>(x, t)"""
    check_sizes("float[3, n] x", body, shape="n, 3", requirements=requirements, three=[3])


def test_an_entry_that_may_be_minus_one_is_not_guessed():
    body = "n = Shape(z)  e = Sub(n, one)  t = Concat<axis=0>(e, two)  y = Reshape(x, t)"
    check_sizes("float[8] x, float[n] z", body, shape="4, 2", sizes=(0, 5), one=[1], two=[2])


ENTRIES = {
    "n": lambda n, m: n,
    "m": lambda n, m: m,
    "all": lambda n, m: n * m,
    "last": lambda n, m: n - 1,
    "difference": lambda n, m: n - m,
    "zero": lambda n, m: 0,
    "one": lambda n, m: 1,
    "rest": lambda n, m: -1,
}


def reshaped(shape, entries, allowzero):
    """The shape that NumPy gives, or `None` if the entries are invalid."""
    sizes = [e or (0 if allowzero else size) for e, size in zip(entries, shape, strict=True)]
    try:
        return np.empty(shape).reshape(sizes).shape if min(sizes) >= -1 else None
    except ValueError:
        return None


@pytest.mark.parametrize("allowzero", [0, 1])
@pytest.mark.parametrize("first", ENTRIES)
def test_any_symbolic_target_is_exact_and_excludes_only_zeros(first, allowzero):
    for second in ENTRIES:
        body = f"""n = Shape<end=1>(x)  m = Shape<start=1>(x)  all = Mul(n, m)  last = Sub(n, one)
            difference = Sub(n, m)  target = Concat<axis=0>({first}, {second})
            y = Reshape<allowzero={allowzero}>(x, target)"""
        try:
            graph = load("float[n, m] x", body, zero=[0], one=[1], rest=[-1])
        except irfront.Error:
            graph = None
        for n, m in itertools.product(range(5), repeat=2):
            entries, values = [ENTRIES[name](n, m) for name in (first, second)], {"n": n, "m": m}
            if (actual := reshaped((n, m), entries, allowzero)) is None:
                continue
            if graph is None or not all(need.holds(values) for need in graph.requirements):
                assert 0 in entries
                assert not allowzero
                continue
            assert run(graph, {"x": counting(n, m)})[0].shape == actual


def test_a_run_time_entry_is_what_the_others_leave():
    body = "t = Concat<axis=0>(e, two)  y = Reshape(x, t)"
    assert shape_text(load("float[n, 4] x, int64[1] e", body, two=[2])) == "2 * n, 2"


def test_partial_contents_keep_the_known_sizes():
    body = "n = Shape<end=1>(x)  t = Concat<axis=0>(n, e, two)  y = Reshape(x, t)"
    graph = load("float[n, 12] x, int64[2] e", body, two=[2])
    assert (shape_text(graph), needs(graph)) == ("n, size, size_1, 2", [])
    for entries, shape in [((3, -1), (5, 3, 2, 2)), ((1, 6), (5, 1, 6, 2))]:
        assert run(graph, {"x": counting(5, 12), "e": ints(*entries)})[0].shape == shape


@pytest.mark.parametrize(
    ("target", "allowzero", "message"),
    [
        ([-1, -1], 0, "one -1"),
        ([-2, 3], 0, "one -1"),
        ([4, 2], 0, "6 elements"),
        ([4, -1], 0, "6 elements"),
        ([1, 6, 0], 0, "copies a size"),
        ([0, -1], 1, "both 0 and -1"),
        ([2**62, 2**62, 0], 1, "6 elements"),
    ],
)
@pytest.mark.parametrize("fed", [1, 2])
def test_bad_targets(target, allowzero, message, fed):
    with pytest.raises(irfront.Error, match=message):
        check_node("Reshape", counting(2, 3), target, allowzero=allowzero, fed=fed, expected=[])


@pytest.mark.parametrize("axis", [-3, -1, 0, 1, 3])
@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 0, 4), (0, 3, 1)])
def test_flatten(shape, axis):
    check_node("Flatten", counting(*shape), axis=axis)


def test_squeeze_demands_size_one():
    body = "y = Squeeze(x, axes)"
    check_sizes("float[n, m, 1] x", body, shape="m", requirements=["n == 1"], axes=[-1, 0])
    with pytest.raises(irfront.Error, match="axis 0 has size 2, not 1"):
        load("float[2] x", body, axes=[0])


def test_squeeze_without_axes_does_not_guess_whether_a_size_is_one():
    check_sizes("float[n, 1, 3] x", "y = Squeeze(x)", shape=None)
    check_sizes("float[n, 1] x", "z = Concat<axis=0>(x, x)  y = Squeeze(z)", shape="2 * n")
    check_node("Squeeze", counting(1, 2, 1), ints())


def test_unsqueeze_counts_axes_in_the_output():
    check_sizes("float[n, 3] x", "y = Unsqueeze(x, a)", shape="1, n, 1, 3, 1", a=[-1, 0, -3])


@pytest.mark.parametrize("op_type", ["Squeeze", "Unsqueeze"])
def test_axes_at_run_time(op_type):
    check_node(op_type, counting(1, 2, 1), ints(-1, 0), fed=2)


def test_plumbing_in_int32_as_tensorflow_writes_it():
    body = """s = Shape(x)  short = Cast<to=6>(s)  first = Slice(short, zero, one)
        n = Squeeze(first, zero)  v = Unsqueeze(n, zero)  t = Concat<axis=0>(v, tail)
        target = Cast<to=7>(t)  y = Reshape(x, target)"""
    constants = {"zero": [0], "one": [1], "tail": np.int32([3, 2])}
    check_sizes(
        "float[n, 6] x", body, shape="n, 3, 2", requirements=["n <= 2147483647"], **constants
    )


def test_contents_survive_every_kind_of_movement():
    body = """s = Shape(x)  t = Tile(s, two)  m = Reshape(t, matrix)  u = Transpose(m)
        f = Flatten<axis=0>(u)  v = Squeeze(f, zero)  p = Pad(v, pads, one)
        left, right = Split<num_outputs=2>(p)  r = Slice(left, last, before, zero, last)
        count = Size(x)  c = Expand(count, two)  g = Gather(c, zero)
        joined = Concat<axis=0>(r, g)  target = ScatterND(joined, place, two)
        same = Identity(target)  y = ConstantOfShape(same)"""
    numbers = {"zero": [0], "two": [2], "one": 1, "last": [-1], "before": [-9], "place": [[1]]}
    check_sizes(
        "float[a, b] x", body, shape="b, 2, a, 1, a * b", matrix=[2, 2], pads=[1, 3], **numbers
    )


@pytest.mark.parametrize(("start", "end"), [(-9, 9), (1, -1), (2, 1), (-1, 3)])
def test_shape_clamps_its_range(start, end):
    check_node("Shape", counting(2, 3, 4), start=start, end=end)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_size(shape):
    check_node("Size", np.zeros(shape, np.float32))


@pytest.mark.parametrize("width", ["3", "w"])
def test_a_reshape_between_two_selections_allows_empty_ones(width):
    """PyTorch writes this for `x[i] = x[j]`, where both lists of rows come from masks."""
    body = """a = Compress<axis=0>(x, i) b = Compress<axis=0>(x, j) s = Shape(b)
        r = Reshape(a, s) y = Concat<axis=1>(r, b)"""
    proto = proto_of(f"float[4, {width}] x, bool[4] i, bool[4] j", body)
    graph = irfront.load(proto)
    saved = irfront.to_onnx(irfront.simplify(graph))
    for mask in ([1, 1, 0, 0], [0, 0, 0, 0]):
        feeds = {"x": counting(4, 3), "i": np.bool_(mask), "j": np.bool_(mask[::-1])}
        assert_same(run(graph, feeds), run_ort(proto, feeds))
        assert_same(run_ort(saved, feeds), run_ort(proto, feeds))
