"""Read a report from its JSON file or from a bundle."""

import os
from pathlib import Path

from pydantic import ValidationError

from spikegate.gateway import Report, read_bundle
from spikegate.utils import FileFormatError, LimitError

MAX_REPORT_BYTES = 256 << 20
_ZIP_SIGNATURE = b"PK"


def read_report(path: str | os.PathLike[str]) -> Report:
    """Return the report in a `.json` file that `write_report` wrote, beside its `.html` file, or in a bundle.

    Raises:
        FileFormatError: If the file is not a report, or is a bundle without a report of its policy.
        LimitError: If it exceeds `MAX_REPORT_BYTES`.
    """
    path = Path(path)
    if path.suffix.lower() in (".html", ".htm"):
        path = path.with_suffix(".json")
    with path.open("rb") as file:
        if (signature := file.read(len(_ZIP_SIGNATURE))) == _ZIP_SIGNATURE:
            return _read_bundle_report(path)
        if path.stat().st_size > MAX_REPORT_BYTES:
            raise LimitError(f"{path} exceeds the limit of {MAX_REPORT_BYTES:,} bytes for a report", "path", path)
        content = signature + file.read(MAX_REPORT_BYTES)
    try:
        return Report.model_validate_json(content.removeprefix("\ufeff".encode()))
    except ValidationError as error:
        details = error.errors()[0]
        reason = ": ".join(filter(None, (".".join(map(str, details["loc"])), details["msg"])))
        message = f"{path} is not a report ({reason}); pass the JSON file of audit, calibrate or evaluate"
        raise FileFormatError(message, "path", path) from None


def _read_bundle_report(path: Path) -> Report:
    policy, artifacts = read_bundle(path)
    if artifacts is None or artifacts.report is None or not artifacts.report.describes_policy(policy):
        raise FileFormatError(f"{path} has no report of its present policy; evaluate it first", "path", path)
    return artifacts.report
