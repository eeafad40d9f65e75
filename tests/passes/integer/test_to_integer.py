"""One quantised layer at a time. ONNX Runtime judges, on the original and on the export."""

import re

import numpy as np
import pytest

import irfront
from tests.exact_products import run_ort_exactly
from tests.support import assert_same, ints, model, normal, op_types, run, run_ort


def codes(*shape, dtype=np.int8, seed=0):
    limits, rng = np.iinfo(dtype), np.random.default_rng([seed, *shape])
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


SCALES = np.float32([0.002, 0.0005, 0.001, 0.003])
ARRAYS = {
    "a_scale": np.float32(0.031),
    "b_scale": np.float32(0.017),
    "y_scale": np.float32(0.043),
    "filters": codes(4, 4, 3, 2),
    "halves": codes(4, 2, 3, 3),
    "unsigned": codes(4, 4, 1, 1, dtype=np.uint8),
    "offsets": np.uint8([100, 128, 140, 7]),
    "matrix": codes(5, 4),
    "dense": codes(4, 120),
    "scales": SCALES,
    "two_scales": SCALES[:2],
    "one_scale": SCALES[0],
    "sums": codes(4).astype(np.int32) * 200,
    "sum_scales": SCALES * np.float32(0.031),
    "vector": normal(4),
    "positive": normal(4) ** 2 + 0.5,
    "channels": normal(4, 1, 1),
    "real_filters": normal(4, 4, 1, 1) / 9,
    "zeros": np.zeros(4, np.int8),
    "tiny": np.float32(3e-5),
    "low": np.float32(-0.7),
    "high": np.float32(1.9),
    "pads": ints(0, 0, 1, 2, 0, 0, 0, 1),
    "spatial": ints(2, 3),
    "parts": ints(1, 3),
    "double": np.float32([1, 1, 2, 2]),
}
OPERANDS = {
    "w": "DequantizeLinear<axis=0>(filters, scales)",
    "grouped": "DequantizeLinear(halves, one_scale)",
    "m": "DequantizeLinear<axis=1>(matrix, scales)",
    "bias": "DequantizeLinear<axis=0>(sums, sum_scales)",
}


def layer(body, dtype="uint8", shape="[n, 4, 6, 5]", **arrays):
    """A model that quantises `r`, which `body` computes from the dequantised `a` and `b`."""
    middle = (np.iinfo(dtype).min + np.iinfo(dtype).max) // 2
    zeros = {f"{k}_zero": np.array(middle + d, dtype) for k, d in (("a", -20), ("b", 9), ("y", -5))}
    text = " ".join(f"{k} = {v}" for k, v in OPERANDS.items() if re.search(rf"\b{k}[,)]", body))
    text = f"""a = DequantizeLinear(p, a_scale, a_zero) b = DequantizeLinear(q, b_scale, b_zero)
        {text} {body} {"" if "y =" in body else "y = QuantizeLinear(r, y_scale, y_zero)"}"""
    used = {k: v for k, v in (ARRAYS | zeros | arrays).items() if re.search(rf"\b{k}[,)]", text)}
    return model(f"({dtype}{shape} p, {dtype}{shape} q) => (y) {{ {text} }}", **used)


def convert(proto, steps=1, sizes=(2, 4, 6, 5)):
    before = irfront.load(proto)
    after = irfront.to_integer(before)
    assert [value.type for value in after.outputs] == [value.type for value in before.outputs]
    feeds = {v.name: codes(*sizes, dtype=v.dtype, seed=k) for k, v in enumerate(before.inputs)}
    (got,), (expected,) = run(after, feeds), run_ort_exactly(proto, feeds)
    if got.dtype.kind == "f":
        assert_same(got, expected, of_largest=1e-6)
    else:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert len(np.unique(expected)) > 1
        errors = np.abs(got.astype(int) - expected)
        assert errors.max() <= steps and np.count_nonzero(errors) <= 1 + errors.size // 50
    for graph in (after, irfront.channels_last(after)):
        assert_same(run_ort(irfront.to_onnx(graph), feeds), [got])
    return after


def floats_in(graph):
    return [n.op.op_type for n in graph.walk() if any(v.dtype.kind == "f" for v in n.outputs)]


