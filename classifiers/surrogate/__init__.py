"""Surrogate networks, which provide gradients for a black-box model."""
