"""Jobs, their dependencies, and the order in which they start."""

import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any, Protocol

import numpy as np

from spikegate.evaluation.execution.config import Stage

type Job[Result] = Callable[[np.random.Generator], Result] | JobSpec[Result]


@dataclass(frozen=True)
class JobSpec[Result]:
    """A job with scheduling settings. A plain function is a job with the defaults.

    Args:
        function: Receives the result of each dependency, and then the job's seeded generator.
        dependencies: The ids of the jobs of the same stage that must finish first.
        is_pausable: Whether the job pauses between training steps for another job's ONNX export, which otherwise
            waits for it to finish. It must then hold no lock that a concurrent job acquires.
    """

    function: Callable[..., Result]
    dependencies: Sequence[str] = ()
    is_pausable: bool = False


def to_job_specs[Result](jobs: Mapping[str, Job[Result]]) -> dict[str, JobSpec[Result]]:
    """Return `jobs` with each plain function wrapped in a `JobSpec`."""
    return {job_id: job if isinstance(job, JobSpec) else JobSpec(job) for job_id, job in jobs.items()}


class JobRunner(Protocol):
    """Runs the jobs of a stage."""

    def run_jobs[Result](self, stage: Stage, jobs: Mapping[str, Job[Result]]) -> dict[str, Result]:
        """See `JobExecutor.run_jobs`."""


class ReadyQueue:
    """A thread-safe queue of the ids of the jobs whose dependencies have finished, in the order of `jobs`."""

    def __init__(self, jobs: Mapping[str, JobSpec[Any]]) -> None:
        self._priorities = {job_id: index for index, job_id in enumerate(jobs)}
        self._sorter = TopologicalSorter({job_id: job.dependencies for job_id, job in jobs.items()})
        self._sorter.prepare()
        self._lock = threading.Lock()
        self._queue: queue.PriorityQueue[tuple[int, str]] = queue.PriorityQueue()
        self.mark_finished()

    def get(self, timeout: float) -> str:
        """Remove and return the first id. Raises `queue.Empty` if no job is ready within `timeout` seconds."""
        return self._queue.get(timeout=timeout)[1]

    def mark_finished(self, *job_ids: str) -> None:
        """Add the jobs that waited only for `job_ids`."""
        with self._lock:
            self._sorter.done(*job_ids)
            for entry in sorted((self._priorities[job_id], job_id) for job_id in self._sorter.get_ready()):
                self._queue.put(entry)
