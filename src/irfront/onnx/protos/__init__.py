"""Converts tensors, types, attributes and metadata between ONNX messages and the IR."""
