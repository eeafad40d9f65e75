"""Nodes that break the specification are read as ONNX Runtime reads them."""

import numpy as np
import pytest

import irfront
from tests.onnx.importer.nonstandard import check_nonstandard
from tests.ops.microsoft.checks import contrib_model
from tests.support import assert_same, graph_of, ints, model, node_model, normal, run, run_ort

X, ROW, IMAGE = normal(2, 3), normal(1, 1, 5), normal(1, 1, 3, 4)
WINDOW = {"kernel_shape": [2], "strides": [2]}
GATES = [normal(3, 1, 2), normal(1, 6, 2), normal(1, 6, 2, seed=1), normal(1, 12)]
FLAGS = [
    ("ArgMax", [X], "keepdims", {}),
    ("ArgMin", [np.zeros(3, np.float32)], "select_last_index", {}),
    ("Attention", [normal(1, 1, 3, 4, seed=k) for k in range(3)], "is_causal", {}),
    ("AveragePool", [ROW], "ceil_mode", WINDOW),
    ("AveragePool", [ROW], "count_include_pad", WINDOW | {"pads": [1, 1]}),
    ("DFT", [normal(1, 4, 2)], "inverse", {}),
    ("GridSample", [IMAGE, normal(1, 2, 2, 2)], "align_corners", {}),
    ("GRU", GATES, "linear_before_reset", {"hidden_size": 2}),
    ("HannWindow", [np.int64(5)], "periodic", {"fed": 0}),
    ("IsInf", [np.float32([np.inf, -np.inf])], "detect_negative", {}),
    ("MaxPool", [ROW], "ceil_mode", WINDOW),
    ("ReduceSum", [X], "keepdims", {}),
    ("ReduceSum", [X], "keepdims", {"opset": 11}),
    ("ReduceMax", [X], "noop_with_empty_axes", {}),
    ("Reshape", [X, ints(0, 3)], "allowzero", {}),
    ("Resize", [normal(1, 4), None, np.float32([1, 0.5])], "antialias", {"mode": "linear"}),
    ("TopK", [X, ints(1)], "largest", {"outputs": 2}),
    ("Trilu", [X], "upper", {}),
]


@pytest.mark.parametrize(("op_type", "inputs", "flag", "options"), FLAGS)
@pytest.mark.parametrize("number", [2, -1])
def test_a_flag_other_than_0_and_1(op_type, inputs, flag, options, number):
    proto, feeds = node_model(op_type, *inputs, **options, **{flag: number})
    check_nonstandard(proto, feeds, f"has {flag}={number}")


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Cast<to = 17, saturate = 2>(x)  y = Cast<to = 1>(t)",
        "t = QuantizeLinear<output_dtype = 17, saturate = 2>(x, one)  y = Cast<to = 1>(t)",
        "t = SplitToSequence<keepdims = 2>(x)  y = ConcatFromSequence<axis = 0, new_axis = 2>(t)",
        "y, i, j, k = Unique<sorted = 2>(x)",
    ],
)
def test_flags_of_one_name_may_be_read_differently(nodes):
    proto, feeds = graph_of(nodes, "float[2] x", one=np.float32(1)), {"x": np.float32([1e6, 1])}
    with pytest.warns(irfront.ModelWarning, match="=2, which is read as"):
        assert_same(run(proto, feeds), run_ort(proto, feeds))


SEQUENCE, TABLES = normal(1, 3, 16), [normal(3, 8, seed=k) for k in (0, 1)]
GROUPED = [*[SEQUENCE] * 3, None, None, np.int32([2]), np.int32(3), *TABLES]
HEADS = {"num_heads": 1, "kv_num_heads": 1}


@pytest.mark.parametrize(
    ("op_type", "inputs", "name", "options"),
    [
        ("Attention", [SEQUENCE, normal(16, 6), normal(6)], "unidirectional", {"num_heads": 1}),
        ("RotaryEmbedding", [SEQUENCE, ints(0), *TABLES], "interleaved", {}),
        ("GroupQueryAttention", GROUPED, "do_rotary", HEADS),
        ("GroupQueryAttention", GROUPED, "rotary_interleaved", {"do_rotary": 1, **HEADS}),
        ("FusedMatMul", [normal(2, 2, 3), normal(2, 3, 2)], "transBatchA", {}),
        ("SimplifiedLayerNormalization", [X, normal(3)], "stash_type", {}),
    ],
)
def test_an_odd_number_in_an_operator_of_onnx_runtime(op_type, inputs, name, options):
    proto, feeds = contrib_model(op_type, *inputs, **options, **{name: 2})
    with pytest.warns(irfront.ModelWarning, match=f"has {name}=2"):
        assert_same(run(proto, feeds), run_ort(proto, feeds), atol=1e-5)


def test_a_flag_that_onnx_runtime_refuses_is_refused():
    with pytest.raises(irfront.ModelError, match="fmod must be true or false"):
        irfront.load(node_model("Mod", X, X, fmod=2)[0])


