"""Decoders and encoders of event files, one module for each family of formats."""
