"""The event encoder of format 1 bundles, whose counts are not scaled by the recording's activity."""

import numba
import numpy as np
from numpy.typing import NDArray

from spikegate.detectors.event_scorer.scorer import EventScores
from spikegate.detectors.events.encoder import BLOCKS, STEPS, SUSPICION_THRESHOLD, EventEncoder
from spikegate.inputs import Events
from spikegate.utils import compile_kernel, divide_rounding_up

_SCORE_LEVELS = 8
_RANKS = np.array([1, 2, 4, 8, 32])
# Each block's event count and maximum pixel count, then the statistics of the whole recording.
_SUMMARY_FEATURE_GROUPS = {
    "events per block": BLOCKS**2,
    "highest pixel count per block": BLOCKS**2,
    "suspected events": _SCORE_LEVELS,
    "suspected events that share a pixel": _SCORE_LEVELS,
    "highest pixel counts": len(_RANKS),
    "most suspected pixels": 2 * len(_RANKS),
    "events per polarity": 2,
}
_SUMMARY_FEATURE_COUNT = sum(_SUMMARY_FEATURE_GROUPS.values())


class Format1EventEncoder(EventEncoder):
    """The summary holds the counts and maxima of nine blocks, the top-ranked pixels and the suspected events."""

    summary_groups = _SUMMARY_FEATURE_GROUPS

    def compute_voxel_gradient(
        self, spikes: NDArray[np.float32], gradient: NDArray[np.float32], sample: Events
    ) -> NDArray[np.float32]:
        """Backpropagate `gradient` as `EventEncoder` does, for counts that are not scaled."""
        return self._spread_gradient(gradient * np.exp(-spikes), sample)

    def _encode_scored(self, sample: Events, scores: EventScores) -> NDArray[np.float32]:
        edges = sample.start + divide_rounding_up(np.arange(STEPS + 1) * sample.duration, STEPS)
        t, x, y, p = sample.t, sample.x, sample.y, self.scorer.statistics.get_polarities(sample)
        return _encode_events(
            np.searchsorted(t, edges), x, y, p, scores, self.pixel_weights, self._cell_size, self.salient
        )


@compile_kernel()
def _encode_events(
    step_offsets: NDArray[np.intp],
    x: NDArray[np.int32],
    y: NDArray[np.int32],
    p: NDArray[np.int8],
    scores: NDArray[np.float32],
    pixel_weights: NDArray[np.float32],
    cell_size: int,
    salient: NDArray[np.int64],
) -> NDArray[np.float32]:
    height, width = pixel_weights.shape
    rows, columns = -(-height // cell_size), -(-width // cell_size)
    cell_rows, cell_columns = np.arange(height) // cell_size, np.arange(width) // cell_size
    block_row, block_column = np.arange(height) * BLOCKS // height, np.arange(width) * BLOCKS // width
    spikes = np.zeros((STEPS, len(salient) + _SUMMARY_FEATURE_COUNT), np.float32)
    summary = spikes[:, len(salient) :]
    totals = summary[0, 2 * BLOCKS**2 :]
    # Per pixel: events so far, events before this step, and the summed scores of its suspected events.
    pixels = np.zeros((height * width, 3), np.float32)
    active, active_count = np.empty(len(x), np.int64), 0
    for step in range(STEPS):
        features = np.zeros(2 * rows * columns, np.float32)
        for event in range(step_offsets[step], step_offsets[step + 1]):
            row, column = y[event], x[event]
            pixel, block = row * width + column, block_row[row] * BLOCKS + block_column[column]
            weight = pixel_weights[row, column]
            if pixels[pixel, 0] == 0:
                active[active_count] = pixel
                active_count += 1
            pixels[pixel, 0] += weight
            features[(p[event] * rows + cell_rows[row]) * columns + cell_columns[column]] += 1
            summary[step, block] += weight
            maximum_index = BLOCKS**2 + block
            summary[step, maximum_index] = max(summary[step, maximum_index], pixels[pixel, 0] - pixels[pixel, 1])
            totals[-1 - p[event]] += weight
            if scores[event] > SUSPICION_THRESHOLD and weight == 1:
                pixels[pixel, 2] += min(scores[event], 1)
                totals[_quantize_score(scores[event])] += 1
        spikes[step, : len(salient)] = features[salient]
        for pixel in active[:active_count]:
            pixels[pixel, 1] = pixels[pixel, 0]
    _fill_global_features(totals, pixels, active[:active_count], x, y, scores, width)
    summary[1:, 2 * BLOCKS**2 :] = totals
    return np.log1p(spikes)


@numba.njit(inline="always")
def _quantize_score(score: float) -> int:
    level = 0
    for bound in (0.4, 0.55, 0.7, 0.82, 0.91, 0.96, 0.99):
        level += score > bound
    return level


@compile_kernel()
def _fill_global_features(
    totals: NDArray[np.float32],
    pixels: NDArray[np.float32],
    active: NDArray[np.int64],
    x: NDArray[np.int32],
    y: NDArray[np.int32],
    scores: NDArray[np.float32],
    width: int,
) -> None:
    """Add the position-independent features: suspected events that share a pixel, and the top-ranked pixels."""
    for event in range(len(x)):
        if scores[event] > SUSPICION_THRESHOLD and pixels[y[event] * width + x[event], 2] > 2:
            totals[_SCORE_LEVELS + _quantize_score(scores[event])] += 1
    for level in range(_SCORE_LEVELS - 2, -1, -1):
        totals[level] += totals[level + 1]
        totals[_SCORE_LEVELS + level] += totals[_SCORE_LEVELS + level + 1]
    top = np.zeros((3, _RANKS[-1]), np.float32)
    for pixel in active:
        count, score_sum = pixels[pixel, 0], pixels[pixel, 2]
        _insert_sorted(top[0], count)
        _insert_sorted(top[1], score_sum)
        # High only where nearly all of a pixel's events are suspect.
        _insert_sorted(top[2], score_sum * (score_sum / max(count, 1e-6)) ** 2)
    for measure in range(3):
        for rank_index, rank in enumerate(_RANKS):
            totals[2 * _SCORE_LEVELS + measure * len(_RANKS) + rank_index] = top[measure, rank - 1]


@numba.njit(inline="always")
def _insert_sorted(descending: NDArray[np.float32], value: float) -> None:
    index = len(descending) - 1
    if value > descending[index]:
        while index > 0 and descending[index - 1] < value:
            descending[index] = descending[index - 1]
            index -= 1
        descending[index] = value
