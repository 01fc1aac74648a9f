"""The encoder and the network of the detector for recordings."""
