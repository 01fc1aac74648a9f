"""The numba kernel for large tables of integers as text. Its caller uses NumPy for any table that it rejects."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.utils import compile_kernel

type _Array = NDArray[Any]

_NEWLINE, _ZERO = b"\n0"
# More digits could overflow 64 bits.
_MAX_DIGITS = 18


@compile_kernel()
def parse_integers(text: _Array, delimiter: int, columns: _Array) -> bool:
    """Parse the bytes `text` into `[C, N]` `columns`, and return whether it is N lines of C unsigned integers."""
    position, (column_count, row_count) = 0, columns.shape
    for row in range(row_count):
        for column in range(column_count):
            value, start = np.int64(0), position
            while position < len(text) and _ZERO <= text[position] <= _ZERO + 9:
                value = value * 10 + (text[position] - _ZERO)
                position += 1
            terminator = text[position] if position < len(text) else _NEWLINE
            expected_terminator = _NEWLINE if column == column_count - 1 else delimiter
            if not 0 < position - start <= _MAX_DIGITS or terminator != expected_terminator:
                return False
            columns[column, row] = value
            position += 1
    return position >= len(text)