LAYERS = [
    "r = Conv<pads=[1,0,2,1], strides=[2,1]>(a, w, bias)",
    'c = Conv<auto_pad="SAME_UPPER", group=2>(a, grouped, vector) r = Relu(c)',
    "u = DequantizeLinear<axis=0>(unsigned, scales, offsets) r = Conv(a, u)",
    "k = QuantizeLinear<axis=0>(real_filters, scales, zeros)"
    " u = DequantizeLinear<axis=0>(k, scales, zeros) r = Conv(a, u)",
    "c = Conv(a, w) d = BatchNormalization(c, vector, vector, vector, positive) r = Relu(d)",
    "c = Conv<pads=[1,1,1,0]>(a, w, bias) d = Add(c, b) r = Clip(d, low, high)",
    "c = Conv(a, w) r = LeakyRelu<alpha=0.2>(c)",
    "c = Conv(a, w) d = Relu(c) e = GlobalAveragePool(d) r = Flatten(e)",
    "c = Pad(a, pads) r = Conv(c, w)",
    "c = Identity(bias) r = Conv(a, w, c)",
    "u = com.microsoft.DequantizeLinear<axis=0>(filters, scales) r = Conv(a, u)",
    "r = ConvTranspose<strides=[2,2], pads=[1,0,0,1]>(a, grouped)",
    "u = DequantizeLinear<axis=1>(halves, two_scales)"
    " r = ConvTranspose<strides=[2,3], group=2>(a, u, vector)",
    "r = MatMul(a, m)",
    "t = Transpose<perm=[0,1,3,2]>(b) r = MatMul(a, t)",
    "f = Flatten(a) u = DequantizeLinear<axis=0>(dense, scales)"
    " r = Gemm<transB=1, alpha=0.5, beta=2.0>(f, u, bias)",
    "r = Add(a, b)",
    "r = Sub(a, b)",
    "r = Sum(a, b, a)",
    "r = Sub(channels, a)",
    "r = Mul(a, b)",
    "r = Mul(channels, a)",
    "r = Div(a, high)",
    "g = GlobalAveragePool(b) r = Mul(a, g)",
    "r = PRelu(a, channels)",
    "r = Max(a, b, low)",
    "r = Concat<axis=1>(a, b)",
    "c = Equal(p, q) d = Not(c) r = Where(d, a, b)",
    "c = ConvInteger(p, filters) d = Cast<to=1>(c) e = Mul(d, tiny) r = Add(e, channels)",
    "c = Concat<axis=1>(a, b) r = AveragePool<kernel_shape=[2,2], strides=[9,9]>(c)",
    "r = MaxPool<kernel_shape=[3,2], pads=[1,1,1,0], ceil_mode=1>(a)",
    "r = GlobalMaxPool(a)",
    "r = GlobalAveragePool(a)",
    "r = ReduceMean<keepdims=0>(a, spatial)",
    "r = ReduceSum(a, parts)",
    "r = AveragePool<kernel_shape=[3,3], strides=[2,1]>(a)",
    "r = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)",
    "r = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(a)",
    "r = AveragePool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1, count_include_pad=1>(a)",
    "r = Identity(a)",
    "r = Relu(a)",
    "r = Clip(a, , high)",
    "r = Pad(a, pads, high)",
    'r = Pad<mode="reflect">(a, pads)',
    "s, r = Split<axis=1>(a, parts)",
    "r = Gather<axis=1>(a, parts)",
    "r = Resize(a, , double)",
    "r = DepthToSpace<blocksize=2>(a)",
    "s = Shape(b) t = Transpose(a) r = Reshape(t, s)",
    'r = Pad<mode="reflect">(a, pads, high)',
    'r = Resize<mode="linear">(a, , double)',
    'r = Resize<mode="cubic", coordinate_transformation_mode="align_corners">(a, , double)',
    "r = Softmax<axis=1>(a)",
    "c = Conv(a, w, bias) r = HardSwish(c)",
    "c = Cast<to=10>(a) u = Cast<to=10>(w) k = Cast<to=10>(bias)"
    " d = Conv(c, u, k) r = Cast<to=1>(d)",
    "c = Add(a, b) d = com.microsoft.QuickGelu(c) r = MaxPool<kernel_shape=[2,2]>(d)",
    "c = Relu(a) d = Sqrt(c) e = Add(b, high) f = Abs(e) g = Add(d, high) r = Div(f, g)",
    "r = Sigmoid(a)",
    "s = Sigmoid(b) r = Mul(a, s)",
    "s = Sigmoid(a) t = Mul(a, s) r = MaxPool<kernel_shape=[2,2]>(t)",
]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("body", LAYERS)
def test_no_float_is_left(body, dtype):
    assert floats_in(convert(layer(body, dtype))) == []


