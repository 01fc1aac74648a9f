import os
import signal
import socket
import sys
import threading
import time
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from spikegate import Gateway, calibrate, evaluate
from spikegate.calibration import Suite
from spikegate.classifiers import FunctionClassifier
from spikegate.evaluation import ExecutionConfig, JobExecutor, Stage, connect_cluster
from spikegate.evaluation.execution.ray_runner import RayJobRunner
from spikegate.networks import TrainingConfig, train_network
from spikegate.policies import FILTERS, Policy
from support import digits
from support.local_ray import find_free_port, start_local_ray

pytestmark = pytest.mark.skipif(find_spec("ray") is None, reason="needs the ray extra")

SUITE = Suite.from_text("""
version: 1
attacks: [frame, sparse_gradient: {steps: 2}]
evader: {gateway_aware: {budget: 0.05, steps: 2, restarts: 1, queries: 0}}
filters: [mf]
hardened: false
effort: 0.01
samples: {training: 3, tuning: 3, evaluation: 3}
""")


@pytest.fixture(scope="module")
def client_port():
    return find_free_port()


@pytest.fixture(scope="module")
def address(client_port):
    with start_local_ray(f"--ray-client-server-port={client_port}") as ray_address:
        yield ray_address


def build_model_with_worker_hook(on_worker):
    """Return a model that calls `on_worker` when it runs in another process."""
    weights, encoding, driver_pid = digits.get_weights(), digits.ENCODING, os.getpid()

    def compute_scores(batch):
        if os.getpid() != driver_pid:
            on_worker()
        return np.stack([weights @ encoding(sample).sum(axis=0).ravel() for sample in batch])

    return FunctionClassifier(compute_scores)


def test_cluster_gives_same_bundle_as_threads_after_worker_crash(address, tmp_path, monkeypatch):
    crash_marker = tmp_path / "lost"

    def kill_worker_once():
        try:
            crash_marker.touch(exist_ok=False)
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

    model = build_model_with_worker_hook(kill_worker_once)
    # A certified classifier needs 60 training samples, and 10 for each class.
    recordings, labels = digits.get_calibration_samples(300)
    indices = np.flatnonzero(labels < 5)
    arguments = model, [recordings[index] for index in indices], labels[indices]
    gateway = calibrate(*arguments, suite=SUITE)
    assert gateway.calibrated.certified
    gateway.save(tmp_path / "threads")
    assert not crash_marker.exists()
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda *_: pytest.fail("a network trained in the driver"))
    calibrate(*arguments, suite=SUITE, cluster=address, workers=1).save(tmp_path / "cluster")
    assert crash_marker.exists()
    assert (tmp_path / "cluster").read_bytes() == (tmp_path / "threads").read_bytes()
    assert not sys.modules["ray"].is_initialized()


@pytest.mark.parametrize("malformed_address", ["local", "", "127.0.0.1:port", 6379])
def test_malformed_address_is_rejected(address, malformed_address):
    with pytest.raises(ValueError, match="HOST:PORT"):
        calibrate(digits.build_black_box(), *digits.get_calibration_samples(), cluster=malformed_address)


def test_unreachable_address_is_rejected(address):
    with socket.socket() as bound_socket, pytest.raises(OSError, match="no Ray cluster responds"):
        bound_socket.bind(("127.0.0.1", 0))
        calibrate(
            digits.build_black_box(),
            *digits.get_calibration_samples(),
            cluster=f"127.0.0.1:{bound_socket.getsockname()[1]}",
        )


def test_existing_client_connection_is_reused(address, client_port):
    import ray

    client_address = f"ray://127.0.0.1:{client_port}"
    with ray.init(client_address):
        with connect_cluster(client_address):
            pass
        assert ray.is_initialized()
        with pytest.raises(ValueError, match=f"already connected to {client_address}"), connect_cluster(address):
            pass


@pytest.fixture(scope="module")
def connected_address(address):
    import ray

    with ray.init(address):
        yield "auto"
        assert ray.is_initialized()


def test_cluster_evaluates_custom_filter_like_threads(connected_address, monkeypatch):
    @dataclass(frozen=True)
    class DropBorder:
        accepts = "events"

        def __call__(self, recording):
            return recording.select((recording.x > 0) & (recording.y > 0))

    monkeypatch.setitem(FILTERS._factories, "drop_border", DropBorder)
    policy = Policy.from_text("version: 1\nroutes: {inner: {filters: [drop_border]}}\nrules: [{route: inner}]")
    arguments = Gateway(digits.build_white_box(), policy), *digits.get_test_samples(30)
    on_cluster, on_threads = (
        evaluate(*arguments, suite=SUITE, cluster=cluster, workers=1) for cluster in (connected_address, None)
    )
    assert on_cluster.model_dump() == on_threads.model_dump()


def test_model_error_on_worker_is_raised_unchanged(connected_address):
    def raise_error():
        raise ValueError("the chip is busy")

    with pytest.raises(ValueError, match=r"^the chip is busy$"):
        evaluate(
            Gateway(build_model_with_worker_hook(raise_error), "direct"),
            *digits.get_test_samples(4),
            suite=SUITE,
            cluster=connected_address,
            workers=1,
        )


def test_interrupt_stops_remote_training_while_connection_stays_open(connected_address, tmp_path, monkeypatch):
    def train_model(rng):
        def compute_loss(indices):
            (tmp_path / "started").touch()
            time.sleep(0.1)
            return network.weight.sum()

        network = torch.nn.Linear(1, 1)
        try:
            train_network(network, compute_loss, 1, TrainingConfig(1200, 1), rng)
        finally:
            (tmp_path / "stopped").touch()

    def interrupt_once_started():
        if (tmp_path / "started").exists():
            raise KeyboardInterrupt

    executor = JobExecutor(ExecutionConfig(cluster=connected_address), Gateway(digits.build_black_box(), "direct"))
    monkeypatch.setattr(executor, "raise_if_cancelled", interrupt_once_started)
    with pytest.raises(KeyboardInterrupt):
        RayJobRunner(executor).run_jobs(Stage("test", "Testing"), {"training": train_model})
    deadline = time.monotonic() + 30
    while not (tmp_path / "stopped").exists():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Unloadable:
    """Can be pickled, but a worker cannot import this module."""


@pytest.mark.parametrize("captured", [threading.Lock(), Unloadable()], ids=["not picklable", "not loadable"])
def test_untransferable_model_is_rejected_before_first_query(connected_address, captured):
    model = FunctionClassifier(lambda batch: pytest.fail(f"queried, with {captured}"))
    with pytest.raises(ValueError, match=r"cannot be copied to a worker \(.+\); .*omit cluster="):
        calibrate(model, *digits.get_calibration_samples(), cluster=connected_address)


def test_cluster_rejects_query_budget_and_second_connection(connected_address):
    with pytest.raises(ValueError, match="query budget"):
        calibrate(
            digits.build_black_box(), *digits.get_calibration_samples(), cluster=connected_address, max_queries=5000
        )
    with socket.socket() as bound_socket, pytest.raises(ValueError, match="already connected"):
        bound_socket.bind(("127.0.0.1", 0))
        calibrate(
            digits.build_black_box(),
            *digits.get_calibration_samples(),
            cluster=f"127.0.0.1:{bound_socket.getsockname()[1]}",
        )
