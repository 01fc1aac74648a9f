"""The arguments that `evaluate` and `audit` share, and the steps that both take with them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from numpy.typing import ArrayLike
from pydantic import Field

from spikegate.evaluation.attacked_samples import prepare_output_directory
from spikegate.evaluation.context import EvaluationContext, create_target, validate_frame_alignment
from spikegate.evaluation.data.sample_set import SampleSet
from spikegate.evaluation.data.sampling import Selection, align_classes, select_samples, to_sequence
from spikegate.evaluation.data.window_sampling import WindowSource, reject_footage_labels
from spikegate.evaluation.execution.config import ExecutionConfig, Stage
from spikegate.evaluation.execution.executor import JobExecutor
from spikegate.evaluation.execution.ray_runner import check_cluster, connect_cluster
from spikegate.evaluation.suite import Suite, SuiteLike, load_suite_for_footage, load_suite_for_samples
from spikegate.gateway import Gateway, Report
from spikegate.inputs import Dataset
from spikegate.utils import Keyword, ParameterError, validate_value

SURROGATE_STAGE = Stage(stage_id="Studying the model", description="Training surrogate")
MAX_SEEDS = 100


@dataclass(frozen=True)
class EvaluationData:
    """The user's samples, before any is selected.

    Args:
        samples: An indexable sequence, whose classes are the calibration's.
        labels: Labels that override those of `samples`.
        groups: The same for groups.
        suite: The suite for these samples.
        is_footage: Whether the samples are windows of footage.
    """

    samples: Any
    labels: ArrayLike | None
    groups: ArrayLike | None
    suite: Suite
    is_footage: bool

    @property
    def is_training_split(self) -> bool:
        """Whether the samples are the training split of a dataset."""
        return isinstance(self.samples, Dataset) and self.samples.split == "train"

    def select_samples(self, executor: JobExecutor) -> Selection:
        """Load the samples for the executor's seed."""
        rng = executor.create_rng("evaluation samples")
        return select_samples(self.samples, self.labels, self.suite.samples.most, rng, groups=self.groups)

    def create_context(self, selection: Selection, executor: JobExecutor) -> tuple[SampleSet, EvaluationContext]:
        """Query the executor's model for `selection`, and check its predictions.

        Raises:
            ModelError: If they contradict the labels.
        """
        model = executor.gateway.model
        dataset = SampleSet.from_model(model, selection.samples, selection.labels, self.is_footage, selection.groups)
        validate_frame_alignment(executor, dataset)
        return dataset, EvaluationContext(self.suite, create_target(executor, dataset, self.suite), executor)


@dataclass(frozen=True)
class EvaluationRequest:
    """The arguments of `evaluate` of the same names, as the user passed them."""

    samples: Any
    labels: ArrayLike | None
    groups: ArrayLike | None
    window: str | None
    suite: SuiteLike
    seeds: int
    save_attacked: str | os.PathLike[str] | None
    execution: ExecutionConfig

    def run_seeds(self, gateway: Gateway, run: Callable[[EvaluationData, JobExecutor, Path | None], Report]) -> Report:
        """Call `run` for each seed, and return the first report with the others as its `repeats`.

        Args:
            gateway: The gateway of each executor.
            run: Receives the data, an executor with the seed, and the directory for the attacked samples.
        """
        seed_count = validate_value("seeds", self.seeds, Annotated[int, Field(ge=1, le=MAX_SEEDS)])
        seeds = range(self.execution.seed, self.execution.seed + seed_count)
        executors = [JobExecutor(replace(self.execution, seed=seed), gateway) for seed in seeds]
        directory = None if self.save_attacked is None else prepare_output_directory(self.save_attacked)
        with connect_cluster(self.execution.cluster):
            data = self._load_data(gateway, executors[0])
            check_cluster(executors[0], gateway, data.suite)
            first, *repeats = (
                run(data, executor, directory / f"seed-{seed}" if directory and seed_count > 1 else directory)
                for seed, executor in zip(seeds, executors, strict=True)
            )
        return first.model_copy(update={"repeats": [report.model_copy(update={"fitted_on": ""}) for report in repeats]})

    def _load_data(self, gateway: Gateway, executor: JobExecutor) -> EvaluationData:
        if self.window is None:
            class_names = gateway.profile.class_names if gateway.profile else None
            samples, labels = align_classes(self.samples, self.labels, class_names)
            return EvaluationData(samples, labels, self.groups, load_suite_for_samples(self.suite, samples), False)
        reject_footage_labels(self.labels)
        if self.groups is not None:
            raise ParameterError(t"footage has no groups; omit {Keyword('groups')} or {Keyword('window')}", "groups")
        # Footage may be readable only once, so all seeds share these windows.
        suite, source = load_suite_for_footage(self.suite), WindowSource(self.samples, self.window)
        windows = to_sequence(source.sample_windows(suite.samples.most, executor.create_rng("windows")).windows)
        return EvaluationData(windows, None, None, load_suite_for_samples(suite, windows), True)


def train_surrogate(context: EvaluationContext) -> int:
    """Train the target's surrogate now, if the model has no gradients, and return the number of queries used."""

    def count_queries(_: object) -> int:
        initial_count = context.executor.budget.query_count
        context.target.get_gradient_model(context.target.model)
        return context.executor.budget.query_count - initial_count

    return context.executor.run_jobs(SURROGATE_STAGE, {"surrogate": count_queries})["surrogate"]
