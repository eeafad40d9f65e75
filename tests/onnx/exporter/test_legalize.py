"""Which opset an export gets, and that older opsets keep every meaning."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest

import irfront
from irfront import Builder, TensorType, ops
from tests.onnx.exporter.checks import checked
from tests.support import assert_same, ints, model, node_model, normal, run, run_ort


def written(proto):
    return proto.opset_import[0].version, [node.op_type for node in proto.graph.node]


def one_node(op, *operands, dtype="float32", shape=("n", 4), outputs=1):
    b = Builder()
    x = b.input("x", TensorType(dtype, shape))
    rest = [x if isinstance(each, str) else b.constant(each) for each in operands]
    return b.finish(b.emit_many(op, x, *rest, outputs=outputs))


@pytest.mark.parametrize(
    ("own", "opset", "ir_version"), [(9, 13, 7), (14, 14, 7), (18, 18, 8), (21, 21, 10)]
)
def test_the_default_is_the_models_own_from_13_on(own, opset, ir_version):
    source = model("(float[2] x) => (float[2] y) { y = Relu(x) }", opset=own)
    proto = checked(irfront.load(source))
    assert (proto.opset_import[0].version, proto.ir_version) == (opset, ir_version)


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (one_node(ops.Gelu()), (20, ["Gelu"])),
        (one_node(ops.Add(), "x", dtype="int8"), (14, ["Add"])),
        (one_node(ops.Pad(mode="wrap"), ints(0, 1, 0, 1)), (19, ["Pad"])),
        (one_node(ops.Mod(), "x"), (28, ["Mod"])),
        (one_node(ops.Gemm(), normal(4, 2), shape=(2, 3, 4)), (29, ["Gemm"])),
        (one_node(ops.Reshape(allowzero=True), ints(4, 0), shape=(0, 4)), (14, ["Reshape"])),
        (one_node(ops.Reshape(allowzero=True), ints(-1, 2)), (13, ["Reshape"])),
        (one_node(ops.ReduceMax(), ints(1)), (13, ["ReduceMax"])),
        (one_node(ops.Shape(start=1)), (13, ["Shape", "Slice"])),
        (one_node(ops.Split(axis=1, num_outputs=2), outputs=2), (13, ["Split"])),
        (one_node(ops.Scatter(), ints(1), normal(1), shape=(3,)), (13, ["ScatterElements"])),
    ],
)
def test_the_default_rises_only_to_avoid_a_decomposition(graph, expected):
    assert written(checked(graph)) == expected


def test_nothing_is_respelled_for_an_opset_that_is_passed_over():
    b = Builder()
    x = b.emit(ops.Gelu(), b.input("x", TensorType("float32", ("n", 4))))
    assert written(checked(b.finish(b.emit(ops.Shape(start=1), x)))) == (20, ["Gelu", "Shape"])


def test_an_element_type_raises_the_ir_version():
    b = Builder()
    assert checked(b.finish(b.input("x", TensorType(ml_dtypes.int4, (2,))))).ir_version == 10


X, IMAGE = normal(3, 7), normal(1, 2, 4, 5)
GRID, ROIS = np.tanh(normal(1, 3, 3, 2)), np.float32([[0.5, 1, 3, 3.5]])
SCALE = np.float32(0.02)

NODES = [
    ("Shape", [IMAGE], {"start": 1, "end": -1}),
    ("Split", [X], {"axis": 1, "num_outputs": 3, "outputs": 3}),
    ("Pad", [X, ints(1, 2), np.float32(9), ints(-1)], {}),
    ("Pad", [X, ints(1, 2, 0, 3), None, ints(-1, 0)], {"fed": 4}),
    ("Pad", [X, ints(1, 2, 0, 3)], {"mode": "wrap"}),
    ("Reshape", [normal(0, 3), ints(3, 0)], {"allowzero": 1, "fed": 2, "symbolic": False}),
    ("Reshape", [X, ints(7, -1)], {"allowzero": 1, "fed": 2, "symbolic": False}),
    ("ReduceMax", [X, ints(-1)], {"keepdims": 0}),
    ("ReduceMin", [X > 1, ints(0)], {}),
    ("ReduceMean", [X, ints()], {"noop_with_empty_axes": 1}),
    ("ReduceMean", [X, ints()], {}),
    ("ReduceL1", [X], {"noop_with_empty_axes": 1}),
    ("Resize", [IMAGE, None, np.float32([2, 1.5])], {"axes": [3, 2], "mode": "linear"}),
    ("Resize", [IMAGE, None, None, ints(7, 3)], {"axes": [3, 2]}),
    ("Resize", [IMAGE, None, None, ints(2, 2)], {"axes": [3, 2], "mode": "linear", "antialias": 1}),
    ("GridSample", [IMAGE, GRID], {"mode": "cubic"}),
    ("GridSample", [IMAGE, GRID], {"mode": "linear"}),
    ("RoiAlign", [IMAGE, ROIS, ints(0)], {"sampling_ratio": 2, "opset": 21}),
    ("DFT", [normal(2, 3, 4, 1)], {}),
    ("DFT", [normal(2, 3, 4, 1), None, np.array(1)], {}),
    ("GroupNormalization", [normal(2, 4, 3), normal(4), normal(4, seed=1)], {"num_groups": 2}),
    ("AveragePool", [IMAGE], {"kernel_shape": [2, 2], "dilations": [2, 1]}),
    ("LpPool", [IMAGE], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    ("QuantizeLinear", [X, SCALE], {"output_dtype": onnx.TensorProto.INT8}),
    ("Mul", [np.int8([100, -7]), np.int8([3, 5])], {}),
    ("Mod", [np.float32([5.5, -5.5, 5.5, -6]), np.float32([2, 2, -2, 3])], {"opset": 28}),
]


@pytest.mark.parametrize(("op_type", "inputs", "options"), NODES, ids=[n[0] for n in NODES])
def test_older_opsets_give_what_the_newer_one_does(op_type, inputs, options):
    source, feeds = node_model(op_type, *inputs, **options)
    expected = run_ort(source, feeds)
    for opset, symbolic in itertools.product((13, 17, 18), (False, True)):
        source, _ = node_model(op_type, *inputs, **{"symbolic": symbolic, **options})
        proto = irfront.to_onnx(irfront.load(source), opset)
        onnx.checker.check_model(proto, full_check=True)
        assert written(proto)[0] == opset
        assert_same(run_ort(proto, feeds), expected, atol=1e-5)


def test_a_default_that_changed_is_not_dropped():
    source, feeds = node_model("HammingWindow", np.array(5), opset=29)
    expected = 0.54 - 0.46 * np.cos(2 * np.pi * np.arange(5) / 5)
    assert_same(run_ort(checked(irfront.load(source), 17), feeds), [expected.astype(np.float32)])
    old, _ = node_model("HammingWindow", np.array(5), opset=17)
    assert written(checked(irfront.load(old))) == (17, ["HammingWindow"])


def test_a_short_attention_mask_is_not_broadcast():
    q, k, v = (normal(1, 1, 3, 2, seed=seed) for seed in range(3))
    source, feeds = node_model("Attention", q, k, v, np.zeros((3, 1), np.float32))
    first_value = np.broadcast_to(v[:, :, :1], v.shape)
    assert_same(run_ort(checked(irfront.load(source), 23), feeds), [first_value])


def test_bfloat16_is_calculated_in_float32_where_an_opset_lacks_it():
    proto = checked(one_node(ops.Sin(), dtype=ml_dtypes.bfloat16), 21)
    assert written(proto) == (21, ["Cast", "Sin", "Cast"])
    x = normal(2, 4, dtype=ml_dtypes.bfloat16)
    assert_same(run(proto, {"x": x}), [np.sin(x.astype(np.float32)).astype(x.dtype)])


def test_bodies_are_lowered_too():
    source = model(
        """(bool flag, float[3] x) => (float[3] y) {
            y = If(flag) <
                then_branch = a() => (float[3] r) { r = Mish(x) },
                else_branch = b() => (float[3] r) { r = Neg(x) }>
        }"""
    )
    feeds = {"flag": np.array(True), "x": normal(3)}
    assert_same(run_ort(checked(irfront.load(source), 13), feeds), run_ort(source, feeds))


def test_all_that_cannot_be_expressed_is_listed():
    text = """(float[2, 3] x, int64[1] axes, int32[2] i) => (float[?, ?] y, int32[2] k) {
        y = ReduceMax(x, axes)  j = BitwiseAnd(i, i)  k = BitwiseAnd(j, i)
    }"""
    with pytest.raises(irfront.ExportError) as raised:
        irfront.to_onnx(irfront.load(model(text)), 13)
    assert str(raised.value).splitlines()[1:] == [
        '  ReduceMax "y": axes that are known only at run time need opset 18',
        '  BitwiseAnd "j" and 1 more: the opset has no such operator',
        "Opset 18 has them.",
    ]
