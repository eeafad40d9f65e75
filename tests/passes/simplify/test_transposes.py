"""Transposes sink through each kind of operator. ONNX Runtime judges the results."""

import numpy as np
import pytest

import irfront
from irfront import ops
from tests.support import assert_same, ints, model, normal, op_types, run, run_ort

WEIGHTS = {
    "half": np.float32(0.5),
    "channels": normal(3, 1, 1),
    "plane": normal(4, 1),
    "scales": np.float32([0.1, 0.2, 0.3]),
    "codes": np.int8([[[5]], [[-7]], [[100]]]),
    "blocks": normal(2, 2, 4, 5) ** 2 + 0.1,
    "pads": ints(0, 1, 2, 0, 0, 0, 1, 3),
    "pair": ints(1, 2),
    "zeros": ints(0, 0),
    "spatial": ints(2, -1),
    "narrow": np.int32([1, -1]),
    "ones": np.int32([1, 1]),
    "threes": np.int32([3, 3]),
    "repeats": ints(1, 2, 1, 3),
    "zoom": np.float32([1, 1, 2, 1.5]),
    "index": np.int64(-1),
    "last": ints(-1),
    "wide": ints(3, 1, 5),
}


def simplified(body, inputs="float[n, 4, 5, 3] x", outputs="y"):
    used = {k: v for k, v in WEIGHTS.items() if any(k + end in body for end in ",)")}
    proto = model(f"({inputs}) => ({outputs}) {{ {body} }}", **used)
    before = irfront.load(proto)
    after = irfront.simplify(before)
    feeds = irfront.sample_feeds(before, dims=dict.fromkeys(before.symbols, 2))
    assert_same(run(after, feeds), run_ort(proto, feeds), atol=1e-5)
    assert [value.type for value in after.outputs] == [value.type for value in before.outputs]
    assert irfront.verify(before, after, feeds)
    return after


def between_transposes(body):
    return simplified(f"t = Transpose<perm=[0,3,1,2]>(x) {body} y = Transpose<perm=[0,2,3,1]>(u)")


@pytest.mark.parametrize(
    "body",
    [
        "u = Relu(t)",
        "u = Clip(t, , half)",
        "u = PRelu(t, channels)",
        "a = Mul(channels, t) u = Sub(a, plane)",
        "a = Less(t, half) b = Neg(t) u = Where(a, t, b)",
        "a = Sin(t) u = Concat<axis=1>(t, a, t)",
        "a, b = Split<axis=1>(t, pair) u = Mul(a, b)",
        "u = Pad(t, pads, half)",
        "p = Concat<axis=0>(pair, zeros) u = Pad(t, p, , spatial)",
        "u = Slice(t, zeros, pair)",
        "u = Slice(t, ones, threes, narrow, ones)",
        "u = Tile(t, repeats)",
        "u = Gather<axis=1>(t, spatial)",
        "u = Resize(t, , zoom)",
        "u = MeanVarianceNormalization(t)",
        "a = ReduceMax(t, pair) u = Expand(a, wide)",
        "a = ReduceMean(t, spatial) u = Mul(t, a)",
        "u = ReduceSum(t)",
        "u = ArgMax<axis=1>(t)",
        "u = Softmax<axis=1>(t)",
        "a = QuantizeLinear(t, half) u = DequantizeLinear(a, half)",
        "a = QuantizeLinear(t, scales) u = DequantizeLinear(a, scales)",
        "u = QuantizeLinear<block_size=2>(t, blocks)",
        "a, s, z = DynamicQuantizeLinear(t) u = DequantizeLinear(a, s, z)",
        "a = Shape(t) b = Cast<to=1>(a) c = ReduceSum(b) u = Mul(t, c)",
    ],
)
def test_transposes_cancel_across(body):
    assert "Transpose" not in op_types(between_transposes(body))


@pytest.mark.parametrize(
    ("reduction", "left"),
    [
        ("ReduceSum<keepdims=0>(t, spatial)", 0),
        ("Gather<axis=1>(t, index)", 0),
        ("ArgMin<axis=1, keepdims=0>(t)", 0),
        ("ArgMin<axis=2, keepdims=0>(t)", 1),
    ],
)
def test_a_reduction_may_drop_the_axes_that_moved(reduction, left):
    graph = simplified(f"t = Transpose<perm=[0,3,1,2]>(x) y = {reduction}")
    assert op_types(graph).count("Transpose") == left


def test_a_quantised_operand_is_still_read_from_its_dequantize():
    graph = between_transposes("w = DequantizeLinear<axis=0>(codes, scales) u = Add(t, w)")
    assert op_types(graph) == ["DequantizeLinear", "Add"]
    assert graph.nodes[0].inputs[0].type == irfront.TensorType("int8", (1, 1, 1, 3))


