"""Limits on a report's metrics, for continuous integration."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

from spikegate.gateway.report.schema import ReportSchema, format_percent
from spikegate.gateway.report.summary import format_budget, has_effective_attack
from spikegate.utils import Fraction, Keyword, ParameterError, ValidatedFields

_MIN_SAMPLE_COUNT = 10
# No sample count resolves a limit that allows no failure at all.
_ZERO_TOLERANCE_SAMPLE_COUNT = 100
_ROUNDING_TOLERANCE = 1e-9


class _Measurement(NamedTuple):
    """A `value` from `sample_count` samples, and any `obstacle`: the reason why it cannot meet a limit."""

    metric: str
    value: float = math.nan
    sample_count: int = 0
    obstacle: str | None = None


@dataclass(frozen=True)
class Requirements(ValidatedFields):
    """Limits from 0 to 1 on a report's measured values, not on their intervals. `None` sets no limit.

    A limit that the report cannot check is unmet. It needs at least 10 samples, and enough that one failure would not
    violate it: 100 for a minimum of 0.99, and 1,000 for a maximum of 0.001. A limit that allows no failure needs 100.

    Args:
        min_worst_case: The minimum worst-case accuracy of the gateway, or in an audit of the model. It needs an attack
            that is effective against the bare model.
        max_clean_loss: The maximum clean accuracy that the gateway may lose against the bare model.
        max_false_alarms: The maximum fraction of clean samples flagged.
        min_certified: The minimum fraction of clean samples that are correct and proven at `certified_budget`.
        certified_budget: A fraction of each recording's events, or an L-infinity distance. By default, the budget in
            the report's summary.

    Raises:
        ParameterError: If a limit is outside [0, 1], or `certified_budget` is set without `min_certified`.
    """

    min_worst_case: Fraction | None = None
    max_clean_loss: Fraction | None = None
    max_false_alarms: Fraction | None = None
    min_certified: Fraction | None = None
    certified_budget: Annotated[float, Field(gt=0, le=1)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.certified_budget is not None and self.min_certified is None:
            message = t"{Keyword('certified_budget')} sets no limit by itself; also set {Keyword('min_certified')}"
            raise ParameterError(message, "certified_budget", self.certified_budget)

    def unmet(self, report: ReportSchema) -> list[str]:
        """Return one message for each limit that a run of `report` violates or cannot check."""
        return [
            f"seed {run.provenance.seed}: {message}" if report.repeats else message
            for run in report.runs
            for message in self._check_run(run)
        ]

    def _check_run(self, report: ReportSchema) -> Iterator[str]:
        clean_count, obstacle = report.clean.flagged.total, "an audit has no gateway" if report.audit else None
        clean_loss = _Measurement("the clean loss", report.clean_loss, clean_count, obstacle)
        false_alarms = _Measurement("the false-alarm rate", report.clean.flagged.value, clean_count, obstacle)
        checks = (
            (_measure_worst_case(report), self.min_worst_case, True),
            (clean_loss, self.max_clean_loss, False),
            (false_alarms, self.max_false_alarms, False),
            (_measure_certified(report, self.certified_budget), self.min_certified, True),
        )
        for measurement, limit, is_minimum in checks:
            if limit is not None and (message := _check_limit(measurement, limit, is_minimum)):
                yield message


def _measure_worst_case(report: ReportSchema) -> _Measurement:
    metric, obstacle = f"worst-case {report.metric_name}", None
    if report.worst_case is None:
        return _Measurement(metric, obstacle="no attack was run")
    if report.skipped_attacks:
        obstacle = f"the query budget left too few queries to run {', '.join(report.skipped_attacks)}"
    elif not has_effective_attack(report):
        obstacle = "no attack is effective against the bare model; use stronger attacks or larger budgets"
    rate = report.worst_case.accuracy[report.subject]
    return _Measurement(metric, rate.value, rate.total, obstacle)


def _measure_certified(report: ReportSchema, budget: float | None) -> _Measurement:
    metric = f"proven {report.metric_name}"
    if report.certified is None:
        return _Measurement(metric, obstacle="there is no certified classifier; calibration trains one")
    budget = budget or report.certified.budget
    rate = report.certified.compute_accuracy(budget)
    return _Measurement(f"{metric} at {format_budget(report, budget)}", rate.value, rate.total)


def _check_limit(measurement: _Measurement, limit: float, is_minimum: bool) -> str | None:
    metric, value, sample_count, obstacle = measurement
    description = f"the {'minimum' if is_minimum else 'maximum'} of {format_percent(limit, 2)}%"
    failure_rate, tolerance = (1 - value, 1 - limit) if is_minimum else (value, limit)
    if failure_rate > tolerance + _ROUNDING_TOLERANCE:
        return f"{metric} is {format_percent(value, 2)}%, {'below' if is_minimum else 'above'} {description}"
    if tolerance == 1:
        return None
    required_count = _ZERO_TOLERANCE_SAMPLE_COUNT
    if tolerance > _ROUNDING_TOLERANCE:
        required_count = max(math.ceil(round(1 / tolerance, 6)), _MIN_SAMPLE_COUNT)
    obstacles = [obstacle] if obstacle else []
    if not math.isnan(value) and sample_count < required_count:
        obstacles.insert(0, f"it needs at least {required_count:,} samples, but was measured on {sample_count:,}")
    return f"{metric} cannot be checked against {description}: {', and '.join(obstacles)}" if obstacles else None
