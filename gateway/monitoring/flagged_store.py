"""A size-limited directory of flagged inputs, for later analysis."""

import json
import logging
import os
import re
import threading
from collections import deque
from pathlib import Path

import numpy as np

from spikegate.gateway.verdict import Verdict
from spikegate.inputs import Events, Sample, write_events
from spikegate.utils import PositiveInteger, divide_rounding_up, validate_arguments

_FILE_NAME_PATTERN = re.compile(r"flagged-(\d{9})\.(npz|npy|json)")
# A file occupies a whole number of disk blocks.
_BLOCK_BYTES = 4096

_logger = logging.getLogger("spikegate")


class FlaggedStore:
    """Stores the most recent flagged inputs, unfiltered, and deletes the oldest when it is full.

    A recording is saved as `flagged-NUMBER.npz`, for `read_events`, and an image as `flagged-NUMBER.npy`. Its verdict
    is `flagged-NUMBER.json`. No other file is ever deleted. Only their owner can read the files.

    Args:
        folder: The directory, which is created if necessary. Each process needs its own.
        max_bytes: The maximum disk usage.

    Attributes:
        directory: The absolute path of `folder`.
        skipped: The number of inputs that exceeded `max_bytes` or could not be written.

    Raises:
        ParameterError: If `max_bytes` is not a positive integer.
    """

    @validate_arguments
    def __init__(self, folder: str | os.PathLike[str], max_bytes: PositiveInteger = 100_000_000) -> None:
        self.directory = Path(folder).absolute()
        self.max_bytes = max_bytes
        self.skipped = 0
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        matches = (_FILE_NAME_PATTERN.fullmatch(path.name) for path in self.directory.iterdir())
        entry_ids = sorted({int(match[1]) for match in matches if match})
        self._entries = deque((entry_id, self._measure_entry(entry_id)) for entry_id in entry_ids)
        self._total_bytes = sum(size for _, size in self._entries)
        self._last_entry_id = max(entry_ids, default=0)
        self._lock = threading.Lock()

    def add_sample(self, sample: Sample, verdict: Verdict) -> None:
        """Write `sample` and `verdict`. An `OSError` only increments `skipped`, and the first is logged."""
        with self._lock:
            self._last_entry_id += 1
            try:
                self._write_entry(self._last_entry_id, sample, verdict)
            except FileExistsError:
                self._count_skipped_entry("another process writes to this directory; give each its own")
            except OSError as error:
                self._skip_entry(self._last_entry_id, str(error))

    def _write_entry(self, entry_id: int, sample: Sample, verdict: Verdict) -> None:
        recording_path, image_path, verdict_path = self._get_paths(entry_id)
        # The writers keep the mode of an existing file.
        for path in (recording_path if isinstance(sample, Events) else image_path, verdict_path):
            path.touch(0o600, exist_ok=False)
        if isinstance(sample, Events):
            write_events(sample, recording_path)
        else:
            np.save(image_path, sample)
        verdict_path.write_text(json.dumps(verdict.as_dict()))
        size = self._measure_entry(entry_id)
        if size > self.max_bytes:
            self._skip_entry(entry_id, f"it needs {size:,} bytes, and max_bytes is {self.max_bytes:,}")
            return
        self._entries.append((entry_id, size))
        self._total_bytes += size
        while self._total_bytes > self.max_bytes:
            oldest_id, size = self._entries.popleft()
            self._total_bytes -= size
            self._delete_entry(oldest_id)

    def _skip_entry(self, entry_id: int, reason: str) -> None:
        self._delete_entry(entry_id)
        self._count_skipped_entry(reason)

    def _count_skipped_entry(self, reason: str) -> None:
        if not self.skipped:
            _logger.warning("a flagged input was not stored in %s: %s", self.directory, reason)
        self.skipped += 1

    def _get_paths(self, entry_id: int) -> list[Path]:
        return [self.directory / f"flagged-{entry_id:09}.{suffix}" for suffix in ("npz", "npy", "json")]

    def _measure_entry(self, entry_id: int) -> int:
        sizes = (path.stat().st_size for path in self._get_paths(entry_id) if path.exists())
        return sum(divide_rounding_up(size, _BLOCK_BYTES) for size in sizes) * _BLOCK_BYTES

    def _delete_entry(self, entry_id: int) -> None:
        for path in self._get_paths(entry_id):
            if path.exists():
                path.unlink()
