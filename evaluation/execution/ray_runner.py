"""Runs jobs as Ray tasks. Ray does the scheduling and the retries."""

import pickle
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlsplit

import torch

from spikegate.evaluation.execution.config import Stage
from spikegate.evaluation.execution.executor import JobExecutor
from spikegate.evaluation.execution.jobs import Job, to_job_specs
from spikegate.evaluation.execution.ray_cancellation import CancellationToken
from spikegate.evaluation.provenance import get_package_version
from spikegate.networks import check_before_each_step, resolve_device
from spikegate.policies import FILTERS
from spikegate.utils import Keyword, ParameterError, require_extras

# Each local thread only waits for its task.
_MAX_DEFAULT_TASKS = 512


@dataclass(frozen=True)
class RayJobRunner:
    """Runs each job as a task on the connected cluster. Seeds, dependencies and checkpoints stay with `executor`."""

    executor: JobExecutor

    def run_jobs[Result](self, stage: Stage, jobs: Mapping[str, Job[Result]]) -> dict[str, Result]:
        """See `JobExecutor.run_jobs`."""
        specs = to_job_specs(jobs)
        with _upload_functions(self.executor, [job.function for job in specs.values()]) as call_remote:
            remote_jobs = {
                job_id: replace(job, function=partial(call_remote, index))
                for index, (job_id, job) in enumerate(specs.items())
            }
            return self.executor.run_jobs(stage, remote_jobs, self.executor.config.workers or _MAX_DEFAULT_TASKS)


@contextmanager
def connect_cluster(address: str | None) -> Iterator[None]:
    """Stay connected to a Ray cluster during the block. An existing connection is reused and left open.

    Args:
        address: "auto", "HOST:PORT" or "ray://HOST:PORT". `None` connects to nothing.

    Raises:
        ParameterError: If `address` is malformed, or Ray is connected to another cluster.
        OSError: If nothing listens at `address`.
    """
    if address is None:
        yield
        return
    with require_extras("cluster"):
        import ray
    if ray.is_initialized():
        if address not in ("auto", current_address := _get_connected_address()):
            raise ParameterError(
                t"Ray is already connected to {current_address}; pass {Keyword('cluster', 'auto')}, "
                t"or call ray.shutdown() first",
                "cluster",
                address,
            )
        yield
        return
    if address != "auto":
        _check_reachable(address)
    ray.init(address, logging_level="ERROR", log_to_driver=False)
    try:
        yield
    finally:
        # Ray terminates a connected process when its cluster stops.
        ray.shutdown()


def check_cluster(executor: JobExecutor, *objects: object) -> None:
    """Check, before any long stage, that a worker can load `objects`. Without a cluster, do nothing.

    Raises:
        ParameterError: If a worker cannot load them, lacks the device or has another version of spikegate.
    """
    if executor.config.cluster is not None:
        with _upload_functions(executor, [partial(_check_worker, objects)]) as call_remote:
            call_remote(0, get_package_version("spikegate"), executor.config.device)


@contextmanager
def _upload_functions(executor: JobExecutor, functions: Sequence[Callable[..., Any]]) -> Iterator[Callable[..., Any]]:
    """Put `functions` in the object store once, and yield a function that runs one of them, by index, as a task.

    Tasks that are unfinished at the end of the block are cancelled.
    """
    import ray

    try:
        # Plain bytes, because the store's arrays are read-only and a model may write to its buffers.
        payload = ray.cloudpickle.dumps((FILTERS.custom_factories, ray.cloudpickle.dumps(functions)))
    except Exception as error:  # Pickling a user's object may raise anything.
        raise _create_transfer_error(error) from error
    payload_reference = ray.put(payload)
    needs_gpu = (executor.config.device or "").startswith("cuda") and "GPU" in ray.cluster_resources()
    task = ray.remote(num_gpus=int(needs_gpu), max_calls=0)(_run_task)
    token, unfinished_tasks = CancellationToken(), set()

    def call_remote(index: int, *arguments: Any) -> Any:
        unfinished_tasks.add(pending := task.remote(payload_reference, index, pickle.dumps(arguments), token))
        try:
            while not ray.wait([pending], timeout=0.2)[0]:
                executor.raise_if_cancelled()
            unfinished_tasks.remove(pending)
            return pickle.loads(ray.get(pending))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.RayError as error:
            raise OSError(f"a job failed on the cluster after all retries: {_get_first_line(error)}") from error

    try:
        yield call_remote
    finally:
        if unfinished_tasks:
            # An unreachable cluster must not hide the error that ended the block.
            with suppress(ray.exceptions.RayError, ConnectionError):
                token.cancel_tasks(list(unfinished_tasks))


def _get_connected_address() -> str:
    from ray import get_runtime_context
    from ray.util.client import ray as client

    # Under Ray Client, the runtime context has the cluster's internal address. Ray has no accessor for the client's.
    return (
        f"ray://{client.get_context().client_worker._conn_str}"
        if client.is_connected()
        else get_runtime_context().gcs_address
    )


def _check_reachable(address: Any) -> None:
    """Fail at once on an address that Ray would retry for minutes."""
    try:
        url = urlsplit("//" + address.removeprefix("ray://"))
        host, port = url.hostname, url.port
    except AttributeError, ValueError:
        host = port = None
    if not host or not port:
        message = f"cluster must be 'auto', 'HOST:PORT' or 'ray://HOST:PORT'; got {address!r}"
        raise ParameterError(message, "cluster", address)
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise OSError(f"no Ray cluster responds at {address} ({error}); start one with `ray start --head`") from None


def _run_task(payload: bytes, index: int, arguments: bytes, token: CancellationToken) -> bytes:
    # One thread, as in a local job, so that the order of summation is the same.
    torch.set_num_threads(1)
    token.raise_if_cancelled()
    with check_before_each_step(token.raise_if_cancelled):
        return pickle.dumps(_load_functions(payload)[index](*pickle.loads(arguments)))


@lru_cache(maxsize=1)
def _load_functions(payload: bytes) -> Sequence[Callable[..., Any]]:
    """Unpickle a stage's functions, once on each worker, after registering the custom filters that policies name."""
    try:
        filter_factories, functions = pickle.loads(payload)
        for name, factory in filter_factories.items():
            FILTERS.register(name, factory)
        return pickle.loads(functions)
    except Exception as error:
        raise _create_transfer_error(error) from error


def _check_worker(unpickled_objects: object, expected_version: str, device: str | None) -> None:
    resolve_device(device)
    if (version := get_package_version("spikegate")) != expected_version:
        raise ParameterError(
            f"the cluster has spikegate {version}, not {expected_version}; install the same version on every node",
            "cluster",
        )


def _create_transfer_error(error: Exception) -> ParameterError:
    hint = f"install {error.name} on every node, or " if isinstance(error, ModuleNotFoundError) else ""
    return ParameterError(
        t"the model or suite cannot be copied to a worker ({_get_first_line(error)}); "
        t"{hint}omit {Keyword('cluster')} to use local threads, which accept any model",
        "cluster",
    )


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
