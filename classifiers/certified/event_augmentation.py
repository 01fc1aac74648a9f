"""Count frames of randomly warped recordings, fast enough to draw new ones for every training step."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs import Events
from spikegate.utils import compile_kernel

# Longer recordings are subsampled, and each remaining event counts for several.
_MAX_WARPED_EVENTS = 20_000


def count_warped_events(
    recordings: Sequence[Events],
    frames: NDArray[np.float32],
    grid: tuple[int, int, int],
    strength: float,
    is_periodic: bool,
    rng: np.random.Generator,
) -> None:
    """Add the events of each of `recordings` to `frames`, after a random affine warp of space and of time.

    Args:
        recordings: `N` recordings.
        frames: `[N, T, polarities, H, W]`. With one polarity, it receives all the events.
        grid: The frame duration and the time resolution in microseconds, and the cell size in pixels.
        strength: Scales the warp. At 1, it shifts by up to 5% of the sensor and rotates by up to 9 degrees.
        is_periodic: Whether to rotate time by a random phase as well.
        rng: The source of the warps.
    """
    count = len(recordings)
    matrices = np.eye(2, 3) + strength * rng.uniform(-1, 1, (count, 2, 3)) * [0.1, 0.1, 0.05]
    matrices[:, :, :2] += strength * rng.uniform(-0.15, 0.15, (count, 1, 1)) * [[0, 1], [-1, 0]]
    if recordings[0].height == 1:
        matrices[:, 1], matrices[:, 0, 1] = 0, 0
    speeds = 1 + strength * rng.uniform(-1, 1, count) * (0.15 if is_periodic else 0.05)
    delays = rng.random(count) if is_periodic else strength * rng.uniform(-0.02, 0.02, count)
    # Each recording reads one table of random offsets from its own position.
    jitter = rng.random(2 * _MAX_WARPED_EVENTS + 2, np.float32)
    positions = rng.integers(_MAX_WARPED_EVENTS, size=(count, 3))
    for recording, counts, *warp in zip(recordings, frames, matrices, speeds, delays, positions, strict=True):
        geometry = recording.width, recording.height, recording.start, *grid
        _count_events(*recording.columns, geometry, counts, *warp, jitter, is_periodic)


@compile_kernel(fastmath=True, error_model="numpy")
def _count_events(
    t: NDArray[np.int64],
    x: NDArray[np.int32],
    y: NDArray[np.int32],
    p: NDArray[np.int8],
    geometry: tuple[int, ...],
    counts: NDArray[np.float32],
    matrix: NDArray[np.float64],
    speed: float,
    delay: float,
    positions: NDArray[np.int64],
    jitter: NDArray[np.float32],
    is_periodic: bool,
) -> None:
    """Each event starts from a random point of its pixel and clock period, so that stretching leaves no gaps."""
    width, height, start, frame_duration, time_resolution, cell_size = geometry
    frame_count, polarity_count, rows, columns = counts.shape
    stride, f32 = 1 + len(t) // _MAX_WARPED_EVENTS, np.float32
    size = (len(t) + stride - 1) // stride
    # Separate float32 loops are vectorized, unlike the strided reads and the counting.
    u, v, times = np.empty(size, f32), np.empty(size, f32), np.empty(size, f32)
    for index in range(size):
        event = np.uint64(index * stride)
        u[index], v[index], times[index] = x[event], y[event], t[event] - start
    x_jitter, y_jitter, t_jitter = jitter[positions[0] :], jitter[positions[1] :], jitter[positions[2] :]
    # These map pixels to cells, and microseconds to frames.
    x_limit, y_limit = width / cell_size, height / cell_size
    xx, xy = f32(matrix[0, 0] * x_limit / width), f32(matrix[0, 1] * x_limit / height)
    yx, yy = f32(matrix[1, 0] * y_limit / width), f32(matrix[1, 1] * y_limit / height)
    x_origin = f32((matrix[0, 2] + (1 - matrix[0, 0] - matrix[0, 1]) / 2) * x_limit)
    y_origin = f32((matrix[1, 2] + (1 - matrix[1, 0] - matrix[1, 1]) / 2) * y_limit)
    rate, t_origin, period = f32(speed / frame_duration), f32(delay * frame_count), f32(frame_count)
    cells = np.empty(size, np.int32)
    for index in range(size):
        old_x, old_y = u[index] + x_jitter[index], v[index] + y_jitter[index]
        new_x, new_y = xx * old_x + xy * old_y + x_origin, yx * old_x + yy * old_y + y_origin
        frame = np.floor(max((times[index] + f32(time_resolution) * t_jitter[index]) * rate + t_origin, f32(0)))
        frame -= f32(is_periodic) * period * np.floor((frame + f32(0.5)) / period)
        is_inside = (frame < period) & (new_x >= 0) & (new_x < f32(x_limit)) & (new_y >= 0) & (new_y < f32(y_limit))
        cell = (np.int32(frame) * polarity_count * rows + np.int32(new_y)) * columns + np.int32(new_x)
        cells[index] = cell if is_inside else -1
    flat_counts = counts.ravel()
    for index in range(size):
        cell = cells[index] + min(p[np.uint64(index * stride)], polarity_count - 1) * rows * columns
        # The upper bound keeps a rounding error of fastmath inside the array.
        if cells[index] >= 0 and cell < len(flat_counts):
            flat_counts[np.uint64(cell)] += f32(stride)
