"""A fitted model as a file: .inrz, safetensors, ONNX and GLSL."""
