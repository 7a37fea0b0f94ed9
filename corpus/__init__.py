"""Small models as ONNX text."""
