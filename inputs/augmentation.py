"""Label-preserving random changes of a recording's viewpoint and timing."""

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.events import Events
from spikegate.inputs.statistics import EventStatistics
from spikegate.utils import compile_kernel

_MIN_SHIFT = 0.05


def select_random_window(
    recording: Events, statistics: EventStatistics, frame_count: int, frame_duration: float, rng: np.random.Generator
) -> Events:
    """Return a random part of a recording whose phase is random. Divided evenly, it shows the motion at another speed.

    Args:
        recording: The recording.
        statistics: The dataset's statistics, to whose time resolution the frames are aligned.
        frame_count: The number of frames into which the result will be divided.
        frame_duration: The length of a frame at the original speed in microseconds, which varies by up to a third.
        rng: The source of randomness.
    """
    resolution = statistics.time_resolution
    duration = frame_count * resolution * max(round(frame_duration * np.exp(rng.uniform(-0.3, 0.3)) / resolution), 1)
    if duration >= recording.duration:
        return recording
    offset = resolution * int(rng.integers((recording.duration - duration) // resolution + 1))
    return recording.window(recording.start + offset, duration)


def warp_randomly(
    recording: Events, statistics: EventStatistics, rng: np.random.Generator, position_std: float = 0.0
) -> Events:
    """Apply a small random affine and elastic warp, and change the speed by up to 5%.

    A spike train is warped only along its channels.

    Args:
        recording: The recording.
        statistics: The dataset's statistics, whose time resolution the result keeps.
        rng: The source of randomness.
        position_std: As in `PoseVariation`. Where it is large, the warp shifts further and also zooms.

    Returns:
        The warped recording, without the events that leave the sensor.
    """
    linear = np.eye(2) + rng.uniform(-0.1, 0.1, (2, 2))
    linear += rng.uniform(-0.15, 0.15) * np.array([[0, 1], [-1, 0]])
    # A uniform distribution with the standard deviation `position_std`.
    max_shift = min(max(3**0.5 * position_std, _MIN_SHIFT), 0.15)
    shift = rng.uniform(-max_shift, max_shift, 2)
    if max_shift > _MIN_SHIFT:
        linear *= np.exp(4 * (max_shift - _MIN_SHIFT) * rng.uniform(-1, 1))
    elastic = rng.normal(0, 0.015, (2, 3, 3))
    if recording.is_spike_train:
        linear, shift[1], elastic[1] = np.diag([linear[0, 0], 1]), 0, 0
    speed, delay = 1 + rng.uniform(-0.05, 0.05), rng.uniform(-0.02, 0.02)
    offsets = (recording.t - recording.start) * speed + delay * recording.duration + statistics.time_resolution / 2
    t = statistics.quantize_timestamps(offsets, recording)
    x, y, is_inside = _warp_coordinates(
        recording.x, recording.y, recording.width, recording.height, linear, shift, elastic, rng
    )
    return recording.replace_columns(t=t, x=x, y=y).select(is_inside)


@compile_kernel()
def _warp_coordinates(
    x: NDArray[np.int32],
    y: NDArray[np.int32],
    width: int,
    height: int,
    linear: NDArray[np.float64],
    shift: NDArray[np.float64],
    elastic: NDArray[np.float64],
    rng: np.random.Generator,
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.bool_]]:
    """Map a random point in each event's pixel, so that scaling up leaves no empty rows."""
    cosines = np.empty((max(width, height), 2, 3))
    for coordinate in range(len(cosines)):
        for harmonic in range(3):
            cosines[coordinate, 0, harmonic] = np.cos((harmonic + 1) * np.pi * coordinate / width)
            cosines[coordinate, 1, harmonic] = np.cos((harmonic + 1) * np.pi * coordinate / height)
    new_x, new_y, is_inside = np.empty_like(x), np.empty_like(y), np.empty(len(x), np.bool_)
    for event in range(len(x)):
        source_x, source_y = (x[event] + rng.random()) / width - 0.5, (y[event] + rng.random()) / height - 0.5
        target_x = linear[0, 0] * source_x + linear[0, 1] * source_y + shift[0]
        target_y = linear[1, 0] * source_x + linear[1, 1] * source_y + shift[1]
        for row in range(3):
            for column in range(3):
                basis = cosines[y[event], 1, row] * cosines[x[event], 0, column]
                target_x += elastic[0, row, column] * basis
                target_y += elastic[1, row, column] * basis
        new_x[event], new_y[event] = np.floor((target_x + 0.5) * width), np.floor((target_y + 0.5) * height)
        is_inside[event] = 0 <= new_x[event] < width and 0 <= new_y[event] < height
    return new_x, new_y, is_inside
