"""Simulated event recordings, for demos and tests that need no download."""
