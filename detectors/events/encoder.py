"""The saliency-ordered spike encoder for recordings. The feature order is part of the bundle format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numba
import numpy as np
from numpy.typing import NDArray

from spikegate.detectors.event_scorer.scorer import EventScorer, EventScores
from spikegate.inputs import Binning, Events
from spikegate.utils import ParameterError, SensorSizeError, compile_kernel, divide_rounding_up

STEPS = 4
# The summary divides the sensor into BLOCKS x BLOCKS blocks.
BLOCKS = 3
# Events whose score is at most this count as ordinary.
SUSPICION_THRESHOLD = 0.25
_MAX_CELLS = 48
# A histogram of the scores has 256 bins. The summary counts the suspected events from each of these bins up.
_LEVEL_BINS = np.array([64, 96, 128, 160, 192, 216, 236, 246, 253])
# Each bin's score, or 0 for ordinary events. A comparison would compile to a branch, which is often mispredicted.
_SUSPECTED_SCORES = np.where(np.arange(256) >= 256 * SUSPICION_THRESHOLD, np.arange(0.5, 256) / 256, 0).astype(
    np.float32
)
# The highest levels are also counted on each side of the sensor's border. The lowest of the four counts is an input,
# which stray noisy pixels do not raise.
_BORDER_LEVEL_COUNT = 6
# The activity is at most this factor from the typical event count, in both directions.
_ACTIVITY_RANGE = 8
_SUMMARY_GROUPS = {
    "events per block": BLOCKS**2,
    "suspected events per block": BLOCKS**2,
    "suspected events": len(_LEVEL_BINS),
    "suspected events on the border": _BORDER_LEVEL_COUNT,
    "highest pixel counts": 2,
    "most suspected pixels": 6,
    "events per polarity": 2,
    "ordinary events": 1,
}
_SUMMARY_COUNT = sum(_SUMMARY_GROUPS.values())
# The summary's index of the border's count of scores above 0.84.
BORDER_INDEX = 2 * BLOCKS**2 + len(_LEVEL_BINS) + 2
# Unsigned indices avoid numba's check for negative ones.
_U = np.uint64


@dataclass(frozen=True)
class EventEncoder:
    """Encodes a recording as log spike counts: the salient features, then summary features of all events.

    A feature is one polarity of one pixel (of one cell, on a sensor over 48 pixels a side). The summary holds the
    counts of nine blocks, the numbers of events that the scorer suspects, and how they concentrate in cells.

    Counts are scaled as if the recording had the typical activity. Its own activity is its number of ordinary events,
    so a flood, which the scorer suspects, does not scale itself down. The last input is that number.

    Args:
        scorer: Gives each event's injection probability.
        salient: Flat indices into a frame of `grid`: the features that are read, the most salient first.
        pixel_weights: `[H, W]`; below 1 for the sensor's own hot pixels, which then count as ordinary until they
            exceed their usual rate.

    Raises:
        ParameterError: If `salient` or `pixel_weights` does not fit the scorer's sensor.
    """

    scorer: EventScorer
    salient: NDArray[np.int64]
    pixel_weights: NDArray[np.float32]

    # The sizes of the summary's groups, in order.
    summary_groups: ClassVar[Mapping[str, int]] = _SUMMARY_GROUPS

    def __post_init__(self) -> None:
        # The kernel does not check its indices.
        if self.pixel_weights.shape != (self.scorer.statistics.height, self.scorer.statistics.width):
            raise ParameterError("pixel_weights must have the sensor's shape", "pixel_weights", self.pixel_weights)
        if not np.all((self.pixel_weights > 0) & (self.pixel_weights <= 1)):
            raise ParameterError("pixel_weights must be above 0 and at most 1", "pixel_weights", self.pixel_weights)
        if np.any((self.salient < 0) | (self.salient >= self.feature_count)):
            raise ParameterError("salient has indices outside the sensor", "salient", self.salient)

    @classmethod
    def from_all_features(cls, scorer: EventScorer, clean: Sequence[Events]) -> Self:
        """Return an encoder that reads every feature, with pixel weights from the `clean` recordings."""
        encoder = cls(scorer, np.zeros(0, np.int64), scorer.statistics.compute_pixel_weights(clean))
        return encoder.select_features(np.arange(encoder.feature_count))

    def select_features(self, salient: NDArray[np.int64]) -> Self:
        """Return a copy that reads the features with the indices `salient`."""
        return replace(self, salient=salient)

    @property
    def grid(self) -> Binning:
        """The binning whose frames `salient` indexes."""
        return Binning(STEPS, downsample=self._cell_size, polarity=self.scorer.statistics.binning_polarity)

    @property
    def feature_count(self) -> int:
        """The number of features in a frame of `grid`."""
        height, width = self.pixel_weights.shape
        cell_count = divide_rounding_up(height, self._cell_size) * divide_rounding_up(width, self._cell_size)
        return self.scorer.statistics.polarity_count * cell_count

    @property
    def input_count(self) -> int:
        """The number of detector inputs per step."""
        return len(self.salient) + sum(self.summary_groups.values())

    @property
    def pixel_count(self) -> int:
        """The number of pixels, with each polarity counted separately."""
        return self.scorer.statistics.polarity_count * self.pixel_weights.size

    @property
    def _cell_size(self) -> int:
        return self.scorer.statistics.compute_cell_size(_MAX_CELLS)

    def __call__(self, sample: Events, event_scores: EventScores | None = None) -> NDArray[np.float32]:
        """Return the `[STEPS, input_count]` detector input.

        Args:
            sample: The recording to encode.
            event_scores: The result of `scorer(sample)`, if the caller already has it.

        Raises:
            SensorSizeError: If `sample` is from a sensor of another size.
            ParameterError: If `event_scores` does not have one score per event.
        """
        if (sample.height, sample.width) != self.pixel_weights.shape:
            height, width = self.pixel_weights.shape
            message = f"the detector reads a {width}x{height} sensor, not {sample.width}x{sample.height}"
            raise SensorSizeError(message, "sample", sample)
        scores = self.scorer(sample) if event_scores is None else event_scores
        if len(scores) != len(sample):
            raise ParameterError(f"got {len(scores)} event_scores for {len(sample)} events", "event_scores", scores)
        return self._encode_scored(sample, scores)

    def compute_voxel_gradient(
        self, spikes: NDArray[np.float32], gradient: NDArray[np.float32], sample: Events
    ) -> NDArray[np.float32]:
        """Backpropagate a gradient to the frames of `grid`, through the inputs that are plain counts.

        The gradient is that of adding ordinary events, and includes their effect on the activity.

        Args:
            spikes: This encoder's output for `sample`, `[STEPS, input_count]`.
            gradient: The gradient with respect to `spikes`, of the same shape.
            sample: The encoded recording.

        Returns:
            The gradient with respect to the event counts, `[STEPS, polarities, rows, columns]`.
        """
        activity = float(np.expm1(spikes[0, -1]))
        scale = _compute_scale(activity, self.scorer.statistics.event_count)
        per_count = gradient * np.exp(-spikes)
        per_activity = per_count[:, -1].sum()
        if 1 / _ACTIVITY_RANGE < scale < _ACTIVITY_RANGE:
            per_activity += (gradient[:, :-1] * np.expm1(-spikes[:, :-1])).sum() / activity
        return scale * self._spread_gradient(per_count[:, :-1], sample) + per_activity

    def _spread_gradient(self, per_count: NDArray[np.float32], sample: Events) -> NDArray[np.float32]:
        """Sum each voxel's salient count, block count and polarity count. `per_count` ends with the polarities."""
        _, polarity_count, rows, columns = shape = self.grid.get_frame_shape(sample)
        salient, blocks, _ = np.split(per_count, np.cumsum([len(self.salient), BLOCKS**2]), axis=1)
        block = (np.arange(rows) * BLOCKS // rows)[:, None] * BLOCKS + np.arange(columns) * BLOCKS // columns
        frames = np.zeros(shape, np.float32)
        frames.reshape(STEPS, -1)[:, self.salient] = salient
        return frames + blocks[:, None, block] + per_count[:, :-3:-1].sum(axis=0)[:polarity_count, None, None]

    def _encode_scored(self, sample: Events, scores: EventScores) -> NDArray[np.float32]:
        statistics = self.scorer.statistics
        columns = sample.t, sample.x, sample.y, statistics.get_polarities(sample), scores
        window = sample.start, sample.duration
        counts = _encode_events(columns, window, *self._cell_tables, self.salient, statistics.event_count)
        return np.log1p(counts, out=counts)

    @cached_property
    def _cell_tables(self) -> tuple[Any, ...]:
        """The entries of the rows and the columns, the weights, each cell's allowance, and whether any pixel is hot."""
        rows, columns = (np.arange(length, dtype=np.uint32) // self._cell_size for length in self.pixel_weights.shape)
        hot_rows, hot_columns = np.nonzero(self.pixel_weights < 1)
        allowances = np.zeros((rows[-1] + 1, columns[-1] + 1), np.float32)
        np.add.at(allowances, (rows[hot_rows], columns[hot_columns]), 2 * self.scorer.statistics.pixel_count_p97)
        # The sum of two entries has the cell in its low half, and in its high half one of 3x3 regions' histogram.
        row_table, column_table = rows * (columns[-1] + 1), columns
        for table, region_step in ((row_table, 1), (column_table, 3)):
            table[[0, -1]] += np.array([1, 2], np.uint32) * region_step << 24
        weights = np.ascontiguousarray(self.pixel_weights, np.float32)
        return row_table, column_table, weights, allowances, len(hot_rows) > 0


@compile_kernel(error_model="numpy")
def _encode_events(
    columns: tuple[NDArray[Any], ...],
    window: tuple[int, int],
    row_table: NDArray[np.uint32],
    column_table: NDArray[np.uint32],
    pixel_weights: NDArray[np.float32],
    allowances: NDArray[np.float32],
    has_hot_pixels: bool,
    salient: NDArray[np.int64],
    typical_count: int,
) -> NDArray[np.float32]:
    """Return the scaled counts. Only cells are counted, so a sparse recording does not pay for the sensor's size."""
    t, x, y, p, scores = columns
    cell_count, per_score = allowances.size, np.float32(255.99)
    counts = np.zeros((STEPS, len(salient) + _SUMMARY_COUNT), np.float32)
    summary = counts[:, len(salient) :]
    # The counts of both polarities and the summed scores of suspected events, in the step and in the recording.
    planes, totals = np.zeros(3 * cell_count, np.float32), np.zeros(3 * cell_count, np.float32)
    hot_counts, cell_allowances = np.zeros(cell_count, np.float32), allowances.ravel()
    histograms, first = np.zeros(9 * 256, np.uint32), _U(0)
    for step in range(STEPS):
        end = _U(np.searchsorted(t, window[0] - (-(step + 1) * window[1] // STEPS)))
        for event in range(first, end):
            row, column = _U(y[event]), _U(x[event])
            entry, score_bin = _U(row_table[row] + column_table[column]), _U(np.int32(scores[event] * per_score) & 255)
            cell = entry & _U(0xFFFF)
            feature = _U(p[event]) * _U(cell_count) + cell
            if has_hot_pixels and cell_allowances[cell] and pixel_weights[row, column] < 1:
                planes[feature] += pixel_weights[row, column]
                hot_counts[cell] += pixel_weights[row, column]
            else:
                planes[feature] += np.float32(1)
                planes[_U(2 * cell_count) + cell] += _SUSPECTED_SCORES[score_bin]
                histograms[entry >> _U(16) | score_bin] += 1
        for index in range(len(salient)):
            counts[step, index] = planes[_U(salient[index])]
        _sum_blocks(planes.reshape(3, *allowances.shape), summary[step])
        for index in range(len(planes)):
            totals[index] += planes[index]
            planes[index] = 0
        first = end
    _summarize_recording(totals, histograms.reshape(9, 256), hot_counts, cell_allowances, summary[0, 2 * BLOCKS**2 :])
    activity = 0
    for histogram in histograms.reshape(9, 256):
        activity += int(histogram[: int(256 * SUSPICION_THRESHOLD)].sum())
    scale = np.float32(_compute_scale(activity, typical_count))
    for step in range(STEPS - 1, -1, -1):
        for index in range(2 * BLOCKS**2, _SUMMARY_COUNT):
            summary[step, index] = summary[0, index]
        for index in range(counts.shape[1]):
            counts[step, index] *= scale
        counts[step, -1] = activity
    return counts


@compile_kernel()
def _compute_scale(activity: float, typical_count: int) -> float:
    return min(max(typical_count / max(activity, 1), 1 / _ACTIVITY_RANGE), _ACTIVITY_RANGE)


@numba.njit
def _sum_blocks(planes: NDArray[np.float32], summary: NDArray[np.float32]) -> None:
    _, rows, columns = planes.shape
    column_sums = np.zeros((2 * BLOCKS, columns), np.float32)
    for row in range(rows):
        block = row * BLOCKS // rows
        for column in range(columns):
            column_sums[block, column] += planes[0, row, column] + planes[1, row, column]
            column_sums[BLOCKS + block, column] += planes[2, row, column]
    for column in range(columns):
        block = column * BLOCKS // columns
        for row in range(2 * BLOCKS):
            summary[row * BLOCKS + block] += column_sums[row, column]


@numba.njit(fastmath=True, error_model="numpy")
def _summarize_recording(
    totals: NDArray[np.float32],
    histograms: NDArray[np.uint32],
    hot_counts: NDArray[np.float32],
    allowances: NDArray[np.float32],
    summary: NDArray[np.float32],
) -> None:
    """Write the position-independent inputs. A norm of order 2 or 4 over the cells grows as events concentrate."""
    cell_count, level_count = len(hot_counts), len(_LEVEL_BINS) + _BORDER_LEVEL_COUNT
    off, on, suspected = totals[:cell_count], totals[cell_count : 2 * cell_count], totals[2 * cell_count :]
    measure = np.empty((4, cell_count), np.float32)
    excess = on_count = off_count = np.float32(0)
    for cell in range(cell_count):
        # The sensor's own hot pixels are suspected above twice their usual rate.
        hot_excess = max(hot_counts[cell] - allowances[cell], np.float32(0))
        excess, on_count, off_count = excess + hot_excess, on_count + on[cell], off_count + off[cell]
        count, score_sum = off[cell] + on[cell], suspected[cell] + hot_excess
        fraction = score_sum / max(count, np.float32(1e-6))
        measure[0, cell], measure[1, cell] = count, score_sum
        # These are high only where most of a cell's events are suspected.
        measure[2, cell], measure[3, cell] = score_sum * fraction, score_sum * fraction * fraction * fraction
    summary[-3], summary[-2] = on_count, off_count
    counts, end = np.zeros(9, np.float32), 256
    for level in range(len(_LEVEL_BINS) - 1, -1, -1):
        for region in range(9):
            for score_bin in range(_U(_LEVEL_BINS[level]), _U(end)):
                counts[region] += np.float32(histograms[region, score_bin])
        summary[level], end = counts.sum() + excess, _LEVEL_BINS[level]
        if level >= len(_LEVEL_BINS) - _BORDER_LEVEL_COUNT:
            # These regions are the top, bottom, left and right side.
            summary[level + _BORDER_LEVEL_COUNT] = min(counts[1], counts[2], counts[3], counts[6])
    for row in range(4):
        squares, fourth_powers = np.float32(0), np.float32(0)
        for cell in range(cell_count):
            square = measure[row, cell] * measure[row, cell]
            squares += square
            fourth_powers += square * square
        summary[level_count + 2 * row], summary[level_count + 2 * row + 1] = (
            np.sqrt(squares),
            np.sqrt(np.sqrt(fourth_powers)),
        )
