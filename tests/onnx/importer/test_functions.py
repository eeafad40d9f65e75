"""Local functions, and operators that their schema defines by a body."""

import numpy as np
import onnx
import pytest
from scipy.special import softmax

import irfront
from irfront import ModelError, UnsupportedError
from irfront.ir.domain import registry
from tests.support import assert_same, model, normal, op_types, run

X = normal(2, 3)


def function(text, *, opset=21, overload=""):
    return f"""<domain: "lib", overload: "{overload}", opset_import: ["": {opset}, "lib": 1]>
        {text}\n"""


def calling(nodes, *functions, outputs="y"):
    graph = f"(float[n, 3] x) => ({outputs}) {{ {nodes} }}\n"
    return model(graph + "".join(functions), opset={"": 21, "lib": 1, "other": 1})


def results(proto):
    return run(proto, {"x": X})


def test_origin_remembers_the_calls_and_outputs_keep_their_names():
    proto = calling(
        "[call] y = lib.Outer(x)",
        function("Outer (a) => (b) { t = lib.Inner(a)  b = Neg(t) }"),
        function("Inner (a) => (b) { [last] b = Exp(a) }"),
    )
    graph = irfront.load(proto)
    assert [(n.name, n.outputs[0].name, n.origin.functions) for n in graph.nodes] == [
        ("call/t/last", "call/t", ("lib.Outer", "lib.Inner")),
        ("call/b", "y", ("lib.Outer",)),
    ]
    assert_same(results(proto), [-np.exp(X)])


def test_overloads_are_told_apart():
    proto = calling(
        "a = lib.F:minus(x)  b = lib.F(x)",
        function("F (a) => (b) { b = Abs(a) }"),
        function("F (a) => (b) { b = Neg(a) }", overload="minus"),
        outputs="a, b",
    )
    assert_same(results(proto), [-X, abs(X)])


def test_an_attribute_is_the_given_one_or_the_default_of_the_function_or_of_the_operator():
    proto = calling(
        "a = lib.F<s = 2.0>(x)  b = lib.F(x)  c = lib.G(x)",
        function("F <s: float = 0.5> (a) => (b) { b = lib.G<slope: float = @s>(a) }"),
        function("G <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"),
        outputs="a, b, c",
    )
    assert_same(results(proto), [np.where(X < 0, X * slope, X) for slope in (2, 0.5, 0.01)])


def test_references_and_calls_reach_into_subgraphs():
    proto = calling(
        "a = lib.F<k = 2.0>(x)  b = lib.F<k = -3.0>(a)",
        function(
            """F <k> (p) => (q) { count = Constant<value = int64 {2}>()
                q = Loop(count, , p) <body = b (int64 i, bool c, v) => (c2, v2) {
                    c2 = Identity(c)  w = Constant<value_float: float = @k>()
                    v2 = lib.G(v, w, p) }> }"""
        ),
        function("G (a, b, c) => (d) { t = Mul(a, b)  d = Add(t, c) }"),
        outputs="a, b",
    )
    assert_same(results(proto), [7 * X, 49 * X])


def test_a_graph_that_is_passed_to_a_function_reads_the_names_of_the_caller():
    proto = calling(
        "t = Abs(x)  y = lib.F<branch = g () => (r) { r = Add(t, x) }>(x)",
        function(
            """F <branch> (p) => (q) { t = Neg(p)  c = Constant<value = bool {1}>()
                u = If(c) <then_branch: graph = @branch, else_branch = e () => (t) {}>
                q = Mul(u, t) }"""
        ),
    )
    assert_same(results(proto), [(abs(X) + X) * -X])


def test_a_function_has_its_own_opsets():
    flattening = function("F (a) => (b) { b = Softmax<axis = 0>(a) }", opset=11)
    assert_same(results(calling("y = lib.F(x)", flattening)), [softmax(X)])


def test_inputs_and_outputs_may_be_omitted():
    proto = calling(
        'k = Constant<value = float {0.25}>()  a = lib.F(x, "", k)  b, c = lib.F(x, k)',
        function("F (v, low, high) => (r, s) { r = Clip(v, low, high)  s = Neg(r) }"),
        outputs="a, b, c",
    )
    assert_same(results(proto), [np.minimum(X, 0.25), np.maximum(X, 0.25), -np.maximum(X, 0.25)])


def test_outputs_may_be_inputs_constants_or_repeated():
    proto = calling(
        "a, b, c, d = lib.F(x)",
        function("F (v) => (v, r, r, k) { r = Neg(v)  k = Constant<value = float {4}>() }"),
        outputs="a, b, c, d",
    )
    assert [value.name for value in irfront.load(proto).outputs] == ["a", "b", "c", "d"]
    assert_same(results(proto), [X, -X, -X, np.float32(4)])


