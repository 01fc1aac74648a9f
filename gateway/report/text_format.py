"""A report as plain text."""

from collections.abc import Iterator

from rich.cells import cell_len

from spikegate.gateway.report.schema import BARE, GATEWAY, AuditResult, Rate, ReportRow, ReportSchema, format_percent
from spikegate.gateway.report.summary import (
    compare_with_baseline,
    find_breaking_attacks,
    format_budget,
    format_points,
    format_with_interval,
    group_rows,
    list_caveats,
)
from spikegate.gateway.report.tables import tabulate_certified, tabulate_least_budgets, tabulate_seeds
from spikegate.gateway.report.text_layout import (
    LINE_WIDTH,
    MIN_NAME_WIDTH,
    format_grouped_table,
    format_sections,
    format_table,
    wrap_text,
)
from spikegate.gateway.report.weak_guard import describe_weak_guard

_SIZE_LEGEND = "Size: fraction of events changed, or largest pixel change."


def format_report(report: ReportSchema) -> str:
    """Return the tables, legend, headline metrics and baseline comparison of `report`, at most 100 columns wide."""
    blocks = [
        *(_format_audit(report, report.audit) if report.audit else _format_evaluation(report)),
        format_sections(describe_headline_metrics(report)),
        _format_baseline_comparison(report),
        _format_seeds(report),
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def describe_headline_metrics(report: ReportSchema) -> dict[str, list[str]]:
    """Return the headline metrics of `report` as sentences, by section label."""

    def compare_accuracy(row: ReportRow) -> str:
        if report.audit:
            return format_with_interval(row.accuracy[BARE])
        return f"{format_with_interval(row.accuracy[BARE])} bare, {format_with_interval(row.accuracy[GATEWAY])} guarded"

    sections = {f"Clean {report.metric_name}": [compare_accuracy(report.clean)]}
    if report.worst_case:
        sections["Worst case"] = [compare_accuracy(report.worst_case)]
    if certified := report.certified:
        proven, budget = certified.compute_accuracy(certified.budget), format_budget(report, certified.budget)
        sections["Proven"] = [f"{format_with_interval(proven)} guarded, under any attack within {budget}"]
    if report.audit:
        sections |= _describe_audit(report, report.audit)
    if report.false_alarm_rate is not None:
        measured, target = format_with_interval(report.clean.flagged), format_percent(report.false_alarm_rate, 2)
        sections["False alarms"] = [f"{measured}, with the threshold set for {target}%"]
    if latency := report.latency:
        timings = f"{latency.bare_ms:.2f} bare, {latency.gateway_ms:.2f} guarded"
        sections["Added latency"] = [f"{latency.added_ms:.2f} ms per call: {timings}"]
    # In an audit, most attacks succeed, and the table has the same figures.
    breaking_attacks = [] if report.audit else find_breaking_attacks(report)
    attacks = [f"{row.name}: {row.accuracy[GATEWAY]}% {report.metric_name}" for row in breaking_attacks]
    return sections | {"Weaknesses": attacks + list_caveats(report), "Notes": report.notes}


def _describe_audit(report: ReportSchema, audit: AuditResult) -> dict[str, list[str]]:
    broken_count = sum(sample.is_correct and sample.least_budget is not None for sample in audit.samples)
    correct_count = sum(sample.is_correct for sample in audit.samples)
    median = "" if audit.median_budget is None else f"median {format_budget(report, audit.median_budget)}; "
    return {
        "Least budget": [f"{median}{broken_count:,} of {correct_count:,} correct samples were broken"],
        "Queries": [", ".join(f"{count:,} for the {purpose}" for purpose, count in audit.queries.items())],
    }


def _format_audit(report: ReportSchema, audit: AuditResult) -> Iterator[list[str]]:
    def format_cells(row: ReportRow) -> list[str]:
        query_count = f"{row.queries / row.flagged.total:,.0f}" if row in report.attacks else ""
        return [row.name, _format_size(report, row), _format_with_margin(row.accuracy[BARE]), query_count]

    groups = [(heading, list(map(format_cells, rows))) for heading, rows in group_rows(report)]
    yield format_grouped_table([("", [["", "size", report.metric_name, "queries"]]), *groups])
    yield wrap_text(
        f"{_describe_samples(report)}. ± is the longer side of the 95% interval. {_SIZE_LEGEND} Queries: the mean for "
        "each sample, without gradient computations."
    )
    yield [
        "Percent that no attack broke within a budget. A stronger attack may break more.",
        *format_table(tabulate_least_budgets(report, audit)),
    ]


def _format_evaluation(report: ReportSchema) -> Iterator[list[str]]:
    yield wrap_text(describe_weak_guard(report) or "")
    yield from _format_tables(report)
    yield wrap_text(_format_legend(report))
    if report.certified:
        heading = "Percent proven under any attack within a budget, and measured under the gateway-aware attack"
        yield [heading, *format_table(tabulate_certified(report, report.certified))]


def _format_seeds(report: ReportSchema) -> list[str]:
    if not report.repeats:
        return []
    heading = f"Percent over {len(report.runs)} seeds. The figures above are of seed {report.provenance.seed}."
    return [heading, *format_table(tabulate_seeds(report))]


def _format_size(report: ReportSchema, row: ReportRow) -> str:
    digit_count = 3 if 0 < row.size < 0.01 else 2 if row.size < 100 else 0
    return f"{row.size:.{digit_count}f}" if row in report.attacks else ""


def _format_with_margin(rate: Rate) -> str:
    # Right alignment drops trailing spaces, so the margin is padded on its left.
    margin = f"±{100 * rate.margin:.0f}"
    return f"{rate} {margin:>3}"


def _paginate_routes(report: ReportSchema) -> list[list[str]]:
    """Split the route columns into those that fit in the main table and those of each further table."""
    pages: list[list[str]] = [[]]
    available_width = LINE_WIDTH - MIN_NAME_WIDTH - len(" 99.99 bare gateway flagged missed")
    for route in report.clean.accuracy:
        if route not in (BARE, GATEWAY):
            if available_width < (column_width := 1 + max(cell_len(route), 4)):
                pages.append([])
                available_width = LINE_WIDTH - MIN_NAME_WIDTH
            pages[-1].append(route)
            available_width -= column_width
    return pages


def _format_tables(report: ReportSchema) -> Iterator[list[str]]:
    main_routes, *further_pages = _paginate_routes(report)

    def format_cells(row: ReportRow) -> list[str]:
        size, guarded = _format_size(report, row), _format_with_margin(row.accuracy[GATEWAY])
        accuracies = [str(row.accuracy[defense]) for defense in (BARE, *main_routes)]
        return [row.name, size, *accuracies, guarded, str(row.flagged), str(row.wrong_unflagged)]

    header = ["", "size", BARE, *main_routes, GATEWAY, "flagged", "missed"]
    groups = [(heading, [format_cells(row) for row in rows]) for heading, rows in group_rows(report)]
    yield format_grouped_table([("", [header]), *groups])
    for routes in further_pages:
        body = [[row.name, *(str(row.accuracy[route]) for route in routes)] for row in report.rows]
        yield format_table([["", *routes], *body])


def _describe_samples(report: ReportSchema) -> str:
    criterion = "correct" if report.labelled else "in agreement with the model's clean predictions"
    attacked_count = report.worst_case.flagged.total if report.worst_case else 0
    noun = "samples" if report.audit else "held-out samples"
    return f"Percent {criterion}, on {report.clean.flagged.total:,} clean and {attacked_count:,} attacked {noun}"


def _format_legend(report: ReportSchema) -> str:
    max_margin = max(rate.margin for row in report.rows for rate in row.accuracy.values())
    return (
        f"{_describe_samples(report)}: the bare model, each route always on, and the gateway. ± is the longer side of "
        f"the 95% interval, and at most {100 * max_margin:.0f} in any column. {_SIZE_LEGEND} "
        "Missed: wrong and not flagged."
    )


def _format_baseline_comparison(report: ReportSchema) -> list[str]:
    if report.baseline is None:
        return []
    rows = [
        [change.metric, str(change.before), str(change.after), format_points(change.difference), change.direction]
        for change in compare_with_baseline(report)
    ]
    if not rows:
        return [f"Against the baseline policy, on the same samples and seeds, no {report.metric_name} changed."]
    heading = "Changes against the baseline policy, on the same samples and seeds"
    return [heading, *format_table([["", "before", "after", "points"], *rows])]
