"""The importer of ONNX graphs."""
