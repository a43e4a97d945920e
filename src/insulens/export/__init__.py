"""Export of trained models to ONNX, INT8 ONNX and half-precision safetensors."""
