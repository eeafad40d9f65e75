import re

import numpy as np
import pytest

import irfront
from irfront import rename
from tests.support import assert_same, ints, model, normal, run, run_ort

PROTO = model(
    """(float[rows, 2] left, float[rows, 2] right, bool flag) => (total, found) {
        gap = Sub(left, right)
        total = If(flag) <
            then_branch = yes () => (scaled) { scaled = Mul(gap, weight) },
            else_branch = no () => (negated) { negated = Neg(gap) }>
        cut = Slice(gap, one, far)
        top = ReduceMax<keepdims = 0>(cut)
        mask = Less(gap, top)
        found = NonZero(mask)
    }""",
    weight=normal(2),
    one=ints(1),
    far=ints(99),
)
GRAPH = irfront.load(PROTO)
FEEDS = {"left": normal(3, 2), "right": normal(3, 2, seed=1), "flag": np.asarray(True)}


def test_only_the_names_change():
    count = str(GRAPH["found"].shape[1])
    names = {"left": "a", "gap": "b", "scaled": "c", "weight": "d", "total": "e"}
    names |= {"rows": "rows_new", count: "hits"}
    before = str(GRAPH)
    renamed = rename(GRAPH, names)
    assert str(rename(renamed, {new: old for old, new in names.items()})) == before == str(GRAPH)
    values = [v for node in renamed.walk() for v in (*node.inputs, *node.outputs)]
    words = set(re.findall(r"\w+", " ".join(map(repr, values))))
    assert set(names.values()) <= words and not names.keys() & words
    assert [node.origin for node in renamed.walk()] == [node.origin for node in GRAPH.walk()]
    assert irfront.verify(GRAPH, renamed)
    feeds = {names.get(name, name): array for name, array in FEEDS.items()}
    assert_same(run(renamed, feeds), run_ort(PROTO, FEEDS))
    assert_same(run_ort(irfront.to_onnx(renamed), feeds), run_ort(PROTO, FEEDS))


def test_two_names_can_be_swapped():
    swapped = rename(GRAPH, {"left": "right", "right": "left"})
    feeds = FEEDS | {"left": FEEDS["right"], "right": FEEDS["left"]}
    assert_same(run(swapped, feeds), run_ort(PROTO, FEEDS))


def test_requirements_defaults_and_notes_follow():
    proto = model("(float[n] x, float[m] w) => (y) { y = Add(x, w) }", w=normal(3))
    proto.graph.input[0].doc_string = "the signal"
    renamed = rename(irfront.load(proto), {"x": "signal", "w": "bias", "n": "length"})
    assert renamed.requirements[0].symbols == {"length", "m"}
    assert_same(run(renamed, {"signal": normal(3)}), [normal(3) * 2])
    assert irfront.to_onnx(renamed).graph.input[0].doc_string == "the signal"


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"lef": "a"}, 'did you mean "left"'),
        ({"left": "gap"}, '"gap" and "left" would both be named "gap"'),
        ({"left": "negated"}, "would both be named"),
        ({"left": "a", "right": "a"}, "would both be named"),
        ({"left": ""}, "must be a string with text"),
        (["left"], "must be a dict"),
    ],
)
def test_a_wrong_argument_is_an_error(names, message):
    with pytest.raises(irfront.Error, match=message):
        rename(GRAPH, names)
