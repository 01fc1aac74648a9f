"""Attacks on event recordings, and benign perturbations of them."""
