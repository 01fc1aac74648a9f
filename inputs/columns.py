"""Allocation, concatenation, sorting and conversion of the four columns of a recording."""

import functools
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.limits import MAX_EVENTS, MAX_SENSOR_SIDE

# The dtypes of t, x, y and p.
COLUMN_DTYPES: tuple[type[np.signedinteger[Any]], ...] = np.int64, np.int32, np.int32, np.int8
# The byte offset of each column per event in a shared buffer, and then the total.
_COLUMN_OFFSETS = tuple(accumulate((np.dtype(dtype).itemsize for dtype in COLUMN_DTYPES), initial=0))
# Shorter tables are converted by NumPy, so that reading one does not load numba.
MIN_KERNEL_EVENTS = 1_000


def allocate_columns(event_count: int) -> list[NDArray[Any]]:
    """Return uninitialised columns of `COLUMN_DTYPES` in one allocation, which glibc reuses without page faults."""
    buffer = np.empty(event_count * _COLUMN_OFFSETS[-1], np.uint8)
    layout = zip(COLUMN_DTYPES, _COLUMN_OFFSETS, strict=False)
    return [np.ndarray(event_count, dtype, buffer, event_count * offset) for dtype, offset in layout]


def concatenate_columns(parts: Sequence[Sequence[NDArray[Any]]]) -> list[NDArray[Any]]:
    """Return a copy of `parts` as one column for each of t, x, y and p, in `COLUMN_DTYPES`."""
    columns = allocate_columns(sum(len(part[0]) for part in parts))
    for column, *arrays in zip(columns, *parts, strict=True):
        np.concatenate(arrays or [column], out=column, casting="unsafe")
    return columns


@functools.lru_cache(maxsize=64)
def select_fields(dtype: np.dtype[Any], fields: tuple[tuple[str, str], ...]) -> np.dtype[Any]:
    """Return a dtype that views the records of `dtype` with only `fields`, which are pairs of new and old name."""
    layout: Any = dtype.fields
    formats, offsets = ([layout[name][index] for _, name in fields] for index in range(2))
    names = [name for name, _ in fields]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize})


def copy_integer_records(records: NDArray[Any]) -> tuple[list[NDArray[Any]], bool, tuple[int, int]] | None:
    """Convert a long structured array with the integer fields t, x, y and p in one pass.

    Returns:
        The columns, whether they are sorted, and the largest x and y. `None` for any other array, or if a value is
        negative or too large: `validate_columns` then converts it or names the error.
    """
    if (
        records.ndim != 1
        or not MIN_KERNEL_EVENTS <= len(records) <= MAX_EVENTS
        or not _is_integer_record(records.dtype)
    ):
        return None
    from spikegate.inputs.record_kernel import copy_records

    columns = allocate_columns(len(records))
    is_valid, is_sorted, max_x, max_y = copy_records(np.asarray(records), *columns)
    return (columns, is_sorted, (max_x, max_y)) if is_valid and max(max_x, max_y) < MAX_SENSOR_SIDE else None


@functools.lru_cache(maxsize=64)
def _is_integer_record(dtype: np.dtype[Any]) -> bool:
    has_fields = sorted(dtype.fields or ()) == sorted("txyp")
    return has_fields and all(dtype[name].kind in "biu" and dtype[name].isnative for name in "txyp")


def sort_columns(columns: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Return a copy of the columns t, x, y and p, stably sorted by t."""
    order = np.argsort(columns[0], kind="stable")
    return [column.take(order) for column in columns]
