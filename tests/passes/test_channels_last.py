"""ONNX Runtime judges the results, on the original model and on the export."""

import numpy as np
import pytest

import irfront
from irfront import ops
from irfront.ops.accelerator.channels_last import FORMS
from tests import networks
from tests.support import CNN, assert_same, ints, model, node_model, normal, op_types, run, run_ort

X, VECTOR = normal(2, 4, 6, 8), normal(4)
BYTES, FILTERS = (X * 30 + 128).astype(np.uint8), (normal(3, 4, 2, 3) * 30).astype(np.int8)
SCALE, ZERO, SIGNED_ZERO = np.float32(0.02), np.uint8(128), np.int8(0)
WINDOW = {"kernel_shape": [3, 2], "strides": [1, 2], "pads": [1, 0, 0, 1]}
CASES = [
    ("Conv", [X, normal(6, 2, 3, 2), normal(6)], {"group": 2, **WINDOW}),
    ("Conv", [normal(2, 4, 7), normal(3, 4, 2)], {"auto_pad": "SAME_UPPER", "strides": [2]}),
    ("Conv", [normal(2, 4, 3, 5, 6), normal(3, 4, 2, 1, 3)], {}),
    ("ConvTranspose", [X, normal(4, 3, 3, 2)], WINDOW),
    ("ConvInteger", [BYTES, FILTERS, ZERO], {}),
    ("QLinearConv", [BYTES, SCALE, ZERO, FILTERS, SCALE, SIGNED_ZERO, SCALE * 9, ZERO], {}),
    *((name, [X], WINDOW) for name in ("AveragePool", "MaxPool", "LpPool")),
    *((f"Global{name}", [X], {}) for name in ("AveragePool", "MaxPool")),
    ("GlobalLpPool", [X], {"opset": 21}),
    ("BatchNormalization", [X, VECTOR, VECTOR, VECTOR, VECTOR**2], {}),
    ("InstanceNormalization", [X, VECTOR, VECTOR], {}),
    ("GroupNormalization", [X, VECTOR, VECTOR], {"num_groups": 2}),
    ("LRN", [X], {"size": 3}),
    ("Resize", [X, None, np.float32([1, 1, 2, 1.5])], {"mode": "cubic"}),
    ("DepthToSpace", [X], {"blocksize": 2}),
    ("SpaceToDepth", [X], {"blocksize": 2}),
]


