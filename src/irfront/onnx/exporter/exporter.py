"""From a typed graph to an ONNX model: legalize it for an opset, then encode it."""

from pathlib import Path

from onnx import ModelProto

from irfront import ir, symbolic
from irfront.errors import ExportError
from irfront.onnx.exporter.encoding import encode_model
from irfront.onnx.exporter.legalize import OPSETS, legalize
from irfront.onnx.files.writing import embed_weights, write_model
from irfront.onnx.for_onnxruntime import RULES as ONNXRUNTIME_RULES
from irfront.onnx.for_onnxruntime import rules_for_opset, with_exact_products
from irfront.onnx.versions import NEWER_ONNX
from irfront.ops.domains import ONNX


def to_onnx(
    graph: ir.Graph, opset: int | None = None, *, for_onnxruntime: bool = True
) -> ModelProto:
    """`graph` as a model of any opset from 13 on, with what that opset lacks lowered.

    The default is the lowest opset, at least 13 and the model's own, that has all of its nodes.
    Raises `ExportError` with all that cannot be expressed. For more than 2 GB, use `save`.
    `for_onnxruntime` also rewrites the valid nodes that ONNX Runtime refuses or computes wrongly.
    """
    return embed_weights(*Export(graph, opset, for_onnxruntime=for_onnxruntime).encode())


class Export:
    """A graph that is legalized for an opset, so that it can be checked before it is written."""

    @ir.collector_paused()
    def __init__(self, graph: ir.Graph, opset: int | None, *, for_onnxruntime: bool = True) -> None:
        ir.require_graphs(graph)
        if opset in range(OPSETS.stop, ONNX.version + 1):
            raise ExportError(f"writing opset {opset} needs {NEWER_ONNX}")
        if opset is not None and opset not in OPSETS:
            raise ExportError(f"opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset!r}")
        with symbolic.using(ir.facts_of(graph)):
            graph = with_exact_products(graph) if for_onnxruntime else graph
            rules = ONNXRUNTIME_RULES if for_onnxruntime else ()
            self.graph, self._target = legalize(graph, opset and int(opset), rules)
            chosen = self._target.opsets[""]
            if for_onnxruntime and (more := rules_for_opset(self.graph, chosen)):
                self.graph, self._target = legalize(graph, chosen, (*rules, *more))

    @ir.collector_paused()
    def encode(self) -> tuple[ModelProto, dict[str, ir.TensorData]]:
        """The model without its weights, and those by name."""
        return encode_model(self.graph, self._target)

    def save(self, path: Path, *, external_data: bool | None = None) -> None:
        """Write the model, in binary or in the text form that the suffix names."""
        source = self.graph.metadata.source
        write_model(*self.encode(), path, external_data=external_data, source=source)
