"""The event scorer of format 1 bundles: 40 neighbourhood features and an ONNX network."""

import math
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from spikegate.detectors.event_scorer.scorer import EventScorer, EventScores
from spikegate.inputs import Events, EventStatistics
from spikegate.networks import OnnxNetwork
from spikegate.utils import ModelError, compile_kernel

# Two polarities x four time windows x four regions, then four totals, time, polarity and two for position.
_FEATURE_COUNT = 40

_CHUNK_SIZE = 2048
_LOG_COUNT = np.log1p(np.arange(1024, dtype=np.float32)) / 2
_LANE_MASK = np.uint64(0xFFFF)


class Format1EventScorer(EventScorer):
    """Runs a stored network. A call raises `ModelError` if the network does not return one score per event.

    Args:
        statistics: The statistics of the training recordings.
        onnx: A network from `[events, 40]` features to `[events, 1]` probabilities.
    """

    feature_count = _FEATURE_COUNT

    def __init__(self, statistics: EventStatistics, onnx: bytes) -> None:
        super().__init__(statistics)
        self.network = OnnxNetwork(onnx)

    @property
    def synapse_count(self) -> int:
        """The number of weights in the network's dense layers. It imports onnx."""
        import onnx

        tensors = onnx.load_from_string(self.network.onnx).graph.initializer
        return sum(math.prod(tensor.dims) for tensor in tensors if len(tensor.dims) == 2)

    def _score_events(self, recording: Events) -> EventScores:
        chunks = [self.network(features) for features in _generate_feature_chunks(recording, self.statistics)]
        scores = np.concatenate(chunks) if chunks else np.zeros((0, 1), np.float32)
        if scores.shape != (len(recording), 1):
            raise ModelError(f"the scorer's network returned shape {scores.shape} for {len(recording)} events")
        return scores[:, 0]


