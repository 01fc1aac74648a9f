"""Logs as one JSON object per line."""

import json
import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from spikegate.utils import validate_arguments


def describe_exception(error: BaseException) -> dict[str, str]:
    """Return log fields for the type of `error` and the line that raised it. Its message may quote a sample."""
    fields = {"exception": type(error).__name__}
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        fields["location"] = f"{Path(frame.f_code.co_filename).name}:{line_number}"
    return fields


class JsonFormatter(logging.Formatter):
    """Formats a record and its `fields`, without a traceback."""

    def format(self, record: logging.LogRecord) -> str:
        """Return `record` as one line of JSON."""
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().strip(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]) is not None:
            entry |= describe_exception(error)
        return json.dumps(entry)


@validate_arguments
def configure_logging(log_level: Literal["debug", "info", "warning", "error"] = "info") -> None:
    """Write the process's logs to standard error as JSON. Other libraries log only warnings and errors.

    Raises:
        ParameterError: If `log_level` is unknown.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("spikegate").setLevel(log_level.upper())
