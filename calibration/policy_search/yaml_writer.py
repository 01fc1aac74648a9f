"""Formats a fitted policy as commented YAML that users can edit."""

import math
from collections.abc import Sequence
from typing import Any

import yaml

from spikegate.calibration.policy_search.metrics import RouteMetrics
from spikegate.calibration.policy_search.rule_selection import FittedRule
from spikegate.detectors import ATTACKED_STRENGTH, KINDS
from spikegate.evaluation import RouteSpec
from spikegate.utils import format_duration


def format_policy(routes: Sequence[RouteSpec], rules: Sequence[FittedRule], metrics: RouteMetrics) -> str:
    """Return the YAML of a policy with `routes` and `rules`. Its comments quote `metrics`."""
    lines = [
        "# Fitted by spikegate. The first matching rule applies. After editing, run `spikegate policy store BUNDLE`.",
        f"# Conditions: strength (an input is flagged at {ATTACKED_STRENGTH} or more), kind ({', '.join(KINDS)}).",
        "# With a certified classifier, also radius (events, or an L∞ distance), relative_radius and margin.",
        "# Accuracies are from the tuning split, which selected these routes. The report uses the evaluation split.",
        f"# The route of unflagged input may lose at most {100 * metrics.max_clean_loss:g} points of clean accuracy.",
    ]
    if metrics.latency:
        budget = format_duration(metrics.latency.max_microseconds)
        lines.append(f"# It may add at most {budget} of latency, measured on the machine that ran the calibration.")
    lines += ["version: 1", "routes:"]
    for route in routes:
        entry = route.to_mapping()
        lines += [f"  # {_describe_route(route, metrics)}", f"  {_format_inline(route.name)}:{'' if entry else ' {}'}"]
        if "filters" in entry:
            lines += ["    filters:", *(f"      - {_format_filter(step)}" for step in entry["filters"])]
        if "classifier" in entry:
            lines.append(f"    classifier: {_format_inline(entry['classifier'])}")
    lines.append("rules:")
    for rule in rules:
        condition = f"when: {_format_inline(rule.when)}\n    " if rule.when else ""
        lines += [f"  # {rule.comment}", f"  - {condition}route: {_format_inline(rule.route.name)}"]
    return "\n".join(lines) + "\n"


def _describe_route(route: RouteSpec, metrics: RouteMetrics) -> str:
    values = [f"Accuracy: {metrics.clean.correct[route].mean():.1%} clean"]
    if metrics.attacks:
        values.append(f"{metrics.get_attacked_correct(route).mean():.0%} under the suite's attacks")
    if metrics.evader_correct:
        values.append(f"{metrics.evader_correct[route].mean():.0%} under the adaptive attack")
    latency = f" Added latency: {metrics.latency.format_latency(route)}." if metrics.latency else ""
    return f"{', '.join(values)}.{latency}"


def _format_filter(step: str | dict[str, Any]) -> str:
    return _format_inline(step) if isinstance(step, str) else _format_inline(step)[1:-1]


def _format_inline(value: Any) -> str:
    """Return `value` as one line of flow-style YAML, with strings quoted where necessary."""
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=math.inf).strip()[1:-1]
