"""Readers and writers of event recordings and images."""
