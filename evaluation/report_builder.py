"""Assembles the outcomes of a suite into a report."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.attacks import ATTACKS, Attack
from spikegate.evaluation.budget_curves import build_certified_accuracy
from spikegate.evaluation.certificates import Perturbation, check_certificates, compute_distance
from spikegate.evaluation.context import EvaluationContext
from spikegate.evaluation.costs.routes import estimate_costs
from spikegate.evaluation.data.model_validation import compute_sign_test
from spikegate.evaluation.data.sample_set import SampleSet
from spikegate.evaluation.examples import select_examples
from spikegate.evaluation.provenance import RECORDED_PACKAGES, get_package_version
from spikegate.evaluation.suite_run import SuiteRun, run_suite
from spikegate.evaluation.trials import Outcome
from spikegate.gateway import BARE, BREAKING_LOSS, GATEWAY, Gateway, Provenance, Rate, Report, ReportRow, WeakRoute
from spikegate.inputs import Events

_COST_SAMPLE_COUNT = 20
_WEAK_ROUTE_SIGNIFICANCE_LEVEL = 0.05


def evaluate_gateway(
    gateway: Gateway, dataset: SampleSet, context: EvaluationContext, *, may_be_training_data: bool = False
) -> Report:
    """Compare `gateway` with the bare model and with each of its routes, under every attack of the suite.

    Args:
        gateway: A gateway around the executor's model proxies.
        dataset: Clean samples that no fitting used.
        context: The suite, target and executor.
        may_be_training_data: Whether the model may have been trained on `dataset`, which the report then notes.

    Raises:
        ParameterError: If no sample has a class.
        CertificateError: If an attacked sample contradicts its original's certificate.
    """
    run = run_suite(gateway, context.suite.evaluated, dataset, context)
    return attach_examples(build_gateway_report(run, context, may_be_training_data), run, context)


def build_gateway_report(run: SuiteRun, context: EvaluationContext, may_be_training_data: bool) -> Report:
    """Return the result of `build_report`, with the detector's rates, the costs and the proven accuracy."""
    report, gateway, detector = build_report(run, context, may_be_training_data), run.gateway, run.gateway.detector
    cost_samples = run.dataset.select_usable().samples[: min(_COST_SAMPLE_COUNT, context.suite.samples.evaluation)]
    return report.model_copy(
        update={
            "before_attack": Rate.from_mask(run.clean.correct[GATEWAY][run.compared_indices]),
            "false_alarm_rate": detector.false_alarm_rate if detector else None,
            "spikes_saved": detector.spikes_saved if detector else None,
            "costs": estimate_costs(gateway, cost_samples).as_dict(),
            "certified": build_certified_accuracy(run, context.suite.certified_radius),
            "weak_routes": list(_find_weak_routes(run)),
            "notes": [*report.notes, *_describe_unproven_samples(run)],
            "provenance": report.provenance.model_copy(update={"policy": gateway.policy.text}),
        }
    )


def build_report(run: SuiteRun, context: EvaluationContext, may_be_training_data: bool) -> Report:
    """Return the rows, notes and provenance of `run`. The arguments are as for `evaluate_gateway`."""
    unaware = [run.outcomes[title] for title, attack in run.attacks.items() if not attack.knows_gateway]
    aware = [run.outcomes[title] for title, attack in run.attacks.items() if attack.knows_gateway]
    was_correct, clean_count = run.dataset.correct_mask, len(run.clean.verdicts)
    attacked_was_correct = was_correct[run.attacked_indices]

    def build_worst_row(name: str, knowledge: str, outcomes: list[Outcome]) -> ReportRow | None:
        return (
            _build_row(name, knowledge, Outcome.select_worst_case(outcomes), attacked_was_correct) if outcomes else None
        )

    return Report(
        clean=_build_row("clean", "", run.clean, np.zeros(clean_count, bool)),
        attacks=[_build_attack_row(*item, run.outcomes[item[0]], attacked_was_correct) for item in run.attacks.items()],
        harmless=[_build_attack_row(*item, run.outcomes[item[0]], was_correct) for item in run.harmless.items()],
        worst_unaware=build_worst_row("worst case, unaware", "the model, but not the gateway", unaware),
        worst=build_worst_row("worst case, all", "the model and the gateway", aware and aware + unaware),
        labelled=run.dataset.has_true_labels,
        input_kind=run.dataset.kind,
        samples={"evaluation": clean_count, "attacked": len(run.attacked_indices)},
        skipped_attacks=[title for title in run.skipped_titles if not context.suite.evaluated[title].harmless],
        notes=list(_list_notes(run, context, may_be_training_data)),
        provenance=Provenance(
            versions={package: get_package_version(package) for package in RECORDED_PACKAGES},
            seed=context.executor.config.seed,
            evaluation_data=run.dataset.compute_digest().hex()[:16],
            suite=context.suite.text,
        ),
    )


