"""Operators that irfront does not know: kept opaque, or registered by the user."""

import pickle
import warnings

import numpy as np
import onnx
import pytest
from attrs import frozen
from onnx import helper, numpy_helper

import irfront
from irfront import Dim, ModelWarning, Op, RunError, TensorType, UnsupportedError, ops
from irfront.ir.domain import registry
from tests.support import assert_same, graph_of, model, normal, op_types, run, run_ort

OPSETS = {"": 21, "acme": 3, "lib": 1}


def acme(nodes, declared="float[n, k, 4] t", functions="", **weights):
    hints = f"<{declared}>" if declared else ""
    text = f"(float[n, 3] x, int64[n] ids) => (y) {hints} {{ {nodes} }} {functions}"
    return model(text, opset=OPSETS, **weights)


def test_an_opaque_node_keeps_its_attributes_and_takes_its_declared_type():
    proto = acme('t = acme.Mix<a = 2, b = [0.5], c = "é", d = float {3}>(x, "", ids)  y = Neg(t)')
    proto.graph.node[0].attribute.append(helper.make_attribute("e", [b"\xff"]))
    graph = irfront.load(proto, strict=False)
    node = graph.nodes[0]
    assert (node.op.op_type, node.op.domain, node.op.version) == ("Mix", "acme", 3)
    assert node.inputs == (graph["x"], None, graph["ids"])
    assert str(graph["y"].type) == "f32[n, k, 4]"
    assert 'Mix(x, _, ids, domain="acme", attributes=(a=2, b=(0.5,), c="é"' in str(graph)
    assert [*node.op.attributes.values()][-1] == (b"\xff",)
    assert {pickle.loads(pickle.dumps(node.op))} == {node.op}
    assert not node.is_pure
    with pytest.raises(RunError, match=r"acme\.Mix is opaque, so it cannot run: register"):
        run(graph, {"x": normal(2, 3), "ids": [1, 2]})


def test_declared_sizes_follow_pins_and_are_dropped_once_shapes_are_replaced():
    proto = acme("t = acme.Mix(x)  y = Neg(t)")
    assert irfront.load(proto, strict=False, dims={"n": 2})["y"].shape == (2, Dim("k"), 4)
    shape = irfront.load(proto, strict=False, shapes={"x": ("n", 7)})["y"].shape
    assert len(set(shape) - {Dim("n"), 4}) == 3


def test_an_undeclared_type_is_guessed_with_a_warning():
    proto = acme("t = acme.Embed(ids, x)  y = Neg(t)", declared="")
    with pytest.warns(ModelWarning, match=r'"t" is assumed to be f32\[\.\.\.\]\. Declare'):
        graph = irfront.load(proto, strict=False)
    assert graph["y"].type == TensorType("float32", None)


@pytest.mark.parametrize(
    ("users", "guess"),
    [
        ("u = Abs(t)  y = Gather(x, u)", "i64[...]"),
        ("y = Where(t, x, x)", "bool[...]"),
        ("y = Add(t, ids)", "i64[...]"),
        ("u = Neg(t)  s = Shape(x)  y = Mul(s, u)", "i64[...]"),
        ("k = Constant<value = int32 {1}>()  y = Add(t, k)", "i32[...]"),
        ("k = Cast<to = 10>(x)  y = Concat<axis = 0>(t, k)", "f16[...]"),
        ("y = StringConcat(t, t)", "str[...]"),
        ("y = SequenceLength(t)", "sequence<f32[...]>"),
        (
            """c = Constant<value = bool {1}>()  y = If(c) <
            then_branch = a () => (p) { p = Not(t) }, else_branch = b () => (q) { q = Not(c) }>""",
            "bool[...]",
        ),
    ],
)
def test_the_guess_suits_the_standard_nodes_that_use_the_output(users, guess):
    with warnings.catch_warnings(record=True, action="always") as caught:
        graph = irfront.load(acme(f"t = acme.Pick(x)  {users}", declared=""), strict=False)
    is_open = "Gather" in users or "Sequence" in users  # The others allow only one type.
    assert len(caught) == len(graph["t"].producer.op.guessed) == is_open
    assert str(graph["t"].type) == guess
    assert [node.op.op_type for node in graph.walk() if isinstance(node.op, ops.Opaque)] == ["Pick"]


