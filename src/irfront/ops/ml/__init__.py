"""The operators of `ai.onnx.ml`. Where the spec is silent, they do what ONNX Runtime does."""
