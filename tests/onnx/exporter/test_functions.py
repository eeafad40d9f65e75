"""Composites are written as functions, which ONNX Runtime runs and `load` reads back."""

from typing import Any

import numpy as np
import onnx
import pytest
from attrs import frozen

import irfront
from irfront import Builder, Composite, Graph, TensorType, ops
from irfront.ir.data import TensorData
from irfront.ir.domain import registry
from irfront.ir.term import Term
from irfront.onnx.exporter.exporter import Export
from irfront.ops.terms.bodies import branch
from tests.onnx.exporter.checks import checked, written_ops
from tests.support import assert_same, ints, model, normal, op_types, run, run_ort

DOMAIN = "test.functions"
X = normal(2, 3)


@frozen
class Affine(Composite):
    domain = DOMAIN
    factor: float = 1.0

    def expand(self, b, x, weight=None, bias=None):
        y = Term(b, x) * self.factor
        y = y if weight is None else y @ Term(b, weight)
        return (y if bias is None else y + Term(b, bias)).value


@frozen
class Power(Composite):
    domain = DOMAIN
    exponent: int

    def expand(self, b, x):
        return (
            x if self.exponent == 1 else b.emit(ops.Mul(), x, b.emit(Power(self.exponent - 1), x))
        )


@frozen
class Parts(Composite):
    domain = DOMAIN

    def expand(self, b, x):
        negated = b.emit(ops.Neg(), x)
        return negated, x, b.constant(ints(7)), negated, Term(b, x).size(x.shape[0] * 2).value


@frozen
class Lookup(Composite):
    domain = DOMAIN
    table: TensorData

    def expand(self, b, indices):
        return b.emit(ops.Gather(), b.constant(self.table), indices)


@frozen
class Either(Composite):
    domain = DOMAIN

    def expand(self, b, flag, x, w):
        captures = [Term(b, x)]
        (y,) = branch(
            Term(b, flag),
            lambda c: [c[0].apply(Affine(2), Term(c[0].b, w))],
            lambda c: [c[0] + 1],
            captures=captures,
        )
        return y.value


@frozen
class Smooth(Composite):
    """It has no domain, and its formula needs opset 20 and a workaround."""

    def expand(self, b, x):
        y = b.emit(ops.Gelu(), b.emit(ops.Unsqueeze(), x, b.constant(np.array(0))))
        return b.emit(ops.ReduceMax(keepdims=False), y, b.constant(ints(0)))


@pytest.fixture
def register(monkeypatch):
    def for_this_test(*classes):
        for cls in classes:
            monkeypatch.setitem(registry, (cls.domain, cls.__name__), cls)

    return for_this_test


@pytest.fixture
def b():
    return Builder()


@pytest.fixture
def x(b):
    return b.input("x", TensorType("float32", ("n", 3)))


@pytest.fixture
def exported(register):
    def check(graph, feeds, expected, opset=None):
        """Right in ONNX Runtime, as legalized, inlined, and loaded back as the same ops."""
        proto = checked(graph, opset)
        assert_same(run_ort(proto, feeds), expected, atol=1e-5)
        assert_same(run(Export(graph, opset).graph, feeds), expected, atol=1e-5)
        inlined = irfront.load(proto)
        assert not inlined.find(Composite)
        assert_same(run(inlined, feeds), expected, atol=1e-5)
        register(Affine, Power, Parts, Lookup, Either, Smooth)
        loaded = irfront.load(proto)
        assert [n.op for n in loaded.find(Composite)] == [n.op for n in graph.find(Composite)]
        assert_same(run(loaded, feeds), expected, atol=1e-5)
        return proto

    return check


def test_calls_share_a_function_only_if_their_formulas_are_equal(b, x, exported):
    wide = b.input("wide", TensorType("float64", (4,)))
    calls = [(2, x), (3, x), (2, b.emit(ops.Neg(), x)), (2, wide)]
    graph = b.finish([b.emit(Affine(factor), value) for factor, value in calls])
    feeds = {"x": X, "wide": np.arange(4.0)}
    proto = exported(graph, feeds, [2 * X, 3 * X, -2 * X, 2 * np.arange(4.0)])
    assert [f.name for f in proto.functions] == ["Affine", "Affine__2", "Affine__3"]
    assert written_ops(proto.graph)[1:] == ["Affine", "Affine__2", "Affine", "Affine__3"]
    assert [node.attribute[0].f for node in proto.graph.node[1:]] == [2, 3, 2, 2]


def test_weights_stay_initializers_and_inputs_may_be_omitted(b, x, exported, tmp_path):
    v, w, bias = normal(3, 400), normal(400, 3), normal(3)
    y = b.emit(Affine(), b.emit(Affine(), x, b.constant(v)), b.constant(w / 400))
    graph = b.finish(b.emit(Affine(), y, None, b.constant(bias)))
    expected = [X @ v @ (w / 400) + bias]
    proto = exported(graph, {"x": X}, expected)
    assert (len(proto.graph.initializer), len(proto.functions)) == (3, 2)
    irfront.save(graph, tmp_path / "m.onnx", external_data=True)
    assert (tmp_path / "m.onnx").stat().st_size < v.nbytes
    assert_same(run_ort(tmp_path / "m.onnx", {"x": X}), expected, atol=1e-5)