def check(proto, feeds, **tolerances):
    before, expected = irfront.load(proto), run_ort(proto, feeds)
    after = irfront.channels_last(before)
    assert not any(type(node.op) in FORMS for node in after.walk())
    assert [value.type for value in after.outputs] == [value.type for value in before.outputs]
    tolerances = {"atol": 1e-5} | tolerances
    assert_same(run(after, feeds), expected, **tolerances)
    assert_same(run_ort(irfront.to_onnx(after), feeds), expected, **tolerances)
    assert irfront.verify(before, after, feeds)
    return after


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("name", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_each_operator(name, inputs, attributes, symbolic):
    proto, feeds = node_model(name, *inputs, symbolic=symbolic, **attributes)
    graph = check(proto, feeds)
    first, node, _ = graph.nodes
    assert node.op.op_type == f"ChannelsLast{name}" and node.origin.nodes == ("node",)
    assert node.inputs[0].producer is first and first.op.perm[-1] == 1
    assert node.op in [each.op for each in irfront.load(irfront.to_onnx(graph)).nodes]
    assert_same(run(irfront.lower(graph, irfront.CORE), feeds), run(graph, feeds), atol=1e-4)


def test_weights_are_transposed_ahead():
    conv = irfront.channels_last(irfront.load(CNN)).find("ChannelsLastConv")[1]
    original = irfront.load(CNN).find(ops.Conv)[1]
    assert_same(conv.inputs[1].constant, original.inputs[1].constant.transpose(0, 2, 3, 1))
    assert conv.op.channels_first == original.op


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_one_transpose_for_each_input_and_output(rank):
    graph = check(networks.segmenter(rank), {"x": normal(2, 3, *[6, 4, 8][:rank])})
    assert op_types(graph).count("Transpose") == 3
    assert op_types(irfront.channels_last(graph)) == op_types(graph)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_an_integer_graph_needs_no_more_transposes(form):
    feeds = {"x": normal(2, 3, 6, 8)}
    integer = irfront.to_integer(
        irfront.load(networks.quantized(networks.segmenter(), feeds, form))
    )
    graph = irfront.channels_last(integer)
    assert_same(run_ort(irfront.to_onnx(graph), feeds), run(integer, feeds))
    assert op_types(graph).count("Transpose") == 3


def test_quantised_operators_stay_between_their_quantisers():
    feeds = {"x": normal(2, 3, 6, 8)}
    graph = check(networks.quantized(networks.segmenter(), feeds), feeds, of_largest=0.02)
    assert [node.inputs[0].dtype for node in graph.find(ops.Transpose)] == [np.uint8] * 3
    for node in graph.find(ops.accelerator.ChannelsLast):
        assert op_types_of(graph.users(node.outputs[0])) == {"QuantizeLinear"}
        assert op_types_of(v.producer for v in node.inputs if v and v.producer) == {
            "DequantizeLinear"
        }


@pytest.mark.parametrize("domain", ["", "com.microsoft."])
def test_a_dequantised_tensor_that_is_also_read_as_it_is(domain):
    text = f"""(int8[n, 2, 4, 4] x) => (y, flat) {{
        a = {domain}DequantizeLinear(x, s) w = {domain}DequantizeLinear(codes, s)
        c = Conv(a, w) y = {domain}QuantizeLinear(c, s) flat = Flatten(a) }}"""
    proto = model(text, s=np.float32(0.125), codes=np.int8(normal(3, 2, 2, 2) * 4))
    graph = check(proto, {"x": np.int8(normal(2, 2, 4, 4) * 9)})
    (conv,) = graph.find(ops.accelerator.ChannelsLastConv)
    assert op_types_of(value.producer for value in conv.inputs) == {"DequantizeLinear"}
    assert conv.inputs[1].producer.inputs[0].shape == (3, 2, 2, 2)
    assert op_types(graph).count("Transpose") == 2


def test_a_quantised_result_that_is_both_returned_and_read():
    text = """(int8[n, 2, 4, 4] x) => (d, y) {
        a = DequantizeLinear(x, s) w = DequantizeLinear(codes, s) c = Conv(a, w)
        q = QuantizeLinear(c, s) d = DequantizeLinear(q, s)
        r = Relu(d) k = QuantizeLinear(r, s) y = DequantizeLinear(k, s) }"""
    proto = model(text, s=np.float32(0.125), codes=np.int8(normal(3, 2, 2, 2) * 4))
    graph = check(proto, {"x": np.int8(normal(2, 2, 4, 4) * 9)})
    assert [node.inputs[0].dtype.itemsize for node in graph.find(ops.Transpose)] == [1, 1]


def op_types_of(nodes):
    return {node.op.op_type for node in nodes}


def test_in_a_subgraph():
    text = """(float[n, 4, 6, 8] x, bool c) => (float[n, 4, 6, 8] y) { y = If(c) <
        then_branch = t () => (r) { a = Conv(x, w) b = Relu(a) r = Conv(b, w) },
        else_branch = e () => (s) { s = Neg(x) }> }"""
    graph = check(model(text, w=normal(4, 4, 1, 1)), {"x": X, "c": np.array(True)})
    assert len(graph.find(ops.Transpose)) == 2


def test_a_pool_whose_indices_are_read_keeps_its_layout():
    proto, _ = node_model("MaxPool", X, outputs=2, **WINDOW)
    assert op_types(irfront.channels_last(irfront.load(proto))) == ["MaxPool"]


BLOCKS = {
    "tokens": ("r = Reshape(a, flat) y = Transpose<perm=[0, 2, 1]>(r)", 1),
    "tokens and back": (
        """r = Reshape(a, flat) t = Transpose<perm=[0, 2, 1]>(r) l = LayerNormalization(t, four)
        u = Transpose<perm=[0, 2, 1]>(l) s = Shape(a) i = Reshape(u, s) y = Conv(i, k)""",
        2,
    ),
    "channel shuffle": (
        """e = Shape<start=2>(a) p = Concat<axis=0>(pairs, e) r = Reshape(a, p)
        t = Transpose<perm=[0, 2, 1, 3, 4]>(r) s = Shape(a) i = Reshape(t, s) y = Conv(i, k)""",
        3,
    ),
    "1-D in 2-D": (
        """r = Reshape(a, flat) c = Conv(r, line) u = Unsqueeze(c, at2) l = Relu(u) d = Conv(l, k)
        s = Squeeze(d, at2) y = Conv(s, line)""",
        2,
    ),
    "detection head": (
        """e = Shape<start=2>(a) p = Concat<axis=0>(pairs, e) r = Reshape(a, p) s = Sigmoid(r)
        y = Transpose<perm=[0, 3, 4, 1, 2]>(s)""",
        1,
    ),
    "two heads": (
        """c = Conv<strides=[2, 2]>(a, k) r = Reshape(a, flat) s = Reshape(c, flat)
        j = Concat<axis=2>(r, s) y = Softmax<axis=1>(j)""",
        2,
    ),
    "squeeze and excite": (
        """g = GlobalAveragePool(a) f = Flatten(g) m = MatMul(f, square) u = Unsqueeze(m, last)
        e = Mul(a, u) y = Conv(e, k)""",
        2,
    ),
    "attention over pixels": (
        """r = Reshape(a, flat) c = Conv(r, line) l = Relu(c) v = Conv(l, line)
        q = Transpose<perm=[0, 2, 1]>(r) m = MatMul(q, c) w = Softmax(m)
        t = Transpose<perm=[0, 2, 1]>(w) o = MatMul(v, t) y = Conv(o, line)""",
        3,
    ),
    "product of channels": (
        """r = Reshape(a, flat) t = Transpose<perm=[0, 2, 1]>(r) m = MatMul(r, t) w = Softmax(m)
        o = MatMul(w, r) y = Conv(o, line)""",
        3,
    ),
    "product within each channel": (
        "t = Transpose<perm=[0, 1, 3, 2]>(a) m = MatMul(a, t) s = Tanh(m) y = Conv(s, k)",
        5,
    ),
    "group normalization": (
        """g = Reshape(a, groups) i = InstanceNormalization(g, two, two) s = Shape(a)
        r = Reshape(i, s) y = Conv(r, k)""",
        2,
    ),
}
CONSTANTS = {"k": normal(4, 4, 1, 1), "line": normal(4, 4, 1), "square": normal(4, 4)}
CONSTANTS |= {"four": normal(4), "two": normal(2), "flat": ints(0, 4, -1), "at2": ints(2)}
CONSTANTS |= {"pairs": ints(0, 2, 2), "last": ints(2, 3), "groups": ints(0, 2, -1)}


@pytest.mark.parametrize("shape", ["2, 4, 6, 8", "n, 4, h, w"])
@pytest.mark.parametrize("name", BLOCKS)
def test_transposes_cross_reshapes(name, shape):
    body, count = BLOCKS[name]
    proto = model(f"(float[{shape}] x) => (y) {{ a = Conv(x, k) {body} }}", **CONSTANTS)
    assert op_types(check(proto, {"x": X}, atol=1e-4)).count("Transpose") == count


@pytest.mark.parametrize("batch", ["2", "n"])
def test_patches_that_merge_batch_and_channels_take_one_transpose(batch):
    text = f"""(float[{batch}, 4, 6, 8] x) => (y) {{
        a = Conv(x, k) r = Reshape(a, patches) y = Transpose<perm=[0, 2, 1, 3]>(r) }}"""
    graph = check(model(text, k=CONSTANTS["k"], patches=ints(-1, 2, 4, 2)), {"x": X})
    assert op_types(graph).count("Transpose") == 2


def test_reading_a_size_keeps_no_merged_transpose_alive():
    text = """(float[n, h, w, 2, 4] x) => (y) {
        t = Transpose<perm=[0, 4, 1, 3, 2]>(x) e = Shape<start=1, end=3>(x) m = Mul(e, doubled)
        p = Concat<axis=0>(first, m) r = Reshape(t, p) y = Conv(r, k) }"""
    proto = model(text, k=CONSTANTS["k"], doubled=ints(2, 1), first=ints(0, 4))
    assert op_types(check(proto, {"x": normal(2, 3, 5, 2, 4)})).count("Transpose") == 2
