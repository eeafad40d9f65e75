"""Encodes the model around a graph: its opsets, IR version, functions and metadata."""

import warnings
from collections.abc import Iterable, Iterator

from onnx import ModelProto, helper

from irfront.errors import ModelWarning
from irfront.ir.data import TensorData
from irfront.ir.dtypes import DType
from irfront.ir.graph import Graph
from irfront.ir.types import OptionalType, TensorType, Type
from irfront.onnx.exporter.encoding.graphs import GraphEncoder
from irfront.onnx.exporter.legalize.target import Target
from irfront.onnx.protos.formulas import write_formulas
from irfront.onnx.protos.metadata import write_note
from irfront.onnx.protos.tensors import dtype_to_onnx

# ONNX numbers element types as it adds them. These are the first that each IR version brought.
_FIRST_TYPE_CODES = {
    9: 17,  # FLOAT8E4M3FN
    10: 21,  # UINT4
    11: 23,  # FLOAT4E2M1
    12: 24,  # FLOAT8E8M0
    13: 25,  # UINT2
    14: 27,  # FLOAT6E2M3
}


def encode_model(graph: Graph, target: Target) -> tuple[ModelProto, dict[str, TensorData]]:
    """The model without its initializers, and those by name."""
    model = ModelProto()
    encoder = GraphEncoder(target)
    encoder.write(model.graph, graph)
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in target.opsets.items())
    model.functions.extend(encoder.functions.values())
    constants = (value.type for value in graph.constants)
    weights = (TensorType(data.dtype, None) for data in encoder.weights.values())
    model.ir_version = max(_ir_versions(model, {*encoder.types, *constants, *weights}))
    for field in ("producer_name", "producer_version", "domain", "model_version"):
        if value := getattr(graph.metadata, field):
            setattr(model, field, value)
    write_note(model, graph.metadata.model)
    write_formulas(model, (value.type for value in graph.inputs))
    if encoder.dropped:
        lost = "; ".join(sorted(encoder.dropped))
        warnings.warn(f"the export leaves out the model's {lost}", ModelWarning, stacklevel=5)
    return model, encoder.weights


def _ir_versions(model: ModelProto, types: Iterable[Type]) -> Iterator[int]:
    """The IR version that each part of a model needs. Metadata needs none: readers skip it."""
    yield helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    for function in model.functions:
        yield 10 if function.overload else 9 if function.attribute_proto else 8
    dtypes: set[DType] = set()
    for type_ in types:
        while not isinstance(type_, TensorType):
            if isinstance(type_, OptionalType):
                yield 8
            type_ = type_.element
        dtypes.add(type_.dtype)
    newest = max(map(dtype_to_onnx, dtypes), default=0)
    yield from (version for version, code in _FIRST_TYPE_CODES.items() if code <= newest)