def attach_examples(report: Report, run: SuiteRun, context: EvaluationContext) -> Report:
    """Return `report` with samples for the HTML page. Under a query budget it gets none."""
    if context.executor.config.max_queries is not None:
        return report
    target = context.target.with_gateway(run.gateway)
    samples = select_examples(target, run.dataset, run.attacks, context.executor, run.outcomes)
    for example in samples.examples if run.gateway.pipeline.certified else ():
        original, attacked = run.gateway.classify([example.clean, example.attacked])
        perturbation = Perturbation(compute_distance(example.clean, example.attacked), attacked.label)
        check_certificates(example.attack, [original], [[perturbation]])
    return report.with_retained_samples(samples)


def _list_notes(run: SuiteRun, context: EvaluationContext, may_be_training_data: bool) -> Iterator[str]:
    if may_be_training_data and run.dataset.idle_mask is None:
        yield (
            "The evaluation samples may be among the model's training samples, which would overstate these results. "
            "If so, evaluate on its test split."
        )
    if any(attack.needs_gradients for attack in run.attacks.values()) and not run.gateway.model.differentiable():
        yield "The attacks used gradients from a surrogate model."
    if context.target.model_traits.is_random:
        yield (
            "The model's predictions are random at times. Each result is one new query after the attack, and a "
            "per-sample worst case accumulates chance errors, so it is pessimistic."
        )
    if context.suite.omitted:
        yield f"These do not apply to spike trains and were omitted: {', '.join(context.suite.omitted)}."
    if run.skipped_titles:
        yield f"max_queries left too few queries to run {', '.join(run.skipped_titles)}."


def _describe_unproven_samples(run: SuiteRun) -> Iterator[str]:
    pipeline, samples = run.gateway.pipeline, run.dataset.samples[: len(run.clean.verdicts)]
    if pipeline.certified is None:
        return
    if pipeline.certified_routes.isdisjoint(rule.route for rule in pipeline.policy.rules):
        yield "Nothing is proven, because no rule of this policy sends unfiltered input to the certified classifier."
    elif inferred_count := sum(isinstance(sample, Events) and sample.start_inferred for sample in samples):
        yield (
            f"Nothing is proven for {inferred_count:,} of {len(samples):,} recordings, because they state no start: "
            "deleting their first events would shift the window. Set each window's start, as in Events(..., start=0)."
        )


def _find_weak_routes(run: SuiteRun) -> Iterator[WeakRoute]:
    """Yield each route that is significantly worse than the bare model on the inputs that it takes."""
    outcomes_by_inputs = {
        "clean samples": [run.clean],
        "harmless changes": [run.outcomes[title] for title in run.harmless],
        # A gateway-aware attack is aimed at the route and not at the bare model.
        "attacked samples": [run.outcomes[title] for title, attack in run.attacks.items() if not attack.knows_gateway],
    }
    for inputs, outcomes in outcomes_by_inputs.items():
        if not outcomes:
            continue
        outcome = Outcome.concatenate(outcomes)
        for route, plan in run.gateway.policy.routes.items():
            is_taken = np.array([verdict.route == route for verdict in outcome.verdicts])
            guarded, bare = outcome.correct[GATEWAY][is_taken], outcome.correct[BARE][is_taken]
            p_value = compute_sign_test(int(np.sum(bare & ~guarded)), int(np.sum(guarded & ~bare)))
            # A route that rejects its input is never correct, by design.
            is_significant = bool(plan.classifier_weights) and p_value < _WEAK_ROUTE_SIGNIFICANCE_LEVEL
            if is_significant and bare.mean() - guarded.mean() >= BREAKING_LOSS:
                yield WeakRoute(route=route, inputs=inputs, guarded=Rate.from_mask(guarded), bare=Rate.from_mask(bare))


def _build_attack_row(name: str, attack: Attack, outcome: Outcome, was_correct: NDArray[np.bool_]) -> ReportRow:
    values: Any = {f.name: getattr(attack, f.name) for f in fields(attack) if f.init} if is_dataclass(attack) else {}
    # The repr of any other object may contain its address, which differs between runs.
    settings = json.loads(json.dumps(values, default=lambda value: type(value).__name__, skipkeys=True))
    attack_name = ATTACKS.find_name(attack) or type(attack).__name__
    row = _build_row(name, attack.knowledge, outcome, was_correct)
    return row.model_copy(update={"attack": attack_name, "settings": settings, "knows_gateway": attack.knows_gateway})


def _build_row(name: str, knowledge: str, outcome: Outcome, was_correct: NDArray[np.bool_]) -> ReportRow:
    verdicts, flagged = outcome.verdicts, outcome.flagged
    return ReportRow(
        name=name,
        knowledge=knowledge,
        accuracy={str(defense): Rate.from_mask(correct) for defense, correct in outcome.correct.items()},
        flagged=Rate.from_mask(flagged),
        flagged_of_successful=Rate.from_mask(flagged[was_correct[: len(flagged)] & ~outcome.correct[BARE]]),
        wrong_unflagged=Rate.from_mask(~outcome.correct[GATEWAY] & ~flagged),
        size=float(outcome.sizes.mean()),
        queries=outcome.query_count,
        kinds=Counter(verdict.kind for verdict in verdicts if verdict.kind),
        routes=Counter(verdict.route for verdict in verdicts),
        strengths=[round(verdict.strength, 4) for verdict in verdicts if verdict.strength is not None],
    )
