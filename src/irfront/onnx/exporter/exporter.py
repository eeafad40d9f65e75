"""From a typed graph to an ONNX model."""

import os
from collections.abc import Iterable, Iterator

from onnx import ModelProto, TensorProto, helper

from irfront.errors import ExportError
from irfront.ir.collector import collector_paused
from irfront.ir.data import TensorData
from irfront.ir.dtypes import DType
from irfront.ir.graph import Graph, require_graphs
from irfront.ir.types import OptionalType, TensorType, Type
from irfront.onnx.exporter.fitting import fit
from irfront.onnx.exporter.graphs import GraphWriter
from irfront.onnx.exporter.opsets import OLDEST_OPSET
from irfront.onnx.files.writing import embed_weights, write_model
from irfront.onnx.operators import NEWEST_OPSETS
from irfront.onnx.protos.metadata import write_note
from irfront.onnx.protos.tensors import dtype_to_onnx
from irfront.symbolic.facts import Facts, using

# ONNX numbers element types as it adds them. These are the first that each IR version brought.
_FIRST_TYPE_CODES = {
    9: TensorProto.FLOAT8E4M3FN,
    10: TensorProto.UINT4,
    11: TensorProto.FLOAT4E2M1,
    12: TensorProto.FLOAT8E8M0,
    13: TensorProto.UINT2,
    14: TensorProto.FLOAT6E2M3,
}


def to_onnx(graph: Graph, opset: int | None = None) -> ModelProto:
    """`graph` as a model of any opset from 13 on, with what that opset lacks lowered.

    The default is the lowest opset, at least 13 and the model's own, that has all of its nodes.
    Raises `ExportError` with all that cannot be expressed. For more than 2 GB, use `save`.
    """
    return embed_weights(*_export(graph, opset))


def save(
    graph: Graph,
    path: str | os.PathLike[str],
    opset: int | None = None,
    *,
    external_data: bool | None = None,
) -> None:
    """Write the model that `to_onnx` gives to `path`, reading its weights one at a time.

    Large weights go to a second file if `external_data` is true, or if it is `None` and they must.
    """
    write_model(*_export(graph, opset), path, external_data=external_data)


def as_exported(graph: Graph, opset: int | None = None) -> Graph:
    """`graph` after the rewrites that writing it takes, so that they can be verified too."""
    _check(graph, opset)
    with using(Facts((*graph.requirements, *graph.assumptions))):
        return fit(graph, opset)[0]


def _check(graph: Graph, opset: int | None) -> None:
    require_graphs(graph)
    if opset is not None and opset not in range(OLDEST_OPSET, NEWEST_OPSETS[""] + 1):
        raise ExportError(
            f"opset must be from {OLDEST_OPSET} to {NEWEST_OPSETS['']}, not {opset!r}"
        )


@collector_paused()
def _export(graph: Graph, opset: int | None) -> tuple[ModelProto, dict[str, TensorData]]:
    """The model without its initializers, and those."""
    _check(graph, opset)
    model = ModelProto()
    with using(Facts((*graph.requirements, *graph.assumptions))):
        graph, target = fit(graph, opset and int(opset))
        writer = GraphWriter(graph, target)
        writer.write(model.graph)
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in target.opsets.items())
    model.functions.extend(writer.functions.values())
    weights = (TensorType(data.dtype, None) for data in writer.weights.values())
    model.ir_version = max(_ir_versions(model, {*writer.types, *weights}))
    metadata = graph.metadata
    for field in ("producer_name", "producer_version", "domain", "model_version"):
        if value := getattr(metadata, field):
            setattr(model, field, value)
    write_note(model, metadata.model)
    return model, writer.weights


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
