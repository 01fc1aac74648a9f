"""Accuracy against the attacker's budget: proven for a gateway, and from the least budgets of an audit."""

from collections.abc import Sequence

import numpy as np

from spikegate.evaluation.suite_run import SuiteRun
from spikegate.gateway import GATEWAY, AuditedSample, BudgetPoint, CertifiedAccuracy, CertifiedPoint, Rate
from spikegate.inputs import Events, InputKind

# Fractions of a recording's events, and L-infinity distances.
_BUDGETS = {
    "events": (0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5),
    "images": (0.0, 1 / 255, 2 / 255, 4 / 255, 8 / 255, 0.1, 0.3),
}
_DEFAULT_BUDGETS = {"events": 0.05, "images": 8 / 255}
# The size of a perturbation of float32 images exceeds its nominal value by up to this.
_SIZE_TOLERANCE = 1e-6


def build_certified_accuracy(run: SuiteRun, trained_radius: float | None) -> CertifiedAccuracy | None:
    """Return the proven accuracy of `run`, beside that under its adaptive attacks; `None` without certificates.

    Args:
        run: Its clean verdicts supply the radii.
        trained_radius: The summary's budget. By default it is the least budget of an adaptive attack.
    """
    if run.gateway.pipeline.certified is None:
        return None
    limits = {title: attack.limit for title, attack in run.attacks.items() if attack.is_adaptive and attack.limit}
    headline_budget = trained_radius or min(limits.values(), default=_DEFAULT_BUDGETS[run.dataset.kind])
    radii = [
        (verdict.certified_radius or 0) / (max(len(sample), 1) if isinstance(sample, Events) else 1)
        if is_correct
        else None
        for sample, verdict, is_correct in zip(
            run.dataset.samples, run.clean.verdicts, run.clean.correct[GATEWAY], strict=False
        )
    ]
    # Idle footage has no class to prove.
    usable_radii = [radii[index] for index in run.dataset.find_usable_indices() if index < len(radii)]
    proven = CertifiedAccuracy(budget=headline_budget, radii=usable_radii)
    proven_of_attacked = CertifiedAccuracy(
        budget=headline_budget, radii=[radii[index] for index in run.compared_indices]
    )

    def measure_accuracy(budget: float) -> Rate | None:
        if not limits or budget not in (0, *limits.values()):
            return None
        # An attack within a smaller budget is also within this one, and so is the unchanged sample.
        masks = [run.outcomes[title].correct[GATEWAY] for title, limit in limits.items() if limit <= budget]
        clean_mask = run.clean.correct[GATEWAY][run.compared_indices]
        return Rate.from_mask(np.all([clean_mask, *(mask[: len(clean_mask)] for mask in masks)], axis=0))

    curve = [
        CertifiedPoint(
            budget=budget,
            proven=proven.compute_accuracy(budget),
            proven_of_attacked=proven_of_attacked.compute_accuracy(budget),
            measured=measure_accuracy(budget),
        )
        for budget in sorted({*_BUDGETS[run.dataset.kind], headline_budget, *limits.values()})
    ]
    return proven.model_copy(update={"curve": curve})


def build_least_budget_curve(samples: Sequence[AuditedSample], kind: InputKind, max_budget: float) -> list[BudgetPoint]:
    """Return the fraction of `samples` that no attack broke within each budget, up to the searched `max_budget`."""
    least_budgets = np.array([np.inf if sample.least_budget is None else sample.least_budget for sample in samples])
    return [
        BudgetPoint(budget=budget, accuracy=Rate.from_mask(least_budgets > budget + _SIZE_TOLERANCE))
        for budget in sorted({max_budget, *_BUDGETS[kind]})
        if budget <= max_budget
    ]
