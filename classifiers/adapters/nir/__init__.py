"""The adapter and interpreter for the Neuromorphic Intermediate Representation."""
