"""The compiled conversion of a structured array to columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.utils import compile_kernel

type _Array = NDArray[Any]

# Each block is checked in a vectorised loop while it is still in the first-level cache.
_BLOCK_SIZE = 1024


@compile_kernel()
def copy_records(records: _Array, t: _Array, x: _Array, y: _Array, p: _Array) -> tuple[bool, bool, int, int]:
    """Copy at least one record with the integer fields t, x, y and p to columns.

    Returns:
        Whether `0 <= t < 2**53`, `0 <= x, y < 2**31` and p is 0 or 1, whether t is sorted, and the largest x and y.
    """
    invalid_bits = time_bits = order_bits = np.int64(0)
    max_x = max_y = np.uint32(0)
    for start in range(0, len(records), _BLOCK_SIZE):
        first, end = np.uint64(start), np.uint64(min(start + _BLOCK_SIZE, len(records)))
        for index in range(first, end):
            record = records[index]
            column, row, polarity = np.int64(record.x), np.int64(record.y), np.int64(record.p)
            t[index], x[index], y[index], p[index] = record.t, column, row, polarity
            invalid_bits |= (column | row) >> 31 | polarity >> 1
        for index in range(max(first, np.uint64(1)), end):
            time_bits |= t[index]
            order_bits |= t[index] - t[index - np.uint64(1)]
        for index in range(first, end):
            max_x, max_y = max(max_x, np.uint32(x[index])), max(max_y, np.uint32(y[index]))
    return invalid_bits | (time_bits | t[0]) >> 53 == 0, bool(order_bits >= 0), int(max_x), int(max_y)