@pytest.mark.parametrize(
    ("body", "outputs", "expected"),
    [
        ("y = Sin(t) z = Cos(t)", "y, z", "Transpose Sin Cos"),
        ("a = Sin(t) y = Transpose(a)", "y", "Sin Transpose"),
        ("y = Add(t, other)", "y", "Transpose Add"),
        ("a = Add(t, other) y = Transpose<perm=[0,2,3,1]>(a)", "y", "Transpose Add"),
        (
            "a = Neg(t) y = Transpose<perm=[0,2,3,1]>(a) z = Sin(a) v = Cos(a)",
            "y, z, v",
            "Neg Transpose Sin Cos",
        ),
    ],
)
def test_they_move_only_where_fewer_are_left(body, outputs, expected):
    inputs = "float[n, 4, 5, 3] x, float[n, 3, 4, 5] other"
    graph = simplified(f"t = Transpose<perm=[0,3,1,2]>(x) {body}", inputs, outputs)
    assert sorted(op_types(graph)) == sorted(expected.split())


def test_one_does_not_become_two_that_move_only_unit_axes():
    body = "j = Concat<axis=2>(x, z) y = Transpose<perm=[2,0,1]>(j)"
    graph = simplified(body, "float[h, w, 1] x, float[h, w, 1] z")
    assert op_types(graph).count("Transpose") == 1


def test_one_goes_into_the_unsqueezes_of_a_stack():
    body = """a = Unsqueeze(x, last) b = Unsqueeze(z, last) j = Concat<axis=2>(a, b)
        y = Transpose<perm=[2,0,1]>(j)"""
    graph = simplified(body, "float[h, w] x, float[h, w] z")
    assert op_types(graph) == ["Unsqueeze", "Unsqueeze", "Concat"]


def test_those_after_a_fork_become_one_before_it():
    body = "a = Sin(x) b = Cos(x) y = Transpose(a) z = Transpose(b)"
    assert op_types(simplified(body, outputs="y, z")) == ["Transpose", "Sin", "Cos"]


def test_a_quantised_transpose_stays_between_its_quantisers():
    body = "a = DequantizeLinear(x, half) b = Transpose(a) y = QuantizeLinear(b, half)"
    graph = simplified(body, "uint8[2, 3] x")
    assert op_types(graph) == ["DequantizeLinear", "Transpose", "QuantizeLinear"]


def test_in_a_subgraph_and_with_provenance():
    branch = "t = Transpose(x) [relu] u = Relu(t) r = Transpose(u)"
    body = f"""y = If(c) <then_branch = a () => (r) {{ {branch} }},
                           else_branch = b () => (s) {{ s = Neg(x) }}>"""
    graph = simplified(body, "float[n, 3] x, bool c")
    assert not graph.find(ops.Transpose)
    assert graph.find(ops.Relu)[0].origin.nodes == ("relu",)


@pytest.mark.parametrize("seed", range(40))
def test_random_layouts_never_gain_a_transpose(seed):
    rng, b = np.random.default_rng(seed), irfront.Builder()
    values = [b.input(name, irfront.TensorType("f", (3, 3, 3))) for name in "xz"]
    values.append(b.constant(normal(3, 1)))
    for _ in range(14):
        x, y = values[-1 - rng.integers(2) * 2 * (len(values) > 5)], rng.choice(values)
        x = x if len(x.dims) == 3 else values[0]
        perm, axis = tuple(rng.permutation(3)), b.constant(ints(rng.integers(3)))
        options = [(ops.Transpose(perm), x), (ops.Tanh(), x), (ops.Sub(), x, y)]
        options += [options[0], (ops.ReduceMax(keepdims=bool(rng.integers(2))), x, axis)]
        values.append(b.emit(*options[rng.integers(len(options))]))
    before = b.finish(values[-3:])
    after = irfront.simplify(before)
    assert len(after.find(ops.Transpose)) <= len(before.find(ops.Transpose))
    feeds = irfront.sample_feeds(before)
    assert_same(run(after, feeds), run_ort(irfront.to_onnx(before), feeds))


@pytest.mark.parametrize("seed", range(20))
def test_random_reshapes_and_transposes_keep_their_results(seed):
    rng, b = np.random.default_rng(seed), irfront.Builder()
    x = irfront.Term(b, b.input("x", irfront.TensorType("f", ("n", 4, 6, "w"))))
    for _ in range(10):
        shape, axis = list(x.shape), rng.integers(x.rank)
        size, step = shape[axis], rng.integers(6)
        if step < 2:
            x = x.transpose(*map(int, rng.permutation(x.rank)))
        elif step == 2:
            x = x.apply(ops.Softmax(axis=int(axis)))
        elif step == 3 and axis:
            x = x.reshape([*shape[: axis - 1], shape[axis - 1] * size, *shape[axis + 1 :]])
        else:
            part = 2 if size % 2 == 0 else 1
            x = x.reshape([*shape[:axis], part, size // part, *shape[axis + 1 :]])
    before = b.finish([x.value])
    feeds = {"x": normal(2, 4, 6, 3)}
    expected = run_ort(irfront.to_onnx(before), feeds)
    for after in (irfront.simplify(before), irfront.channels_last(before)):
        assert len(after.find(ops.Transpose)) <= len(before.find(ops.Transpose))
        assert_same(run(after, feeds), expected, atol=1e-6)
