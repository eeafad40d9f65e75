"""The parts of the exporter: fitting a graph to an opset, and writing it as ONNX messages."""
