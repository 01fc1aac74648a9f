"""The `summary` key of an exported report."""

from typing import Any

from spikegate.gateway.report.schema import BARE, ReportSchema
from spikegate.gateway.report.summary import compare_with_baseline, find_breaking_attacks
from spikegate.gateway.report.tables import summarize_seeds
from spikegate.gateway.report.weak_guard import describe_weak_guard


def summarize_report(report: ReportSchema) -> dict[str, Any]:
    """Return the headline metrics of `report` as JSON-compatible values."""
    worst_case, certified = report.worst_case, report.certified
    common = {
        "measure": report.metric_name,
        "worst_case": worst_case and {key: worst_case.accuracy[key].value for key in (BARE, report.subject)},
        "broken_by": [row.name for row in find_breaking_attacks(report)],
        "seeds": summarize_seeds(report) or None,
    }
    if report.audit:
        return common | {"clean": report.clean.accuracy[BARE].value, "median_budget": report.audit.median_budget}
    return {
        "warning": describe_weak_guard(report),
        **common,
        "clean_loss": report.clean_loss,
        "certified": certified
        and {"budget": certified.budget, "proven": certified.compute_accuracy(certified.budget).value},
        "false_alarms": report.clean.flagged.value,
        "added_latency_ms": report.latency and report.latency.added_ms,
        "changes": report.baseline and {change.metric: change.difference for change in compare_with_baseline(report)},
    }
