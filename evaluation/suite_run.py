"""Runs a suite's attacks against a gateway."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spikegate.attacks import Attack
from spikegate.evaluation.certificates import check_certificates
from spikegate.evaluation.context import EvaluationContext
from spikegate.evaluation.data.sample_set import SampleSet
from spikegate.evaluation.execution.config import Stage
from spikegate.evaluation.trials import Defense, Outcome, RouteEvaluator, Trial
from spikegate.gateway import BARE, GATEWAY, Gateway
from spikegate.utils import ParameterError

EVALUATION_STAGE = Stage(stage_id="Evaluating", description="Evaluating")


@dataclass(frozen=True)
class SuiteRun:
    """The outcomes of a suite.

    Args:
        gateway: The attacked gateway.
        dataset: The clean samples. `clean` and the harmless changes cover a prefix of it.
        attacked_indices: The indices in `dataset` of the samples that the attacks cover.
        attacks: By title, the attacks that ran.
        harmless: By title, the harmless changes that ran.
        skipped_titles: The attacks and changes that a query budget left out.
        clean: The outcome on the clean samples.
        outcomes: The other outcomes, by title.
    """

    gateway: Gateway
    dataset: SampleSet
    attacked_indices: NDArray[np.intp]
    attacks: Mapping[str, Attack]
    harmless: Mapping[str, Attack]
    skipped_titles: list[str]
    clean: Outcome
    outcomes: Mapping[str, Outcome]

    @property
    def compared_indices(self) -> NDArray[np.intp]:
        """Those of `attacked_indices` that `clean` also covers. Only a query budget makes them differ."""
        return self.attacked_indices[self.attacked_indices < len(self.clean.verdicts)]


def run_suite(
    gateway: Gateway,
    attacks: Mapping[str, Attack],
    dataset: SampleSet,
    context: EvaluationContext,
    *,
    with_samples: bool = False,
) -> SuiteRun:
    """Score `gateway`, its bare model and each of its routes under `attacks`, and check its certificates.

    Args:
        gateway: A gateway around the executor's model proxies.
        attacks: By title, attacks and harmless changes. Those that need a missing detector do not apply.
        dataset: Clean samples that no fitting used.
        context: The sample counts, target and executor.
        with_samples: Whether the outcomes hold the attacked samples.

    Raises:
        ParameterError: If no sample has a class.
        CertificateError: If an attacked sample contradicts its original's certificate.
    """
    requested = {title: attack for title, attack in attacks.items() if gateway.detector or not attack.needs_detector}
    indices = dataset.find_usable_indices()[: context.suite.samples.evaluation]
    if not len(indices):
        raise ParameterError("no evaluation sample has a class, so there is nothing to attack", "samples")
    evaluator = RouteEvaluator(
        gateway,
        context.target,
        _list_defenses(gateway),
        with_perturbations=gateway.pipeline.certified is not None,
        with_samples=with_samples,
    )
    trials = _plan_trials(evaluator, requested, dataset[indices], dataset[: context.suite.samples.harmless])
    results = context.trial_runner.run_trials(EVALUATION_STAGE, trials | {None: evaluator.create_clean_trial(dataset)})

    # A query budget may have dropped trials, and truncated the others.
    outcomes = {title: results[title] for title in requested if title in results}
    harmless = {title: requested[title] for title in outcomes if requested[title].harmless}
    completed = {title: requested[title] for title in outcomes if title not in harmless}
    indices = indices[: min((len(outcomes[title].verdicts) for title in completed), default=0)]
    skipped_titles = [title for title in requested if title not in outcomes]
    run = SuiteRun(gateway, dataset, indices, completed, harmless, skipped_titles, results[None], outcomes)
    originals = [run.clean.verdicts[index] for index in run.compared_indices]
    for title, outcome in outcomes.items():
        check_certificates(title, run.clean.verdicts if title in harmless else originals, outcome.perturbations)
    return run


def _list_defenses(gateway: Gateway) -> dict[Defense, str | None]:
    """Return the route behind each column of the report, except `GATEWAY`."""
    route_names: dict[Defense, str | None] = {BARE: None}
    for name, plan in gateway.policy.routes.items():
        if plan.classifier_weights and (plan.filters or list(plan.classifier_weights) != ["model"]):
            route_names[f"{name} (route)" if name in (BARE, GATEWAY) else name] = name
    return route_names


def _plan_trials(
    evaluator: RouteEvaluator, attacks: Mapping[str, Attack], attack_set: SampleSet, harmless_set: SampleSet
) -> dict[str | None, Trial]:
    # Gateway-aware attacks are the slowest, so they start first and no core is idle at the end.
    order = sorted(attacks, key=lambda name: 2 if attacks[name].harmless else int(not attacks[name].knows_gateway))
    return {
        name: evaluator.create_attack_trial(name, attacks[name], harmless_set if attacks[name].harmless else attack_set)
        for name in order
    }
