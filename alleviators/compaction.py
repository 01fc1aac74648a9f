"""The last step of an event filter: copying the remaining events."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs import Events
from spikegate.utils import compile_kernel


def gather_events(recording: Events, indices: NDArray[np.uint32]) -> Events:
    """Return the events at the ascending `indices`, in the same time window."""
    if len(indices) == len(recording):
        return recording
    t, x, y, p = _gather_columns(recording.t, recording.x, recording.y, recording.p, indices)
    return recording.replace_columns(t=t, x=x, y=y, p=p)


@compile_kernel()
def _gather_columns(
    t: NDArray[np.int64],
    x: NDArray[np.int32],
    y: NDArray[np.int32],
    p: NDArray[np.int8],
    indices: NDArray[np.uint32],
) -> tuple[NDArray[Any], ...]:
    count = len(indices)
    # glibc reuses one large block in the next call. It would release four smaller ones, which causes page faults.
    block = np.empty(17 * count, np.int8)
    output_t, output_p = block[: 8 * count].view(np.int64), block[16 * count :]
    output_x, output_y = (
        block[8 * count : 12 * count].view(np.int32),
        block[12 * count : 16 * count].view(np.int32),
    )
    for position in range(count):
        event = indices[position]
        output_t[position], output_x[position], output_y[position], output_p[position] = (
            t[event],
            x[event],
            y[event],
            p[event],
        )
    return output_t, output_x, output_y, output_p
