"""Selects routes and rules from the candidates' metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.calibration.policy_search.candidates import CERTIFIED_ROUTE
from spikegate.calibration.policy_search.metrics import RouteMetrics
from spikegate.detectors import ATTACKED_STRENGTH, KINDS
from spikegate.evaluation import RouteSpec

# A more expensive route, or another rule, must gain this fraction of the samples, and at least this many.
_MIN_GAIN_FRACTION, _MIN_GAIN_COUNT = 0.01, 3
# With fewer attacked samples, a rule is merged into its neighbour.
_MIN_RULE_SAMPLES = 10
# Candidates are in order of preference. This penalty for each rank outweighs a gain of one or two samples.
_RANK_PENALTY = 0.002
_MIN_NOTED_GAIN = 0.05


@dataclass(frozen=True)
class FittedRule:
    """A policy rule: its `when` condition or `None`, its `route`, and the `comment` above it in the YAML."""

    when: dict[str, Any] | None
    route: RouteSpec
    comment: str


def select_best_candidates(candidates: Sequence[RouteSpec], metrics: RouteMetrics) -> list[RouteSpec]:
    """Return one candidate for each route name: within the accuracy budget if any is, and then the most accurate."""

    def score_candidate(ranked: tuple[int, RouteSpec]) -> tuple[float, float]:
        rank, candidate = ranked
        clean_loss = metrics.compute_clean_loss(candidate)
        accuracy = metrics.get_attacked_correct(candidate).mean() if metrics.attacks else 0
        return -metrics.compute_excess_loss(candidate), accuracy - clean_loss - _RANK_PENALTY * rank

    groups: dict[str, list[RouteSpec]] = {}
    for candidate in candidates:
        groups.setdefault(candidate.name, []).append(candidate)
    return [max(enumerate(group), key=score_candidate)[1] for group in groups.values()]


def fit_rules(routes: Sequence[RouteSpec], metrics: RouteMetrics, suspect_band: bool = False) -> list[FittedRule]:
    """Return the rules of a policy, in order.

    Unflagged input gets the most accurate route within the accuracy and latency budgets. Each kind of flagged input
    gets its most accurate route, or two routes with a strength threshold between them.

    Args:
        routes: The routes in order of preference, including the direct one.
        metrics: Their results on the tuning split.
        suspect_band: Whether input just below the detection threshold may get a route of its own.
    """
    verdicts = [verdict for outcome in metrics.attacks.values() for verdict in outcome.verdicts]
    flagged = np.array([verdict.attacked for verdict in verdicts], bool)
    strengths = np.array([verdict.strength for verdict in verdicts])

    fast_routes = list(filter(metrics.latency.allows_route, routes)) if metrics.latency else routes
    eligible_routes = metrics.filter_by_harmless_loss(
        list(filter(metrics.is_within_accuracy_budget, fast_routes)), None
    )
    unflagged_route = _select_route(eligible_routes, metrics, ~flagged)
    # An attacker can trigger any rule deliberately, so no rule may select a significantly weaker route.
    robust_routes = [route for route in routes if not metrics.is_significantly_weaker(route, unflagged_route)]
    # The certified route has no filter, so a flood defeats it, whether or not the suite has one.
    filtered_routes = [route for route in robust_routes if route != CERTIFIED_ROUTE]
    filtered_routes = filtered_routes or [route for route in routes if route != CERTIFIED_ROUTE]
    fallback_route = _select_route(filtered_routes, metrics, flagged)

    kind_rules = []
    for kind in KINDS:
        mask = np.array([verdict.kind == kind for verdict in verdicts], bool)
        allowed_routes = robust_routes if kind == "subtle" else filtered_routes
        kind_routes = metrics.filter_by_harmless_loss([fallback_route, *allowed_routes], kind)
        if mask.sum() < _MIN_RULE_SAMPLES:
            if fallback_route not in kind_routes:
                comment = "Harmless changes of this kind lose too much accuracy on the last rule's route."
                kind_rules.append(FittedRule({"kind": kind}, _select_route(kind_routes, metrics, flagged), comment))
            continue
        kind_routes.insert(0, _select_route(kind_routes, metrics, mask))
        low_route, threshold, high_route = _find_strength_split(kind_routes, metrics, mask, strengths)
        if low_route != high_route:
            when = {"kind": kind, "strength": {"below": threshold}}
            kind_rules.append(_create_kind_rule(when, low_route, metrics, mask & (strengths < threshold)))
            mask &= strengths >= threshold
        if high_route != fallback_route:
            kind_rules.append(_create_kind_rule({"kind": kind}, high_route, metrics, mask))

    band_routes = [route for route in robust_routes if suspect_band and route in fast_routes]
    band_start, band_route = _find_suspect_band(band_routes, unflagged_route, metrics, strengths)
    if not kind_rules and fallback_route == unflagged_route == band_route:
        return [
            FittedRule(None, fallback_route, "No other route was significantly more accurate on any kind of input.")
        ]
    comment = "Not flagged: clean input, and attacks that evade the detector."
    rules = [FittedRule({"strength": {"below": band_start}}, unflagged_route, comment)]
    if band_route != unflagged_route:
        comment = "Not flagged, but near the threshold: weak attacks, and as much clean input as clean_cost allows."
        rules.append(FittedRule({"strength": {"below": ATTACKED_STRENGTH}}, band_route, comment))
    return [*rules, *kind_rules, FittedRule(None, fallback_route, "All other flagged input.")]


def describe_robust_alternative(rules: Sequence[FittedRule], metrics: RouteMetrics) -> list[str]:
    """Return a report note if a route that `clean_cost` excluded resists the adaptive attack clearly better.

    `rules` is the result of `fit_rules`, whose first rule takes unflagged input.
    """
    robustness = {route: correct.mean() for route, correct in metrics.evader_correct.items()}
    best, selected = max(robustness, key=robustness.__getitem__, default=None), rules[0].route
    if (
        best is None
        or metrics.is_within_accuracy_budget(best)
        or robustness[best] < robustness[selected] + _MIN_NOTED_GAIN
    ):
        return []
    return [
        f"Under the adaptive attack, route {best.name} kept {robustness[best]:.0%} of the tuning samples and "
        f"{selected.name}, which takes unflagged input, {robustness[selected]:.0%}. It was not selected: it lost "
        f"{100 * metrics.compute_clean_loss(best):.1f} points of clean accuracy. If the model was trained on these "
        "samples, that loss is overstated; edit the policy, or raise clean_cost."
    ]


def _find_suspect_band(
    routes: Sequence[RouteSpec], unflagged_route: RouteSpec, metrics: RouteMetrics, strengths: NDArray[np.float64]
) -> tuple[float, RouteSpec]:
    """Return the lower bound of a band below the threshold, and its route: one too lossy for all clean input."""
    clean_strengths = np.array([verdict.strength for verdict in metrics.clean.verdicts])
    best, best_gain = (
        (ATTACKED_STRENGTH, unflagged_route),
        _compute_min_gain(int(np.sum(strengths < ATTACKED_STRENGTH))),
    )
    for route in routes:
        gains = metrics.get_attacked_correct(route).astype(int) - metrics.get_attacked_correct(unflagged_route)
        band_loss, unflagged_loss = metrics.compute_clean_loss(route), metrics.compute_clean_loss(unflagged_route)
        for band_start in (np.arange(199, 0, -1) / 1000).tolist():
            fraction = np.mean(clean_strengths >= band_start)
            gain = gains[(band_start <= strengths) & (strengths < ATTACKED_STRENGTH)].sum()
            if fraction * band_loss + (1 - fraction) * unflagged_loss <= metrics.max_clean_loss and gain > best_gain:
                best, best_gain = (band_start, route), gain
    return best


def _select_route(routes: Sequence[RouteSpec], metrics: RouteMetrics, mask: NDArray[np.bool_]) -> RouteSpec:
    """Return the first route within the minimum gain of the best, on the samples in `mask` and the evader's."""
    no_samples = np.zeros(0, bool)
    correct = [
        np.concatenate([metrics.get_attacked_correct(route)[mask], metrics.evader_correct.get(route, no_samples)])
        for route in routes
    ]
    counts, min_gain = [int(row.sum()) for row in correct], _compute_min_gain(len(correct[0]))
    return next(route for route, count in zip(routes, counts, strict=True) if max(counts) - count < min_gain)


