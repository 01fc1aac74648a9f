"""Scores candidate routes on the tuning split, and writes the policy."""
