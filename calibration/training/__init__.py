"""The training strategies for events and for images."""
