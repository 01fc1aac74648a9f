"""Detection of idle windows, which contain only sensor noise."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.events import Events
from spikegate.utils import compile_kernel

# An idle window has less than this fraction of the activity of a typical active one.
_IDLE_FRACTION = 0.05
# Activity is significant from this many standard deviations above that of uniform noise.
_MIN_Z_SCORE = 5


def is_idle(recordings: Sequence[Events]) -> NDArray[np.bool_]:
    """Return an `[N]` mask of the `recordings` that are empty, or nearly inactive relative to the others.

    Motion makes adjacent pixels fire, and noise and hot pixels do not. So a recording's activity is its number of
    horizontally adjacent pairs of firing pixels, minus the number expected by chance.
    """
    is_empty = np.array([not len(recording) for recording in recordings], bool)
    counts = [_count_adjacent_pairs(events.x, events.y, events.width, events.height) for events in recordings]
    pair_counts, expected_counts = np.array(counts).reshape(-1, 2).T
    activity = pair_counts - expected_counts
    noise_floor = _MIN_Z_SCORE * np.sqrt(expected_counts + 1)
    significant = activity[activity > noise_floor]
    if not len(significant):
        return is_empty
    # Weighted by activity, so that many weakly active windows do not determine the median.
    typical = np.quantile(significant, 0.5, weights=np.sqrt(significant), method="inverted_cdf")
    # A sensor on which nearly every pixel fires has no pairs beyond chance either.
    has_few_pairs = pair_counts < np.median(pair_counts[activity >= typical]) / 4
    return is_empty | (has_few_pairs & (activity < np.maximum(_IDLE_FRACTION * typical, noise_floor / 2)))


@compile_kernel()
def _count_adjacent_pairs(x: NDArray[np.int32], y: NDArray[np.int32], width: int, height: int) -> tuple[float, float]:
    """Return the observed and the expected number of adjacent pairs of firing pixels."""
    has_fired = np.zeros((height, width + 2), np.uint8)
    pixel_count = pair_count = 0
    for event in range(len(x)):
        row, column = y[event], x[event] + 1
        if not has_fired[row, column]:
            has_fired[row, column] = 1
            pixel_count += 1
            pair_count += has_fired[row, column - 1] + has_fired[row, column + 1]
    return float(pair_count), pixel_count * pixel_count / (width * height) * (width - 1) / width
