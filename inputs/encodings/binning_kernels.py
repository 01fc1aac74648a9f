"""The compiled loops of `Binning`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.utils import compile_kernel

# `[3, 5]`: a row for each of x, y and p, with the columns below. A value v has the position
# `origin + direction * v`, which is inside the frame if it is from 0 to `length - 1`. It then adds
# `position // block * stride` to the event's offset in the flattened frame.
type AxisMaps = NDArray[np.int32]
_ORIGIN, _DIRECTION, _LENGTH, _BLOCK, _STRIDE = range(5)

# Offsets are computed for this many events at a time, in a vectorised loop whose output stays in the cache.
_CHUNK_SIZE = 1024


def create_axis_map(start: int, length: int, flip: bool, block: int, stride: int) -> tuple[int, ...]:
    """Return the row of `AxisMaps` that bins `length` values from `start` in cells of `block` values."""
    origin, direction = (start + length - 1, -1) if flip else (-start, 1)
    return origin, direction, length, min(block, length), stride


@compile_kernel()
def compute_time_edges(start: int, duration: int, steps: int, step: int) -> NDArray[np.int64]:
    """Return `[steps + 1]` times that are `step` apart and clipped to the window. A `step` of 0 divides it evenly."""
    edges = np.empty(steps + 1, np.int64)
    # No product exceeds `duration + step`, so none overflows.
    quotient, remainder = divmod(duration, steps)
    last_index = duration // max(step, 1) + 1
    for index in range(steps + 1):
        if step:
            edges[index] = start + min(min(index, last_index) * step, duration)
        else:
            edges[index] = start + (index * quotient - (-index * remainder // steps))
    return edges


@compile_kernel(inline="always")
def _read_axis_map(row: NDArray[np.int32]) -> tuple[Any, ...]:
    return row[_ORIGIN], row[_DIRECTION], np.uint32(row[_LENGTH]), np.float32(1 / row[_BLOCK]), row[_STRIDE]


@compile_kernel(inline="always")
def _map_value(value: Any, axis_map: tuple[Any, ...]) -> tuple[Any, Any]:
    """Return the value's offset and whether it is inside. The casts keep the vector lanes 32 bits wide."""
    origin, direction, length, block_reciprocal, stride = axis_map
    position = np.int32(origin + direction * value)
    # Integer division does not vectorise. This equals it for every position and block up to `MAX_SENSOR_SIDE`.
    cell = np.int32((np.float32(position) + np.float32(0.5)) * block_reciprocal)
    return np.int32(cell * stride), np.uint32(position) < length


@compile_kernel()
def fill_offsets(
    x: NDArray[np.int32], y: NDArray[np.int32], p: NDArray[np.int8], maps: AxisMaps, offsets: NDArray[np.int32]
) -> None:
    """Store each event's offset in a flattened frame, or -1 if it is outside."""
    x_map, y_map = _read_axis_map(maps[0]), _read_axis_map(maps[1])
    p_origin, p_stride = maps[2, _ORIGIN] * maps[2, _STRIDE], maps[2, _DIRECTION] * maps[2, _STRIDE]
    for event in range(len(x)):
        (x_offset, is_x_inside), (y_offset, is_y_inside) = _map_value(x[event], x_map), _map_value(y[event], y_map)
        offset = np.int32(x_offset + y_offset + p_origin + p_stride * p[event])
        offsets[event] = offset if is_x_inside & is_y_inside else np.int32(-1)


@compile_kernel()
def compute_voxels(
    bounds: NDArray[np.int64],
    x: NDArray[np.int32],
    y: NDArray[np.int32],
    p: NDArray[np.int8],
    maps: AxisMaps,
    frame_size: int,
) -> NDArray[np.int32]:
    """Return each event's index in the flattened frames, or -1. `bounds` holds each frame's first event index."""
    voxels = np.empty(len(x), np.int32)
    fill_offsets(x, y, p, maps, voxels)
    voxels[: bounds[0]] = -1
    voxels[bounds[-1] :] = -1
    for frame in range(len(bounds) - 1):
        frame_voxels = voxels[bounds[frame] : bounds[frame + 1]]
        for event in range(len(frame_voxels)):
            frame_voxels[event] += frame * frame_size if frame_voxels[event] >= 0 else 0
    return voxels


@compile_kernel()
def accumulate_counts(
    bounds: NDArray[np.int64],
    x: NDArray[np.int32],
    y: NDArray[np.int32],
    p: NDArray[np.int8],
    maps: AxisMaps,
    frames: NDArray[np.float32],
    binary: bool,
    clear: bool,
) -> None:
    """Count the events into the `[T, frame size]` `frames`. With `clear`, each frame is first set to zero."""
    offsets = np.empty(_CHUNK_SIZE, np.int32)
    for frame in range(len(frames)):
        counts = frames[frame]
        if clear:
            counts[:] = 0
        for first in range(bounds[frame], bounds[frame + 1], _CHUNK_SIZE):
            end = min(first + _CHUNK_SIZE, bounds[frame + 1])
            fill_offsets(x[first:end], y[first:end], p[first:end], maps, offsets)
            for index in range(end - first):
                if offsets[index] >= 0:
                    offset = np.uint32(offsets[index])
                    counts[offset] = np.float32(1) if binary else counts[offset] + np.float32(1)
