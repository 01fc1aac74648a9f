"""The numba kernel that decodes Event Stream's variable-length records."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.utils import compile_kernel

type _Array = NDArray[Any]


@compile_kernel()
def decode_records(
    data: _Array, is_atis: bool, time: int, t: _Array, x: _Array, y: _Array, p: _Array
) -> tuple[int, int, int]:
    """Decode the complete records in the bytes `data`, starting at the timestamp `time`.

    Returns:
        The number of events in `t`, `x`, `y` and `p`, the number of bytes consumed, and the last timestamp.
    """
    flag_bits, count, position = 1 + is_atis, 0, 0
    # The largest time delta marks a record of one byte, whose flag bits count the overflows.
    max_delta = 0xFF >> flag_bits
    while position < len(data):
        delta, flags = int(data[position]) >> flag_bits, int(data[position]) & ((1 << flag_bits) - 1)
        if delta == max_delta:
            time += flags * max_delta
            position += 1
            continue
        if position + 5 > len(data):
            break
        time += delta
        if not (is_atis and flags & 1):
            t[count], p[count] = time, flags >> (flag_bits - 1)
            x[count] = data[position + 1] | np.int64(data[position + 2]) << 8
            y[count] = data[position + 3] | np.int64(data[position + 4]) << 8
            count += 1
        position += 5
    return count, position, time
