"""The ONNX front end. docs/onnx.md says how it works."""
