"""Mutual exclusion between an ONNX export and all other use of torch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ExportLock:
    """An upgradable readers-writer lock: jobs hold it shared, and an export holds it exclusively.

    An export switches torch's kernels for the whole process, which would change another thread's results.
    """

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._reader_ids: set[int] = set()
        self._writer_count = 0

    @contextmanager
    def acquire_shared(self) -> Iterator[None]:
        """Hold the lock together with other readers, once no writer holds or awaits it."""
        with self._condition:
            self._condition.wait_for(lambda: not self._writer_count)
            self._reader_ids.add(threading.get_ident())
        try:
            yield
        finally:
            with self._condition:
                self._reader_ids.discard(threading.get_ident())
                self._condition.notify_all()

    @contextmanager
    def acquire_exclusive(self) -> Iterator[None]:
        """Hold the lock exclusively, once every other reader has released it or is also waiting to upgrade."""
        with self._condition:
            upgraded_ids = self._reader_ids & {threading.get_ident()}
            self._reader_ids -= upgraded_ids
            self._writer_count += 1
            self._condition.notify_all()
            try:
                self._condition.wait_for(lambda: not self._reader_ids)
                yield
            finally:
                self._writer_count -= 1
                self._reader_ids |= upgraded_ids
                self._condition.notify_all()


EXPORT_LOCK = ExportLock()
