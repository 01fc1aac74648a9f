"""Conclusions from a report's metrics, shared by the text, HTML and JSON formats."""

from dataclasses import dataclass

from spikegate.gateway.report.schema import BARE, GATEWAY, Rate, ReportRow, ReportSchema, format_percent

# An attack breaks the gateway if it lowers accuracy by at least this fraction of the samples.
BREAKING_LOSS = 0.05


@dataclass(frozen=True)
class MetricChange:
    """One metric under the baseline policy (`before`) and the evaluated policy (`after`)."""

    metric: str
    before: Rate
    after: Rate
    higher_is_better: bool = True

    @property
    def difference(self) -> float:
        """`after` minus `before`."""
        return self.after.value - self.before.value

    @property
    def direction(self) -> str:
        """Either "better" or "worse"."""
        return "better" if (self.difference > 0) == self.higher_is_better else "worse"


def format_with_interval(rate: Rate) -> str:
    """Return `rate` with its interval, such as "80% (67 to 89)", or "-" if it has no samples."""
    low, high = map(format_percent, rate.interval)
    return f"{format_percent(rate.value, 1 if rate.total > 100 else 0)}% ({low} to {high})" if rate.total else "-"


def format_points(difference: float) -> str:
    """Return a `difference` of two fractions in signed percentage points."""
    return f"{round(100 * difference, 1):+g}" if difference else "0"


def format_budget(report: ReportSchema, budget: float) -> str:
    """Return `budget` in the unit of the input of `report`, such as "5% of events", "ε = 0.1" or "ε = 2/255"."""
    if report.input_kind != "images":
        return f"{format_percent(budget, 2 if budget < 0.01 else 1)}% of events"
    is_level = abs(255 * budget - round(255 * budget)) < 1e-4 and abs(100 * budget - round(100 * budget)) > 1e-4
    return f"ε = {round(255 * budget)}/255" if is_level else f"ε = {budget:.3g}"


def group_rows(report: ReportSchema) -> list[tuple[str, list[ReportRow]]]:
    """Return the rows of `report` as pairs of heading and rows, with attacks grouped by the attacker's knowledge."""
    attack_groups: dict[str, list[ReportRow]] = {}
    for row in sorted(report.attacks, key=lambda row: (row.knows_gateway, row.knowledge != "nothing")):
        attack_groups.setdefault(f"Attacker knew {row.knowledge}", []).append(row)
    worst_cases = [row for row in (report.worst_unaware, report.worst) if row]
    scope = "" if report.audit else ", over the attacks unaware of the gateway and over all attacks"
    groups = [
        ("", [report.clean]),
        *attack_groups.items(),
        (f"Worst case per sample{scope}", worst_cases),
        ("Harmless changes" if report.audit else "Harmless changes, where a flag is a false alarm", report.harmless),
    ]
    return [(heading, rows) for heading, rows in groups if rows]


def find_breaking_attacks(report: ReportSchema) -> list[ReportRow]:
    """Return the attacks in `report` that cost its subject at least `BREAKING_LOSS`, lowest accuracy first."""
    rows = [row for row in report.attacks if _compute_accuracy_loss(report, row) >= BREAKING_LOSS - 1e-9]
    return sorted(rows, key=lambda row: row.accuracy[report.subject].value)


def has_effective_attack(report: ReportSchema) -> bool:
    """Return whether an attack costs the bare model `BREAKING_LOSS`, or in an audit at least one sample.

    Otherwise the worst case shows nothing but the weakness of the suite.
    """
    successful_rows = [row for row in report.attacks if row.flagged_of_successful.total]
    if report.audit:
        return any(row.size > 0 for row in successful_rows)
    # The first term omits the chance errors of a random model, and the second those of the clean samples.
    clean_accuracy = report.clean.accuracy[BARE].value
    return any(
        min(clean_accuracy - row.accuracy[BARE].value, row.flagged_of_successful.total / row.flagged.total)
        >= BREAKING_LOSS - 1e-9
        for row in successful_rows
    )


def list_caveats(report: ReportSchema) -> list[str]:
    """Return sentences on the limits of `report` that its breaking attacks do not show."""
    if report.worst_case is None:
        return ["No attack was run, so robustness is unknown."]
    if report.audit:
        return [] if has_effective_attack(report) else ["No attack in this suite succeeded; try larger budgets."]
    caveats = []
    if not has_effective_attack(report):
        caveats.append("No attack in this suite is effective against the bare model, so the worst case shows little.")
    if not find_breaking_attacks(report):
        caveats.append(f"No single attack in this suite costs the gateway {format_percent(BREAKING_LOSS)} points.")
        if (combined_loss := _compute_accuracy_loss(report, report.worst_case)) > 0:
            caveats.append(f"All attacks combined cost it {format_percent(combined_loss, 1)}.")
    if report.worst is None:
        caveats.append("No attacker in this suite knew the gateway; an adaptive attack may be stronger.")
    for row in report.harmless:
        prefix = f"Under {row.name}, which is harmless,"
        if (loss := row.accuracy[BARE].value - row.accuracy[GATEWAY].value) >= BREAKING_LOSS:
            caveats.append(f"{prefix} the gateway is {format_percent(loss)} points below the bare model.")
        if row.flagged.interval[0] > report.clean.flagged.interval[1]:
            caveats.append(f"{prefix} false alarms rise to {row.flagged}%.")
    return caveats


def compare_with_baseline(report: ReportSchema) -> list[MetricChange]:
    """Return each gateway metric that differs between `report` and its baseline; none without a baseline."""
    baseline_rows = {row.name: row for row in report.baseline.rows} if report.baseline else {}
    pairs = [(baseline_rows[row.name], row) for row in report.rows if row.name in baseline_rows]
    changes = [MetricChange(new.name, old.accuracy[GATEWAY], new.accuracy[GATEWAY]) for old, new in pairs]
    changes += [
        MetricChange(f"missed in {new.name}", old.wrong_unflagged, new.wrong_unflagged, higher_is_better=False)
        for old, new in pairs
        if new is report.worst_case
    ]
    return [change for change in changes if change.before != change.after]


def _compute_accuracy_loss(report: ReportSchema, row: ReportRow) -> float:
    return (report.before_attack or report.clean.accuracy[report.subject]).value - row.accuracy[report.subject].value
