"""Encodes a legal graph as ONNX messages."""
