"""A registered class stands for a model's own function only if it computes the same."""

from pathlib import Path

import numpy as np
import onnx.inliner
import onnx.reference
import pytest
from attrs import frozen
from onnx.reference.op_run import OpRun

import irfront
from irfront import Composite, ModelWarning, Op, ops
from irfront.ir.domain import registry
from tests.support import assert_same, model, normal, op_types, run, run_ort

RELEASED = Path(__file__).parent / "released"
X = np.float32([1, -2, 3e6])


@frozen
class Act(Composite):
    domain = "my"

    def formula(self, x):
        return (x + x).minimum(1e6)


@frozen
class Kernel(Op):
    domain = "my"

    def infer(self, x):
        return x.type

    def compute(self, x):
        return np.minimum(2 * x, np.float32(1e6))


def calling(body):
    text = f"""(float[n] x) => (y) {{ y = my.Act(x) }}
        <domain: "my", opset_import: ["": 21]> Act (a) => (b) {{
            two = Constant<value = float {{2}}>()  top = Constant<value = float {{1e6}}>()
            {body} }}"""
    return model(text, opset={"": 21, "my": 1})


@pytest.fixture(params=[Act, Kernel])
def registered(request, monkeypatch):
    monkeypatch.setitem(registry, ("my", "Act"), request.param)
    return request.param


@pytest.mark.parametrize("doubled", ["Add(a, a)", "Mul(a, two)"])
def test_a_class_that_computes_the_same_is_used(registered, doubled):
    proto = calling(f"t = {doubled}  b = Min(t, top)")
    graph = irfront.load(proto)
    assert [node.op for node in graph.nodes] == [registered()]
    assert_same(run(graph, {"x": X}), run_ort(proto, {"x": X}))


@pytest.mark.parametrize(
    "body",
    [
        "b = Abs(a)",
        "b = Add(a, a)",
        "t = Add(a, a)  low = Neg(top)  b = Clip(t, low, top)",
        "t = Add(a, a)  m = Min(t, top)  e = Constant<value = float {1e-6}>()  b = Add(m, e)",
        "t = Add(a, a)  m = Min(t, top)  b = Cast<to = 11>(m)",
        "t = Add(a, a)  m = Min(t, top)  b = ReduceMax(m)",
    ],
)
def test_any_other_function_is_inlined(registered, body):
    with pytest.warns(ModelWarning, match='not shown to compute the same: "my.Act"'):
        graph = irfront.load(calling(body))
    assert not graph.find(registered)
    assert_same(run(graph, {"x": -X}), run_ort(calling(body), {"x": -X}))


class Gather(OpRun):
    """The oldest supported onnx crashes on indices that are not contiguous."""

    def _run(self, data, indices, axis=0):
        return (np.take(data, indices, axis),)


@pytest.mark.parametrize(
    ("name", "x", "kinds"),
    [
        (
            "integer",
            (normal(1, 6, 6, 2) * 100).astype(np.int32).astype(np.uint8),
            "ChannelsLastConvInteger ChannelsLastAveragePool Requantize Lookup "
            "ChannelsLastConvTransposeInteger ChannelsLastGlobalAveragePool",
        ),
        (
            "float",
            normal(2, 5, 6, 2),
            "ChannelsLastConv ChannelsLastGroupNormalization ChannelsLastMaxPool "
            "ChannelsLastResize",
        ),
    ],
    ids=["integer", "float"],
)
def test_files_of_the_first_release_load_as_their_operators(name, x, kinds):
    graph = irfront.load(RELEASED / f"{name}.onnxtxt")
    assert op_types(graph) == kinds.split()
    proto = onnx.parser.parse_model((RELEASED / f"{name}.onnxtxt").read_text())
    inlined = onnx.inliner.inline_local_functions(proto)
    expected = onnx.reference.ReferenceEvaluator(inlined, new_ops=[Gather])
    assert_same(run(graph, {"x": x}), expected.run(None, {"x": x}), atol=1e-5)


def test_an_edited_function_of_a_built_in_operator_is_not_replaced():
    text = (RELEASED / "integer.onnxtxt").read_text().replace("Greater ", "Less ")
    with pytest.warns(ModelWarning, match="ai.irfront.Requantize"):
        assert "Requantize" not in op_types(irfront.load(text.encode()))


@pytest.mark.parametrize("domain", ["com.microsoft", "ai.onnx", "com.microsoft.nchwc"])
def test_a_composite_does_not_run_as_a_kernel_of_its_name(domain, monkeypatch):
    gelu = type("Gelu", (Composite,), {"domain": domain, "formula": lambda self, x: -x})
    b = irfront.Builder()
    proto = irfront.to_onnx(b.finish(b.emit(gelu(), b.input("x", irfront.TensorType("f4", [3])))))
    assert_same(run_ort(proto, {"x": X}), [-X])
    monkeypatch.setitem(registry, (domain, "Gelu"), gelu)
    assert [type(node.op) for node in irfront.load(proto).nodes] == [gelu]


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (ops.AveragePool(kernel_shape=(2, 3), pads=(1, 0, 0, 1)), "int32"),
        (ops.AveragePool(kernel_shape=(2, 2), strides=(2, 2)), "uint8"),
        (ops.MaxPool(kernel_shape=(2, 2), pads=(1, 1, 1, 1)), "int16"),
        (ops.MaxPool(kernel_shape=(3, 3)), "int64"),
        (ops.GlobalAveragePool(), "int8"),
        (ops.GlobalMaxPool(), "int32"),
    ],
    ids=str,
)
@pytest.mark.parametrize("opset", [13, 21])
def test_an_integer_pool_is_saved_as_a_function_and_loads_as_itself(op, dtype, opset):
    b, x = irfront.Builder(), abs(normal(1, 2, 4, 6) * 30).astype(dtype)
    graph = b.finish(b.emit(op, b.input("x", irfront.TensorType(dtype, ["n", 2, 4, 6]))))
    proto = irfront.to_onnx(graph, opset)
    onnx.checker.check_model(proto, full_check=True)
    assert [(node.domain, node.op_type) for node in proto.graph.node] == [
        ("ai.irfront", op.op_type)
    ]
    assert_same(run_ort(proto, {"x": x}), run(graph, {"x": x}))
    assert [node.op for node in irfront.load(proto).nodes] == [graph.nodes[0].op]
