"""`save`, which chooses the format by the file's suffix."""

import os
from pathlib import Path

from irfront import files, ir
from irfront.errors import ExportError
from irfront.mlir.stablehlo import exporter as stablehlo
from irfront.mlir.tosa import exporter as tosa
from irfront.onnx.exporter.exporter import Export
from irfront.onnx.exporter.partition_folder import PartitionFolder
from irfront.onnx.files import overwriting
from irfront.passes.partition.partitioning import Partition

MODULES: dict[str, type[stablehlo.Module | tosa.Module]] = {
    "StableHLO": stablehlo.Module,
    "TOSA": tosa.Module,
}
"""What translates a graph to each MLIR dialect."""

_OTHER_FORMATS = {
    "TensorFlow Lite": ".tflite .lite .litertlm",
    "ONNX Runtime's own format": ".ort",
    "PyTorch": ".pt .pth .pt2 .pte .ptl .ckpt .torchscript",
    "Keras or HDF5": ".h5 .hdf5 .keras",
    "Core ML": ".mlmodel .mlpackage .mlmodelc",
    "TensorRT": ".engine .plan .trt",
    "another framework": ".caffemodel .dlc .ggml .gguf .mnn .nnef .pdmodel .rknn .safetensors",
    "a compiler's binary format": ".mlirbc .tosa .vmfb",
    "Python": ".py .ipynb .pkl .pickle .joblib",
    "NumPy": ".npy .npz",
    "an archive": ".gz .bz2 .xz .zst .zip .tar .tgz .7z",
    "a picture or a document": ".svg .png .jpg .jpeg .dot .pdf .html .htm .xml .yaml .yml .csv",
}


def save(
    graph: ir.Graph | Partition,
    path: str | os.PathLike[str],
    opset: int | None = None,
    *,
    external_data: bool | None = None,
    for_onnxruntime: bool = True,
) -> None:
    """Write `graph` to `path`, completely or not at all, in the format that the suffix names.

    That is TOSA for `.tosa.mlir`, StableHLO for any other `.mlir`, and otherwise the model that
    `to_onnx` gives: as text for `.onnxtxt`, `.textproto` and `.json`, or else in binary. Large
    weights go to a second file if `external_data` is true, or if it is `None` and they must.

    A `Partition` goes into the folder `path`, as a model for each part and `manifest.json`.
    """
    if isinstance(graph, Partition):
        folder = PartitionFolder(path, graph.graph)
        exports = [
            Export(part, opset, for_onnxruntime=for_onnxruntime and not is_supported)
            for part, is_supported in zip(graph, graph.supported, strict=True)
        ]
        folder.write(graph, exports, external_data=external_data)
        return
    ir.require_graphs(graph)
    target = files.as_path(path)
    check_target(graph, target)
    if (dialect := mlir_dialect(target)) is None:
        export = Export(graph, opset, for_onnxruntime=for_onnxruntime)
        export.save(target, external_data=external_data)
    elif opset is not None:
        raise ExportError(f"{dialect} has no opsets")
    elif external_data:
        advice = "; use to_stablehlo(graph, weights=...)" if dialect == "StableHLO" else ""
        raise ExportError(f"{dialect} has no external data{advice}")
    else:
        MODULES[dialect](graph).save(target)


def mlir_dialect(path: Path) -> str | None:
    """The dialect that `save` writes to this path, if that is MLIR text."""
    if path.suffix.lower() != ".mlir":
        return None
    return "TOSA" if path.name.lower().endswith(".tosa.mlir") else "StableHLO"


def check_target(graph: ir.Graph, path: Path) -> None:
    """Refuse a path with another format's suffix, or at which saving would lose something."""
    if mlir_dialect(path):
        files.check_outputs([path], overwriting.Sources.of(graph))
    else:
        overwriting.check_target(graph, path)
    for name, suffixes in _OTHER_FORMATS.items():
        if path.suffix.lower() in suffixes.split():
            problem = f"{path.suffix} stands for {name}, which irfront cannot save a model as"
            known = ".onnx, .onnxtxt, .textproto, .json, .mlir or .tosa.mlir"
            raise files.refusal(path, f"{problem}; use {known}")
