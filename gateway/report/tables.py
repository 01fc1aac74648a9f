"""The tables that the text format and the HTML page share, as rows of text with a header."""

from statistics import fmean, stdev

from spikegate.gateway.report.schema import BARE, AuditResult, CertifiedAccuracy, Rate, ReportSchema, format_percent
from spikegate.gateway.report.summary import format_budget


def tabulate_certified(report: ReportSchema, certified: CertifiedAccuracy) -> list[list[str]]:
    """Return proven and measured percentages against the budget, in separate columns."""
    columns: dict[str, list[Rate | None]] = {
        f"proven, of {len(certified.radii):,}": [point.proven for point in certified.curve]
    }
    if attacked := certified.curve[0].measured:
        if attacked.total != len(certified.radii):
            columns[f"proven, of {attacked.total:,} attacked"] = [point.proven_of_attacked for point in certified.curve]
        columns[f"measured, of {attacked.total:,} attacked"] = [point.measured for point in certified.curve]
    body = [
        [format_budget(report, point.budget), *(str(rate or "-") for rate in rates)]
        for point, *rates in zip(certified.curve, *columns.values(), strict=True)
    ]
    return [["budget", *columns], *body]


def tabulate_least_budgets(report: ReportSchema, audit: AuditResult) -> list[list[str]]:
    """Return the percentage of samples that no attack broke within each budget."""
    body = [[format_budget(report, point.budget), str(point.accuracy)] for point in audit.curve]
    return [["budget", report.metric_name], *body]


def tabulate_seeds(report: ReportSchema) -> list[list[str]]:
    """Return each metric's mean, sample standard deviation and range over the runs of `report`, in percent."""
    body = [
        [metric, *(format_percent(statistic, 1) for statistic in statistics.values())]
        for metric, statistics in summarize_seeds(report).items()
    ]
    return [["", "mean", "std", "min", "max"], *body]


def summarize_seeds(report: ReportSchema) -> dict[str, dict[str, float]]:
    """Return the `mean`, `std`, `min` and `max` of each metric over the runs of `report`; empty with one run."""
    runs = list(map(list_headline_rates, report.runs))
    values_by_metric = {metric: [rates[metric].value for rates in runs if metric in rates] for metric in runs[0]}
    return {
        metric: {"mean": fmean(values), "std": stdev(values), "min": min(values), "max": max(values)}
        for metric, values in values_by_metric.items()
        if len(values) > 1
    }


def list_headline_rates(report: ReportSchema) -> dict[str, Rate]:
    """Return, by title, the bare and guarded accuracy of every row, the false-alarm rate and the proven accuracy."""
    defenses = dict.fromkeys((BARE, report.subject))
    rates = {
        f"{'worst case' if row is report.worst_case else row.name} ({defense})": row.accuracy[defense]
        for row in report.rows
        for defense in defenses
    }
    if report.false_alarm_rate is not None:
        rates["false alarms"] = report.clean.flagged
    if certified := report.certified:
        rates[f"proven at {format_budget(report, certified.budget)}"] = certified.compute_accuracy(certified.budget)
    return rates
