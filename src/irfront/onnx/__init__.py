"""Everything that knows the ONNX format: files, importer, exporter and backend adapter."""
