"""The samples that the HTML report displays and times."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikegate.attacks import Attack, Target
from spikegate.evaluation.data.sample_set import SampleSet
from spikegate.evaluation.data.sampling import align_classes, select_samples
from spikegate.evaluation.execution.config import ExecutionConfig, Stage
from spikegate.evaluation.execution.executor import JobExecutor
from spikegate.evaluation.suite import Suite
from spikegate.evaluation.trials import Outcome, draw_seed
from spikegate.gateway import BARE, GATEWAY, AttackExample, Gateway, Report, ReportSamples
from spikegate.utils import Document

EXAMPLES_STAGE = Stage(stage_id="Making examples", description="Generating examples")
_CLEAN_SAMPLE_COUNT, _MAX_EXAMPLES = 16, 12
# An attack with at least this success rate against the gateway is illustrated by a success.
_HIGH_SUCCESS_RATE = 0.2


def select_examples(
    target: Target,
    dataset: SampleSet,
    attacks: Mapping[str, Attack],
    executor: JobExecutor,
    outcomes: Mapping[str, Outcome],
) -> ReportSamples:
    """Return some clean samples, and one example of each attack class at the last settings listed for it.

    Args:
        target: What the attacks run against.
        dataset: Clean samples.
        attacks: The attacks by title.
        executor: Runs the attacks.
        outcomes: By title, any outcomes on the first usable samples of `dataset`. They guide the choice of samples.
    """
    usable = dataset.select_usable()
    titles = list({type(attack): title for title, attack in attacks.items()}.values())[-_MAX_EXAMPLES:]
    selected, use_counts = {}, np.zeros(len(usable))
    for title in titles:
        scores = _score_candidates(usable, outcomes.get(title), executor.create_rng(title))
        # Penalize reuse, so that one hard sample does not fill the page.
        index = int(np.argmax(scores - 3 * use_counts[: len(scores)]))
        selected[title] = usable[index : index + 1]
        use_counts[index] += 1
    jobs = {title: partial(_attack_sample, attacks[title], target, selected[title]) for title in titles}
    examples = [
        AttackExample(title, int(selected[title].labels[0]), selected[title].samples[0], attacked)
        for title, attacked in executor.run_jobs(EXAMPLES_STAGE, jobs).items()
    ]
    return ReportSamples(usable.samples[:_CLEAN_SAMPLE_COUNT], examples)


def build_report_samples(
    gateway: Gateway, report: Report, samples: Any, labels: ArrayLike | None, *, with_examples: bool
) -> ReportSamples:
    """Return samples for a report that retains none, such as one from a bundle.

    Args:
        gateway: The evaluated gateway. It classifies one sample, which updates its counters.
        report: Supplies the seed and the suite.
        samples: Clean recordings or images.
        labels: Their class indices, or `None`.
        with_examples: Whether to run the suite's attacks, except those that need a surrogate or a file.
    """
    executor = JobExecutor(ExecutionConfig(report.provenance.seed or 0), gateway)
    samples, labels = align_classes(samples, labels, gateway.profile.class_names if gateway.profile else None)
    samples, labels, *_ = select_samples(samples, labels, _CLEAN_SAMPLE_COUNT, executor.create_rng("exhibits"))
    gateway.classify(samples[:1])  # Fails early if the samples do not match the calibration.
    document = Document.parse(report.provenance.suite or "{}", "the report's suite")
    # A stored suite is already merged. A bundle must not choose files to read, so `extends` is never followed.
    if not with_examples or report.provenance.suite is None or "extends" in document.data:
        return ReportSamples(samples)
    has_gradients = gateway.model.differentiable() is not None
    # A bundle does not contain the files of recorded attacks either.
    attacks = {
        title: attack
        for title, attack in Suite(document).attacks.items()
        if attack.data_path is None
        and attack.supports_sample(samples[0])
        and (has_gradients or not attack.needs_gradients)
    }
    model = executor.gateway.model
    return select_examples(Target(model, samples), SampleSet.from_model(model, samples, labels), attacks, executor, {})


def _score_candidates(dataset: SampleSet, outcome: Outcome | None, rng: np.random.Generator) -> NDArray[Any]:
    """Return a score that is highest for samples that the model classifies correctly until they are attacked."""
    scores = 8 * dataset.correct_mask + rng.random(len(dataset))
    if outcome is None:
        return scores
    failed = ~outcome.correct[GATEWAY]
    return scores[: len(failed)] + ~outcome.correct[BARE] + 2 * (failed if failed.mean() >= _HIGH_SUCCESS_RATE else 0)


def _attack_sample(attack: Attack, target: Target, dataset: SampleSet, rng: np.random.Generator) -> Any:
    return attack(target, dataset.samples, dataset.labels, seed=draw_seed(rng)).samples[0]
