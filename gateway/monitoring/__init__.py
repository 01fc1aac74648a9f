"""Counters and stored inputs, for monitoring a deployed gateway."""
