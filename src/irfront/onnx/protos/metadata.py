"""Reads and writes doc strings, metadata, denotations and quantization annotations."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from attrs import asdict, evolve
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    StringStringEntryProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
)

from irfront import ir
from irfront.onnx.operators import read_opsets
from irfront.onnx.protos.formulas import FORMULAS_KEY
from irfront.onnx.protos.strings import as_text

Documented = ModelProto | FunctionProto | GraphProto | NodeProto | TensorProto | ValueInfoProto


def read_note(proto: Documented) -> ir.Note:
    """The doc string and metadata of `proto`."""
    entries = (entry for entry in proto.metadata_props if entry.key != FORMULAS_KEY)
    return ir.Note(as_text(proto.doc_string), _pairs(entries))


def read_metadata(model: ModelProto) -> ir.Metadata:
    """The descriptive fields of `model`. `with_graph_notes` adds those within its graph."""
    others = {
        "training information": bool(model.training_info),
        "device configurations": bool(model.configuration),
        "doc strings and metadata of functions": any(map(_is_documented, model.functions)),
    }
    return ir.Metadata(
        opsets=read_opsets(model.opset_import) or ({"": 1} if model.ir_version < 3 else {}),
        ir_version=model.ir_version,
        producer_name=as_text(model.producer_name),
        producer_version=as_text(model.producer_version),
        domain=as_text(model.domain),
        model_version=model.model_version,
        model=read_note(model),
        declared_outputs={as_text(v.name): v.type.SerializeToString() for v in model.graph.output},
        dropped=frozenset(what for what, is_present in others.items() if is_present),
    )


def with_graph_notes(
    metadata: ir.Metadata, graph: GraphProto, values: Mapping[str, ir.Slot]
) -> ir.Metadata:
    """`metadata` with the notes of a graph or subgraph, whose names stand for `values`."""
    notes: dict[str, ir.Note] = {}
    for name, note in _value_notes(graph):
        if value := values.get(as_text(name)):
            stated = {key: part for key, part in asdict(note, recurse=False).items() if part}
            notes[value.name] = evolve(notes.get(value.name, note), **stated)
    named = (name for note in notes.values() for _, name in note.quantization)
    parameters = {name: v.data for name in named if (v := values.get(name)) and v.data is not None}
    dropped = {"doc strings of attributes"} if _has_documented_attribute(graph.node) else set()
    return evolve(
        metadata,
        graph=read_note(graph),
        values=notes,
        quantization_parameters=parameters,
        dropped=metadata.dropped | dropped,
    )


def write_note(proto: Documented, note: ir.Note | ir.Origin) -> None:
    """Give `proto` a doc string and metadata."""
    if note.doc:
        proto.doc_string = note.doc
    for key, value in note.properties:
        proto.metadata_props.add(key=key, value=value)


def write_value_note(info: ValueInfoProto, note: ir.Note) -> None:
    """`write_note`, and the denotations. Those of axes are left out if the rank has changed."""
    write_note(info, note)
    types = _nested_types(info.type)
    axes = types[-1].tensor_type.shape.dim
    pairs: list[tuple[Any, str]] = list(zip(types, note.denotations, strict=False))
    if len(axes) == len(note.axis_denotations):
        pairs += zip(axes, note.axis_denotations, strict=True)
    for part, denotation in pairs:
        if denotation:
            part.denotation = denotation


def _value_notes(graph: GraphProto) -> Iterator[tuple[str, ir.Note]]:
    """All that `graph` notes about values. A name may come more than once."""
    infos = [*graph.value_info, *graph.input, *graph.output]
    values: list[TensorProto | ValueInfoProto] = [*graph.initializer, *infos]
    values += (sparse.values for sparse in graph.sparse_initializer)
    yield from ((value.name, read_note(value)) for value in values if _has_note(value))
    for node in graph.node:
        if node.op_type == "Constant" and node.output:  # It becomes a value without a node.
            parts: list[Documented] = [*(attribute.t for attribute in node.attribute), node]
            yield from ((node.output[0], read_note(part)) for part in parts if _has_note(part))
    denotations = cache(_denotations)  # Few types are distinct, and reading their axes is slow.
    for info in infos:
        if note := denotations(info.type.SerializeToString()):
            yield info.name, note
    for each in graph.quantization_annotation:
        yield each.tensor_name, ir.Note(quantization=_pairs(each.quant_parameter_tensor_names))


def _denotations(serialized_type: bytes) -> ir.Note | None:
    types = _nested_types(TypeProto.FromString(serialized_type))
    own = tuple(as_text(type_.denotation) for type_ in types)
    axes = tuple(as_text(axis.denotation) for axis in types[-1].tensor_type.shape.dim)
    return ir.Note(denotations=own, axis_denotations=axes) if any(own + axes) else None


def _nested_types(type_: TypeProto) -> list[TypeProto]:
    match type_.WhichOneof("value"):
        case "sequence_type" | "optional_type" as kind:
            return [type_, *_nested_types(getattr(type_, kind).elem_type)]
        case "map_type":
            return [type_, *_nested_types(type_.map_type.value_type)]
    return [type_]


def _pairs(entries: Iterable[StringStringEntryProto]) -> ir.Properties:
    return tuple((as_text(entry.key), as_text(entry.value)) for entry in entries)


def _has_note(proto: Documented) -> bool:
    return bool(proto.doc_string or proto.metadata_props)


def _has_documented_attribute(nodes: Iterable[NodeProto]) -> bool:
    return any(attribute.doc_string for node in nodes for attribute in node.attribute)


def _is_documented(function: FunctionProto) -> bool:
    parts: list[Documented] = [function, *function.value_info]
    return any(map(_has_note, parts)) or _has_documented_attribute(function.node)
