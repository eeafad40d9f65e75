"""ONNX Runtime refuses recurrent layers whose batch comes first."""

from irfront.passes.lowering.decompositions.recurrent import time_first

RULES = (time_first,)
