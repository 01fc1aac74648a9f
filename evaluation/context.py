"""The objects that every stage of an evaluation or calibration shares."""

from dataclasses import dataclass

from spikegate.attacks import Target
from spikegate.evaluation.data.model_validation import validate_frame_start
from spikegate.evaluation.data.sample_set import SampleSet
from spikegate.evaluation.execution.budgeted_runner import BudgetedTrialRunner
from spikegate.evaluation.execution.executor import JobExecutor
from spikegate.evaluation.execution.jobs import JobRunner
from spikegate.evaluation.execution.ray_runner import RayJobRunner
from spikegate.evaluation.execution.trial_runner import ChunkedTrialRunner, TrialRunner
from spikegate.evaluation.suite import Suite
from spikegate.evaluation.trials import draw_seed

_MAX_VALIDATION_SAMPLES = 500
# The most queries that `Target.model_traits` makes.
_PROBE_QUERY_COUNT = 48


@dataclass(frozen=True)
class EvaluationContext:
    """What to run (`suite`), against what (`target`), and how (`executor`)."""

    suite: Suite
    target: Target
    executor: JobExecutor

    @property
    def job_runner(self) -> JobRunner:
        """Runs jobs on the executor's `cluster`, or else on its threads."""
        return self.executor if self.executor.config.cluster is None else RayJobRunner(self.executor)

    @property
    def trial_runner(self) -> TrialRunner:
        """The runner that the executor's `max_queries` and `cluster` select."""
        if self.executor.config.max_queries is not None:
            return BudgetedTrialRunner(self.executor)
        return ChunkedTrialRunner(self.job_runner)


def create_target(executor: JobExecutor, dataset: SampleSet, suite: Suite) -> Target:
    """Return the attacks' view of the executor's gateway. If it needs a surrogate, it trains one on `dataset`."""
    queries_per_item = 1 if dataset.kind == "events" else 3
    quota = (executor.budget.get_quota("surrogate") - _PROBE_QUERY_COUNT) / queries_per_item
    query_count = int(min(int(4000 * suite.effort) + 200, quota))
    seed, device = draw_seed(executor.create_rng("surrogate")), executor.config.device
    target = Target(executor.gateway, dataset.samples, seed=seed, surrogate_queries=query_count, device=device)
    target.get_traits(target.model)  # Cached here, so that no job's quota and no Ray worker repeats the probe.
    return target


def validate_frame_alignment(executor: JobExecutor, dataset: SampleSet) -> None:
    """Raise `ModelError` if the labels of `dataset` show that the model's frames should start at the first event."""
    if dataset.has_true_labels:
        subset = dataset[: executor.budget.clamp_to_quota("validation", _MAX_VALIDATION_SAMPLES)]
        validate_frame_start(executor.gateway.model, subset.samples, subset.labels, subset.correct_mask)
