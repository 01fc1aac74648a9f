"""The first rule of a fitted policy, which sends input with a strong enough certificate to the certified classifier."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spikegate.calibration.policy_search.candidates import CERTIFIED_ROUTE
from spikegate.calibration.policy_search.metrics import LOSS_TOLERANCE, RouteMetrics, compute_loss_bound
from spikegate.calibration.policy_search.rule_selection import FittedRule
from spikegate.detectors import Detection
from spikegate.evaluation import DIRECT_ROUTE, Outcome
from spikegate.policies import Policy

# The rule must take this fraction of the clean samples, and may lower the accuracy under an attack by this much.
_MIN_COVERAGE, _MAX_ATTACKED_LOSS = 0.1, 0.02
# A flood, which the suite may lack, can have a relative radius of about 0.01 with a wrong label.
_MIN_RELATIVE_RADIUS = 0.015


def fit_certified_rule(rules: Sequence[FittedRule], metrics: RouteMetrics, confidence_name: str) -> FittedRule | None:
    """Return the rule to put before `rules`, with the least bound on `confidence_name` that the accuracy budgets allow.

    Clean accuracy stays within `metrics.max_clean_loss` of the bare model's, and no attack or harmless change loses
    much accuracy against `rules` alone.

    Returns:
        The rule, or `None` if it would take too few clean samples to be useful.
    """
    clean, perturbed = metrics.clean, [*metrics.attacks.values(), *metrics.harmless.values()]
    clean_fallback, *fallbacks = (_compute_routed_correct(rules, outcome) for outcome in (clean, *perturbed))
    # A threshold set just above k errors of n is exceeded by (k + 1) / (n + 1) of new samples, so one is reserved.
    # What the other rules already lose is not the certified rule's doing.
    bare_correct = clean.correct[DIRECT_ROUTE]
    max_clean_loss = max(
        metrics.max_clean_loss - 1 / len(bare_correct), compute_loss_bound(bare_correct, clean_fallback)
    )

    def combine_routes(outcome: Outcome, fallback: NDArray[np.bool_], threshold: float) -> NDArray[np.bool_]:
        return np.where(outcome.confidences >= threshold, outcome.correct[CERTIFIED_ROUTE], fallback)

    def is_within_budgets(threshold: float) -> bool:
        clean_loss = compute_loss_bound(bare_correct, combine_routes(clean, clean_fallback, threshold))
        return clean_loss <= max_clean_loss + LOSS_TOLERANCE and all(
            # One sample is within the noise of a small tuning split.
            fallback.sum() - combine_routes(outcome, fallback, threshold).sum()
            <= max(_MAX_ATTACKED_LOSS * len(fallback), 1)
            for outcome, fallback in zip(perturbed, fallbacks, strict=True)
        )

    # Two significant digits, because users edit this value.
    thresholds = (float(f"{digits}e{exponent}") for exponent in range(-4, 2) for digits in range(10, 100))
    minimum = _MIN_RELATIVE_RADIUS if confidence_name == "relative_radius" else 0
    threshold = next((value for value in thresholds if value >= minimum and is_within_budgets(value)), math.inf)
    if (coverage := np.mean(clean.confidences >= threshold)) < _MIN_COVERAGE:
        return None
    comment = f"Proven: {coverage:.0%} of the clean tuning samples. A lower bound proves more, and costs accuracy."
    when = {confidence_name: {"at_least": threshold}}
    return FittedRule(when, CERTIFIED_ROUTE, comment)


def _compute_routed_correct(rules: Sequence[FittedRule], outcome: Outcome) -> NDArray[np.bool_]:
    """Return which samples of `outcome` a policy of `rules` classifies correctly."""
    routes = {rule.route.name: rule.route for rule in rules}
    entries = [{"route": rule.route.name} | ({"when": rule.when} if rule.when else {}) for rule in rules]
    policy = Policy.from_routes(dict.fromkeys(routes), entries)
    detections = (Detection(verdict.strength or 0, verdict.attacked, verdict.kind) for verdict in outcome.verdicts)
    return np.array(
        [outcome.correct[routes[policy.select_route(detection)]][index] for index, detection in enumerate(detections)]
    )