def test_a_node_that_no_guess_suits_is_kept_opaque_too():
    proto = acme("t = acme.Pick(x)  u = Sqrt(t)  y = Gather(x, u)", declared="")
    with pytest.warns(ModelWarning, match="rest on guesses"):
        graph = irfront.load(proto, strict=False)
    assert op_types(graph) == ["Pick", "Sqrt", "Gather"]
    assert [type(node.op) for node in graph.nodes] == [ops.Opaque, ops.Sqrt, ops.Opaque]


def hashed(users):
    """MurmurHash3 gives uint32 here, but the guess is int32, the type of its input."""
    text = f"(int32[4] x) => (y) {{ h = com.microsoft.MurmurHash3<positive = 1>(x)  {users} }}"
    proto = model(text, opset={"": 21, "com.microsoft": 1})
    with pytest.warns(ModelWarning, match="rest on guesses"):
        return proto, irfront.load(proto, strict=False)


@pytest.mark.parametrize("change", [lambda graph: graph, irfront.simplify])
@pytest.mark.parametrize(
    "users",
    [
        "y = Identity(h)",
        "k = Cast<to = 6>(h)  y = Cast<to = 1>(k)",
        "t = Transpose(h)  k = Cast<to = 7>(t)  u = Transpose(k)  y = Cast<to = 6>(u)",
        """c = Constant<value = bool {1}>()  t = If(c) <
            then_branch = a () => (p) { p = Identity(h) },
            else_branch = b () => (q) { q = Transpose(h) }>  y = Cast<to = 6>(t)""",
    ],
)
def test_a_guess_is_neither_written_nor_used(users, change):
    (proto, graph), feeds = hashed(users), {"x": np.int32([0, 1, 2, 3])}
    assert_same(run_ort(irfront.to_onnx(change(graph)), feeds), run_ort(proto, feeds))


def test_an_output_that_rests_on_a_guess_keeps_its_declared_type():
    text = """(int32[4] x, bool c) => (uint32[4] y) {
        h = com.microsoft.MurmurHash3<positive = 1>(x)
        y = If(c) <then_branch = a () => (p) { p = Identity(h) },
            else_branch = b () => (q) { q = Transpose(h) }>
    }"""
    proto = model(text, opset={"": 21, "com.microsoft": 1})
    with pytest.warns(ModelWarning, match="rest on guesses"):
        saved = irfront.to_onnx(irfront.load(proto, strict=False))
    onnx.checker.check_model(saved, full_check=True)
    assert saved.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.UINT32
    feeds = {"x": np.int32([0, 1, 2, 3]), "c": np.array(True)}
    assert_same(run_ort(saved, feeds), run_ort(proto, feeds))


def test_passes_that_would_need_the_guess_refuse():
    _, graph = hashed("k = Abs(h)  y = Cast<to = 1>(k)")
    with pytest.raises(irfront.LoweringError, match="type of its input is only a guess"):
        irfront.lower(graph, ["MurmurHash3", "Cast", "Max", "Neg"])
    with pytest.raises(irfront.Error, match='"h" is only a guess'):
        irfront.convert_types(graph, {"int32": "int64"})


@irfront.rule(ops.Opaque)
def pick_as_argmax(b, node):
    return b.emit(ops.ArgMax(axis=1), node.inputs[0])


@pytest.mark.filterwarnings("ignore::irfront.ModelWarning")
@pytest.mark.parametrize("lower", [irfront.rewrite, lambda g, r: irfront.lower(g, rules=[r])])
def test_a_rule_may_correct_a_guessed_type(lower):
    proto = acme("t = acme.Pick(x)  u = Reshape(t, flat)  y = Neg(u)", "", flat=np.int64([-1]))
    graph, x = lower(irfront.load(proto, strict=False), pick_as_argmax), normal(2, 3)
    assert str(graph["y"].type) == "i64[n]"
    assert_same(run(graph, {"x": x, "ids": [0, 0]}), [-x.argmax(1)])


@pytest.mark.filterwarnings("ignore::irfront.ModelWarning")
def test_a_guess_stays_a_guess_as_the_input_of_a_part():
    graph = irfront.load(acme("t = acme.Pick(x)  y = Cast<to = 1>(t)", ""), strict=False)
    for part in (irfront.extract(graph, ["t"], ["y"]), irfront.partition(graph, ["Cast"])[-1]):
        simplified = irfront.simplify(irfront.rename(part, {"t": "u"}))
        assert op_types(simplified) == ["Cast"]
        with pytest.raises(irfront.ExportError, match='"u" is only a guess'):
            irfront.to_onnx(simplified)


