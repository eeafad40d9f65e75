"""`make_explicit` keeps the results, and its promises."""

import itertools

import numpy as np
import onnx
import pytest

import irfront
from irfront import ops
from tests.conformance import failures
from tests.passes.explicit.promises import check_explicit, check_promises
from tests.support import (
    CNN,
    assert_same,
    check_model,
    graph_of,
    ints,
    node_model,
    normal,
    op_types,
    run,
    run_ort,
)

pytestmark = pytest.mark.filterwarnings("ignore::irfront.ModelWarning")

END = 2**63 - 1


def load(nodes, inputs, **weights):
    return irfront.load(graph_of(nodes, inputs, **weights))


def work(graph):
    return [node.op.op_type for node in graph.nodes if not node.computes_sizes]


def with_constant_settings(proto, feeds):
    """The model with its small int64 inputs, but for the first, as constants."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(proto)
    feeds = dict(feeds)
    for value in list(fixed.graph.input)[1:]:
        if getattr(feeds[value.name], "dtype", None) == np.int64:
            array = feeds.pop(value.name)
            fixed.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            fixed.graph.input.remove(value)
    return irfront.load(fixed), feeds


@pytest.mark.slow(sample=1)
def test_the_conformance_cases(cases):
    def check(case):
        variants = [(case.graph, case.feeds)]
        if "_expanded" not in case.name:
            variants.append(with_constant_settings(case.symbolic_model(), case.feeds))
        for graph, feeds in variants:
            try:
                explicit = irfront.make_explicit(graph)
            except irfront.Error as error:
                assert "cannot be made explicit" in str(error)
                assert "known only at run time" in str(error) or "rank" in str(error)
                continue
            case.check(run(explicit, feeds))
            check_promises(explicit, feeds)

    assert failures(cases, check) == {}


def test_three_symbolic_sizes_broadcast():
    graph = load("y = Sum(a, b, c)", "float[k] a, float[m] b, float[n] c")
    sizes = [(1, 1, 1), (3, 1, 1), (1, 3, 3), (1, 1, 3), (0, 1, 1), (1, 0, 1), (1, 1, 0)]
    check_explicit(graph, *(dict(zip("abc", map(normal, each), strict=True)) for each in sizes))


def test_symbolic_sizes_may_broadcast_either_way():
    graph = load("y = Sub(a, b)", "float[m, 2] a, float[n, 1] b")
    sizes = [(1, 3), (3, 1), (3, 3), (0, 1), (1, 0)]
    explicit = check_explicit(graph, *({"a": normal(m, 2), "b": normal(n, 1)} for m, n in sizes))
    assert work(explicit) == ["Expand", "Expand", "Sub"]


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("rows", [2, 500])
def test_no_constant_grows(dtype, rows):
    x = normal(rows, 3, dtype=dtype)
    proto, feeds = node_model("Add", x, np.array([1, 2, 3], dtype))
    explicit = check_explicit(irfront.load(proto), feeds)
    assert op_types(explicit) == ["Expand", "Add"]
    assert max(value.constant.size for value in explicit.constants) == 3


def test_an_operand_of_one_element_gets_rank_0():
    graph = load("y = Clip(x, low, high)", "float[n] x, float[1] low", high=np.ones(1, "f"))
    explicit = check_explicit(graph, {"x": normal(5), "low": np.zeros(1, "f")})
    assert work(explicit) == ["Reshape", "Clip"]


@pytest.mark.parametrize("symbolic", [False, True])
def test_matrix_products(symbolic):
    lefts, rights = [(4,), (3, 4), (2, 3, 4), (5, 1, 3, 4)], [(4,), (4, 2), (1, 4, 2), (2, 4, 2)]
    for a, b in itertools.product(lefts, rights):
        proto, feeds = node_model("MatMul", normal(*a), normal(*b), fed=2, symbolic=symbolic)
        check_explicit(irfront.load(proto), feeds)


def test_a_weight_is_not_copied_for_each_batch():
    graph = load("y = MatMul(x, w)", "float[n, s, 4] x", w=normal(4, 5))
    explicit = check_explicit(graph, {"x": normal(2, 3, 4)}, {"x": normal(2, 0, 4)})
    assert work(explicit) == ["Reshape", "MatMul", "Reshape"]


@pytest.mark.parametrize("zero_point", [(), (1,), (1, 1, 1), (3,), (2, 3, 1)])
def test_zero_points_stay_with_their_rows(zero_point):
    a, b, zero = ((normal(*s) * 30).astype(np.int8) for s in [(2, 3, 4), (4, 5), zero_point])
    proto, feeds = node_model("MatMulInteger", a, b, zero, b[0])
    check_explicit(irfront.load(proto), feeds)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("step", [1, 2, END, -1, -3, -END])
@pytest.mark.parametrize("size", ["n", "4"])
def test_slices(size, step):
    sizes = [0, 1, 4, 7] if size == "n" else [4]
    for start, end in itertools.product([-END, -5, -1, 0, 2, END], [-END, -2, 0, 5, END]):
        bounds = {"s": ints(start), "e": ints(end), "a": ints(-1), "t": ints(step)}
        graph = load("y = Slice(x, s, e, a, t)", f"float[2, {size}] x", **bounds)
        check_explicit(graph, *({"x": normal(2, n)} for n in sizes))


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_fed_bounds_are_clamped_at_run_time(step):
    inputs = "float[2, n] x, int64[1] s, int64[1] e"
    graph = load("y = Slice(x, s, e, a, t)", inputs, a=ints(-1), t=ints(step))
    bounds = [-END - 1, -2, 0, 3, END]
    grid = itertools.product([0, 4], bounds, bounds)
    feeds = ({"x": normal(2, n), "s": ints(s), "e": ints(e)} for n, s, e in grid)
    check_explicit(graph, *feeds, settles=False)


def test_a_branch_that_has_no_tensor_of_a_size():
    nodes = """n = Shape(z) k = Sub(n, three) both = Concat<axis = 1>(x, x2) y = If(c) <
        then_branch = t () => (a) { r = Slice(both, k, end) a = MatMul(r, w) },
        else_branch = e () => (b) { r2 = Gather(both, k) b = MatMul(r2, w) }
    >"""
    inputs = "bool c, float[m, i, 2] x, float[m, j, 2] x2, float[n] z"
    graph = load(nodes, inputs, three=ints(3), end=ints(END), w=normal(2, 2))
    feeds = {"x": normal(4, 1, 2), "x2": normal(4, 2, 2)}
    grid = itertools.product([True, False], [1, 4])
    runs = [feeds | {"c": np.array(c), "z": normal(n)} for c, n in grid]
    explicit = check_explicit(graph, *runs, settles=False)
    assert [len(node.inputs) for node in explicit.find(ops.Slice)] == [5]
    assert all(len({len(v.dims) for v in n.inputs}) == 1 for n in explicit.find(ops.MatMul))


def test_a_slice_whose_start_may_have_either_sign():
    nodes = "n = Shape(z) s = Sub(n, three) y = Slice(x, s, e)"
    graph = load(nodes, "float[m, 2] x, float[n] z", three=ints(3), e=ints(END))
    sizes = itertools.product([0, 2, 5], [0, 2, 3, 9])
    check_explicit(graph, *({"x": normal(m, 2), "z": normal(n)} for m, n in sizes))


@pytest.mark.parametrize(
    ("mode", "before", "after"),
    [("constant", *pads) for pads in [(1, 2), (-1, 2), (-1, -1), (-5, 5), (6, -5)]]
    + [("reflect", -1, 2), ("wrap", 2, -1)],
)
def test_pads(mode, before, after):
    weights = {"pads": ints(before, after), "axes": ints(-2)}
    for size in ("n", "4"):
        graph = load(
            f'y = Pad<mode = "{mode}">(x, pads, "", axes)', f"float[{size}, 2] x", **weights
        )
        check_explicit(graph, {"x": normal(4, 2)})


@pytest.mark.parametrize(
    ("nodes", "good", "bad"),
    [
        ("y = Reshape(x, s)", [(0, -1), (-1, 2), (6, 1), (0, 0)], [(-1, -1), (4, -1), (-2, 3)]),
        ("y = Reshape(x, s)", [(0, 0, -1), (1, -1, 2)], [(2, 3, 0), (-1, -1, -1)]),
        ("y = Expand(x, s)", [(1,), (3,)], [(2,)]),
        ("y = Expand(x, s)", [(4, 1, 1), (0, 2, 1)], [(1, 3, 3)]),
        ("y = Pad(x, s)", [(1, 0, 0, 2), (-1, 2, 1, -1), (0, -4, 0, 5)], [(0, -2, 0, -2)]),
        ('y = Pad<mode = "edge">(x, s, "", last)', [(1, 2), (-1, 2), (0, -1)], []),
    ],
)
def test_fed_sizes_are_worked_out_at_run_time(nodes, good, bad):
    graph = load(nodes, f"float[n, 3] x, int64[{len(good[0])}] s", last=ints(-1))
    x = normal(2, 3)
    explicit = check_explicit(graph, *({"x": x, "s": ints(*s)} for s in good), settles=False)
    for sizes, each in itertools.product(bad, [graph, explicit]):
        with pytest.raises(irfront.RunError):
            run(each, {"x": x, "s": ints(*sizes)})


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ("y = Slice(x, one, one, s)", "[2, 3]"),
        ("y = Slice(x, one, one, one, s)", "[2, 3]"),
        ("y = Unsqueeze(x, s)", "[2, 3]"),
        ("y = Squeeze(x, s)", "[1, 1]"),
        ('p = Concat<axis = 0>(s, s) y = Pad(x, p, "", s)', "[2, 3]"),
        ("z = Squeeze(x) y = Add(z, x)", "[m, n]"),
        ("z = Squeeze(x) y = Gather(z, s)", "[m, n]"),
        ("z = Squeeze(x) y = Flatten<axis = -1>(z)", "[m, n]"),
        ("z = Squeeze(x) y = Softmax(z)", "[m, n]"),
    ],
)
def test_a_promise_that_cannot_be_kept_is_an_error(nodes, shape):
    graph = load(nodes, f"float{shape} x, int64[1] s", one=ints(1))
    with pytest.raises(irfront.Error, match="cannot be made explicit") as error:
        irfront.make_explicit(graph)
    assert graph.nodes[-1].op.op_type in str(error.value)


def test_the_axes_of_onnx_runtimes_operators():
    b = irfront.Builder()
    x = b.input("x", irfront.TensorType("uint8", [2, 3]))
    parameters = b.constant(0.1, "float32"), b.constant(3, "uint8")
    y = b.emit(ops.microsoft.QLinearConcat(axis=-1), *parameters, *[x, *parameters] * 2)
    explicit = check_explicit(b.finish(y), {"x": np.arange(6, dtype=np.uint8).reshape(2, 3)})
    assert explicit.nodes[0].op.axis == 1


INDEXING = {
    "Gather": ("y = Gather<axis = 1>(x, i)", (1,)),
    "GatherElements": ("y = GatherElements<axis = 1>(x, i)", (1, 1)),
    "GatherND": ("y = GatherND(x, i)", (1, 2)),
    "ScatterElements": ("u = Cast<to = 1>(j) y = ScatterElements<axis = 1>(x, i, u)", (1, 1)),
    "ScatterND": ("k = Squeeze(j, one) u = Cast<to = 1>(k) y = ScatterND(x, i, u)", (1, 2)),
}


@pytest.mark.parametrize("size", ["n", "3"])
@pytest.mark.parametrize("name", INDEXING)
def test_fed_indices(name, size):
    nodes, shape = INDEXING[name]
    graph = load(nodes, f"float[2, {size}] x, int64{list(shape)} i", j=ints([7]), one=ints(1))

    def feeds(index):
        return {"x": normal(2, 3), "i": ints(*[-1, index][-shape[-1] :]).reshape(shape)}

    explicit = check_explicit(graph, *map(feeds, range(-3, 3)))
    assert_same(run_ort(irfront.to_onnx(explicit), feeds(-2)), run(graph, feeds(-2)))
    for index in (3, -4, -6, -END - 1, END):
        with pytest.raises(irfront.RunError, match="out of range"):
            run(explicit, feeds(index))


@pytest.mark.parametrize("count", [1, 300])
@pytest.mark.parametrize("symbolic", [False, True])
def test_constant_indices(count, symbolic):
    indices = np.resize(np.array([-1, 2, -3], np.int32), count)
    proto, feeds = node_model("Gather", normal(3, 2), indices, symbolic=symbolic)
    explicit = check_explicit(irfront.load(proto), feeds)
    assert work(explicit) == ["Gather"] or (symbolic and count == 300)


def test_a_constant_index_out_of_range_stays_an_error():
    for symbolic, count in itertools.product([False, True], [1, 300]):
        proto, feeds = node_model(
            "GatherElements", normal(3), np.full(count, -4), symbolic=symbolic
        )
        with pytest.raises(irfront.RunError, match="out of range"):
            run(irfront.make_explicit(irfront.load(proto)), feeds)


def test_indices_that_cannot_be_negative_are_left_alone():
    graph = load("i = ArgMax<axis = 1>(x) y = Gather<axis = 1>(x, i)", "float[n, 3] x")
    assert work(check_explicit(graph, {"x": normal(2, 3)})) == ["ArgMax", "Gather"]


def test_sizes_are_computed_once_and_without_floats():
    nodes = """
        s = Shape(x) f = Cast<to = 1>(s) g = Mul(f, two) t = Cast<to = 7>(g) a = Expand(one, t)
        u = Shape(x) v = Add(u, u) b = Expand(one, v) y = Add(a, b)
    """
    graph = load(nodes, "float[n] x", one=np.float32(1), two=np.float32(2))
    explicit = check_explicit(graph, {"x": normal(3)})
    assert op_types(explicit) == ["Shape", "Mul", "Expand", "Expand", "Add"]
    assert work(explicit) == ["Expand", "Expand", "Add"]


def test_subgraphs():
    nodes = """y = If(c) <
        then_branch = t () => (a) { r = Slice(x, last, end, last) a = Add(x, r) },
        else_branch = e () => (b) { u = Unsqueeze(w, last) s = Squeeze(u, last) b = Mul(x, s) }
    >"""
    graph = load(nodes, "bool c, float[n, 3] x, float[3] w", last=ints(-1), end=ints(END))
    feeds = {"x": normal(2, 3), "w": normal(3)}
    explicit = check_explicit(graph, *(feeds | {"c": np.array(c)} for c in (True, False)))
    branches = explicit.find(ops.If)[0].op.bodies.values()
    assert sorted(map(work, branches)) == [
        ["Reshape", "Reshape", "Expand", "Mul"],
        ["Slice", "Expand", "Add"],
    ]
    for body in branches:
        check_promises(body, {v.name: normal(2, 3)[(0,) * (2 - len(v.dims))] for v in body.inputs})


def test_sizes_that_depend_on_data():
    graph = load("i = NonZero(x) j = Unsqueeze(i, last) y = Add(j, i)", "float[n] x", last=ints(-1))
    check_explicit(graph, {"x": np.array([1, 0, 2], "f")}, {"x": np.zeros(2, "f")})


def test_the_result_is_ordinary_onnx():
    graph, feeds = irfront.load(CNN), {"pixels": normal(2, 3, 9, 14)}
    proto = irfront.to_onnx(check_explicit(irfront.lower(graph, irfront.CORE), feeds))
    check_model(proto)
    assert_same(run_ort(proto, feeds), run(graph, feeds), of_largest=1e-5)


def test_integer_and_channels_last_operators():
    nodes = """
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        v = DequantizeLinear<axis = 0>(w, scales) c = Conv(d, v)
        r = QuantizeLinear(c, s, z) y = DequantizeLinear(r, s, z)
    """
    weights = {"w": (normal(4, 3, 2, 2) * 30).astype(np.int8), "scales": abs(normal(4)) / 99}
    graph = load(nodes, "float[n, 3, 5, 5] x", s=np.float32(0.05), z=np.int8(1), **weights)
    integer = irfront.channels_last(irfront.to_integer(graph))
    explicit = check_explicit(integer, {"x": normal(2, 3, 5, 5)})
    assert {"Requantize", "ChannelsLastConvInteger", "Expand"} <= set(op_types(explicit))