def test_inlined_names_avoid_those_of_the_model():
    proto = calling(
        '[f] a = lib.F(x)  "f/t" = Abs(a)  y = Exp("f/t")',
        function("F (v) => (r) { t = Neg(v)  r = Add(t, t) }"),
    )
    assert irfront.load(proto)["f/t"].producer.op.op_type == "Abs"
    assert_same(results(proto), [np.exp(abs(2 * X))])


def test_calls_share_the_constants_of_their_function():
    proto = calling(
        "a = lib.F(x)  y = lib.F(a)",
        function("F (v) => (r) { k = Constant<value = float[3] {1, 2, 3}>()  r = Add(v, k) }"),
    )
    first, second = irfront.load(proto).constants
    assert first.data is second.data


@pytest.mark.parametrize(
    ("call", "functions", "message"),
    [
        (
            "y = lib.F(x)",
            ["F (a) => (b) { b = lib.G(a) }", "G (a) => (b) { b = lib.F(a) }"],
            "is recursive: lib.F -> lib.G -> lib.F",
        ),
        (
            "y = lib.F(x)",
            ["F (a) => (b) { b = If(a) <then_branch = g () => (r) { r = lib.F(a) }> }"],
            "is recursive: lib.F -> lib.F",
        ),
        ("y = lib.F(x, x)", ["F (a) => (b) { b = Neg(a) }"], r"has 1 input\(s\), not 2"),
        ("y = lib.F(x)", ["F (a) => (b) { c = Neg(a) }"], "nothing defines the function's output"),
        ("y = lib.F(x)", ["F (a) => (b) { b = Neg(x) }"], '"x", which nothing defines'),
        (
            "y = lib.F(x)",
            ["F (a) => (b) { b = Neg(a) }", "F (a) => (b) { b = Abs(a) }"],
            '"lib.F" is defined twice',
        ),
    ],
)
def test_bad_functions_are_refused(call, functions, message):
    with pytest.raises(ModelError, match=message):
        irfront.load(calling(call, *map(function, functions)))


def test_unsupported_operators_are_reported_together_and_first():
    proto = calling(
        """a = Add(x, undefined)  b = other.One(x)  c = lib.Used(x)  d = other.One(x)
           y = If(x) <then_branch = g () => (r) { r = other.Two(x) }>""",
        function("Used (a) => (b) { b = Gelu(a) }", opset=17),
        function("Unused (a) => (b) { b = other.Four(a) }"),
    )
    with pytest.raises(UnsupportedError) as raised:
        irfront.load(proto)
    assert [line for line in str(raised.value).splitlines() if line.startswith(" ")] == [
        '  other.One (version 1): 2 node(s), such as "b"',
        '  ai.onnx.Gelu (version 17, but it came in a later one): 1 node(s), such as "b"',
        '  other.Two (version 1): 1 node(s), such as "r"',
    ]


def test_flex_attention_is_inlined_with_what_its_modifier_captures():
    proto = model(
        """(float[b, 2, n, 4] Q, float[b, 2, n, 4] K, float[n, n] Score) => (y) {
            y = ai.onnx.preview.FlexAttention(Q, K, K) <
                score_mod = g (float[B, H, L, S] s)
                    => (float[B, H, L, S] r) { r = Add(s, Score) }> }""",
        opset={"": 24, "ai.onnx.preview": 1},
    )
    q, k, bias = normal(1, 2, 3, 4), normal(1, 2, 3, 4, seed=1), normal(3, 3)
    expected = softmax(q @ k.swapaxes(2, 3) / 2 + bias, axis=-1) @ k
    graph = irfront.load(proto)
    assert_same(run(graph, {"Q": q, "K": k, "Score": bias}), [expected])
    assert str(graph["y"].type) == "f32[b, 2, n, 4]"
    assert graph.nodes[-1].origin.functions == ("ai.onnx.preview.FlexAttention",)


def test_any_schema_with_a_body_and_no_class_is_inlined_with_its_defaults(monkeypatch):
    assert onnx.defs.get_schema("HardSigmoid").has_function
    monkeypatch.delitem(registry, ("", "HardSigmoid"))
    proto = calling("y = HardSigmoid<beta = 0.25>(x)")
    assert "HardSigmoid" not in op_types(irfront.load(proto))
    assert_same(results(proto), [np.clip(0.2 * X + 0.25, 0, 1)])
