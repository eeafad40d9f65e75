import numpy as np
import pytest
from attrs import frozen

import irfront
from irfront import Pattern, ops
from tests.support import model, normal

TEXT = """(float[n, 2, 5, 5] x, float[2, 2, 3, 3] fed) => (plain, biased, wide, dynamic, top, sum) {
    plain = Conv(x, w)
    biased = Conv(x, w, bias)
    wide = Conv<strides = [2, 2]>(x, w)
    dynamic = Conv(x, fed)
    top = Clip(x, , six)
    half = Cast<to = 10>(x)
    rectified = Relu(x)
    sum = Add(x, rectified)
}"""
GRAPH = irfront.load(model(TEXT, w=normal(2, 2, 3, 3), bias=normal(2), six=np.float32(6)))
op, x, w = Pattern.op, Pattern.value("x"), Pattern.weight("w")
CONVS = {"plain", "biased", "wide", "dynamic"}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (op(ops.Conv, x, w), {"plain", "wide"}),
        (op(ops.Conv, x, w, None), {"plain", "wide"}),
        (op(ops.Conv, x, w, Pattern.weight("b")), {"biased"}),
        (op(ops.Conv, x, w, Pattern.weight("b").optional()), CONVS - {"dynamic"}),
        (op(ops.Conv, x, w, Pattern.constant().optional().named("b")), {"plain", "wide"}),
        (op(ops.Conv, ...), CONVS),
        (op("Conv", x, ...), CONVS),
        (op("ai.onnx.Conv", ...), CONVS),
        (op((ops.Relu, "Clip"), x, ...), {"rectified", "top"}),
        (op(irfront.Op, x), {"half", "rectified"}),
        (op(ops.Conv, ..., strides=lambda strides: max(strides) > 1), {"wide"}),
        (op(ops.Conv, ..., strides=[2, 2]), {"wide"}),
        (op(ops.Cast, x, to=np.float16), {"half"}),
        (op(ops.Clip, x, None, 6), {"top"}),
        (op(ops.Clip, x, Pattern.constant(0).optional(), 6), {"top"}),
        (op(ops.Clip, x, 0, 6), set()),
        (op(ops.Clip, x), set()),
        (op(ops.Add, op(ops.Relu, x), ...), {"sum"}),
        (op(ops.Conv, ...).where(lambda value: value.dims[-1] == 2), {"wide"}),
        (x.where(lambda value: value.dtype == np.float16), {"half"}),
        (w, {"w", "bias", "six"}),
    ],
)
def test_what_a_pattern_matches(pattern, expected):
    assert {name for name in GRAPH if pattern.match(GRAPH[name])} == expected


@pytest.mark.parametrize(("axis", "matches"), [(-1, True), (2, True), (-2, False), (-9, False)])
def test_an_axis_may_count_from_the_end(axis, matches):
    graph = irfront.load(model("(float[n, 2, 3] x) => (y) { y = Softmax<axis=-1>(x) }"))
    assert bool(op(ops.Softmax, x, axis=axis).match(graph["y"])) is matches


def test_an_omitted_operand_is_none():
    conv = op(ops.Conv, x, w, Pattern.weight("b").optional())
    assert conv.match(GRAPH["plain"]).get("b") is None
    assert conv.match(GRAPH["biased"]).get("b") is GRAPH["bias"]


def test_a_failed_predicate_is_named():
    def is_strided(strides):
        return max(strides) > 1

    failed = op(ops.Conv, ..., strides=is_strided).match(GRAPH["plain"])
    assert failed.why_not.endswith("strides=(1, 1), which does not meet the condition is_strided")
    failed = op(ops.Conv, x, w).match(GRAPH["dynamic"])
    assert failed.why_not == '"fed" does not meet the condition is_constant'


def test_a_predicate_that_needs_an_unknown_rank_does_not_match():
    unranked = irfront.Builder().input("x", irfront.TensorType("float32", None))
    assert "rank" in x.where(lambda value: len(value.dims) == 4).match(unranked).why_not


def test_a_subclass_in_another_domain_is_another_operator():
    @frozen
    class Relu(ops.Relu):
        domain = "example"

    b = irfront.Builder()
    y = b.emit(Relu(), b.input("x", irfront.TensorType("float32", (2,))))
    assert [bool(op(each, x).match(y)) for each in (ops.Relu, "Relu", Relu)] == [False, False, True]


def test_an_opaque_operator_is_found_by_its_domain_and_name():
    text = "(float[2] x) => (float[2] y) { y = example.Scale<by = 2>(x) }"
    y = irfront.load(model(text, opset={"": 20, "example": 1}), strict=False)["y"]
    assert op("example.Scale", x, by=2).match(y)
    assert not op("example.Scale", x, by=3).match(y)
    assert not op("other.Scale", x).match(y)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: op(ops.Relu(), x), "op classes or their names"),
        (lambda: op(int, x), "op classes or their names"),
        (lambda: op([], x), "op classes or their names"),
        (lambda: op(None), "op classes or their names"),
        (lambda: op("Rleu", x), 'did you mean "Relu"'),
        (lambda: op(ops.Relu, "x"), "must be a Pattern"),
        (lambda: op(ops.Relu, GRAPH["x"]), "must be a Pattern"),
        (lambda: op(ops.Conv, ..., w), "a last `...`"),
        (lambda: op((ops.Conv, ops.Relu), x, group=1), 'Relu has no attribute "group"'),
        (lambda: op(ops.Conv, x, strides=2), "Conv: strides must be a sequence"),
        (lambda: Pattern.constant("two"), "takes a number"),
        (lambda: Pattern.value(3), "must be a string"),
        (lambda: x.where(True), "a function of a value"),
        (lambda: x | "y", "must be a Pattern"),
        (lambda: x.match(GRAPH.nodes[0]), "matches a Value"),
        (lambda: x.match(GRAPH["x"], alone_in=True), "builder or a graph"),
    ],
)
def test_a_wrong_argument_is_an_error(mistake, message):
    with pytest.raises(irfront.Error, match=message):
        mistake()
