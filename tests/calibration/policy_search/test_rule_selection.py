import numpy as np

from spikegate import Policy, Verdict
from spikegate.calibration.policy_search.candidates import CERTIFIED_ROUTE
from spikegate.calibration.policy_search.metrics import RouteMetrics
from spikegate.calibration.policy_search.rule_selection import (
    describe_robust_alternative,
    fit_rules,
    select_best_candidates,
)
from spikegate.calibration.policy_search.yaml_writer import format_policy
from spikegate.detectors import Detection
from spikegate.evaluation import Outcome, RouteSpec

DIRECT = RouteSpec("direct")
DENOISE = RouteSpec("denoise", (("baf", {"radius": 1, "window": "5ms"}),))
MASK = RouteSpec("mask", (("mf", {"threshold": 25}),))
HARDENED = RouteSpec("hardened", (), {"hardened": 1})
ROUTES = [DIRECT, DENOISE, MASK, HARDENED]
CLEAN = Detection(0.0, False, None)


def make_correct_masks(percents, routes=ROUTES):
    return {route: np.arange(100) < percent for route, percent in zip(routes, percents, strict=True)}


def make_outcome(percents, kind=None, strength=0.5, routes=ROUTES):
    verdict = Verdict(0, None, strength if kind else 0.0, kind is not None, kind, "direct")
    return Outcome(make_correct_masks(percents, routes), [verdict] * 100, np.zeros(100))


def fit_policy(clean, attacks, evader_percents=None):
    metrics = RouteMetrics(
        make_outcome(clean),
        dict(enumerate(attacks)),
        0.005,
        make_correct_masks(evader_percents) if evader_percents else {},
    )
    return Policy.from_text(format_policy(ROUTES, fit_rules(ROUTES, metrics), metrics))


def test_fit_rules_selects_best_route_for_each_kind():
    policy = fit_policy(
        [95, 93, 95, 90], [make_outcome([10, 93, 20, 60], "noise"), make_outcome([0, 0, 95, 60], "hot_pixels")]
    )
    detections = CLEAN, Detection(0.5, True, "noise"), Detection(0.5, True, "hot_pixels")
    assert list(map(policy.select_route, detections)) == ["direct", "denoise", "mask"]


def test_fit_rules_applies_lossless_robust_route_to_all_input():
    policy = fit_policy([95, 95, 95, 95], [make_outcome([10, 90, 10, 90], "noise")], evader_percents=[10, 20, 10, 80])
    assert policy.select_route(CLEAN) == "hardened"


def test_fit_rules_limits_clean_loss_of_unflagged_route():
    policy = fit_policy([95, 95, 95, 93], [make_outcome([10, 20, 10, 90], "noise")], evader_percents=[10, 10, 10, 80])
    assert (policy.select_route(CLEAN), policy.select_route(Detection(0.5, True, "noise"))) == ("direct", "hardened")


def test_fit_rules_excludes_routes_that_are_weaker_against_evader():
    policy = fit_policy(
        [95, 95, 95, 95], [make_outcome([0, 0, 100, 20], "hot_pixels")], evader_percents=[10, 10, 10, 80]
    )
    assert policy.select_route(Detection(0.5, True, "hot_pixels")) == "hardened"


def test_fit_rules_omits_inferior_hardened_model():
    policy = fit_policy([99, 99, 99, 90], [make_outcome([10, 98, 10, 85], "noise")], evader_percents=[50, 80, 50, 70])
    assert "hardened" not in {rule.route for rule in policy.rules}


def test_fit_rules_splits_kind_by_strength():
    attacks = [make_outcome([50, 60, 0, 90], "subtle", 0.3), make_outcome([0, 80, 0, 30], "subtle", 0.7)]
    policy = fit_policy([95, 90, 90, 90], attacks)
    assert [policy.select_route(Detection(strength, True, "subtle")) for strength in (0.3, 0.7)] == [
        "hardened",
        "denoise",
    ]


def test_select_best_candidates_prefers_settings_within_accuracy_budget():
    strict_mask = RouteSpec("mask", (("mf", {"threshold": 5}),))
    routes = [DIRECT, strict_mask, MASK]
    attacks = {"dash": make_outcome([0, 90, 70], "hot_pixels", routes=routes)}
    assert select_best_candidates(
        routes, RouteMetrics(make_outcome([95, 92, 95], routes=routes), attacks, 0.005, {})
    ) == [DIRECT, MASK]


