"""Where ONNX Runtime is not installed: the one part of its tools that libraries need for inference."""
