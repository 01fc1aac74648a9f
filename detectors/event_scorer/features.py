"""The features of each event's spatiotemporal neighbourhood, which the event scorer reads.

Their order and their definitions are part of the bundle format, since stored weights depend on them.

| Index | Feature |
|---|---|
| 0 to 3 | Other events of the same polarity in the cell, then in its 8 neighbours: in the short and the long window |
| 4, 5 | Events of the other polarity in those 9 cells, in the short and the long window |
| 6, 7 | Events of the same and the other polarity in the nearest 2x2 blocks, in the short window |
| 8, 9 | The pixel's events of the same and the other polarity in the whole recording |
| 10, 11 | The time since the pixel's previous event, and until its next |
| 12 | The distance to the sensor's border or, on the border, minus the border's excess background activity |
| 13 to 15 | The polarity, the time, and the recording's fraction of active pixels |

A cell is one pixel, or 2x2 pixels of a large sensor. A count is measured as its excess over the recording's own
background activity, so real events keep their features under dense noise. Counts and intervals are logarithms.

The scorer's cached kernel contains these kernels, so a change here also requires one in scorer.py, at `_run_network`.
"""

import math
import threading
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from spikegate.inputs import Events, EventStatistics
from spikegate.utils import compile_kernel, divide_rounding_up

EVENT_FEATURE_COUNT = 16
# The events whose features are computed together. A chunk is a flat `[EVENT_FEATURE_COUNT, CHUNK_SIZE]` array:
# it fits the first-level cache, and its constant strides let LLVM vectorize the loops over events.
CHUNK_SIZE = 256

# The first features are counts, which are summed and stored in pairs, as the 16-bit halves of one word. They saturate
# at `_MAX_COUNT`, except those of the neighbours, whose wrapping only makes a flooded cell appear isolated.
_COUNT_FEATURE_COUNT, _MAX_COUNT = 10, 2**16 - 1
_LARGE_SENSOR_PIXELS = 2**17
# The interval of a pixel's first or last event. It is above any time, which has 30 bits.
_NEVER = 2**31 - 1
_ACTIVE_PIXEL_COUNT, _MAX_BACKGROUND_COUNT = 4, 1023
# Unsigned indices avoid numba's check for negative ones.
_U = np.uint64