@pytest.mark.parametrize(
    "body",
    [
        "r = GlobalAveragePool(a)",
        "r = ConvTranspose<strides=[3,2], pads=[1,0,2,1]>(a, grouped)",
        'r = AveragePool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_UPPER">(a)',
        'r = Conv<strides=[2,2], auto_pad="SAME_LOWER">(a, w, bias)',
        "t = Transpose<perm=[0,1,3,2]>(b) r = MatMul(a, t)",
    ],
)
def test_sizes_stay_symbolic(body):
    assert floats_in(convert(layer(body, shape="[n, 4, h, v]"))) == []


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose(a) y = Shape(t)",
        "t = Concat<axis=0>(a, b) y = Size(t)",
        "t = Mul(a, one_in_five_axes) r = Tanh(t)",
        "t = Mul(a, high) r = Tanh(t)",
    ],
)
def test_two_unknown_shapes_need_not_be_equal(body):
    proto = layer(body, shape="[]", one_in_five_axes=np.ones([1] * 5, np.float32))
    feeds = dict.fromkeys("pq", codes(2, 4, 6, 5, dtype=np.uint8))
    assert_same(run(irfront.to_integer(irfront.load(proto)), feeds), run_ort(proto, feeds))


def test_a_transposed_convolution_of_unknown_rank_stays_in_float():
    graph = convert(layer("r = ConvTranspose(a, grouped)", shape="[]"))
    assert "ConvTranspose" in floats_in(graph)


def test_a_table_needs_no_rank():
    assert op_types(convert(layer("t = Mul(a, high) r = Tanh(t)", shape="[]"))) == ["Lookup"]


@pytest.mark.parametrize("sizes", [(2, 4, 9), (1, 4, 3, 5, 4)])
def test_any_rank(sizes):
    kernel = [2] * (len(sizes) - 2)
    body = f"c = Conv(a, w, bias) r = AveragePool<kernel_shape={kernel}>(c)"
    proto = layer(body, shape=list(sizes), filters=codes(4, 4, *kernel))
    assert floats_in(convert(proto, sizes=sizes)) == []


@pytest.mark.parametrize(
    "body", ["r = Add(a, b)", "r = Tanh(a)", "r = GlobalAveragePool(a)", "r = ReduceMax(a, parts)"]
)
def test_sixteen_bits(body):
    scales = {"a_scale": np.float32(1e-4), "b_scale": np.float32(3e-5), "y_scale": np.float32(2e-4)}
    assert floats_in(convert(layer(body, "int16", **scales))) == []


@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape=[3,5], strides=[3,5], ceil_mode=1",
        'kernel_shape=[3,5], strides=[3,5], auto_pad="SAME_UPPER"',
        "kernel_shape=[5,3], pads=[1,1,1,1], count_include_pad=1",
        "kernel_shape=[320,320], strides=[320,320], ceil_mode=1",
    ],
)
def test_an_average_with_one_divisor_chains_without_a_division(window):
    graph = convert(layer(f"r = AveragePool<{window}>(a)"))
    pool = (irfront.ops.AveragePool, lambda node: max(node.op.kernel_shape) <= 2)
    lowered = irfront.lower(graph, [pool, *"Pad Mul Slice Reshape Cast Sub Requantize".split()])
    feeds = dict.fromkeys("pq", codes(2, 4, 6, 5, dtype=np.uint8))
    assert_same(run(lowered, feeds), run_ort(irfront.to_onnx(graph), feeds))


def test_activations_with_a_scale_for_each_channel():
    scales = {"a_scale": SCALES * 9, "a_zero": ARRAYS["offsets"]}
    scales |= {"y_scale": SCALES[::-1] * 20, "y_zero": ARRAYS["offsets"][::-1]}
    body = "c = Add(a, b) d = Relu(c) r = MaxPool<kernel_shape=[2,2]>(d)"
    assert floats_in(convert(layer(body, **scales))) == []


@pytest.mark.parametrize("function", ["Tanh", "HardSwish", "Gelu", "LeakyRelu", "Exp"])
def test_a_table_is_exact(function):
    assert op_types(convert(layer(f"r = {function}(a)"), steps=0)) == ["Lookup"]


