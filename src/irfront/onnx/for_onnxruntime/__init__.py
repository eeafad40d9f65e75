"""The pass that `for_onnxruntime=True` adds to an export.

It rewrites, exactly, the valid nodes that ONNX Runtime refuses or computes wrongly.
"""

from irfront.onnx.for_onnxruntime import element_types, operands, windows
from irfront.passes.lowering.decompositions.layers import time_first
from irfront.passes.rewriter.rules import rules_in

# `time_first` is here because ONNX Runtime refuses recurrent layers whose batch comes first.
RULES = (*rules_in(element_types, operands, windows), time_first)
