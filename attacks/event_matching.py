"""Finds the events that two recordings share, in one pass over both."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs import Events
from spikegate.utils import compile_kernel

type _Columns = tuple[NDArray[Any], ...]


def match_events(queries: Events, reference: Events, *, one_to_one: bool = False) -> NDArray[np.bool_]:
    """Return whether `reference` contains each event of `queries`.

    Args:
        queries: The events to look up.
        reference: The events to search.
        one_to_one: Whether an event of `reference` matches at most one of several equal `queries`.
    """
    width, height = max(queries.width, reference.width), max(queries.height, reference.height)
    counts = np.zeros(2 * width * height, np.int32)
    return _match_columns(queries.columns, reference.columns, width, counts, int(one_to_one))


@compile_kernel()
def _match_columns(
    queries: _Columns, reference: _Columns, width: int, counts: NDArray[np.int32], decrement: int
) -> NDArray[np.bool_]:
    """`counts` holds the events of `reference` at the present timestamp, by address."""
    times, reference_times = queries[0], reference[0]
    is_matched, first, end = np.empty(len(times), np.bool_), 0, 0
    for index in range(len(times)):
        if index == 0 or times[index] != times[index - 1]:
            for stale in range(first, end):
                counts[_compute_address(reference, stale, width)] = 0
            while end < len(reference_times) and reference_times[end] < times[index]:
                end += 1
            first = end
            while end < len(reference_times) and reference_times[end] == times[index]:
                counts[_compute_address(reference, end, width)] += 1
                end += 1
        address = _compute_address(queries, index, width)
        is_matched[index] = counts[address] > 0
        counts[address] -= decrement * is_matched[index]
    return is_matched


@compile_kernel(inline="always")
def _compute_address(columns: _Columns, index: int, width: int) -> np.uint64:
    _, x, y, p = columns
    return np.uint64((y[index] * width + x[index]) * 2 + p[index])