def test_ties_go_to_even_as_in_the_original():
    scales = {"a_scale": np.float32(0.25), "b_scale": np.float32(0.5), "y_scale": np.float32(1)}
    convert(layer("r = Add(a, b)", **scales), steps=0)
    convert(layer("r = AveragePool<kernel_shape=[2,2]>(a)", **scales), steps=0)


def test_a_layer_is_its_sums_a_bias_and_one_rounding():
    graph = convert(layer("[conv] c = Conv(a, w, bias) [relu] r = Relu(c)"))
    assert op_types(graph) == ["ConvInteger", "Add", "Requantize", "Clip"]
    assert graph.nodes[0].inputs[1].dtype == np.int8
    assert graph.nodes[0].origin.nodes[0] == "conv" and graph.nodes[-1].origin.nodes[0] == "relu"


@pytest.mark.parametrize(
    "body",
    [
        "y = QLinearConv<pads=[1,1,0,0]>(p, a_scale, a_zero, filters, scales, zeros,"
        " y_scale, y_zero, sums)",
        "y = QLinearMatMul(p, a_scale, a_zero, matrix, scales, zeros, y_scale, y_zero)",
    ],
)
def test_operators_with_their_own_scales(body):
    assert floats_in(convert(layer(body))) == []


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("r = LpNormalization(a)", "DequantizeLinear LpNormalization"),
        ("r = Conv(a, real_filters)", "DequantizeLinear Conv"),
        ("c = Conv(a, w, bias) r = Floor(c)", "DequantizeLinear Floor"),
        ("y = Conv(a, w, bias)", "DequantizeLinear"),
        ("y = Conv(a, w, vector)", "DequantizeLinear Add"),
        ("r = Add(a, mask)", "DequantizeLinear Add"),
    ],
)
def test_the_rest_stays_in_float(body, left):
    graph = convert(layer(body, mask=np.float32([0, 0, -3e38, 0, 0])))
    assert floats_in(graph) == left.split()


def test_the_maximum_of_nothing_stays_infinite():
    proto = layer("c = ReduceMax(a, first) r = Neg(c)", first=ints(0))
    feeds = dict.fromkeys("pq", codes(0, 4, 6, 5, dtype=np.uint8))
    assert_same(run(irfront.to_integer(irfront.load(proto)), feeds), run_ort(proto, feeds))
    assert floats_in(convert(layer("c = ReduceMax(a, parts) r = Neg(c)"))) == []


def test_sums_that_could_overflow_stay_in_float():
    text = """(uint8[1, 70000] p) => (y) { a = DequantizeLinear(p, one) w = DequantizeLinear(k, one)
        r = MatMul(a, w) y = QuantizeLinear(r, large) }"""
    weights = {"k": np.full((70000, 1), 127, np.int8), "one": np.float32(1)}
    graph = irfront.to_integer(irfront.load(model(text, large=np.float32(1e7), **weights)))
    assert run(graph, {"p": np.full((1, 70000), 255, np.uint8)})[0] == round(70000 * 255 * 127e-7)


def test_a_float_value_with_many_users_is_converted_once():
    body = " ".join(f"v{k + 1} = Max(v{k}, v{k})" for k in range(40))
    graph = convert(layer(f"v0 = Conv(a, w, bias) {body} r = Identity(v40)"))
    assert op_types(graph).count("ConvInteger") == op_types(graph).count("Requantize") == 1


def test_in_a_subgraph():
    text = """(int8[n] p, bool c) => (y) { y = If(c) <
        then_branch = t () => (q) { a = DequantizeLinear(p, s) r = Tanh(a)
                                    q = QuantizeLinear(r, s, z) },
        else_branch = e () => (k) { k = Neg(p) }> }"""
    proto = model(text, s=np.float32(0.02), z=np.int8(3))
    graph, feeds = irfront.to_integer(irfront.load(proto)), {"p": codes(40), "c": np.array(True)}
    assert floats_in(graph) == []
    assert_same(run(graph, feeds), run_ort(proto, feeds))


def test_a_channels_last_graph_stays_so():
    graph = irfront.load(layer("c = Conv(a, w, bias) r = MaxPool<kernel_shape=[2,2]>(c)"))
    one, other = irfront.to_integer, irfront.channels_last
    assert op_types(one(other(graph))) == op_types(other(one(graph)))
