"""The interface for running trials, and its implementation as one job for each chunk of samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from spikegate.evaluation.execution.config import Stage
from spikegate.evaluation.execution.jobs import JobRunner
from spikegate.evaluation.trials import Outcome, Trial


class TrialRunner(Protocol):
    """Schedules trials."""

    def run_trials[Key](self, stage: Stage, trials: Mapping[Key, Trial]) -> dict[Key, Outcome]:
        """Run each trial on its samples.

        Args:
            stage: Supplies the seed prefix, the progress bar's label and the query quota.
            trials: The trials in scheduling order, under any keys.

        Returns:
            The outcomes under the same keys. Under a query budget, trials that share a `SampleSet` object cover the
            same prefix of it, and an expensive trial may be missing.
        """


@dataclass(frozen=True)
class ChunkedTrialRunner:
    """Runs one job for each chunk of each trial."""

    job_runner: JobRunner

    def run_trials[Key](self, stage: Stage, trials: Mapping[Key, Trial]) -> dict[Key, Outcome]:
        """See `TrialRunner.run_trials`."""
        jobs_by_trial = {
            key: {
                f"{trial.trial_id} {index}": partial(trial.function, chunk)
                for index, chunk in enumerate(trial.dataset.split_into_chunks())
            }
            for key, trial in trials.items()
        }
        all_jobs = {job_id: job for jobs in jobs_by_trial.values() for job_id, job in jobs.items()}
        outcomes = self.job_runner.run_jobs(stage, all_jobs)
        return {key: Outcome.concatenate([outcomes[job_id] for job_id in jobs]) for key, jobs in jobs_by_trial.items()}
