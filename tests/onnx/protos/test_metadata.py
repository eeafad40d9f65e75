"""A round trip keeps what a model says about itself, or warns."""

import numpy as np
import onnx
import pytest

import irfront
from tests.onnx.exporter.checks import checked
from tests.support import assert_same, model, normal, run_ort

LOOP = """(int64 n, float[2] x) => (float[2] y) {
    y = Loop(n, , x) <body = b (int64 i, bool c, float[2] x) => (bool d, float[2] u)
        <float[2] t, float[2] w = {1, 2}, float step = {0.5}> {
        d = Identity(c)  t = Mul(x, w)  u = Neg(t) }>
}"""


def twice(source, step=irfront.simplify):
    return checked(irfront.load(checked(step(irfront.load(source)))))


def annotate(graph, name, **parameters):
    entries = [{"key": key, "value": value} for key, value in parameters.items()]
    graph.quantization_annotation.add(tensor_name=name, quant_parameter_tensor_names=entries)


def annotations(graph):
    return {
        each.tensor_name: {entry.key: entry.value for entry in each.quant_parameter_tensor_names}
        for each in graph.quantization_annotation
    }


def test_annotations_keep_the_tensors_that_only_they_name():
    text = "(float[2] x) => (float[2] y) { t = Mul(x, w)  gone = Identity(t)  y = Relu(gone) }"
    source = model(text, w=normal(2), scale=np.float32(0.25), zero=np.uint8(3))
    for name in ("x", "w", "t", "y", "gone"):
        annotate(source.graph, name, SCALE_TENSOR="scale", ZERO_POINT_TENSOR="zero")
    proto = twice(source)
    assert annotations(proto.graph) == {
        name: {"SCALE_TENSOR": "scale", "ZERO_POINT_TENSOR": "zero"} for name in "xwty"
    }
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in proto.graph.initializer}
    assert_same([stored["scale"], stored["zero"]], [np.float32(0.25), np.uint8(3)])


def test_denotations():
    text = """(float[n, 3] x, seq(float[2]) s) => (float[n, 3] y, int64 k) {
        y = Relu(x)  k = SequenceLength(s) }"""
    source = model(text)
    x, s = (value.type for value in source.graph.input)
    x.denotation, s.denotation, s.sequence_type.elem_type.denotation = "IMAGE", "TEXT", "TENSOR"
    x.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    s.sequence_type.elem_type.tensor_type.shape.dim[0].denotation = "DATA_TIME"
    source.graph.output[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    graph = twice(source).graph
    assert (graph.input[0], graph.output) == (source.graph.input[0], source.graph.output)
    assert graph.input[1] == source.graph.input[1]
    flat = checked(irfront.load(source, shapes={"x": [6]})).graph.input[0].type
    assert (flat.denotation, flat.tensor_type.shape.dim[0].denotation) == ("IMAGE", "")


def test_a_subgraph_keeps_its_notes_even_on_renamed_values():
    source = model(LOOP)
    body = source.graph.node[0].attribute[0].g

    def parts(body):
        t = next(info for info in body.value_info if info.name == "t")
        return [body, body.input[2], body.output[1], t, body.node[-1]]

    for number, part in enumerate(parts(body)):
        part.doc_string = f"doc {number}"
        part.metadata_props.add(key="number", value=str(number))
    body.initializer[0].doc_string = "a weight"
    body.input[2].type.denotation = "AUDIO"
    annotate(body, "x", SCALE_TENSOR="step")
    proto = twice(source, irfront.lower)
    written = proto.graph.node[0].attribute[0].g
    for old, new in zip(parts(body), parts(written), strict=True):
        assert (new.doc_string, new.metadata_props) == (old.doc_string, old.metadata_props)
    assert {info.name: info.doc_string for info in written.value_info}["w"] == "a weight"
    assert written.input[2].type.denotation == "AUDIO"
    assert annotations(written) == {written.input[2].name: {"SCALE_TENSOR": "step"}}
    assert not proto.graph.input[1].doc_string
    feeds = {"n": np.array(2), "x": normal(2)}
    assert_same(run_ort(proto, feeds), [normal(2) * np.float32([1, 4])])


def test_the_note_of_a_constant_node_moves_to_its_value():
    source = model("(float x) => (float y) { c = Constant<value_float=2.0>() y = Mul(x, c) }")
    source.graph.node[0].doc_string = "two"
    assert irfront.load(twice(source)).metadata.values["c"].doc == "two"


def inner_attribute(source):
    source.graph.node[0].attribute[0].g.node[2].CopyFrom(
        onnx.helper.make_node("Elu", ["t"], ["u"], alpha=2.0)
    )
    source.graph.node[0].attribute[0].g.node[2].attribute[0].doc_string = "why"


@pytest.mark.parametrize(
    ("add", "lost"),
    [
        (lambda m: m.training_info.add(), "training information"),
        (lambda m: m.configuration.add(name="two", num_devices=2), "device configurations"),
        (lambda m: m.functions.add(name="F", domain="a", doc_string="doc"), "of functions"),
        (inner_attribute, "doc strings of attributes"),
    ],
)
def test_export_warns_of_what_it_drops(add, lost):
    source = model(LOOP)
    add(source)
    graph = irfront.simplify(irfront.load(source))
    with pytest.warns(irfront.ModelWarning, match=f"leaves out.*{lost}") as caught:
        irfront.to_onnx(graph)
    assert [warning.filename for warning in caught] == [__file__]
