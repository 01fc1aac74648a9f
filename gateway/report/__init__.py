"""The result of an evaluation: its stored schema, its summary and its text format."""

from spikegate.gateway.report.report import Report

__all__ = ["Report"]
