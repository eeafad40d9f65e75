import re

import numpy as np
import pytest
from jax.extend.mlir import ir
from jax.interpreters import mlir

import irfront
from irfront.mlir.lowering import lowered
from tests.mlir.stablehlo.checks import check_model, refusals
from tests.mlir.stablehlo.compilers import xla
from tests.support import CNN, assert_same, ints, model, normal, run_ort


def operations(text):
    return set(re.findall(r'"((?:stablehlo|chlo)\.\w+)"', text))


def test_one_module_serves_every_size():
    proto = irfront.to_onnx(irfront.load(CNN))
    check_model(proto, {"pixels": normal(1, 3, 32, 32)}, {"pixels": normal(2, 3, 17, 22)})


@pytest.mark.slow
def test_generated_feeds_find_no_fault():
    assert irfront.verify_backend(irfront.load(CNN), xla)


def test_a_static_graph_has_high_level_operations_and_no_dynamic_ones():
    text = irfront.to_stablehlo(irfront.load(CNN, dims={"batch": 1, "height": 32, "width": 32}))
    assert {"stablehlo.convolution", "stablehlo.dot_general"} <= operations(text)
    assert not re.search(r"dynamic|get_dimension_size|custom_call|\?", text)


def test_shape_arithmetic_that_the_types_settle_leaves_no_trace():
    proto = model(
        """(float[n, 6] x) => (float[] y) {
            s = Shape(x) n = Gather(s, zero) t = Concat<axis = 0>(n, rest) y = Reshape(x, t)
        }""",
        zero=ints(0),
        rest=ints(2, -1),
    )
    assert "stablehlo.gather" not in operations(irfront.to_stablehlo(irfront.load(proto)))
    check_model(proto, {"x": normal(2, 6)})


def test_defaults_become_constants():
    proto = model(
        """(int64[2] shape, float[6] x, float[n] bias) => (float[] y) {
            r = Reshape(x, shape) y = Add(r, bias)
        }""",
        shape=ints(2, 3),
        bias=normal(3),
    )
    feeds = {"x": normal(6)}
    assert_same(xla(irfront.load(proto))(feeds), run_ort(proto, feeds))


def test_an_output_may_be_an_input_or_occur_twice():
    b = irfront.Builder()
    x = b.input("x", irfront.TensorType("float32", ["n"]))
    y = b.emit(irfront.ops.Neg(), x)
    assert_same(xla(b.finish([y, x, y]))({"x": normal(2)}), [-normal(2), normal(2), -normal(2)])


def test_each_operation_has_its_origin_as_a_location():
    name = 'a "b" \\ \n %v0 é\x00) }'
    proto = model("(float[n, 4] x) => (float[] y) { y = Softmax(x) }")
    proto.graph.node[0].name = name
    text = irfront.to_stablehlo(irfront.load(proto))
    assert text.isascii()
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        body = module.body.operations[0].entry_block
        assert {op.location.name_str for op in body} == {"x", name, "y"}


def test_a_fused_node_has_all_its_origins():
    proto = model("(float[2] x) => (float[2] y) { s = Sigmoid(x) y = Mul(x, s) }")
    assert 'loc(fused["y", "s"])' in irfront.to_stablehlo(irfront.fuse(irfront.load(proto)))


def test_all_that_cannot_be_expressed_is_reported_at_once():
    proto = model(
        """(float[n, n] x, string[2] words, int64[1] k) => (float[] a, string[] b, float[] c,
                                                            float[] d, float[] e, float[] f) {
            found = NonZero(x) twice = Add(found, found) a = Cast<to = 1>(twice)
            b = Identity(words)
            items = SequenceConstruct(x) more = SequenceInsert(items, x, k)
            c = ConcatFromSequence<axis = 0>(more)
            d = Det(x)
            e, where = TopK(x, k)
            f = Squeeze(x)
        }"""
    )
    assert refusals(proto) == [
        'input "words": StableHLO has no strings',
        'NonZero "found": the size of its result depends on data',
        'Identity "b": StableHLO has no strings',
        'SequenceConstruct "items": StableHLO has no sequences',
        'SequenceInsert "more": StableHLO has no sequences',
        'ConcatFromSequence "c": StableHLO has no sequences',
        'Det "d": it has no counterpart in StableHLO, and no rule decomposes it',
        'TopK "e": the size of its result depends on data',
        'Squeeze "f": the rank of its result is known only at run time',
    ]


def test_a_refusal_names_the_node_of_the_model_and_not_its_parts():
    proto = model("(float[2, 3] x, float[2] s) => (float[] y) { y = Resize(x, , s) }")
    assert refusals(proto) == ['Resize "y": the size of its result depends on data']


@pytest.mark.parametrize(("scale", "antialias"), [(0.5, 1), (1.7, 0)])
def test_a_resize_that_needs_fixed_sizes_says_so(scale, antialias):
    resize = f'y = Resize<mode = "linear", antialias = {antialias}>(x, , s)'
    proto = model(f"(float[2, n] x) => (float[] y) {{ {resize} }}", s=np.float32([1, scale]))
    (line,) = refusals(proto)
    assert "needs fixed sizes" in line
    x = {"x": normal(2, 8)}
    assert_same(xla(irfront.load(proto, dims={"n": 8}))(x), run_ort(proto, x))


def test_a_constant_output_that_has_no_type_is_refused():
    proto = model('() => (string[1] y) <string[1] words = {"a"}> { y = Identity(words) }')
    assert refusals(proto) == ['output "y": StableHLO has no strings']


def test_an_unknown_operator_is_refused():
    proto = model("(float[2] x) => (float[2] y) { y = my.Op(x) }", opset={"": 24, "my": 1})
    assert refusals(proto, strict=False) == ['Op "y": irfront does not know this operator']


def test_what_folds_away_is_no_obstacle():
    proto = model("(float x) => (float y) { d = Det(w) y = Add(x, d) }", w=normal(3, 3))
    check_model(proto, {"x": np.array(1, np.float32)})


def test_it_needs_a_graph():
    with pytest.raises(irfront.Error, match="needs a Graph"):
        irfront.to_stablehlo("model.onnx")


def test_products_ask_for_full_precision():
    text = """(float[2, 2] a, float[1, 1, 4] c) => (y, z, t) {
        y = Gemm(a, a) z = Conv(c, c) t = ConvTranspose(c, c) }"""
    lines = irfront.to_stablehlo(irfront.load(model(text))).splitlines()
    products = [line for line in lines if ".dot_general" in line or ".convolution" in line]
    assert [line.count("precision HIGHEST") for line in products] == [2, 2, 2]


def test_a_refusal_does_not_speak_of_conditions_that_the_user_did_not_set():
    graph = irfront.load(model("(float[3] x) => (float[3] y) { y = Sin(x) }"))
    _, reasons = lowered(graph, "StableHLO", {irfront.ops.Sin: lambda node: False}, ())
    (reason,) = reasons.values()
    assert reason.startswith("StableHLO has no counterpart of it in this form")
