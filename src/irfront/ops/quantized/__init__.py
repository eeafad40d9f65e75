"""Quantization, and arithmetic on quantized tensors."""
