"""Applies a few deletions and insertions to a long recording, without sorting it again."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs import Events
from spikegate.utils import compile_kernel

_NO_INDICES = np.zeros(0, np.int64)


def splice_events(
    recording: Events, columns: tuple[NDArray[Any], ...], deleted: NDArray[np.int64] = _NO_INDICES
) -> Events:
    """Return the result of `Events.select` and `Events.with_added`, in one pass.

    Args:
        recording: The recording to edit.
        columns: `t`, `x`, `y` and `p` of the insertions, in any order. They must lie in the sensor and the window.
        deleted: The strictly increasing indices of the events to delete.
    """
    if not len(columns[0]) and not len(deleted):
        return recording
    if (columns[0][1:] < columns[0][:-1]).any():
        order = np.argsort(columns[0], kind="stable")
        columns = tuple(column[order] for column in columns)
    positions, spliced = _find_positions(recording.t, np.array(columns[0], np.int64)), {}
    for name, column, inserted in zip("txyp", recording.columns, columns, strict=True):
        spliced[name] = np.empty(len(column) - len(deleted) + len(inserted), column.dtype)
        _splice_column(column, deleted, positions, np.require(inserted, column.dtype, ["C", "W"]), spliced[name])
    return recording.replace_columns(**spliced)


@compile_kernel()
def _find_positions(times: NDArray[np.int64], inserted_times: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return `times.searchsorted(inserted_times, side="right")`, for sorted `inserted_times`, in linear time."""
    positions, position = np.empty(len(inserted_times), np.intp), 0
    for index, time in enumerate(inserted_times):
        while position < len(times) and times[np.uint64(position)] <= time:
            position += 1
        positions[index] = position
    return positions


@compile_kernel()
def _splice_column(
    column: NDArray[Any],
    deleted: NDArray[np.int64],
    positions: NDArray[np.intp],
    inserted: NDArray[Any],
    output: NDArray[Any],
) -> None:
    """Copy `column` to `output`, without the sorted indices `deleted`, and with `inserted` before `positions`."""
    source = deletion_count = insertion_count = 0
    while True:
        next_deletion = deleted[deletion_count] if deletion_count < len(deleted) else len(column)
        is_insertion = insertion_count < len(positions) and positions[insertion_count] <= next_deletion
        end, offset = positions[insertion_count] if is_insertion else next_deletion, insertion_count - deletion_count
        for index in range(source, end):
            output[np.uint64(index + offset)] = column[np.uint64(index)]
        if is_insertion:
            source = end
            while insertion_count < len(positions) and positions[np.uint64(insertion_count)] == end:
                output[np.uint64(end + insertion_count - deletion_count)] = inserted[np.uint64(insertion_count)]
                insertion_count += 1
        elif end < len(column):
            source, deletion_count = end + 1, deletion_count + 1
        else:
            return
