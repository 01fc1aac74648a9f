"""Write a report's HTML and JSON files."""

import json
import os
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from spikegate.classifiers import Classifier
from spikegate.evaluation import build_report_samples, measure_latency
from spikegate.gateway import Gateway, Report, summarize_report
from spikegate.reporting.curves import compute_roc_areas
from spikegate.reporting.template_context import render_audit_page, render_page
from spikegate.utils import ParameterError, write_atomically

_FORMAT_NAME = "spikegate report"


def write_report(
    gateway: Gateway | Classifier,
    path: str | os.PathLike[str],
    report: Report | None = None,
    *,
    samples: Any = None,
    labels: ArrayLike | None = None,
    pictures: bool = True,
) -> Report:
    """Write a report as an HTML file, and its metrics as a `.json` file of the same name.

    Args:
        gateway: The evaluated gateway, or the audited model. A gateway's counters and flagged inputs are not changed.
        path: The HTML file to write or replace.
        report: An evaluation of `gateway` under its current policy, or an audit. By default, that of the calibration.
        samples: For a gateway, clean samples to time and to show. A new report holds a few; a loaded one holds none.
        labels: The labels of `samples`, shape `[N]`. By default, the model's predictions.
        pictures: Whether the page may show samples.

    Returns:
        The report, with `latency` set if samples were available.

    Raises:
        ParameterError: If there is no report, it is of another policy, or `resolve_report_paths` refuses `path`.
    """
    paths = resolve_report_paths(path)
    title = paths["report"].stem.removesuffix(".report").removesuffix(".audit")
    if report is not None and report.audit:
        model = gateway.model if isinstance(gateway, Gateway) else gateway
        page = render_audit_page(model, report, title, report.retained_samples.examples if pictures else None)
    else:
        if not isinstance(gateway, Gateway):
            message = "a bare model has no report of its own; pass the report that audit(model, samples) returns"
            raise ParameterError(message, "report", report)
        report, gateway = _resolve_report(gateway, report), gateway.replace(shadow=False, keep=None)
        report_samples = report.retained_samples
        if samples is not None:
            report_samples = build_report_samples(gateway, report, samples, labels, with_examples=pictures)
        if report_samples.clean:
            report = report.model_copy(update={"latency": measure_latency(gateway, report_samples.clean)})
        page = render_page(gateway, report, title, report_samples.examples if pictures else None)
    contents = {paths["report"]: page, paths["figures"]: json.dumps(export_report_data(report), indent=1) + "\n"}
    for output_path, content in contents.items():
        with write_atomically(output_path) as temporary_path:
            temporary_path.write_bytes(content.encode(errors="replace"))
    return report


def resolve_report_paths(path: str | os.PathLike[str]) -> dict[str, Path]:
    """Return the HTML file `path` under "report" and its JSON file under "figures", as `--json` lists them.

    Raises:
        ParameterError: If `path` does not end in `.html` or `.htm`, or the JSON file exists and is not a report.
    """
    html_path = Path(path)
    if html_path.suffix.lower() not in (".html", ".htm"):
        raise ParameterError(f"the report's path must end in .html; got {path}", "path", path)
    json_path = html_path.with_suffix(".json")
    if json_path.is_file():
        with json_path.open("rb") as file:
            if _FORMAT_NAME.encode() not in file.read(100):
                message = f"{json_path} is not a report and would be overwritten; move it, or choose another path"
                raise ParameterError(message, "path", path)
    return {"report": html_path, "figures": json_path}


def export_report_data(report: Report) -> dict[str, Any]:
    """Return every metric of the page for `report` as JSON-compatible values, with `format` and `summary` first."""
    return {
        "format": _FORMAT_NAME,
        "summary": summarize_report(report),
        **report.model_dump(mode="json", exclude={"fitted_on"}),
        "area_under_roc": compute_roc_areas(report),
    }


def _resolve_report(gateway: Gateway, report: Report | None) -> Report:
    if report is None and gateway.calibrated:
        report = gateway.calibrated.report
    hint = "pass the report that evaluate(gateway, samples) returns"
    if report is None:
        raise ParameterError(f"this gateway has no report; {hint}", "report")
    if not report.describes_policy(gateway.policy.document):
        raise ParameterError(f"the report is of another policy; {hint}", "report", report)
    return report