def test_fit_rules_limits_loss_on_harmless_changes():
    attacks = {"noise": make_outcome([10, 80, 10, 95], "noise"), "hot": make_outcome([0, 0, 70, 95], "hot_pixels")}
    harmless = {"flicker": make_outcome([90, 90, 90, 80], "noise"), "rate": make_outcome([90, 90, 90, 85])}
    metrics = RouteMetrics(make_outcome([95] * 4), attacks, 0.005, make_correct_masks([10, 20, 20, 80]), harmless)
    policy = Policy.from_text(format_policy(ROUTES, fit_rules(ROUTES, metrics), metrics))
    detections = CLEAN, Detection(0.5, True, "noise"), Detection(0.5, True, "hot_pixels")
    assert list(map(policy.select_route, detections)) == ["denoise", "denoise", "hardened"]


def test_fit_rules_gives_suspect_band_its_own_route():
    def make_unflagged_outcome(percents, strengths):
        verdicts = [Verdict(0, None, strength, False, None, "direct") for strength in strengths]
        return Outcome(make_correct_masks(percents), verdicts, np.zeros(100))

    clean = make_unflagged_outcome([95, 91, 80, 80], [0.0] * 80 + [0.05] * 10 + [0.15] * 10)
    attacks = {"weak": make_unflagged_outcome([10, 90, 10, 10], [0.05, 0.15] * 50)}
    metrics = RouteMetrics(clean, attacks, 0.005, {})
    policy = Policy.from_text(format_policy(ROUTES, fit_rules(ROUTES, metrics, suspect_band=True), metrics))
    routes = [policy.select_route(Detection(strength, False, None)) for strength in (0, 0.05, 0.15)]
    assert routes == ["direct", "direct", "denoise"]


def test_accuracy_budget_counts_losses_that_chance_gains_cancel():
    clean = make_outcome([95, 95, 95, 95])
    clean.correct[HARDENED] = np.roll(clean.correct[HARDENED], 4)
    metrics = RouteMetrics(clean, {}, 0.005, {})
    assert metrics.compute_clean_loss(HARDENED) == 0
    assert (metrics.is_within_accuracy_budget(MASK), metrics.is_within_accuracy_budget(HARDENED)) == (True, False)


def test_fit_rules_bases_no_rule_on_few_samples():
    common, rare = make_outcome([0, 90, 0, 0], "noise"), make_outcome([0, 0, 100, 0], "hot_pixels")
    rare.verdicts[9:] = common.verdicts[9:]
    rare.correct[MASK][9:] = False
    assert fit_policy([95, 90, 90, 90], [common, rare]).select_route(Detection(0.5, True, "hot_pixels")) == "denoise"


def test_fit_rules_sends_only_subtle_attacks_to_unfiltered_certified_route():
    routes = [DIRECT, CERTIFIED_ROUTE, HARDENED]
    attacks = {kind: make_outcome([0, 95, 80], kind, routes=routes) for kind in ("hot_pixels", "subtle")}
    metrics = RouteMetrics(make_outcome([95, 90, 90], routes=routes), attacks, 0.005)
    policy = Policy.from_text(format_policy(routes, fit_rules(routes, metrics), metrics))
    selected = [policy.select_route(Detection(0.5, True, kind)) for kind in ("subtle", "hot_pixels", "noise")]
    assert selected == ["certified", "hardened", "hardened"]


def test_note_names_robust_route_only_if_clean_cost_excluded_it():
    def describe_routes(hardened_percent):
        evader_correct = make_correct_masks([10, 10, 10, 80])
        metrics = RouteMetrics(make_outcome([95, 95, 95, hardened_percent]), {}, 0.005, evader_correct)
        return describe_robust_alternative(fit_rules(ROUTES, metrics), metrics)

    [note] = describe_routes(92)
    assert "route hardened kept 80%" in note
    assert "lost 3.0 points" in note
    assert describe_routes(95) == []


def test_select_best_candidates_rejects_vote_whose_net_loss_is_zero_but_exceeds_budget():
    light, heavy = (RouteSpec("vote", (), {"hardened": 1, "model": weight}) for weight in (1, 2))
    routes = [DIRECT, light, heavy]
    clean = make_outcome([90, 90, 90], routes=routes)
    clean.correct[light], clean.correct[heavy] = (np.roll(clean.correct[DIRECT], count) for count in (4, 1))
    metrics = RouteMetrics(clean, {"blend": make_outcome([0, 90, 70], routes=routes)}, 0.005)
    assert select_best_candidates(routes, metrics) == [DIRECT, heavy]
    assert metrics.is_within_accuracy_budget(heavy)
