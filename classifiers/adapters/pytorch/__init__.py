"""The adapter for torch networks."""
