"""The tables of one report, or of several side by side. Rates are in percent."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from spikegate.gateway import (
    AuditResult,
    Rate,
    Report,
    compare_with_baseline,
    list_headline_rates,
    summarize_seeds,
)
from spikegate.reporting.table import SUFFIXES, TABLE_FORMATS, Cell, Table
from spikegate.utils import ParameterError, format_unknown_name


def build_tables(report: Report) -> dict[str, Table]:
    """Return the tables that `report` has, by name.

    The names are accuracy, certified, detection, routes, sweeps, costs, baseline, least-budget, samples and seeds.
    """
    tables = {"accuracy": _build_accuracy_table(report)}
    tables |= _build_audit_tables(report, report.audit) if report.audit else _build_gateway_tables(report)
    seeds = summarize_seeds(report)
    rows = [[metric, *map(_to_percent, statistics.values())] for metric, statistics in seeds.items()]
    tables["seeds"] = Table(["metric", "mean", "std", "min", "max"], rows)
    return {name: table for name, table in tables.items() if table.rows}


def get_table(report: Report, name: str = "accuracy") -> Table:
    """Return the table `name` of `build_tables(report)`.

    Raises:
        ParameterError: If `report` has no such table.
    """
    tables = build_tables(report)
    if name not in tables:
        raise ParameterError(f"this report has no table {name!r}; it has {', '.join(tables)}", "name", name)
    return tables[name]


def write_tables(
    report: Report, directory: str | os.PathLike[str], formats: Iterable[str] = TABLE_FORMATS
) -> list[Path]:
    """Write or replace each table of `report` in each of `formats`, as `directory/NAME.SUFFIX`, and return the paths.

    Raises:
        ParameterError: If a format is unknown.
    """
    formats = [formats] if isinstance(formats, str) else list(formats)
    for name in formats:
        if name not in SUFFIXES:
            raise ParameterError(format_unknown_name("table format", name, SUFFIXES), "formats", name)
    Path(directory).mkdir(parents=True, exist_ok=True)
    tables = {
        Path(directory, name + SUFFIXES[table_format]): table
        for name, table in build_tables(report).items()
        for table_format in formats
    }
    for path, table in tables.items():
        table.write(path)
    return list(tables)


def compare_reports(reports: Mapping[str, Report]) -> Table:
    """Return the headline metrics of `reports` side by side, under their keys.

    A report with several seeds has its mean, and a column for its standard deviation. A metric that a report lacks is
    empty. The last rows show whether the reports measured the same thing on the same samples.

    Raises:
        ParameterError: If `reports` is not a mapping with at least one report.
    """
    if not isinstance(reports, Mapping) or not reports:
        raise ParameterError("reports must map at least one column title to a report", "reports")
    columns: list[tuple[str, dict[str, Cell]]] = []
    descriptions: list[dict[str, Cell]] = []
    for title, report in reports.items():
        seeds = summarize_seeds(report)
        values: dict[str, Cell] = {
            metric: _to_percent(seeds[metric]["mean"] if metric in seeds else rate)
            for metric, rate in list_headline_rates(report).items()
        }
        columns.append((str(title), values))
        descriptions.append(
            {
                "measure": report.metric_name,
                "clean samples": report.clean.flagged.total,
                "attacked samples": report.worst_case.flagged.total if report.worst_case else 0,
                "seeds": len(report.runs),
                "data fingerprint": report.provenance.evaluation_data,
            }
        )
        if seeds:
            columns.append((f"{title} std", {metric: _to_percent(seeds[metric]["std"]) for metric in seeds}))
            descriptions.append({})
    rows: list[list[Cell]] = []
    for group in ([values for _, values in columns], descriptions):
        metrics = dict.fromkeys(metric for values in group for metric in values)
        rows += [[metric, *(values.get(metric) for values in group)] for metric in metrics]
    return Table(["metric", *(title for title, _ in columns)], rows)


def _to_percent(rate: Rate | float | None) -> float | None:
    if isinstance(rate, Rate):
        rate = rate.value if rate.total else None
    if rate is None:
        return None
    # A failure must not be rounded away.
    return round(100 * rate, 3 if 0 < rate < 1 and round(100 * rate, 1) in (0, 100) else 1)


def _build_accuracy_table(report: Report) -> Table:
    rows: list[list[Cell]] = [
        [
            row.name,
            *map(_to_percent, row.accuracy.values()),
            *map(_to_percent, row.accuracy[report.subject].interval),
            *((round(row.size, 4), row.queries) if row in report.attacks else (None, None)),
            row.flagged.total,
        ]
        for row in report.rows
    ]
    interval = f"{report.subject} low", f"{report.subject} high"
    return Table(["input", *report.clean.accuracy, *interval, "size", "queries", "samples"], rows)


def _build_gateway_tables(report: Report) -> Iterator[tuple[str, Table]]:
    if report.certified:
        rows: list[list[Cell]] = [
            [round(point.budget, 6), *map(_to_percent, (point.proven, point.proven_of_attacked, point.measured))]
            for point in report.certified.curve
        ]
        yield "certified", Table(["budget", "proven", "proven of attacked", "measured of attacked"], rows)
    if report.false_alarm_rate is not None:
        rows = [
            [row.name, *map(_to_percent, (row.flagged, row.flagged_of_successful, row.wrong_unflagged))]
            for row in report.rows
        ]
        yield "detection", Table(["input", "flagged", "flagged of successful", "missed"], rows)
    routes = dict.fromkeys(route for row in report.rows for route in row.routes)
    rows = [
        [row.name, *(_to_percent(Rate(count=row.routes.get(route, 0), total=row.flagged.total)) for route in routes)]
        for row in report.rows
    ]
    yield "routes", Table(["input", *routes], rows)
    inputs = dict.fromkeys(name for sweep in report.sweeps for name in sweep.accuracy)
    rows = [[sweep.route, *(_to_percent(sweep.accuracy.get(name)) for name in inputs)] for sweep in report.sweeps]
    yield "sweeps", Table(["route", *inputs], rows)
    costs = {stage: cost or {} for stage, cost in report.costs.get("rows", {}).items()}
    keys = dict.fromkeys(key for cost in costs.values() for key in cost)
    rows = [[stage, *(cost.get(key) and round(cost[key], 1) for key in keys)] for stage, cost in costs.items()]
    yield "costs", Table(["stage", *keys], rows if keys else [])
    rows = [
        [
            change.metric,
            *map(_to_percent, (change.before.value, change.after.value, change.difference)),
            change.direction,
        ]
        for change in compare_with_baseline(report)
    ]
    yield "baseline", Table(["metric", "before", "after", "points", "direction"], rows)


def _build_audit_tables(report: Report, audit: AuditResult) -> Iterator[tuple[str, Table]]:
    rows: list[list[Cell]] = [[round(point.budget, 6), _to_percent(point.accuracy)] for point in audit.curve]
    yield "least-budget", Table(["budget", report.metric_name], rows)
    rows = [
        [
            sample.index,
            sample.name,
            audit.get_class_name(sample.label),
            int(sample.is_correct),
            int(sample.is_correct and not sample.broken_by),
            None if sample.least_budget is None else round(sample.least_budget, 6),
            sample.least_budget_attack,
            ", ".join(sample.broken_by),
        ]
        for sample in audit.samples
    ]
    header = ["index", "name", "class", "clean", "worst case", "least budget", "least-budget attack", "broken by"]
    yield "samples", Table(header, rows)
