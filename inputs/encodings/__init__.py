"""Encodings, which convert samples to spike tensors."""
