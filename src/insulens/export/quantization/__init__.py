"""Post-training INT8 quantization of ONNX models."""
