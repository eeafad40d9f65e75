import numpy as np
import pytest

import irfront
from tests.ops.ml.checks import DOMAIN, LABELS, check, floats, labelled, refuses, texts
from tests.support import assert_same, ints, model, normal, run, run_ort


def map_model(key, value, result, node):
    text = f"(map({key}, {value}) x) => ({result}[1, ?] y) {{ y = {DOMAIN}.{node}(x) }}"
    return model(text, opset={"": 24, DOMAIN: 1})


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("shape", [(4,), (3, 4), (0, 4)])
def test_zip_map(labels, shape):
    graph = check("ZipMap", normal(*shape), **labelled(labels, ints="classlabels_int64s"))
    assert graph.outputs[0].type.length == (graph.inputs[0].shape[0] if shape[1:] else 1)


@pytest.mark.parametrize("result", ["float", "int64", "string"])
@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
def test_cast_map(result, form):
    node = f'CastMap<cast_to="TO_{result.upper()}", map_form="{form}", max_map=5>'
    proto, feeds = map_model("int64", "float", result, node), {"x": {3: -1.75, 1: 2.0, 9: 5.0}}
    graph, expected = irfront.load(proto), run_ort(proto, feeds)
    assert_same(run(graph, feeds), expected)
    assert_same(run_ort(irfront.to_onnx(graph), feeds), expected)


@pytest.mark.parametrize(
    ("result", "expected"),
    [("float", floats([12, -7])), ("int64", ints([12, -7])), ("string", texts(["12", "-7"]))],
)
def test_cast_map_of_strings(result, expected):
    """ONNX Runtime cannot be fed such a map from Python."""
    proto = map_model("int64", "string", result, f'CastMap<cast_to="TO_{result.upper()}">')
    assert_same(run(proto, {"x": {3: "-7", 0: "12"}}), [expected])


@pytest.mark.parametrize(
    ("key", "value", "vocabulary", "feed", "expected"),
    [
        ("string", "float", '["b", "a", "c"]', {"a": 1.5, "b": 2, "z": 3}, floats([2, 1.5, 0])),
        ("string", "int64", '["b", "c"]', {"c": 4}, ints([0, 4])),
        ("int64", "double", "[5, 2]", {2: 0.1}, np.array([[0, 0.1]])),
        ("int64", "string", "[5, 2]", {2: "two"}, texts(["", "two"])),
    ],
)
def test_dict_vectorizer(key, value, vocabulary, feed, expected):
    node = f"DictVectorizer<{key}_vocabulary={vocabulary}>"
    graph = irfront.load(map_model(key, value, value, node))
    assert_same(run(graph, {"x": feed}), [expected])
    (blank,) = run(graph, {"x": {}})
    assert blank.dtype == graph.outputs[0].dtype
    assert not any(blank.flat)
    assert irfront.verify(graph, irfront.simplify(graph))


@pytest.mark.parametrize(
    ("message", "feed"),
    [
        ("keys must be a single i64", {"a": "1"}),
        ("values must be a single str", {1: 2}),
        ("values must be a single str", {1: "1", 2: 2}),
        ("values must be a single str", {1: ["1", "2"]}),
        ("'one' cannot be cast to f32", {0: "one"}),
        ("key -1 is negative", {-1: "1"}),
    ],
)
def test_bad_maps(message, feed):
    with pytest.raises(irfront.RunError, match=message):
        run(map_model("int64", "string", "float", 'CastMap<map_form="SPARSE">'), {"x": feed})


def test_refusals():
    refuses("must map i64 to a single f32 or str", "CastMap", normal(2))
    refuses("must have 2 feature", "ZipMap", normal(2, 3), classlabels_int64s=[0, 1])
