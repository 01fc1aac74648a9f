"""The objects that the stages of a calibration share."""

from dataclasses import dataclass

from spikegate.calibration.config import CalibrationConfig
from spikegate.calibration.splits import DataSplits
from spikegate.calibration.training.base import TrainingStrategy
from spikegate.calibration.training.events import EventTrainingStrategy
from spikegate.calibration.training.images import ImageTrainingStrategy
from spikegate.classifiers import HardeningConfig, is_mirror_invariant
from spikegate.evaluation import Checkpoints, EvaluationContext, JobExecutor, Suite, create_target, get_package_version
from spikegate.gateway import InputProfile
from spikegate.networks import resolve_device


@dataclass(frozen=True)
class CalibrationContext(EvaluationContext):
    """An `EvaluationContext` with the settings, the data and the training strategy of a calibration."""

    config: CalibrationConfig
    splits: DataSplits
    profile: InputProfile
    strategy: TrainingStrategy


def create_context(
    config: CalibrationConfig, suite: Suite, splits: DataSplits, profile: InputProfile, executor: JobExecutor
) -> CalibrationContext:
    """Return the context, with an executor that resumes from `config.checkpoints`."""
    executor = executor.with_checkpoints(
        Checkpoints(config.checkpoints, _compute_checkpoint_key(config, suite, splits, profile, executor))
    )
    model, training = executor.gateway.model, splits.training
    # A task has a GPU only if `device` requests one, whatever this machine has.
    device = executor.config.device or (None if executor.config.cluster is None else "cpu")
    hardening = HardeningConfig(profile.class_count, suite.effort, resolve_device(device))
    strategy: TrainingStrategy
    if training.kind == "events":
        strategy = EventTrainingStrategy(training, hardening, model.encoding)
    else:
        images = training.select_usable().samples[: executor.budget.clamp_to_quota("mirror", 300, 2)]
        mirror = (suite.hardened or suite.certified) and is_mirror_invariant(model, images)
        strategy = ImageTrainingStrategy(training, hardening, model, mirror)
    return CalibrationContext(
        suite, create_target(executor, training, suite), executor, config, splits, profile, strategy
    )


def _compute_checkpoint_key(
    config: CalibrationConfig, suite: Suite, splits: DataSplits, profile: InputProfile, executor: JobExecutor
) -> bytes:
    """Return a digest of everything that a job's result depends on. Classifiers are identified by their predictions."""
    execution, hardened = executor.config, config.hardened
    settings = (
        (execution.seed, execution.max_queries, execution.device, resolve_device(execution.device)),
        (config.false_alarm_rate, config.latency_budget, suite.text, profile, get_package_version("spikegate")),
    )
    predictions = [splits.all_samples.predictions, *([hardened(splits.tuning.samples[:20])] if hardened else [])]
    components = [
        repr(settings).encode(),
        *(batch.to_scores(profile.class_count).tobytes() for batch in predictions),
        splits.evaluation.compute_digest(),
        suite.compute_data_digest(splits.tuning.samples[0]),
    ]
    return splits.all_samples.compute_digest(b"".join(components))
