"""The adapter for a model behind the Open Inference Protocol."""
