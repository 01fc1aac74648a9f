"""The bundle file: its schema, zip container and conversion to runtime objects."""
