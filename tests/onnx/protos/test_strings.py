"""A name that is not UTF-8 loads as if the file held its escaped form."""

import re

import onnx
import pytest
from google.protobuf import text_format

import irfront
from tests.support import model, normal

TEXT = """(bool QINPUT, float[QDIM] x) => (float[QDIM] QRESULT, QLOOSE, QMIXED) <float[2] QHINT> {
  [QNODE] QRESULT = QLIB.QFUNCTION<QREF = 0.5>(QLATE)
  QLATE = Neg(x)
  QLOOSE = If(QINPUT) <
    then_branch = QGRAPH () => (float[2] QINNER) { QINNER = Neg(QWEIGHT) },
    else_branch = b () => (float[2] z) <int64 QCOUNT = {2}> {
      z = Loop(QCOUNT, "", QWEIGHT) <body = c (QSTEP, QGO, QCARRIED) => (QGO, QNEXT) {
        QNEXT = Add(QCARRIED, QWEIGHT) }> }>
  QHINT = QDOMAIN.QOPAQUE<QATTRIBUTE = g (QFORMAL) => (r) { r = Add(QFORMAL, QLATE) }>(x)
  QMIXED = Abs(QHINT)
}
<domain: "QLIB", opset_import: ["": 21]>
QFUNCTION <QREF> (QARGUMENT) => (QRETURNED) { QRETURNED = Elu<alpha: float = @QREF>(QARGUMENT) }"""
NOTES = ["QDOC", "QKEY", "QVALUE", "QPRODUCER"]
WORDS = sorted(set(re.findall(r"\bQ[A-Z]+", TEXT))) + NOTES


def described(old, new):
    proto = model(TEXT, opset={"": 21, "QLIB": 1, "QDOMAIN": 1}, QWEIGHT=normal(2))
    proto.producer_name = "QPRODUCER"
    graph = proto.graph
    for part in (proto, graph, graph.node[1], graph.input[0], graph.initializer[0]):
        part.doc_string = "QDOC"
        part.metadata_props.add(key="QKEY", value="QVALUE")
    return proto.SerializeToString().replace(old, new)


@pytest.mark.parametrize("word", WORDS)
@pytest.mark.parametrize("as_proto", [False, True])
def test_each_string_field_is_escaped(word, as_proto):
    damaged = described(word.encode(), b"\xe9" + word[1:].encode())
    text = str(onnx.ModelProto.FromString(described(b"", b"")))
    escaped = text_format.Parse(text.replace(word, r"\\xe9" + word[1:]), onnx.ModelProto())
    source = onnx.ModelProto.FromString(damaged) if as_proto else damaged
    graph, expected = (irfront.load(each, strict=False) for each in (source, escaped))
    assert str(graph) == str(expected)
    assert irfront.to_onnx(graph) == irfront.to_onnx(expected)
    assert not as_proto or source.SerializeToString() == damaged
