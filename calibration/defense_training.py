"""The training stage: one graph of jobs, in which each starts as soon as its inputs exist."""

from functools import partial
from typing import Any

import numpy as np

from spikegate.attacks import AttackResult, Target
from spikegate.calibration.attacked_batches import AttackPlan, BatchSpec
from spikegate.calibration.context import CalibrationContext
from spikegate.calibration.training.base import TrainingStrategy
from spikegate.detectors import Detector, EventScorer
from spikegate.evaluation import JobSpec, Stage
from spikegate.gateway import CalibrationArtifacts
from spikegate.networks import Differentiable

TRAINING_STAGE = Stage(stage_id="Studying the data and model", description="Training defenses")
# With fewer training samples, the certified classifier is too inaccurate for any rule to use it.
MIN_CERTIFIED_SAMPLES, MIN_CERTIFIED_SAMPLES_PER_CLASS = 60, 10


def train_defenses(context: CalibrationContext) -> CalibrationArtifacts:
    """Return artifacts with the event scorer, the trained classifiers, and a detector with no threshold yet."""
    results = context.job_runner.run_jobs(TRAINING_STAGE, _plan_jobs(context))
    _install_surrogate(context.target, results["surrogate"])
    # The key derives from the data, so that a repeated run gives the same bundle but no report reveals the key.
    key = context.splits.all_samples.compute_digest(b"key %d" % context.executor.config.seed)
    detector, scorer, hardened, certified = map(results.get, ("detector", "scorer", "hardened", "certified"))
    return CalibrationArtifacts(context.profile, key, detector, scorer, hardened, certified=certified)


def describe_certified_shortage(context: CalibrationContext) -> list[str]:
    """Return a report note if the suite asks for a certified classifier, but there are too few samples for one."""
    labels = context.splits.training.select_usable().labels
    min_count = max(MIN_CERTIFIED_SAMPLES, MIN_CERTIFIED_SAMPLES_PER_CLASS * len(np.unique(labels)))
    if not context.suite.certified or (len(labels) >= min_count and len(context.splits.tuning.select_usable())):
        return []
    return [
        f"Nothing is proven: a certified classifier needs {min_count} training samples, and there were {len(labels)}."
    ]


def _plan_jobs(context: CalibrationContext) -> dict[str, JobSpec[Any]]:
    """Return the jobs, those with the longest chain of dependents first. None refers to the unpicklable `context`."""
    suite, target, strategy = context.suite, context.target, context.strategy
    attacks = [*suite.evaluated.values(), *filter(None, [suite.evader])]
    needs_surrogate = any(attack.needs_gradients for attack in attacks) and target.model.differentiable() is None
    jobs: dict[str, JobSpec[Any]] = {
        "scorer": JobSpec(strategy.train_scorer, is_pausable=True),
        # This job holds the target's lock, so every other job that uses the target must depend on it.
        "surrogate": JobSpec(lambda rng: target.gradients if needs_surrogate else None, is_pausable=True),
    }
    if suite.hardened and context.config.hardened is None:
        jobs["hardened"] = JobSpec(strategy.train_hardened_model, ["scorer"], is_pausable=True)
    plan = AttackPlan.from_context(context)
    batch_jobs = {
        batch.job_id: JobSpec(partial(_run_attack, plan, batch), ["surrogate"])
        for batch in plan.select_parallel_batches()
    }
    jobs |= batch_jobs
    train_detector = partial(_train_detector, strategy, plan, list(batch_jobs))
    jobs["detector"] = JobSpec(train_detector, ["scorer", "surrogate", *batch_jobs], is_pausable=True)
    if suite.certified and not describe_certified_shortage(context):
        tuning = context.splits.tuning.select_usable()
        train_certified = partial(strategy.train_certified_classifier, tuning, suite.certified_radius)
        jobs["certified"] = JobSpec(train_certified, is_pausable=True)
    return jobs


def _install_surrogate(target: Target, surrogate: Differentiable | None) -> None:
    """`target` lacks a `surrogate` that comes from a checkpoint or from another process."""
    if surrogate is not None:
        target.set_gradient_model(surrogate)


def _run_attack(
    plan: AttackPlan, batch: BatchSpec, surrogate: Differentiable | None, rng: np.random.Generator
) -> AttackResult:
    _install_surrogate(plan.target, surrogate)
    return plan.run_attack(batch)


def _train_detector(
    strategy: TrainingStrategy,
    plan: AttackPlan,
    batch_ids: list[str],
    scorer: EventScorer | None,
    surrogate: Differentiable | None,
    *batch_results_and_rng: Any,
) -> Detector:
    *results, rng = batch_results_and_rng
    _install_surrogate(plan.target, surrogate)
    return strategy.train_detector(scorer, plan.generate_batches(dict(zip(batch_ids, results, strict=True))), rng)
