"""The only module that writes to the terminal. It escapes all text, since a name may hold control sequences."""

import json
import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from spikegate.utils import escape_control_characters

# The control characters that are neither a tab nor part of a line ending.
_CONTROL_PATTERN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def print_json(value: Any, indent: int | None = None) -> None:
    """Print `value` as JSON on standard output, on one line unless `indent` is set."""
    _write_text(json.dumps(value, indent=indent) + "\n", sys.stdout)


def print_line(line: str = "") -> None:
    """Print `line` on standard output. A line break in it is escaped too."""
    _write_text(escape_control_characters(line) + "\n", sys.stdout)


def print_text(text: str) -> None:
    """Print the lines of `text` on standard output. Only control characters change, so a policy stays valid."""
    _write_text(_CONTROL_PATTERN.sub("?", text.removesuffix("\n") + "\n"), sys.stdout)


def print_diagnostic(line: str) -> None:
    """Print `line` on standard error."""
    _write_text(escape_control_characters(line) + "\n", sys.stderr)


@contextmanager
def capture_warnings() -> Iterator[None]:
    """Print warnings, and log records that have no handler, as diagnostics."""
    original_handler, logging.lastResort = logging.lastResort, _DiagnosticHandler(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_diagnostic(f"warning: {message}")
            yield
    finally:
        logging.lastResort = original_handler


class _DiagnosticHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_diagnostic(f"warning: {record.getMessage()}")


def _write_text(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()
