"""A report as files: one self-contained HTML page, the same metrics as JSON, and tables for other programs."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.reporting.reader import read_report
    from spikegate.reporting.report_tables import build_tables, compare_reports, get_table, write_tables
    from spikegate.reporting.table import TABLE_FORMATS, Table
    from spikegate.reporting.writer import export_report_data, resolve_report_paths, write_report
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = [
    "TABLE_FORMATS",
    "Table",
    "build_tables",
    "compare_reports",
    "export_report_data",
    "get_table",
    "read_report",
    "resolve_report_paths",
    "write_report",
    "write_tables",
]
