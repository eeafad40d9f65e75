"""What every export has to pass."""

import warnings

import onnx

import irfront


def checked(graph, opset=None):
    """The export, which passes the checker and loads again without a warning."""
    proto = irfront.to_onnx(graph, opset)
    onnx.checker.check_model(proto, full_check=True)
    with warnings.catch_warnings(action="error"):
        irfront.load(proto, strict=False)
    return proto


def written_ops(graph):
    return [node.op_type for node in graph.node]
