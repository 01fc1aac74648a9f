"""An ordered parallel `map` for iterables that may block, such as the windows of a live camera."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Queue, ShutDown
from threading import Thread
from typing import Annotated

from pydantic import Field

from spikegate.utils import validate_value

type _WorkerCount = Annotated[int, Field(ge=1, le=256)]


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Return an iterator of `function(item)` for each of `items`, in order.

    An exception of `function` or `items` is raised after the results that precede it.

    Args:
        function: Must be thread-safe if `workers` is above 1.
        items: With more than one worker, a further thread reads them, at most `workers + 1` ahead of the caller.
        workers: The number of threads that call `function`. With 1, everything runs on the caller's thread.

    Raises:
        ParameterError: If `workers` is not an integer from 1 to 256.
    """
    if workers == 1:
        # With `map`, a `StopIteration` from `function` would silently end the results.
        return (function(item) for item in items)
    return _generate_results(function, items, validate_value("workers", workers, _WorkerCount))


def _generate_results[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result]:
    """`Executor.map` reads `items` on the caller's thread, so a finished result would wait for the next item."""
    futures: Queue[Future[Result]] = Queue(workers)
    executor = ThreadPoolExecutor(workers, "spikegate-worker")

    def submit_items() -> None:
        with suppress(ShutDown):
            try:
                for item in items:
                    futures.put(executor.submit(function, item))
            except BaseException as error:
                failure: Future[Result] = Future()
                failure.set_exception(error)
                futures.put(failure)
        futures.shutdown()

    # A daemon, because `items` may block indefinitely after the caller has stopped.
    Thread(target=submit_items, name="spikegate-reader", daemon=True).start()
    try:
        while True:
            try:
                future = futures.get()
            except ShutDown:
                return
            yield future.result()
    finally:
        futures.shutdown(immediate=True)
        executor.shutdown(wait=False, cancel_futures=True)