def _generate_feature_chunks(recording: Events, statistics: EventStatistics) -> Iterator[NDArray[np.float32]]:
    long = max(statistics.duration // 8, 2 * statistics.time_resolution)
    short = min(statistics.inter_event_interval // 2, long // 10)
    medium = max(int((short * long) ** 0.5), statistics.time_resolution)
    # Each window holds the events from `t + first` to `t + last` around the event at time t.
    windows = np.array([[-short, short], [-medium, 0], [1, medium], [-long, long]])

    t, x, y, p = recording.t, recording.x, recording.y, statistics.get_polarities(recording)
    block = max(4, statistics.compute_cell_size(48))
    pixel_stride, block_stride = recording.width + 4, recording.width // block + 3
    pixel_map_size = 2 * pixel_stride * (recording.height + 4)
    pixel, coarse, totals = _compute_map_indices(x, y, p, pixel_stride, pixel_map_size, block, block_stride)
    counts = np.zeros(pixel_map_size + 2 * block_stride * (recording.height // block + 3), np.uint64)
    cursors = np.zeros((4, 2), np.int64)
    extent = recording.start, recording.duration, recording.width, recording.height
    for first in range(0, len(recording), _CHUNK_SIZE):
        rows = np.empty((min(_CHUNK_SIZE, len(recording) - first), _FEATURE_COUNT), np.float32)
        _fill_window_counts(rows, first, t, pixel, coarse, counts, windows, cursors, pixel_stride, block_stride)
        _fill_global_features(rows, first, t, x, y, pixel, totals, pixel_stride, *extent)
        yield rows


@compile_kernel()
def _compute_map_indices(
    x: NDArray[np.int32],
    y: NDArray[np.int32],
    p: NDArray[np.int8],
    pixel_stride: int,
    pixel_map_size: int,
    block: int,
    block_stride: int,
) -> tuple[NDArray[np.uint32], NDArray[np.uint32], NDArray[np.uint32]]:
    """Return each event's index in the padded pixel map and block map, and the pixel map's totals.

    The lowest bit of an index is the polarity.
    """
    pixel, coarse = np.empty(len(x), np.uint32), np.empty(len(x), np.uint32)
    totals = np.zeros(pixel_map_size, np.uint32)
    block_size = np.uint32(block)
    for event in range(len(x)):
        pixel[event] = ((y[event] + 2) * pixel_stride + x[event] + 2) * 2 + p[event]
        row, column = np.int64(np.uint32(y[event]) // block_size), np.int64(np.uint32(x[event]) // block_size)
        coarse[event] = pixel_map_size + ((row + 1) * block_stride + column + 1) * 2 + p[event]
        totals[pixel[event]] += 1
    return pixel, coarse, totals


@numba.njit(inline="always")
def _sum_box(counts: NDArray[Any], centre: int, stride: int, radius: int) -> np.uint64:
    total = np.uint64(0)
    for row in range(-radius, radius + 1):
        for column in range(-radius, radius + 1):
            total += counts[np.uint64(centre + 2 * (row * stride + column))]
    return total


@numba.njit(inline="always")
def _look_up_log(count: np.uint64) -> np.float32:
    return _LOG_COUNT[min(count, np.uint64(len(_LOG_COUNT) - 1))]


@compile_kernel()
def _fill_window_counts(
    rows: NDArray[np.float32],
    first: int,
    t: NDArray[np.int64],
    pixel: NDArray[np.uint32],
    coarse: NDArray[np.uint32],
    counts: NDArray[np.uint64],
    windows: NDArray[np.int64],
    cursors: NDArray[np.int64],
    pixel_stride: int,
    block_stride: int,
) -> None:
    """Slide the four windows along. One 64-bit word holds all four counts, so one addition sums them all.

    A count wraps above 65,535, which requires an event flood, and the totals still show that.
    """
    event_count = np.uint64(len(t))
    one = np.uint64(1)
    for row in range(len(rows)):
        event = np.uint64(first + row)
        for lane in range(4):
            unit = one << np.uint64(16 * lane)
            tail, head = np.uint64(cursors[lane, 0]), np.uint64(cursors[lane, 1])
            while head < event_count and t[head] <= t[event] + windows[lane, 1]:
                counts[pixel[head]] += unit
                counts[coarse[head]] += unit
                head += one
            while tail < head and t[tail] < t[event] + windows[lane, 0]:
                counts[pixel[tail]] -= unit
                counts[coarse[tail]] -= unit
                tail += one
            cursors[lane, 0], cursors[lane, 1] = tail, head
        for opposite in range(2):
            centre = np.int64(pixel[event]) ^ opposite
            centre_count = counts[np.uint64(centre)]
            near, far = _sum_box(counts, centre, pixel_stride, 1), _sum_box(counts, centre, pixel_stride, 2)
            wide = _sum_box(counts, np.int64(coarse[event]) ^ opposite, block_stride, 1)
            for lane in range(4):
                shift, column = np.uint64(16 * lane), 16 * opposite + 4 * lane
                rows[row, column] = _look_up_log((centre_count >> shift) & _LANE_MASK)
                rows[row, column + 1] = _look_up_log(((near - centre_count) >> shift) & _LANE_MASK)
                rows[row, column + 2] = _look_up_log(((far - near) >> shift) & _LANE_MASK)
                rows[row, column + 3] = _look_up_log(((wide >> shift) & _LANE_MASK) >> np.uint64(2))


@compile_kernel()
def _fill_global_features(
    rows: NDArray[np.float32],
    first: int,
    t: NDArray[np.int64],
    x: NDArray[np.int32],
    y: NDArray[np.int32],
    pixel: NDArray[np.uint32],
    totals: NDArray[np.uint32],
    pixel_stride: int,
    start: int,
    duration: int,
    width: int,
    height: int,
) -> None:
    per_time, per_column, per_row = 4 / duration, 4 / width, 4 / height
    for row in range(len(rows)):
        event = np.uint64(first + row)
        for opposite in range(2):
            centre = np.int64(pixel[event]) ^ opposite
            centre_count = np.uint64(totals[np.uint64(centre)])
            rows[row, 32 + 2 * opposite] = _look_up_log(centre_count)
            rows[row, 33 + 2 * opposite] = _look_up_log(_sum_box(totals, centre, pixel_stride, 1) - centre_count)
        rows[row, 36] = (t[event] - start) * per_time - 2
        rows[row, 37] = pixel[event] & 1
        rows[row, 38] = x[event] * per_column - 2
        rows[row, 39] = y[event] * per_row - 2
