import threading
import time

import numpy as np
import pytest
import torch

from spikegate import Gateway
from spikegate.classifiers import FunctionClassifier
from spikegate.evaluation import ExecutionConfig, JobExecutor, JobSpec, Stage
from spikegate.networks import EXPORT_LOCK, TrainingConfig, train_network

STAGE, TIMEOUT_SECONDS = Stage("test", "Testing"), 20


def run_jobs(jobs, workers):
    gateway = Gateway(FunctionClassifier(lambda batch: [0] * len(batch)), "direct")
    return JobExecutor(ExecutionConfig(workers=workers), gateway).run_jobs(STAGE, jobs)


def test_job_receives_results_of_its_dependencies():
    jobs = {"difference": JobSpec(lambda a, b, rng: a - b, ["a", "b"]), "b": lambda rng: 2, "a": lambda rng: 7}
    assert list(run_jobs(jobs, workers=1).items()) == [("difference", 5), ("b", 2), ("a", 7)]


def test_ready_jobs_start_in_listed_order():
    dependencies, started_ids = {"first": [], "second": ["first"], "third": [], "fourth": ["second"]}, []
    jobs = {key: JobSpec(lambda *_, key=key: started_ids.append(key), value) for key, value in dependencies.items()}
    run_jobs(jobs, workers=1)
    assert started_ids == list(dependencies)


def test_job_does_not_wait_for_unrelated_job():
    finished = threading.Event()
    jobs = {
        "unrelated": lambda rng: finished.wait(TIMEOUT_SECONDS),
        "dependency": lambda rng: None,
        "dependent": JobSpec(lambda *_: finished.set(), ["dependency"]),
    }
    assert run_jobs(jobs, workers=2)["unrelated"]


def test_error_cancels_dependent_jobs():
    jobs = {"failing": lambda rng: 1 / 0, "dependent": JobSpec(lambda *_: pytest.fail("it started"), ["failing"])}
    with pytest.raises(ZeroDivisionError):
        run_jobs(jobs, workers=2)


def test_export_runs_between_steps_of_pausable_job():
    started, exported, network = threading.Event(), threading.Event(), torch.nn.Linear(1, 1)

    def compute_loss(indices):
        started.set()
        time.sleep(0 if exported.is_set() else 0.1)
        return network.weight.sum()

    def train_model(rng):
        train_network(network, compute_loss, 1, TrainingConfig(10 * TIMEOUT_SECONDS, 1), np.random.default_rng(0))
        return exported.is_set()

    def export_model(rng):
        started.wait(TIMEOUT_SECONDS)
        with EXPORT_LOCK.acquire_exclusive():
            exported.set()

    assert run_jobs({"training": JobSpec(train_model, is_pausable=True), "export": export_model}, 2)["training"]
