"""Time a calibration on N-MNIST on a private Ray instance, and estimate its speed-up on a larger cluster.

python benchmarks/cluster.py [SUITE]

SUITE is a built-in name or a YAML file, by default `quick`. This needs the `ray` and `dev` extras and two idle cores.
"""

import heapq
import queue
import runpy
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

from reference_models import RESULTS_DIRECTORY, load_reference_model, read_nmnist

from spikegate import calibrate
from spikegate.calibration import Suite
from spikegate.evaluation import JobExecutor, JobSpec
from spikegate.evaluation.execution.jobs import ReadyQueue
from spikegate.evaluation.execution.ray_runner import RayJobRunner

ESTIMATED_WORKER_COUNTS = 2, 16, 64
# Both workers import torch and load the compiled kernels before any timing.
WARM_UP_SUITE = "{version: 1, extends: quick, effort: 0.01, samples: {training: 2, tuning: 2, evaluation: 2}}"


@dataclass(frozen=True)
class StageTiming:
    """The `jobs` of a stage that ran on the cluster, and the seconds from each one's submission to its result."""

    description: str
    jobs: dict[str, JobSpec]
    job_seconds: dict[str, float]

    def simulate_schedule(self, worker_count: int) -> float:
        """Return the stage's duration in seconds if `worker_count` workers take jobs in the executor's order."""
        ready_ids, running_jobs, clock = ReadyQueue(self.jobs), [], 0.0
        for _ in self.jobs:
            try:
                while len(running_jobs) < worker_count:
                    job_id = ready_ids.get(timeout=0)
                    heapq.heappush(running_jobs, (clock + self.job_seconds[job_id], job_id))
            except queue.Empty:
                pass
            clock, job_id = heapq.heappop(running_jobs)
            ready_ids.mark_finished(job_id)
        return clock


def time_calibration(suite, worker_count: int, bundle_path: Path) -> tuple[float, list[StageTiming]]:
    """Return the wall time of a calibration on the connected cluster, and the timing of each remote stage."""
    stages: list[StageTiming] = []
    run_remote_jobs, run_local_jobs = RayJobRunner.run_jobs, JobExecutor.run_jobs

    def time_job(job_seconds, job_id, function, *arguments):
        start_time = time.perf_counter()
        result = function(*arguments)
        job_seconds[job_id] = time.perf_counter() - start_time
        return result

    def run_timed_jobs(executor, stage, jobs, thread_count):
        stages.append(StageTiming(stage.description, jobs, job_seconds := {}))
        timed_jobs = {
            job_id: replace(job, function=partial(time_job, job_seconds, job_id, job.function))
            for job_id, job in jobs.items()
        }
        return run_local_jobs(executor, stage, timed_jobs, thread_count)

    def run_remote_stage(*arguments):
        # Stages that run on the driver are not recorded, and so count as serial.
        with mock.patch.object(JobExecutor, "run_jobs", run_timed_jobs):
            return run_remote_jobs(*arguments)

    model, training_set, test_set = load_reference_model(), read_nmnist("train"), read_nmnist("test")
    with mock.patch.object(RayJobRunner, "run_jobs", run_remote_stage):
        start_time = time.perf_counter()
        gateway = calibrate(model, training_set, evaluation=test_set, suite=suite, cluster="auto", workers=worker_count)
        seconds = time.perf_counter() - start_time
    gateway.save(bundle_path)
    return seconds, stages


def print_stages(stages: list[StageTiming]) -> None:
    """Print the total time, the longest job and the longest dependency chain of each stage."""
    print(f"\n{'stage, with 1 worker':26}{'jobs':>5}{'total':>9}{'longest chain':>15}  longest job")
    for stage in stages:
        job_seconds, chain_seconds = stage.job_seconds, stage.simulate_schedule(len(stage.jobs))
        longest_id = max(job_seconds, key=job_seconds.get)
        print(
            f"{stage.description:26}{len(job_seconds):5}{sum(job_seconds.values()):7.1f} s{chain_seconds:13.1f} s"
            f"  {job_seconds[longest_id]:.1f} s, {longest_id.strip()}"
        )
    training_seconds = defaultdict(float)
    for job_id, seconds in stages[0].job_seconds.items():
        training_seconds[job_id.split()[0]] += seconds
    print("training jobs:", ", ".join(f"{name} {seconds:.1f} s" for name, seconds in training_seconds.items()))


def print_estimates(total_seconds: float, stages: list[StageTiming]) -> None:
    """Print the serial share of a one-worker run of `total_seconds`, and the speed-ups that its jobs allow."""
    serial_seconds = total_seconds - sum(sum(stage.job_seconds.values()) for stage in stages)
    serial_share = serial_seconds / total_seconds
    print(f"\nMeasured serial share, outside every task: {serial_share:.1%} ({serial_seconds:.1f} s)")
    print("\nEstimate, not a measurement: the one-worker job times, scheduled with their dependencies.")
    print("It excludes worker start-up, network transfer and contention between workers.")
    print(f"{'workers':>9}{'time':>9}{'speed-up':>10}{'Amdahl bound':>14}")
    for worker_count in (*ESTIMATED_WORKER_COUNTS, float("inf")):
        seconds = serial_seconds + sum(stage.simulate_schedule(worker_count) for stage in stages)
        amdahl_bound = 1 / (serial_share + (1 - serial_share) / worker_count)
        print(f"{worker_count:9}{seconds:7.0f} s{total_seconds / seconds:9.1f}x{amdahl_bound:13.1f}x")


def main(suite: str = "quick") -> None:
    """Print the measured times with one and two workers, and the estimates for more."""
    start_local_ray = runpy.run_path(Path(__file__).parents[1] / "tests/support/local_ray.py")["start_local_ray"]
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    bundle_paths = [RESULTS_DIRECTORY / f"cluster-{worker_count}.spikegate" for worker_count in (1, 2)]
    with start_local_ray("--object-store-memory=1000000000", timeout_seconds=4 * 3600) as address:
        import ray

        with ray.init(address, logging_level="ERROR", log_to_driver=False):
            warm_up_suite = Suite.from_text(WARM_UP_SUITE)
            calibrate(load_reference_model(), read_nmnist("test"), suite=warm_up_suite, cluster="auto", workers=2)
            # Two workers first, so that a remaining first-use cost cannot inflate the speed-up or the job times.
            two_worker_seconds, _ = time_calibration(suite, 2, bundle_paths[1])
            one_worker_seconds, stages = time_calibration(suite, 1, bundle_paths[0])
    print(f"Measured, suite {suite}: {one_worker_seconds:.0f} s with 1 worker, {two_worker_seconds:.0f} s with 2")
    print(f"Measured speed-up: {one_worker_seconds / two_worker_seconds:.2f}x")
    print("Identical bundles:", bundle_paths[0].read_bytes() == bundle_paths[1].read_bytes())
    print_stages(stages)
    print_estimates(one_worker_seconds, stages)


if __name__ == "__main__":
    main(*sys.argv[1:])
