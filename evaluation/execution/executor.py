"""Runs jobs on local threads. A job's random draws depend only on the seed, the stage id and the job id."""

import copy
import operator
import os
import queue
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from spikegate.classifiers import Classifier, Differentiable, FunctionClassifier
from spikegate.evaluation.execution.checkpoints import Checkpoints
from spikegate.evaluation.execution.config import ExecutionConfig, Stage
from spikegate.evaluation.execution.jobs import Job, JobSpec, ReadyQueue, to_job_specs
from spikegate.evaluation.execution.query_budget import QueryBudget
from spikegate.gateway import Gateway
from spikegate.networks import EXPORT_LOCK, check_before_each_step

# Further threads would mostly wait for the interpreter lock and the model.
_MAX_DEFAULT_WORKERS = 8


class JobExecutor:
    """Runs jobs on threads, so no model needs to be picklable.

    A `FunctionClassifier` is called only on the thread that created the executor, because it may depend on that
    thread's settings and devices.

    Args:
        config: The seed, the number of workers and the query budget.
        gateway: The gateway whose classifiers the jobs will query.

    Attributes:
        gateway: A copy of that gateway for jobs to use. Its classifiers are proxies that respond to cancellation,
            and the model's queries count against `budget`.
    """

    def __init__(self, config: ExecutionConfig, gateway: Gateway) -> None:
        self.config = config
        self.budget = QueryBudget(config.max_queries)
        self.checkpoints = Checkpoints()
        self._main_thread = threading.current_thread()
        self._main_thread_queue: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._cancelled = threading.Event()
        # Jobs queue for a function, so two extra threads ensure that it always has a query pending.
        has_function = any(isinstance(m, FunctionClassifier) for m in (gateway.model, *gateway.classifiers.values()))
        default_workers = min((os.process_cpu_count() or 1) + 2 * has_function, _MAX_DEFAULT_WORKERS)
        self._thread_count = config.workers or default_workers
        proxies = {name: _ModelProxy(model, self, QueryBudget()) for name, model in gateway.classifiers.items()}
        model_proxy = _ModelProxy(gateway.model, self, self.budget)
        self.gateway = gateway.replace(model=model_proxy, classifiers=proxies, shadow=False, keep=None)

    def with_checkpoints(self, checkpoints: Checkpoints) -> Self:
        """Return an executor that stores job results in `checkpoints`, and shares all other state with this one."""
        executor = copy.copy(self)
        executor.checkpoints = checkpoints
        return executor

    def create_rng(self, stream_id: str) -> np.random.Generator:
        """Return a generator that depends only on the seed and `stream_id`. Changing an id changes results."""
        return np.random.default_rng([self.config.seed, zlib.crc32(stream_id.encode())])

    def run_jobs[Result](
        self, stage: Stage, jobs: Mapping[str, Job[Result]], thread_count: int | None = None
    ) -> dict[str, Result]:
        """Run `jobs` concurrently, each after its dependencies. The first error cancels the others and is raised.

        Args:
            stage: Supplies the seed prefix and the progress bar's label.
            jobs: The jobs by id, in order of priority. Each receives its own seeded generator.
            thread_count: Overrides the number of threads.

        Returns:
            The results by job id.
        """
        specs = to_job_specs(jobs)
        ready_ids, results = ReadyQueue(specs), dict[str, Result]()

        def run_next_job() -> None:
            job_id = self._wait_for_item(ready_ids.get)
            inputs = [results[dependency] for dependency in specs[job_id].dependencies]
            results[job_id] = self._run_job(f"{stage.stage_id}: {job_id}", specs[job_id], inputs)
            ready_ids.mark_finished(job_id)

        torch_threads = torch.get_num_threads()
        # One torch thread for each job, so that the order of summation does not depend on the machine.
        pool = ThreadPoolExecutor(thread_count or self._thread_count, initializer=partial(torch.set_num_threads, 1))
        torch.set_num_threads(max(torch_threads // 2, 1))
        try:
            self._wait_for_jobs([pool.submit(run_next_job) for _ in jobs], stage.description)
        except BaseException:
            self._cancelled.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(torch_threads)
        return {job_id: results[job_id] for job_id in jobs}

    def call_on_main_thread[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` on the thread that created the executor, and return its result."""
        if threading.current_thread() is self._main_thread:
            return function()
        reply: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self._main_thread_queue.put(lambda: reply.put(function()))
        return self._wait_for_item(reply.get)

    def raise_if_cancelled(self) -> None:
        """Raise `CancelledError` if another job has failed or the run was interrupted."""
        if self._cancelled.is_set():
            raise CancelledError

    def _run_job[Result](self, job_id: str, job: JobSpec[Result], inputs: Sequence[Any]) -> Result:
        def check_step() -> None:
            if job.is_pausable:
                export_lock.close()
                export_lock.enter_context(EXPORT_LOCK.acquire_shared())
            self.raise_if_cancelled()

        with ExitStack() as export_lock, check_before_each_step(check_step):
            export_lock.enter_context(EXPORT_LOCK.acquire_shared())
            self.raise_if_cancelled()
            return self.checkpoints.get_or_compute(job_id, lambda: job.function(*inputs, self.create_rng(job_id)))

    def _wait_for_item[Item](self, get_item: Callable[..., Item]) -> Item:
        """Call `get_item`, the `get` method of a queue, until it returns an item or the run is cancelled."""
        while True:
            self.raise_if_cancelled()
            try:
                return get_item(timeout=0.1)
            except queue.Empty:
                continue

    def _wait_for_jobs(self, futures: Sequence[Future[Any]], description: str) -> None:
        """Serve the main thread's queue and update the progress bar until every job is done."""
        console = Console(stderr=True)
        visible = console.is_terminal or console.is_jupyter if self.config.progress is None else self.config.progress
        columns = TextColumn("{task.description:<30}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        with Progress(*columns, console=console, disable=not visible, redirect_stdout=False) as progress:
            task = progress.add_task(description, total=len(futures))

            def finish_job(future: Future[Any]) -> None:
                future.result()
                progress.advance(task)

            for future in futures:
                future.add_done_callback(lambda done: self._main_thread_queue.put(partial(finish_job, done)))
            while progress.tasks[task].completed < len(futures):
                self._main_thread_queue.get()()


class _ModelProxy(Classifier):
    def __init__(self, model: Classifier, executor: JobExecutor, budget: QueryBudget) -> None:
        self.encoding = model.encoding
        self._model, self._executor, self._budget = model, executor, budget

    def predict(self, samples: Sequence[Any], key: bytes) -> ArrayLike:
        self._executor.raise_if_cancelled()
        self._budget.record_queries(len(samples))
        predict = partial(self._model.predict, samples, key)
        return self._executor.call_on_main_thread(predict) if isinstance(self._model, FunctionClassifier) else predict()

    def differentiable(self) -> Differentiable | None:
        # Gradients also run the model, so under a query budget they come from a surrogate.
        return self._model.differentiable() if self._budget.max_queries is None else None

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle as the model itself, which a Ray worker calls directly."""
        return operator.getitem, ((self._model,), 0)
