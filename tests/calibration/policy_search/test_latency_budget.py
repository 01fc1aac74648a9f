import numpy as np
import pytest

from spikegate import Gateway, Policy, Verdict, calibrate
from spikegate.calibration import Suite
from spikegate.calibration.policy_search.latency_budget import LatencyBudget, measure_added_seconds
from spikegate.calibration.policy_search.metrics import RouteMetrics
from spikegate.calibration.policy_search.rule_selection import fit_rules
from spikegate.calibration.policy_search.yaml_writer import format_policy
from spikegate.classifiers import FunctionClassifier
from spikegate.detectors import Detection
from spikegate.evaluation import Outcome, RouteSpec, SampleSet
from support import digits

ROUTES = [
    RouteSpec("direct"),
    RouteSpec("mask", (("mf", {"threshold": 25}),)),
    RouteSpec("hardened", (), {"hardened": 1}),
]
SECONDS = dict(zip(ROUTES, (0.0004, 0.0005, 0.002), strict=True))
CLEAN, FLAGGED = Detection(0.0, False, None), Detection(0.5, True, "noise")


def make_outcome(percents, detection):
    verdict = Verdict(0, None, detection.strength, detection.attacked, detection.kind, "direct")
    correct = {route: np.arange(100) < percent for route, percent in zip(ROUTES, percents, strict=True)}
    return Outcome(correct, [verdict] * 100, np.zeros(100))


@pytest.mark.parametrize(("budget", "route"), [(2000, "hardened"), (1999, "mask"), (450, "direct"), (1, "direct")])
def test_latency_budget_restricts_only_unflagged_route(budget, route):
    attacked = make_outcome([10, 50, 90], FLAGGED)
    metrics = RouteMetrics(
        make_outcome([95, 95, 95], CLEAN),
        {"noise": attacked},
        0.005,
        attacked.correct,
        latency=LatencyBudget(budget, SECONDS),
    )
    policy = Policy.from_text(format_policy(ROUTES, fit_rules(ROUTES, metrics), metrics))
    assert (policy.select_route(CLEAN), policy.select_route(FLAGGED)) == (route, "hardened")
    assert "Added latency: 2.00 ms" in policy.text
    assert bool(metrics.latency.notes) == (budget < 400)


def test_measure_added_seconds_times_other_classifiers_but_not_model(monkeypatch):
    clock = [0.0]

    def predict_slowly(batch):
        clock[0] += 0.25
        return digits.compute_scores(batch)

    monkeypatch.setattr("spikegate.evaluation.latency.perf_counter", lambda: clock[0])
    model = FunctionClassifier(lambda batch: pytest.fail("the model was queried"))
    gateway = Gateway(model, "direct", classifiers={"hardened": FunctionClassifier(predict_slowly)})
    clean = SampleSet.from_model(digits.build_black_box(), *digits.get_test_samples(30))
    assert list(measure_added_seconds(gateway, ROUTES, clean).values()) == [0, 0, 0.25]


def test_unreachable_budget_gives_direct_route_and_note():
    suite = Suite.from_text("version: 1\nattacks: [frame]\nfilters: [mf]\nhardened: false\neffort: 0.01")
    gateway = calibrate(digits.build_black_box(), *digits.get_test_samples(60), suite=suite, latency_budget="1us")
    assert gateway.policy.select_route(CLEAN) == "direct"
    assert any("exceeds the latency budget of 1us" in note for note in gateway.report.notes)


@pytest.mark.parametrize("budget", [0.5, "10%", "0ms"])
def test_latency_budget_must_be_positive_duration(budget):
    with pytest.raises(ValueError, match="latency_budget must"):
        calibrate(digits.build_black_box(), *digits.get_test_samples(60), latency_budget=budget)