GROUPS = {"num_groups": 2}
NODES = [
    ("Relu", [X], {"__hint": 1}, '"__hint", which is ignored'),
    ("Softmax", [X], {"__hint": "x", "opset": 11}, '"__hint", which is ignored'),
    ("LayerNormalization", [X, normal(3)], {"device": "cpu"}, '"device", which is ignored'),
    ("LayerNormalization", [X, normal(3)], {"stash_type": 0}, "stash_type=0"),
    ("RMSNormalization", [X, normal(3)], {"stash_type": 7}, "stash_type=7"),
    ("ReduceSum", [X, ints(1, -1, 1)], {"keepdims": 0}, "repeats an axis"),
    ("ReduceMean", [X], {"axes": [1, 1], "opset": 11}, "repeats an axis"),
    ("Squeeze", [ROW, ints(0, -3)], {}, "repeats an axis"),
    ("Squeeze", [ROW], {"axes": [1, 1], "opset": 11}, "repeats an axis"),
    ("MeanVarianceNormalization", [X], {"axes": [1, 1]}, "repeats an axis"),
    ("PRelu", [X, normal(4, 1, 3)], {}, "larger than its input"),
    ("GroupNormalization", [normal(2, 4, 3), normal(1), normal()], GROUPS, "for all channels"),
    ("GroupNormalization", [normal(2, 4, 3), normal(4, 1), normal(1, 4)], GROUPS, "flattened"),
    ("Expand", [normal(1), np.int64(3)], {}, "flattened"),
    ("Resize", [X, None, np.float32([[1, 2]])], {}, "flattened"),
    ("Compress", [X, np.array([[True, False]])], {"axis": 0}, "flattened"),
]


@pytest.mark.parametrize(("op_type", "inputs", "options", "warning"), NODES)
def test_a_node(op_type, inputs, options, warning):
    check_nonstandard(*node_model(op_type, *inputs, **options), warning)


def test_a_slope_may_enlarge_an_axis():
    check_nonstandard(*node_model("PRelu", normal(2, 1), normal(3)), "larger than its input")


@pytest.mark.parametrize("shape", [(6,), None])
def test_split_without_a_count(shape):
    """ONNX Runtime runs it only where it knows no shape, so it judges that model."""
    proto, feeds = model("(float[] x) => (a, b) { a, b = Split(x) }"), {"x": normal(6)}
    if shape is None:
        check_nonstandard(proto, feeds, "neither split nor num_outputs")
        return
    with pytest.warns(irfront.ModelWarning, match="neither split nor num_outputs"):
        assert_same(run(irfront.load(proto, shapes={"x": shape}), feeds), run_ort(proto, feeds))
    with pytest.raises(irfront.ModelError, match="7 cannot be split into 2 equal parts"):
        irfront.load(proto, shapes={"x": [7]})


@pytest.mark.parametrize("declared", ["float[n, m]", "float[]"])
@pytest.mark.parametrize("operands", ["none, x", "x, none, x"])
@pytest.mark.parametrize("axis", [0, -1])
def test_an_empty_operand_of_concat(declared, operands, axis):
    nodes = f"y = Concat<axis = {axis}>({operands})"
    proto = graph_of(nodes, f"{declared} x", none=normal(0, 0))
    check_nonstandard(proto, {"x": X}, 'the empty "none"')


def test_an_empty_constant_does_not_pin_the_batch():
    proto = graph_of("y = Concat<axis = 1>(none, x)", "float[n, m] x", none=normal(1, 0))
    assert_same(run(proto, {"x": X}), run_ort(proto, {"x": X}))


def test_an_empty_operand_that_fits_is_no_fault():
    proto = graph_of("y = Concat<axis = 0>(none, x)", "float[n, m] x", none=normal(0, 3))
    assert irfront.load(proto)["y"].shape == (irfront.Dim("n"), 3)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_loop_appends_to_an_empty_tensor(trips):
    nodes = """y = Loop(n, "", none) <body = g (int64 i, bool c, float[?, ?] v) => (c, w) {
      u = Neg(v)  w = Concat<axis = 0>(u, x) }>"""
    proto = graph_of(nodes, "float[2, 3] x, int64 n", none=normal(0, 0))
    check_nonstandard(proto, {"x": X, "n": np.array(trips)}, 'the empty "u"')


@pytest.mark.parametrize(
    ("node", "count"),
    [
        ("ReduceMean", "2"),
        ("ReduceLogSumExp", "k"),
        ("ReduceL2<keepdims = 0>", "k"),
        ("Squeeze", "k"),
    ],
)
def test_fed_axes_may_repeat(node, count):
    proto = graph_of(f"y = {node}(x, axes)", f"float[1, 3, 2] x, int64[{count}] axes")
    graph, feeds = irfront.load(proto), {"x": normal(1, 3, 2), "axes": ints(0, -3)}
    for each in (graph, irfront.lower(graph, irfront.CORE)):
        assert_same(run(each, feeds), run_ort(proto, feeds))


@pytest.mark.parametrize("node", ["ReduceSum", "ReduceSum<keepdims = 0>", "Squeeze"])
def test_fed_axes_may_not_repeat_if_their_number_gave_the_shape(node):
    graph = irfront.load(graph_of(f"y = {node}(x, axes)", "float[1, n] x, int64[2] axes"))
    with pytest.raises(irfront.RunError, match="one axis twice"):
        irfront.run(graph, {"x": normal(1, 3), "axes": ints(0, 0)})


@pytest.mark.filterwarnings("error")
def test_the_declared_type_of_a_constant_is_ignored_in_silence():
    text = (
        "(float[2] x) => (y) <int64 s> { s = Constant <value_ints = [1, 2]> () y = Reshape(x, s) }"
    )
    assert irfront.load(model(text)).outputs[0].shape == (1, 2)