def test_a_formula_may_use_composites_even_its_own_class(b, x, exported):
    proto = exported(b.finish(b.emit(Power(3), x)), {"x": X}, [X**3])
    assert [written_ops(f) for f in proto.functions] == [
        ["Identity"],
        ["Power", "Mul"],
        ["Power__2", "Mul"],
    ]


def test_outputs_may_be_inputs_constants_repeats_or_omitted(b, x, exported):
    some = b.emit_many(Parts(), x, outputs=[None, "same"])
    graph = b.finish([*b.emit_many(Parts(), x, outputs=5), some[1]])
    exported(graph, {"x": X}, [-X, X, ints(7), -X, np.array(4), X])


def test_a_tensor_field_is_written_once(b, exported):
    indices, tables = b.input("i", TensorType("int64", (2,))), [normal(500), normal(501)]
    graph = b.finish([b.emit(Lookup(table), indices) for table in tables])
    proto = exported(graph, {"i": ints(4, 1)}, [table[[4, 1]] for table in tables])
    assert len(proto.functions) == 1
    assert proto.ByteSize() < 5000


@pytest.mark.parametrize("flag", [False, True])
def test_a_subgraph_in_a_formula(b, x, exported, flag):
    y = b.emit(Either(), b.input("flag", TensorType(bool, ())), x, b.constant(normal(3, 3)))
    expected = 2 * X @ normal(3, 3) if flag else X + 1
    exported(b.finish(y), {"x": X, "flag": np.array(flag)}, [expected])


def test_a_composite_in_a_subgraph(register, monkeypatch, exported):
    text = """(int64 n, float[2, 3] x) => (y) {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[2, 3] v) => (c, u) {
            u = test.functions.Affine<factor=0.5>(v, w) }> }"""
    with monkeypatch.context() as patch:
        patch.setitem(registry, (DOMAIN, "Affine"), Affine)
        graph = irfront.load(model(text, opset={"": 17, DOMAIN: 1}, w=normal(3, 3)))
    exported(graph, {"n": np.array(2), "x": X}, [X @ normal(3, 3) @ normal(3, 3) / 4])


@pytest.mark.parametrize(("asked", "opset"), [(None, 20), (13, 13)])
def test_a_formula_is_legalized_like_any_graph(b, x, exported, asked, opset):
    expected = run_ort(model("(float[2, 3] x) => (y) { y = Gelu(x) }"), {"x": X})
    proto = exported(b.finish(b.emit(Smooth(), x)), {"x": X}, expected, asked)
    assert (proto.opset_import[0].version, written_ops(proto.graph)) == (opset, ["Smooth"])
    assert ("Gelu" in written_ops(proto.functions[0])) == (opset == 20)


def test_a_namesake_of_a_standard_operator_keeps_its_own_meaning(b, x):
    @frozen
    class Relu(Composite):
        def expand(self, b, x):
            return b.emit(ops.Neg(), x)

    proto = checked(b.finish(b.emit(Relu(), x)))
    assert_same(run_ort(proto, {"x": X}), [-X])
    assert op_types(irfront.load(proto)) == ["Neg"]


@frozen
class Custom(irfront.Op):
    domain = DOMAIN
    setting: Any = 1

    def infer(self, x):
        return x.type


@pytest.mark.parametrize(
    "value", [Builder().finish([]), None, {}, ((1, 2), (3,)), (1, "a"), 2**70, "\ud800"], ids=ascii
)
def test_a_field_that_onnx_cannot_hold_is_an_error(b, x, value):
    graph = b.finish(b.emit_many(Custom(value), x, outputs=1, name="n"))
    with pytest.raises(irfront.ExportError, match=r'Custom "n": .*field setting'):
        irfront.to_onnx(graph)


def test_integers_among_floats_do_not_truncate_them(b, x):
    (attribute,) = irfront.to_onnx(b.finish(b.emit(Custom((1, 2.5)), x))).graph.node[0].attribute
    assert onnx.helper.get_attribute_value(attribute) == [1, 2.5]


def test_a_composite_with_a_graph_field_is_exported_once_it_is_lowered(b, x):
    @frozen
    class Region(Composite):
        body: Graph

        def expand(self, b, x):
            return b.inline(self.body, x)

    graph = b.finish(
        b.emit(Region(irfront.load(model("(float[2, 3] x) => (y) { y = Neg(x) }"))), x)
    )
    with pytest.raises(irfront.ExportError, match=r"field body, a Graph\. Lower the node"):
        irfront.to_onnx(graph)
    assert_same(run_ort(checked(irfront.lower(graph, irfront.CORE)), {"x": X}), [-X])


@pytest.mark.parametrize(
    ("name", "base"), [("Halve", ops.Neg), ("Neg", ops.Neg), ("Abs", ops.Relu)]
)
def test_a_kernel_without_a_domain_is_not_written_as_an_onnx_operator(name, base):
    def saved(**members):
        cls = frozen(type(name, (base,), {"compute": lambda self, x: x / 2, **members}))
        b = irfront.Builder()
        x = b.input("x", irfront.TensorType("float32", (2,)))
        return irfront.to_onnx(b.finish(b.emit(cls(), x)))

    with pytest.raises(irfront.ExportError, match=f"give {name} a `domain` of its own"):
        saved()
    assert [node.domain for node in saved(domain="example").graph.node] == ["example"]
