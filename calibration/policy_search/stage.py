"""The policy search: sweep the candidate routes, test the best of each name further, and select the rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spikegate.calibration.context import CalibrationContext
from spikegate.calibration.policy_search.candidates import CERTIFIED_ROUTE, list_candidates
from spikegate.calibration.policy_search.certified_rule import fit_certified_rule
from spikegate.calibration.policy_search.latency_budget import LatencyBudget, measure_added_seconds
from spikegate.calibration.policy_search.metrics import RouteMetrics
from spikegate.calibration.policy_search.rule_selection import (
    FittedRule,
    describe_robust_alternative,
    fit_rules,
    select_best_candidates,
)
from spikegate.calibration.policy_search.yaml_writer import format_policy
from spikegate.classifiers import Classifier
from spikegate.evaluation import (
    Defense,
    Outcome,
    RouteEvaluator,
    RouteSpec,
    SampleSet,
    Stage,
    Trial,
    build_trial_policy,
)
from spikegate.gateway import CalibrationArtifacts, Gateway, Rate, RouteSettings, Sweep
from spikegate.policies import Policy
from spikegate.utils import ParameterError, to_microseconds

SWEEP_STAGE = Stage(stage_id="Sweeping the filters", description="Sweeping routes", quota="sweep")
HARMLESS_STAGE = Stage(stage_id="Trying harmless changes", description="Testing harmless changes", quota="harmless")
EVADER_STAGE = Stage(stage_id="Attacking each route", description="Attacking routes", quota="evader")


@dataclass(frozen=True)
class SearchResult:
    """The fitted `policy`, each candidate's accuracies (`sweeps`), and `notes` for the report."""

    policy: Policy
    sweeps: list[Sweep]
    notes: list[str]


def search_policy(artifacts: CalibrationArtifacts, context: CalibrationContext) -> SearchResult:
    """Fit a policy for the trained `artifacts` on the tuning split.

    Raises:
        ParameterError: If no tuning sample has a class.
    """
    tuning = context.strategy.resample_tuning_set(context.splits.tuning, context.executor.create_rng("poses"))
    context = replace(context, splits=replace(context.splits, tuning=tuning))
    suite, gateway = context.suite, context.executor.gateway
    classifiers = artifacts.classifiers | gateway.classifiers
    predictions = {name: classifier(tuning.samples[:100]) for name, classifier in classifiers.items()}
    candidates = list_candidates(suite, context.strategy, predictions | {"model": tuning.predictions})
    gateway = gateway.replace(policy=build_trial_policy(candidates), calibrated=artifacts)
    route_names: dict[Defense, str | None] = dict(zip(candidates, gateway.policy.routes, strict=True))
    evaluator = RouteEvaluator(gateway, context.target, route_names, with_confidences=True)
    attack_set = tuning.select_usable()[: suite.samples.tuning]
    if not len(attack_set):
        raise ParameterError("no tuning sample has a class; add samples on which the model makes a decision", "samples")
    needs_gradients = any(attack.needs_gradients for attack in suite.attacks.values())
    surrogate = context.strategy.get_surrogate(context.target) if needs_gradients else None

    clean, attacks = _sweep_candidates(evaluator, surrogate, attack_set, context)
    metrics = RouteMetrics(clean, attacks, suite.clean_cost)
    routes = select_best_candidates(candidates, metrics)
    evaluator = replace(evaluator, route_names={route: evaluator.route_names[route] for route in routes})
    metrics = replace(
        metrics,
        harmless=_run_harmless_changes(evaluator, context),
        evader_correct=_run_evader(evaluator.with_model(surrogate), routes, attack_set, context),
        latency=_measure_route_latency(gateway, routes, context),
    )

    rules = fit_rules(routes, metrics, suite.suspect_band)
    notes = describe_robust_alternative(rules, metrics)
    if artifacts.certified:
        rules, certified_notes = _add_certified_rule(rules, metrics, artifacts.certified.confidence_name)
        notes += certified_notes
    text = format_policy(routes, rules, metrics)
    sweeps = [_build_sweep(candidate, {"clean": clean, **attacks}) for candidate in candidates]
    notes += ["The policy search and its sweeps scored gradient attacks on the surrogate model."] if surrogate else []
    notes += metrics.latency.notes if metrics.latency else []
    return SearchResult(Policy.from_text(text, "the fitted policy"), sweeps, notes)