def test_a_rule_may_not_change_a_declared_type():
    graph = irfront.load(acme("t = acme.Pick(x)  y = Neg(t)", "float[n, 1] t"), strict=False)
    with pytest.raises(irfront.RuleError, match='changed "t"'):
        irfront.rewrite(graph, pick_as_argmax)


def test_a_graph_attribute_is_kept_with_its_captures_functions_and_external_data(tmp_path):
    proto = acme(
        "t = acme.Map<f = g (v) => (r) { s = lib.F(v, u)  r = Add(s, w) }>(x)"
        "u = Abs(x)  y = Neg(t)",
        functions='<domain: "lib", opset_import: ["": 21]> F (a, b) => (c) { c = Mul(a, b) }',
        w=normal(3),
    )
    proto.graph.node[0].attribute[0].g.initializer.append(numpy_helper.from_array(normal(5), "own"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    graph = irfront.load(tmp_path / "m.onnx", strict=False)
    node = graph["t"].producer
    assert node.op.captured == ("u", "w")
    assert node.inputs == (graph["x"], graph["u"], graph["w"])
    (raw,) = node.op.attributes.values()
    assert raw.functions == (proto.functions[0].SerializeToString(),)
    (own,) = onnx.GraphProto.FromString(raw.serialized).initializer
    assert_same(numpy_helper.to_array(own), normal(5))


def test_a_registered_operator_loads_and_runs(monkeypatch):
    monkeypatch.setitem(registry, ("acme", "Scale"), Op)
    del registry["acme", "Scale"]

    @irfront.register
    @frozen
    class Scale(Op):
        domain = "acme"
        factor: float = 1.0

        def infer(self, x):
            return x.type

        def compute(self, x):
            return x * np.float32(self.factor)

    graph, x = irfront.load(acme("y = acme.Scale<factor = 2.5>(x)", "")), normal(2, 3)
    assert graph.nodes[0].op == Scale(2.5)
    assert_same(run(graph, {"x": x, "ids": [1, 2]}), [2.5 * x])


@pytest.mark.parametrize(
    ("node", "opsets", "message"),
    [
        ("y = Neg(x)", {"": 99}, "opset 99 of ai.onnx, but irfront knows only up to"),
        (
            "y = ai.onnx.preview.training.Adam(x)",
            {"": 21, "ai.onnx.preview.training": 1},
            r"Adam \(version 1, a training operator\)",
        ),
        ("y = acme.Mix(x)", {"": 21}, r"acme.Mix \(version not declared\)"),
        ("y = Opaque(x)", {"": 21}, r"ai.onnx.Opaque \(version 21\)"),
    ],
)
def test_what_is_unsupported_is_named(node, opsets, message):
    with pytest.raises(UnsupportedError, match=message):
        irfront.load(model(f"(float x) => (y) {{ {node} }}", opset=opsets))


@pytest.mark.parametrize(("node", "most"), [("y = Add(x, t, t)", 2), ("y, z = Add(x, t)", 1)])
def test_a_guessed_type_does_not_excuse_too_many_inputs_or_outputs(node, most):
    with pytest.raises(irfront.ModelError, match=f"at most {most}"):
        irfront.load(graph_of(f"t = Odd(x) {node}", "float x"), strict=False)


@pytest.mark.filterwarnings("ignore::irfront.ModelWarning")
def test_an_opaque_namesake_is_not_taken_for_the_standard_operator():
    loop = """(int64[1] a, int64[1] b, float[2] x) => (y, z) <int64 n = {3}, int64[2] s> {
      y = Loop(n, "") <body = body (int64 i, bool c) => (bool d, int64 e) {
        d = acme.Identity(c) e = Identity(i) }>
      s = acme.Concat(a, b)
      z = Expand(x, s)
    }"""
    graph = irfront.load(model(loop, opset={"": 21, "acme": 1}), strict=False)
    assert isinstance(graph["y"].shape[0], irfront.Dim)
    early = irfront.load(graph_of("y = Einsum(x)", "float[2] x", opset=5), strict=False)
    assert irfront.cost(early).macs == 0
