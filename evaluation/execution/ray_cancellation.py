"""Cooperative cancellation of Ray tasks, because `ray.cancel` aborts the caller if the task finishes at that moment."""

import time
import uuid
from concurrent.futures import CancelledError
from typing import Any

_POLL_INTERVAL_SECONDS = 1.0


class CancellationToken:
    """A flag that tasks poll. It is set while an actor with its name exists, so an unset flag costs no process."""

    def __init__(self) -> None:
        self._actor_name = f"spikegate-cancelled-{uuid.uuid4()}"
        self._next_poll_time = -float("inf")

    def cancel_tasks(self, tasks: list[Any]) -> None:
        """Set the flag until `tasks`, a list of object references, have finished. This call does not block."""
        import ray

        # An actor outlives its handle until its pending calls return.
        ray.remote(_Marker).options(name=self._actor_name, num_cpus=0).remote().wait_for_tasks.remote(tasks)

    def raise_if_cancelled(self) -> None:
        """Raise `CancelledError` if the flag is set. The cluster is polled at most once a second."""
        import ray

        if time.monotonic() < self._next_poll_time:
            return
        self._next_poll_time = time.monotonic() + _POLL_INTERVAL_SECONDS
        try:
            ray.get_actor(self._actor_name)
        except ValueError:
            return
        raise CancelledError


class _Marker:
    def wait_for_tasks(self, tasks: list[Any]) -> None:
        import ray

        ray.wait(tasks, num_returns=len(tasks), fetch_local=False)
