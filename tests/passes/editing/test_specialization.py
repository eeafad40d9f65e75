import numpy as np
import pytest

import irfront
from irfront import ops, shapes, specialize
from tests.support import CNN, assert_same, ints, model, normal, op_types, run, run_ort

CHOICE = model(
    """(float[n, 4] x, int64 rate) => (y) {
        fast = Equal(rate, high)
        y = If(fast) <
            then_branch = yes () => (a) { a = Relu(x) },
            else_branch = no () => (b) {
                rows = Shape<end = 1>(x)
                is_single = Equal(rows, one)
                b = If(is_single) <
                    then_branch = single () => (c) { c = Neg(x) },
                    else_branch = several () => (d) { d = Identity(x) }>
            }>
    }""",
    high=np.int64(16000),
    one=ints(1),
)


def types(graph):
    return {value.name: value.type for node in graph.walk() for value in node.outputs if value}


@pytest.mark.parametrize(
    "options",
    [
        {"dims": {"batch": 1, "height": 32, "width": 20}},
        {"dims": {"height": "side", "width": "side"}},
        {"dims": {"height": "width", "width": "height"}},
        {"shapes": {"pixels": ("n", 3, 17, "w")}, "dims": {"n": 2}},
    ],
)
def test_it_types_every_value_as_load_does(options):
    graph, loaded = irfront.load(CNN), irfront.load(CNN, **options)
    special = specialize(graph, **options)
    assert types(special) == types(loaded)
    assert set(special.requirements) == set(loaded.requirements)
    assert [node.origin for node in special.nodes] == [node.origin for node in graph.nodes]
    assert irfront.verify(graph, special)
    feeds = irfront.sample_feeds(special)
    assert_same(run(special, feeds), run_ort(irfront.to_onnx(graph), feeds))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"values": {"rate": 16000}}, ["Relu"]),
        ({"values": {"rate": 8000}, "dims": {"n": 1}}, ["Neg"]),
        ({"values": {"rate": 8000}}, ["Shape", "Equal", "If"]),
        ({"dims": {"n": 1}}, ["Equal", "If"]),
    ],
)
def test_it_decides_the_ifs_that_it_can(options, expected):
    special = specialize(irfront.load(CHOICE), **options)
    assert op_types(special) == expected
    assert [value.name for value in special.outputs] == ["y"]
    feeds = {"x": normal(1, 4), "rate": np.asarray(options.get("values", {}).get("rate", 8000))}
    own = {value.name: feeds[value.name] for value in special.inputs}
    assert_same(run(special, own), run_ort(CHOICE, feeds))
    assert irfront.verify(irfront.load(CHOICE), special)


def test_it_enters_subgraphs():
    special = specialize(irfront.load(CHOICE), dims={"n": 3})
    assert {t.shape for name, t in types(special).items() if name in "aby"} == {(3, 4)}


def test_a_value_pins_the_symbols_of_its_input():
    graph = irfront.load(model("(float[n, m] x, float[m] w) => (y) { y = Mul(x, w) }"))
    w = normal(3)
    special = specialize(graph, values={"w": w})
    w[:] = 0
    assert irfront.verify(graph, special)
    assert [str(value.type) for value in special.inputs] == ["f32[n, 3]"]
    assert_same(special["w"].constant, normal(3))


def test_a_requirement_holds_after_a_pass_has_removed_its_cause():
    @irfront.rule(ops.Relu)
    def in_pairs(b, node):
        shapes.require_divisible(node.inputs[0].shape[0], 2, "it works on pairs")
        return b.emit(ops.Max(), node.inputs[0], b.constant(0, "float32"))

    graph = irfront.rewrite(irfront.load(model("(float[n] x) => (y) { y = Relu(x) }")), in_pairs)
    assert not specialize(graph, dims={"n": 4}).requirements
    assert [str(need) for need in specialize(graph, dims={"n": "m"}).requirements] == ["m % 2 == 0"]
    for options in ({"dims": {"n": 3}}, {"shapes": {"x": [3]}}, {"values": {"x": normal(3)}}):
        with pytest.raises(irfront.ModelError, match="n % 2 == 0"):
            specialize(graph, **options)


@pytest.mark.parametrize("shape", [(2, 1, 7, 7), ("n", 1, "h", 9)])
def test_new_static_sizes_get_their_own_same_padding(shape):
    text = """(float[1, 1, 8, 8] x) => (y) {
        y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)
    }"""
    w, x = normal(1, 1, 3, 3), normal(2, 1, 7, shape[3])
    graph = irfront.rename(irfront.simplify(irfront.load(model(text, w=w))), {"w": "kernel"})
    special = specialize(specialize(graph), shapes={"x": shape})
    expected = run_ort(model(text.replace("1, 1, 8, 8", "n, 1, h, w"), w=w), {"x": x})
    assert_same(run(special, {"x": x}), expected)


def test_a_new_rank_moves_a_negative_axis():
    graph = irfront.load(model("(float[2, 3] x) => (y) { y = Softmax<axis = -1>(x) }"))
    assert specialize(graph, shapes={"x": (2, 3, 4)}).nodes[0].op.axis == 2


@pytest.mark.parametrize(("operator", "opset"), [("GlobalAveragePool", 20), ("Softmax", 11)])
def test_sizes_that_a_rule_has_built_in_cannot_change(operator, opset):
    text = f"(float[n, 3, 1, 1] x) => (y) {{ y = {operator}(x) }}"
    graph = irfront.lower(irfront.load(model(text, opset=opset)))
    assert specialize(graph, shapes={"x": (5, 3, 1, 1)}).outputs[0].shape == (5, 3, 1, 1)
    with pytest.raises(irfront.ModelError, match="Give the shapes to `load`"):
        specialize(graph, shapes={"x": (5, 3, 2, 2)})


def test_inputs_that_shared_a_symbol_stay_equal_in_a_rewritten_graph():
    text = "(float[n] a, float[n] b) => (y) { c = Identity(a) y = Add(c, b) }"
    graph = irfront.load(model(text))
    assert str(specialize(graph, shapes={"a": [2]})["b"].type) == "f32[n]"
    assert str(specialize(irfront.simplify(graph), shapes={"a": [2]})["b"].type) == "f32[2]"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"m": 1}}, 'no symbol named "m"'),
        ({"dims": {"n": -1}}, "integer >= 0"),
        ({"dims": [1]}, "must be a dict"),
        ({"shapes": {"z": [1]}}, 'no input named "z"'),
        ({"values": {"z": 1}}, 'no input named "z"'),
        ({"values": np.zeros(3)}, "must be a dict"),
        ({"values": {"rate": 0.5}}, "not all i64"),
        ({"values": {"x": np.zeros((1, 4))}}, r"must be f32\[n, 4\]"),
        ({"values": {"x": normal(1, 4)}, "dims": {"n": 2}}, r"must be f32\[2, 4\]"),
    ],
)
def test_a_wrong_argument_is_an_error(options, message):
    with pytest.raises(irfront.Error, match=message):
        specialize(irfront.load(CHOICE), **options)
