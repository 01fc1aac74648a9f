"""Adapters for functions, torch networks, ONNX files and NIR graphs."""