class FeatureScales(NamedTuple):
    """The sizes of the neighbourhoods. Time is divided into slices, and a window extends a slice on both sides.

    Attributes:
        slice_duration: The length of a slice in microseconds.
        short_margin: The extension of the short window in microseconds.
        long_margin: The extension of the long window in microseconds.
        interval_unit: The unit of the intervals in microseconds.
        cell_shift: The base-2 logarithm of a cell's side in pixels.
    """

    slice_duration: int
    short_margin: int
    long_margin: int
    interval_unit: int
    cell_shift: int

    @classmethod
    def from_statistics(cls, statistics: EventStatistics) -> FeatureScales:
        """Return the scales for the recordings that `statistics` describes. Times are multiples of its resolution."""
        resolution, duration = statistics.time_resolution, statistics.duration
        long = max(min(duration // 8, 16 * duration // statistics.pixel_count_p97), 2 * resolution)
        short = min(max(math.isqrt(statistics.inter_event_interval * long // 8), long // 16), long // 8)
        durations = max(short, resolution), short, long, max(short // 32, resolution)
        times = [value // resolution * resolution for value in durations]
        is_large = statistics.width * statistics.height > _LARGE_SENSOR_PIXELS
        return cls._make([*times, int(is_large)])


class _Workspace(threading.local):
    """Each thread's sensor-sized maps. Kernels leave them zero, so a sparse recording does not pay to clear them."""

    maps = np.zeros(0, np.uint64)


_WORKSPACE = _Workspace()


def pack_recording(recording: Events, statistics: EventStatistics, scales: FeatureScales) -> tuple[Any, ...]:
    """Return the argument of `start_scan`, which only the calling thread may use."""
    width, height = recording.width, recording.height
    size = width * height + ((width >> scales.cell_shift) + 3) * ((height >> scales.cell_shift) + 3)
    if len(_WORKSPACE.maps) < size:
        _WORKSPACE.maps = np.zeros(size, np.uint64)
    columns = recording.t, recording.x, recording.y, statistics.get_polarities(recording)
    # With at most 32 blocks a side, 16 bits hold a block's index.
    block_size = max(4, divide_rounding_up(max(width, height), 32))
    extent = width, height, recording.start, max(recording.duration, 1)
    time_shift = max(recording.duration.bit_length() - 30, 0)
    return columns, extent, (*scales, block_size, time_shift), _WORKSPACE.maps[:size]


def compute_event_features(
    recording: Events, statistics: EventStatistics, mask: NDArray[np.bool_]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the features of the events where the `[N]` `mask` is true, a row for each, and `Scan.background`."""
    packed = pack_recording(recording, statistics, FeatureScales.from_statistics(statistics))
    return _gather_features(packed, np.flatnonzero(mask[: len(recording)]))


@compile_kernel()
def _gather_features(
    packed: tuple[Any, ...], indices: NDArray[np.intp]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    rows = np.empty((len(indices), EVENT_FEATURE_COUNT), np.float32)
    chunk = np.zeros(EVENT_FEATURE_COUNT * CHUNK_SIZE, np.float32)
    scan = start_scan(packed)
    for row, index in enumerate(indices):
        fill_chunk(scan, index, 1, chunk)
        for feature in range(EVENT_FEATURE_COUNT):
            rows[row, feature] = chunk[feature * CHUNK_SIZE]
    finish_scan(scan)
    return rows, scan.background


class _Windows(NamedTuple):
    """The sliding windows. A 64-bit count holds both polarities, and the lowest bit of an index selects one.

    Attributes:
        cells: Each event's index into `cell_counts`, viewed as 32-bit words.
        blocks: Each event's index into `block_counts`, viewed likewise, and the first of its nearest 2x2 blocks.
        cell_counts: For each padded cell, the events in the short and the long window.
        block_counts: For each padded block, the events in the short window.
        cursors: The first and the end event of each window, then the end event of the current slice.
        strides: The row lengths of `cell_counts` and `block_counts`.
    """

    cells: NDArray[np.uint32]
    blocks: NDArray[np.uint32]
    cell_counts: NDArray[np.uint64]
    block_counts: NDArray[np.uint64]
    cursors: NDArray[np.uint64]
    strides: tuple[int, int]


class Scan(NamedTuple):
    """The state of one pass over a recording.

    Attributes:
        packed: The result of `pack_recording`.
        windows: The sliding windows.
        measures: `[3, events]`: the times to the pixel's previous and next event, and its pair of totals.
        pairs: `[pairs of counts, CHUNK_SIZE]`, flat: a chunk's counts.
        background: The expected value of each count under the background activity alone. The last is its level:
            the events per pixel and polarity.
        border_feature: Feature 12 of an event on the border.
        activity: The last feature.
    """

    packed: tuple[Any, ...]
    windows: _Windows
    measures: NDArray[np.uint32]
    pairs: NDArray[np.uint32]
    background: NDArray[np.float32]
    border_feature: float
    activity: float


@compile_kernel(error_model="numpy")
def start_scan(packed: tuple[Any, ...]) -> Scan:
    """Index the events of `pack_recording`'s result, and measure each pixel. `finish_scan` must follow."""
    (t, x, y, p), (width, height, _, duration), scales, maps = packed
    count, cell_shift, block_size = len(t), scales[4], scales[5]
    # glibc reuses one large block in the next call. It would release several smaller ones, which causes page faults.
    memory = np.empty((5, count), np.uint32)
    cells, blocks, measures = memory[0], memory[1], memory[2:]
    stride, block_stride = (width >> cell_shift) + 3, width // block_size + 3
    block_counts = np.zeros(block_stride * (height // block_size + 3), np.uint64)
    windows = _Windows(
        cells, blocks, maps[width * height :], block_counts, np.zeros(5, np.uint64), (stride, block_stride)
    )
    pairs, background = np.zeros(4 * CHUNK_SIZE, np.uint32), np.empty(_COUNT_FEATURE_COUNT, np.float32)
    survival = np.zeros((_MAX_BACKGROUND_COUNT + 1, 2, 2), np.uint32)

    _measure_pixels(packed, cells, measures, survival.ravel())
    level = _estimate_background(survival, 0, width * height)
    inner_count = max(width - 2, 0) * (1 if height == 1 else max(height - 2, 0))
    border_excess = max(_estimate_background(survival, 1, width * height - inner_count) - level, 0)
    _fill_background(background, level, width, height, duration, scales)
    per_half_block, half, shift = np.float32(2 / block_size), np.float32(0.5), np.uint32(cell_shift & 1)
    for event in range(count):
        row, column = np.uint32(y[event]) >> shift, np.uint32(x[event]) >> shift
        cells[event] = ((row + _U(1)) * _U(stride) + column + _U(1)) * _U(2) + _U(p[event])
    for event in range(count):
        half_row = np.int32((np.float32(y[event]) + half) * per_half_block)
        half_column = np.int32((np.float32(x[event]) + half) * per_half_block)
        block = ((half_row >> 1) + 1) * block_stride + (half_column >> 1) + 1
        corner = ((half_row + 1) >> 1) * block_stride + ((half_column + 1) >> 1)
        blocks[event] = np.uint32(corner << 16) | np.uint32(2 * block + p[event])
    active_total = min(int(_ACTIVE_PIXEL_COUNT + level + level**0.5), _MAX_BACKGROUND_COUNT)
    activity = np.log2(1 + 1024 * survival[active_total].sum() / (width * height))
    return Scan(packed, windows, measures, pairs, background, -2 * np.log2(1 + border_excess), activity)


@numba.njit
def _measure_pixels(
    packed: tuple[Any, ...], pixels: NDArray[np.uint32], measures: NDArray[np.uint32], survival: NDArray[np.uint32]
) -> None:
    """Fill `measures`, and count the pixels that reach each total in `survival`: `[total, on border, polarity]`.

    A pixel's state holds the time of its last visited event and its pair of totals. The backward pass marks the
    states that it has visited, and resets each at its first event. `pixels` is scratch memory.
    """
    (t, x, y, p), (width, height, start, _), scales, states = packed
    previous, following, totals = measures[0], measures[1], measures[2]
    count, one, half, visited = _U(len(t)), _U(1), _U(32), _U(_NEVER + 1)
    for event in range(count):
        pixels[event] = y[event] * width + x[event]
        totals[event] = 2 * (_measure_border_distance(x[event], y[event], width, height) == 0) + p[event]
    for event in range(count):
        following[event] = (t[event] - start >> scales[6]) + 1
    for event in range(count):
        state, now, shift = states[pixels[event]], _U(following[event]), _U(16) * _U(p[event])
        pair = _U(np.uint32(state + (_U(np.uint16(state >> shift) < _MAX_COUNT) << shift)))
        states[pixels[event]] = now << half | pair
        previous[event] = now - (state >> half) | _U(_NEVER) * _U(state == 0)
        survival[_U(4) * min(_U(np.uint16(pair >> shift)), _U(_MAX_BACKGROUND_COUNT)) + _U(totals[event])] += 1
    for step in range(count):
        index = count - one - step
        state, now = states[pixels[index]], _U(following[index])
        pair, time = _U(np.uint32(state)), state >> half
        states[pixels[index]] = ((visited | now) << half | pair) * _U(previous[index] != _NEVER)
        following[index] = time - visited - now & _U(_NEVER) | _U(_NEVER) * _U(time < visited)
        totals[index] = (pair << half | pair) >> _U(16) * _U(p[index])


@numba.njit(error_model="numpy")
def _estimate_background(survival: NDArray[np.uint32], border_only: int, pixel_count: int) -> float:
    """Return the mean total of the quieter half of the pixels, in the polarity where that is higher.

    Raising it takes events on over half of the `pixel_count` pixels, so a local flood cannot.
    """
    half, level = pixel_count / 2, 0.0
    for polarity in range(2):
        excess = 0.0
        for total in range(1, _MAX_BACKGROUND_COUNT):
            reached_count = survival[total, 1, polarity] + (1 - border_only) * survival[total, 0, polarity]
            if reached_count <= half:
                break
            excess += reached_count - half
        level = max(level, excess / half)
    return level


@numba.njit(error_model="numpy")
def _fill_background(
    background: NDArray[np.float32], level: float, width: int, height: int, duration: int, scales: tuple[int, ...]
) -> None:
    cell_size, block_size = 1 << scales[4], scales[5]
    for feature in range(_COUNT_FEATURE_COUNT):
        pair = feature // 2
        side = (cell_size, 3 * cell_size, 3 * cell_size, 2 * block_size, 1)[pair]
        area = min(side, width) * min(side, height) - (pair == 1) * min(cell_size, width) * min(cell_size, height)
        length = duration if pair == 4 else scales[0] + 2 * scales[1 + (pair < 3 and feature % 2 == 1)]
        background[feature] = level * area * min(length / duration, 1.0)


@compile_kernel()
def finish_scan(scan: Scan) -> None:
    """Reset the thread's map to zero. It holds only the events in the long window."""
    cells, _, cell_counts, _, cursors, _ = scan.windows
    for event in range(cursors[2], cursors[3]):
        cell_counts[_U(cells[event] >> 1)] = 0


@compile_kernel(error_model="numpy")
def fill_chunk(scan: Scan, first: int, count: int, chunk: NDArray[np.float32]) -> None:
    """Write the features of `count` events from index `first` to `chunk`. `first` must not decrease between calls."""
    (t, x, y, p), (width, height, start, duration), scales, _ = scan.packed
    offset, size, measures, background = _U(first), _U(count), scan.measures, scan.background
    _sum_neighbourhoods(t, start, scales, scan.windows, offset, offset + size, scan.pairs)
    # The counts of a cell can wrap only if one of its pixels has this total.
    flood_total, totals, pairs = np.uint16(_MAX_COUNT >> 2 * scales[4]), measures[2], scan.pairs
    for event in range(size):
        pairs[event] |= np.uint32(0xFFFFFFFF) * np.uint32(np.uint16(totals[offset + event]) >= flood_total)
    for pair in range(4):
        _convert_counts(pairs, _U(pair * CHUNK_SIZE), size, background, 2 * pair, chunk)
    _convert_counts(totals, offset, size, background, 8, chunk)
    longest, per_unit = np.float32(duration / scales[3]), np.float32((1 << scales[6]) / scales[3])
    for row in range(2):
        intervals = measures[row]
        for event in range(size):
            interval = np.float32(np.int32(intervals[offset + event])) * per_unit
            chunk[_U((10 + row) * CHUNK_SIZE) + event] = _approximate_log(min(interval, longest))
    border_feature = np.float32(scan.border_feature)
    for event in range(size):
        distance = _measure_border_distance(x[offset + event], y[offset + event], width, height)
        chunk[_U(12 * CHUNK_SIZE) + event] = _approximate_log(distance) + border_feature * np.float32(distance == 0)
        chunk[_U(13 * CHUNK_SIZE) + event] = p[offset + event]
        chunk[_U(15 * CHUNK_SIZE) + event] = scan.activity
    per_time = np.float32(4 / duration)
    for event in range(size):
        chunk[_U(14 * CHUNK_SIZE) + event] = np.float32(t[offset + event] - start) * per_time


@numba.njit(forceinline=True)
def _sum_neighbourhoods(
    t: NDArray[np.int64],
    start: int,
    scales: tuple[int, ...],
    windows: _Windows,
    first: np.uint64,
    end: np.uint64,
    pairs: NDArray[np.uint32],
) -> None:
    """Fill `pairs`. The windows move once per slice, since moving them per event would mispredict branches."""
    cells, blocks, cell_counts, block_counts, cursors, strides = windows
    cell_words, block_words = cell_counts.view(np.uint32), block_counts.view(np.uint32)
    stride, block_stride, event, count, one = _U(strides[0]), _U(strides[1]), first, _U(len(t)), _U(1)
    while event < end:
        if event >= cursors[4]:
            slice_start, slice_end = t[event] - np.int64(_U(t[event] - start) % _U(scales[0])), event
            for window in range(2):
                tail, head, unit = cursors[2 * window], cursors[2 * window + 1], np.uint32(1 << 16 * window)
                earliest, latest = slice_start - scales[1 + window], slice_start + scales[0] + scales[1 + window]
                while head < count and t[head] < latest:
                    cell_words[cells[head]] += unit
                    if window == 0:
                        block_words[np.uint16(blocks[head])] += 1
                    head += one
                while t[tail] < earliest:
                    cell_words[cells[tail]] -= unit
                    if window == 0:
                        block_words[np.uint16(blocks[tail])] -= 1
                    tail += one
                cursors[2 * window], cursors[2 * window + 1] = tail, head
            while slice_end < count and t[slice_end] < slice_start + scales[0]:
                slice_end += one
            cursors[4] = slice_end
        stop = min(cursors[4], end)
        while event < stop:
            cell, same, position = _U(cells[event] >> 1), _U(cells[event] & 1) * _U(32), event - first
            centre, near, other = (
                cell_counts[cell],
                _sum_box(cell_counts, cell - stride - one, stride, 3),
                _U(32) - same,
            )
            wide = _sum_box(block_counts, _U(blocks[event] >> 16), block_stride, 2)
            pairs[position], pairs[_U(CHUNK_SIZE) + position] = centre >> same, (near - centre) >> same
            pairs[_U(2 * CHUNK_SIZE) + position] = near >> other
            pairs[_U(3 * CHUNK_SIZE) + position] = _clip_count(wide >> other) << _U(16) | _clip_count(wide >> same)
            event += one


@numba.njit(forceinline=True)
def _clip_count(counts: np.uint64) -> np.uint64:
    """Return the low 32 bits of `counts`, limited to `_MAX_COUNT`."""
    return min(_U(np.uint32(counts)), _U(_MAX_COUNT))


@numba.njit(forceinline=True)
def _sum_box(counts: NDArray[np.uint64], corner: np.uint64, stride: np.uint64, side: int) -> np.uint64:
    total = _U(0)
    for row in range(side):
        for column in range(side):
            total += counts[corner + _U(row) * stride + _U(column)]
    return total


@numba.njit(forceinline=True)
def _convert_counts(
    pairs: NDArray[np.uint32],
    first: np.uint64,
    size: np.uint64,
    background: NDArray[np.float32],
    first_feature: int,
    chunk: NDArray[np.float32],
) -> None:
    """Unpack both counts of `size` pairs, and write the logarithms of their excess over the background."""
    for half in range(2):
        feature = first_feature + half
        # Four of the counts include the event itself.
        offset = background[feature] + np.float32(feature < 2 or feature == 6 or feature == 8)
        for event in range(size):
            pair = pairs[first + event]
            excess = np.float32(np.uint16(pair >> 16) if half else np.uint16(pair)) - offset
            chunk[_U(feature * CHUNK_SIZE) + event] = _approximate_log(max(excess, np.float32(0)))


@numba.njit(forceinline=True)
def _measure_border_distance(x: np.int32, y: np.int32, width: int, height: int) -> np.float32:
    """The border of a spike train is its two ends."""
    column, row = np.float32(x), np.float32(y)
    vertical = min(row, np.float32(height - 1) - row) + np.float32(width if height == 1 else 0)
    return min(column, np.float32(width - 1) - column, vertical)


@numba.njit(forceinline=True)
def _approximate_log(value: np.float32) -> np.float32:
    """Return log2(1 + `value`), interpolated linearly between powers of 2, from the bits of the float."""
    return np.float32(np.int32(np.float32(value + np.float32(1)).view(np.int32) - 0x3F800000)) * np.float32(2.0**-23)
