"""Samples windows from footage (long, unlabelled recordings) in bounded memory."""

import copy
import heapq
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.evaluation.data.sample_set import MIN_SAMPLES
from spikegate.evaluation.data.sampling import MAX_LOADED_VALUES, create_duplicate_filter
from spikegate.inputs import Events, generate_complete_windows, read_packets
from spikegate.utils import Keyword, ParameterError, format_duration, to_microseconds

# Long blocks keep one activity in one split. This many blocks still give the splits similar distributions.
_BLOCK_COUNT, _MIN_BLOCK_LENGTH = 50, 8


@dataclass(frozen=True)
class SampledWindows:
    """Windows in random order.

    Args:
        windows: The windows.
        block_indices: The time block of each window.
        block_length: The windows in a block. The last one is never used, so that no two blocks are adjacent.
    """

    windows: list[Events]
    block_indices: NDArray[np.int64]
    block_length: int


class WindowSource:
    """Footage as an iterable of its complete windows, in order.

    Args:
        recordings: One recording or a list. Each is `Events`, a path, packets, or a function that returns packets.
        window: The window length, such as "300ms".

    Raises:
        ParameterError: If `window` is not a duration, or a recording has another type.
    """

    def __init__(self, recordings: Any, window: str) -> None:
        self.duration = to_microseconds(window, "window")
        recordings = _group_packets(recordings, self.duration) if isinstance(recordings, list | tuple) else [recordings]
        self.is_repeatable = not any(isinstance(recording, Iterator) for recording in recordings)
        self._readers = list(map(_create_reader, recordings))

    def __iter__(self) -> Iterator[Events]:
        return chain.from_iterable(generate_complete_windows(read(), self.duration) for read in self._readers)

    def sample_windows(
        self, max_count: int, rng: np.random.Generator, excluded: Iterable[Events] = ()
    ) -> SampledWindows:
        """Return a uniform sample of at most `max_count` distinct windows, none in `excluded`, from one pass.

        Raises:
            ParameterError: If the footage is shorter than one window.
        """
        # Reservoir sampling: each window gets a uniform random key, and the smallest keys that fit are retained.
        # `key_threshold` is the smallest evicted key.
        reservoir: list[tuple[float, int, Events]] = []
        event_count, key_threshold, window_count = 0, 1.0, 0
        for window_count, window in enumerate(self, 1):
            if (key := rng.random()) < key_threshold:
                # Copy the window, which is a view of a much larger buffer.
                heapq.heappush_max(reservoir, (key, window_count - 1, copy.deepcopy(window)))
                event_count += len(window)
            while len(reservoir) > max_count or (event_count > MAX_LOADED_VALUES and len(reservoir) > 2 * MIN_SAMPLES):
                key_threshold, _, evicted = heapq.heappop_max(reservoir)
                event_count -= len(evicted)
        if not window_count:
            raise ParameterError(
                f"the footage is shorter than one window of {format_duration(self.duration)}", "window"
            )
        block_length, is_new = max(window_count // _BLOCK_COUNT, _MIN_BLOCK_LENGTH), create_duplicate_filter(excluded)
        selected = {
            index: window
            for _, index, window in sorted(reservoir)
            if not _is_block_separator(index, block_length) and is_new(window)
        }
        return SampledWindows(list(selected.values()), np.array(list(selected), np.int64) // block_length, block_length)

    def read_other_blocks(self, excluded_blocks: Collection[int], block_length: int) -> Iterator[Events]:
        """Yield, in order, the windows of every block whose index is not in `excluded_blocks`."""
        for index, window in enumerate(self):
            if index // block_length not in excluded_blocks and not _is_block_separator(index, block_length):
                yield window


def reject_footage_labels(*labels: object) -> None:
    """Raise `ParameterError` unless every one of `labels` is `None`."""
    if any(value is not None for value in labels):
        raise ParameterError(
            t"footage takes no labels, since predictions replace them; omit the labels or {Keyword('window')}",
            "labels",
        )


def _is_block_separator(index: int, block_length: int) -> bool:
    return index % block_length == block_length - 1


def _group_packets(items: Iterable[Any], window_duration: int) -> list[Any]:
    """Return the recordings in `items`. `Events` that start where the previous ones end are packets of one."""
    recordings: list[Any] = []
    end_time = None
    for item in items:
        if not isinstance(item, Events):
            recordings.append(item)
            end_time = None
            continue
        # A packet shorter than a window is never a separate recording, however long the gap before it.
        max_gap = window_duration if item.duration >= window_duration else np.inf
        if end_time is not None and -min(window_duration, item.duration) / 2 <= item.start - end_time <= max_gap:
            recordings[-1].append(item)
        elif item.duration:
            recordings.append([item])
        else:
            continue
        end_time = item.start + item.duration
    return recordings


def _create_reader(recording: Any) -> Callable[[], Iterable[Any]]:
    if isinstance(recording, str | os.PathLike):
        return partial(read_packets, recording)
    if isinstance(recording, Events | np.ndarray):
        return lambda: [recording]
    if isinstance(recording, Iterable):
        return lambda: recording
    if callable(recording):
        return recording
    message = f"footage must be Events, a path, packets, or a list of these; got {type(recording).__name__}"
    raise ParameterError(message, "samples", recording)
