"""What `replace_onnxruntime()` puts first on the path."""
