"""The background activity filter (BAF), which removes isolated events."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from spikegate.alleviators.base import validate_recording
from spikegate.alleviators.compaction import gather_events
from spikegate.inputs import Events, InputKind
from spikegate.utils import Duration, ValidatedFields, compile_kernel, to_microseconds

MAX_RADIUS = 32


@dataclass(frozen=True)
class BackgroundActivityFilter(ValidatedFields):
    """Keeps an event if another pixel within `radius` fired earlier in the stream, at most `window` before.

    Polarity is ignored, a removed event still supports later ones, and a pixel that has not fired supports nothing.
    The filter removes scattered noise, but not adjacent hot pixels, which support each other.

    Args:
        radius: In pixels. The neighbourhood is a square of side `2 * radius + 1`.
        window: The maximum age of a supporting event, such as `"5ms"`.
    """

    radius: Annotated[int, Field(ge=1, le=MAX_RADIUS)] = 1
    window: Duration = "5ms"

    accepts: ClassVar[InputKind] = "events"

    def __call__(self, recording: Events) -> Events:
        """Return the supported events of `recording`."""
        recording = validate_recording(recording, self)
        stride, height = recording.width + 2 * self.radius, recording.height + 2 * self.radius
        # A narrow dtype shrinks the map, whose cache misses are most of the cost on a large sensor.
        time_dtype = np.uint16 if recording.duration < 2**16 else np.uint32 if recording.duration < 2**32 else np.uint64
        arguments = recording.t, recording.x, recording.y, recording.start, self._window_us
        if self.radius == 1:
            indices = _find_supported_events_radius_1(*arguments, np.zeros(height * stride, time_dtype), stride)
        else:
            time_map, distances = np.zeros(2 * height * stride, time_dtype), tuple(range(1, self.radius + 1))
            indices = _find_supported_events(*arguments, time_map, 2 * stride, distances)
        return gather_events(recording, indices)

    @cached_property
    def _window_us(self) -> int:
        return to_microseconds(self.window)


# In both kernels `time_map` is a padded map of latest timestamps. Times count from 1, so 0 means never.
# Indices are unsigned, which avoids numba's check for negative indices.


@compile_kernel()
def _find_supported_events_radius_1(
    t: NDArray[np.int64],
    x: NDArray[np.int32],
    y: NDArray[np.int32],
    start: int,
    window: int,
    time_map: NDArray[Any],
    stride: int,
) -> NDArray[np.uint32]:
    """Store in each pixel its neighbours' latest time: eight writes cost less than eight reads and maxima."""
    kept_indices = np.empty(len(t), np.uint32)
    count, one, two = np.uint64(0), np.uint64(1), np.uint64(2)
    for event in range(len(t)):
        above = np.uint64(y[event] * stride + x[event])
        middle = above + np.uint64(stride)
        below = middle + np.uint64(stride)
        now = t[event] - start + 1
        kept_indices[count] = event
        count += np.uint64(np.int64(time_map[middle + one]) >= max(now - window, 1))
        time_map[above] = time_map[above + one] = time_map[above + two] = now
        time_map[middle] = time_map[middle + two] = now
        time_map[below] = time_map[below + one] = time_map[below + two] = now
    return kept_indices[:count]


@compile_kernel()
def _find_supported_events(
    t: NDArray[np.int64],
    x: NDArray[np.int32],
    y: NDArray[np.int32],
    start: int,
    window: int,
    time_map: NDArray[Any],
    stride: int,
    distances: tuple[int, ...],
) -> NDArray[np.uint32]:
    """Write along the event's column and read along its row, so that the cost is linear in the radius.

    The first half of a row of `time_map` has each pixel's own time, and the second half the latest time of its
    neighbours in the column. The radius is the length of `distances`: a constant, so that the loops are unrolled.
    """
    kept_indices = np.empty(len(t), np.uint32)
    count = np.uint64(0)
    radius, column_map = len(distances), time_map[stride // 2 :]
    for event in range(len(t)):
        centre = (y[event] + radius) * stride + x[event] + radius
        now = t[event] - start + 1
        latest = column_map[np.uint64(centre)]
        for distance in range(1, radius + 1):
            left, right = np.uint64(centre - distance), np.uint64(centre + distance)
            latest = max(latest, max(time_map[left], time_map[right], column_map[left], column_map[right]))
        for distance in range(1, radius + 1):
            column_map[np.uint64(centre - distance * stride)] = column_map[np.uint64(centre + distance * stride)] = now
        time_map[np.uint64(centre)] = now
        kept_indices[count] = event
        count += np.uint64(np.int64(latest) >= max(now - window, 1))
    return kept_indices[:count]
