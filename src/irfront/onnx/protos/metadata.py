"""Reads and writes what a model says about itself."""

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from irfront.ir.graph import Metadata, Note
from irfront.ir.node import Origin
from irfront.onnx.operators import read_opsets
from irfront.onnx.protos.formulas import FORMULAS_KEY
from irfront.onnx.protos.strings import as_text

Documented = ModelProto | GraphProto | NodeProto | TensorProto | ValueInfoProto


def read_note(proto: Documented) -> Note:
    """The doc string and metadata of `proto`."""
    entries = (entry for entry in proto.metadata_props if entry.key != FORMULAS_KEY)
    return Note(
        as_text(proto.doc_string), tuple((as_text(p.key), as_text(p.value)) for p in entries)
    )


def read_metadata(model: ModelProto) -> Metadata:
    """All the descriptive fields of `model`, its graph and its values."""
    graph = model.graph
    values: list[TensorProto | ValueInfoProto] = [*graph.initializer, *graph.value_info]
    values += [*graph.input, *graph.output]
    return Metadata(
        opsets=read_opsets(model.opset_import) or ({"": 1} if model.ir_version < 3 else {}),
        ir_version=model.ir_version,
        producer_name=as_text(model.producer_name),
        producer_version=as_text(model.producer_version),
        domain=as_text(model.domain),
        model_version=model.model_version,
        model=read_note(model),
        graph=read_note(graph),
        values={as_text(v.name): read_note(v) for v in values if v.doc_string or v.metadata_props},
        output_ranks={
            as_text(v.name): len(v.type.tensor_type.shape.dim)
            for v in graph.output
            if v.type.tensor_type.HasField("shape")
        },
    )


def write_note(proto: Documented, note: Note | Origin) -> None:
    """Give `proto` a doc string and metadata."""
    if note.doc:
        proto.doc_string = note.doc
    for key, value in note.properties:
        proto.metadata_props.add(key=key, value=value)
