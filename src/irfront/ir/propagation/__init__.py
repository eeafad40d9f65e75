"""Constant propagation: what is known of small tensors before any run."""
