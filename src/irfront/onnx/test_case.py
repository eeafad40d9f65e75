"""Writes a graph with its inputs and outputs in the folder layout of ONNX's own tests."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnx import numpy_helper

from irfront.errors import FileError
from irfront.ir.graph import Graph
from irfront.ir.node import Value
from irfront.ir.types import MapType, OptionalType, SequenceType, TensorType
from irfront.onnx.exporter.exporter import save

_TO_PROTO: dict[type, Any] = {
    TensorType: numpy_helper.from_array,
    SequenceType: numpy_helper.from_list,
    OptionalType: numpy_helper.from_optional,
    MapType: numpy_helper.from_dict,
}


def save_test_case(
    graph: Graph, inputs: Sequence[Any], outputs: Sequence[Any], folder: Path
) -> None:
    """Write `model.onnx`, and `input_N.pb` and `output_N.pb` in `test_data_set_0`."""
    data = folder / "test_data_set_0"
    try:
        data.mkdir(parents=True, exist_ok=True)
        save(graph, folder / "model.onnx")
        _write(data, "input", graph.inputs, inputs)
        _write(data, "output", graph.outputs, outputs)
    except OSError as error:
        raise FileError(f"cannot write to {folder}: {error.strerror}") from None


def _write(folder: Path, role: str, values: Sequence[Value], items: Sequence[Any]) -> None:
    # A runner counts the files, so those of an earlier case with more values must go.
    stale = len(values)
    while (path := folder / f"{role}_{stale}.pb").exists():
        path.unlink()
        stale += 1
    for position, (value, item) in enumerate(zip(values, items, strict=True)):
        proto = _TO_PROTO[type(value.type)](item, value.name)
        (folder / f"{role}_{position}.pb").write_bytes(proto.SerializeToString())
