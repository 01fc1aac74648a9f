"""Datasets whose samples are loaded on access."""
