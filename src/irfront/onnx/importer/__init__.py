"""From an ONNX model to a typed graph."""
