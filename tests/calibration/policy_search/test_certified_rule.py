from types import SimpleNamespace

import numpy as np
import pytest

from spikegate.calibration.policy_search.candidates import CERTIFIED_ROUTE
from spikegate.calibration.policy_search.certified_rule import fit_certified_rule
from spikegate.calibration.policy_search.metrics import RouteMetrics
from spikegate.calibration.policy_search.rule_selection import FittedRule
from spikegate.evaluation import DIRECT_ROUTE, Outcome

RULES = [FittedRule(None, DIRECT_ROUTE, "")]


def build_outcome(radii, error_count):
    """The direct route is always correct. The certified one is wrong on the `error_count` smallest `radii`."""
    correct = {DIRECT_ROUTE: np.ones(200, bool), CERTIFIED_ROUTE: np.arange(200) >= error_count}
    return Outcome(correct, [SimpleNamespace(strength=0, attacked=False, kind=None)] * 200, np.zeros(200), radii)


@pytest.mark.parametrize(("clean_cost", "expected"), [(0, 0.02), (0.01, 0.019), (0.5, 0.015)])
def test_threshold_is_least_radius_within_clean_cost(clean_cost, expected):
    metrics = RouteMetrics(build_outcome(np.arange(200) / 1000 + 0.0009999, 20), {}, clean_cost)
    assert fit_certified_rule(RULES, metrics, "relative_radius").when == {"relative_radius": {"at_least": expected}}


def test_threshold_rises_when_an_attack_fools_certified_route():
    clean, attacked = (build_outcome(np.arange(200) / 1000 + 0.0009999, error_count) for error_count in (0, 50))
    rule = fit_certified_rule(RULES, RouteMetrics(clean, {"attack": attacked}, 0), "relative_radius")
    assert rule.when == {"relative_radius": {"at_least": 0.046}}


def test_no_rule_if_it_would_take_few_samples():
    assert (
        fit_certified_rule(
            RULES, RouteMetrics(build_outcome(np.arange(200) / 1000 + 0.0009999, 190), {}, 0), "relative_radius"
        )
        is None
    )
