"""A model of an event sensor."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.events import Events
from spikegate.inputs.limits import MAX_EVENTS, check_limit
from spikegate.utils import compile_kernel

# The standard deviation of the logarithm of the pixels' thresholds.
_THRESHOLD_MISMATCH = 0.1
_BLOCK_PIXELS = 1 << 18


def record_scene(
    scene: Iterable[NDArray[np.float32]],
    *,
    frame_count: int,
    width: int,
    height: int,
    duration: int,
    contrast: float,
    noise_rate: float,
    rng: np.random.Generator,
) -> Events:
    """Simulate a sensor whose pixels fire whenever their log intensity has changed by their threshold.

    Args:
        scene: Evenly spaced frames of log intensity, in `[K, H * W]` blocks.
        frame_count: The total number of frames.
        width: The sensor width in pixels.
        height: The sensor height in pixels.
        duration: The recording's length in microseconds.
        contrast: The median threshold in log intensity.
        noise_rate: Background events per pixel and second.
        rng: The source of randomness.

    Raises:
        LimitError: If the noise would exceed `MAX_EVENTS`.
    """
    pixel_count = width * height
    expected_noise_count = noise_rate * pixel_count * duration / 1e6
    check_limit("the number of noise events", int(expected_noise_count), MAX_EVENTS, "shorten the duration")
    noise_count = rng.poisson(expected_noise_count)
    timestamps = [rng.integers(0, duration, noise_count)]
    addresses = [rng.integers(0, 2 * pixel_count, noise_count)]

    thresholds = (contrast * rng.lognormal(0, _THRESHOLD_MISMATCH, pixel_count)).astype(np.float32)
    frame_interval, first_frame = (duration - 1) / (frame_count - 1), 0
    for block in scene:
        if not first_frame:
            previous_frame = block[0].copy()
            reference = previous_frame + thresholds * rng.uniform(-0.5, 0.5, pixel_count).astype(np.float32)
        crossing_times, crossing_addresses = _find_crossings(block, previous_frame, reference, thresholds)
        timestamps.append(((crossing_times + first_frame) * frame_interval).astype(np.int64))
        addresses.append(crossing_addresses)
        previous_frame, first_frame = block[-1].copy(), first_frame + len(block)

    # Sorting packed keys is several times faster than an argsort and its gathers.
    keys = np.sort(np.concatenate(timestamps) * (2 * pixel_count) + np.concatenate(addresses))
    t, address = np.divmod(keys, 2 * pixel_count)
    y, x = np.divmod(address >> 1, width)
    return Events(t=t, x=x, y=y, p=address & 1, width=width, height=height, start=0, duration=duration)


def split_into_blocks(poses: NDArray[np.float64], pixel_count: int) -> list[NDArray[np.float64]]:
    """Split per-frame `poses` into blocks whose rendered frames, of `pixel_count` pixels each, use bounded memory."""
    block_length = max(_BLOCK_PIXELS // pixel_count, 1)
    return [poses[first : first + block_length] for first in range(0, len(poses), block_length)]


@compile_kernel()
def _find_crossings(
    block: NDArray[np.float32],
    previous_frame: NDArray[np.float32],
    reference: NDArray[np.float32],
    thresholds: NDArray[np.float32],
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return each crossing's time, in frames from the block's first, and its address `2 * pixel + polarity`."""
    times, addresses = [0.0][:0], [0][:0]
    for frame in range(len(block)):
        current = block[frame]
        previous = block[frame - 1] if frame else previous_frame
        for pixel in range(len(current)):
            while abs(current[pixel] - reference[pixel]) > thresholds[pixel]:
                polarity = current[pixel] > reference[pixel]
                reference[pixel] += thresholds[pixel] if polarity else -thresholds[pixel]
                fraction = (reference[pixel] - previous[pixel]) / (current[pixel] - previous[pixel])
                times.append(frame - 1 + min(max(fraction, 0.0), 1.0))
                addresses.append(2 * pixel + polarity)
    return np.array(times), np.array(addresses)
