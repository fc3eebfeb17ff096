"""The importer for ONNX, which reproduces the arithmetic of ONNX Runtime."""
