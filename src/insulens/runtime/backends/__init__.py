"""The `Backend` protocol and its ONNX implementation, for insulens and third-party models."""