def _add_certified_rule(
    rules: list[FittedRule], metrics: RouteMetrics, confidence_name: str
) -> tuple[list[FittedRule], list[str]]:
    """Return `rules` with the certified rule first, or else unchanged and with a note that says why."""
    if metrics.latency and not metrics.latency.allows_route(CERTIFIED_ROUTE):
        reason = f"it adds {metrics.latency.format_latency(CERTIFIED_ROUTE)}, which exceeds the latency budget"
    elif rule := fit_certified_rule(rules, metrics, confidence_name):
        return [rule, *rules], []
    else:
        accuracy = metrics.clean.correct[CERTIFIED_ROUTE].mean()
        reason = f"at {accuracy:.0%} clean accuracy it would cost more than clean_cost allows. More samples raise that"
    return rules, [f"The policy has no rule for the certified classifier, because {reason}."]


def _sweep_candidates(
    evaluator: RouteEvaluator, surrogate: Classifier | None, attack_set: SampleSet, context: CalibrationContext
) -> tuple[Outcome, dict[str, Outcome]]:
    """Return the outcome on clean samples, and that of each attack by title."""
    trials: dict[str | None, Trial] = {}
    for title, attack in context.suite.attacks.items():
        attack_evaluator = evaluator.with_model(surrogate if attack.needs_gradients else None)
        trials[title] = attack_evaluator.create_attack_trial(title, attack, attack_set)
    trials[None] = evaluator.create_clean_trial(context.splits.tuning)
    outcomes = context.trial_runner.run_trials(SWEEP_STAGE, trials)
    return outcomes[None], {title: outcome for title, outcome in outcomes.items() if title is not None}


def _run_harmless_changes(evaluator: RouteEvaluator, context: CalibrationContext) -> dict[str, Outcome]:
    dataset, changes = context.splits.tuning[: context.suite.samples.harmless], context.suite.harmless
    trials = {title: evaluator.create_attack_trial(title, change, dataset) for title, change in changes.items()}
    return context.trial_runner.run_trials(HARMLESS_STAGE, trials) if trials else {}


def _run_evader(
    evaluator: RouteEvaluator, routes: Sequence[RouteSpec], attack_set: SampleSet, context: CalibrationContext
) -> dict[RouteSpec, NDArray[np.bool_]]:
    """Attack each route, and return which samples each route classifies correctly under all of these attacks."""
    if (evader := context.suite.evader) is None:
        return {}
    trials = {route: evaluator.create_evader_trial(route, evader, attack_set) for route in reversed(routes)}
    outcomes = context.trial_runner.run_trials(EVADER_STAGE, trials).values()
    # A route that the query budget left unattacked would falsely appear robust.
    if len(outcomes) < len(routes):
        return {}
    return {route: np.all([outcome.correct[route] for outcome in outcomes], axis=0) for route in routes}


def _measure_route_latency(
    gateway: Gateway, routes: Sequence[RouteSpec], context: CalibrationContext
) -> LatencyBudget | None:
    if context.config.latency_budget is None:
        return None
    # Checkpointed, so that a resumed run evaluates the same policy as the interrupted one.
    measure = partial(measure_added_seconds, gateway, routes, context.splits.tuning)
    added_seconds = context.executor.checkpoints.get_or_compute("latency", measure)
    return LatencyBudget(to_microseconds(context.config.latency_budget), added_seconds)


def _build_sweep(route: RouteSpec, outcomes: Mapping[str, Outcome]) -> Sweep:
    return Sweep(
        route=route.title,
        accuracy={title: Rate.from_mask(outcome.correct[route]) for title, outcome in outcomes.items()},
        settings=RouteSettings(filters=list(route.filters), classifiers=route.weights),
    )