def _find_strength_split(
    routes: Sequence[RouteSpec], metrics: RouteMetrics, mask: NDArray[np.bool_], strengths: NDArray[np.float64]
) -> tuple[RouteSpec, float, RouteSpec]:
    """Return the route below a strength, that strength, and the route above it. Both default to `routes[0]`."""
    correct, strengths = np.array([metrics.get_attacked_correct(route)[mask] for route in routes]), strengths[mask]
    best, best_count = (routes[0], 0.0, routes[0]), correct.sum(axis=1).max() + _compute_min_gain(len(strengths)) - 1
    for threshold in np.unique(strengths.round(2)).tolist():
        below, above = correct[:, strengths < threshold].sum(axis=1), correct[:, strengths >= threshold].sum(axis=1)
        is_supported = _MIN_RULE_SAMPLES <= np.sum(strengths < threshold) <= len(strengths) - _MIN_RULE_SAMPLES
        if is_supported and (count := below.max() + above.max()) > best_count:
            best, best_count = (routes[int(below.argmax())], threshold, routes[int(above.argmax())]), count
    return best


def _compute_min_gain(sample_count: int) -> float:
    return max(_MIN_GAIN_FRACTION * sample_count, _MIN_GAIN_COUNT)


def _create_kind_rule(
    when: dict[str, Any], route: RouteSpec, metrics: RouteMetrics, mask: NDArray[np.bool_]
) -> FittedRule:
    correct_count = metrics.get_attacked_correct(route)[mask].sum()
    return FittedRule(
        when, route, f"Correct on {correct_count} of the {mask.sum()} attacked tuning samples that match."
    )
