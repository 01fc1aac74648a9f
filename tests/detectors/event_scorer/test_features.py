from dataclasses import replace

import numpy as np
import pytest

from spikegate.detectors.event_scorer.features import FeatureScales, compute_event_features
from spikegate.inputs import Events, EventStatistics


def interpolate_log(values):
    return np.interp(1 + np.asarray(values, float), 2.0 ** np.arange(50), np.arange(50))


def average_lower_half(totals):
    """Return the mean of the lower half of each polarity's `totals`, in the polarity where it is higher."""
    return max(np.repeat(np.sort(values, axis=None), 2)[: values.size].mean() for values in totals)


def compute_reference_features(events, scales):
    width, height, duration, offsets = events.width, events.height, events.duration, events.t - events.start
    totals = np.array([events.select(events.p == p).pixel_counts() for p in (0, 1)])
    rows, columns = np.indices((height, width))
    distances = np.minimum(columns, width - 1 - columns)
    distances = np.minimum(distances, np.minimum(rows, height - 1 - rows)) if height > 1 else distances
    level = average_lower_half(totals)
    border_excess = max(average_lower_half(totals[:, distances == 0]) - level, 0)
    activity = np.log2(1 + 1024 * np.sum(totals >= int(4 + level + level**0.5)) / (width * height))
    cell, block = 1 << scales.cell_shift, max(4, -(-max(width, height) // 32))
    cell_area, near_area, wide_area = (min(side, width) * min(side, height) for side in (cell, 3 * cell, 2 * block))
    features = []
    for index, (t, x, y, p) in enumerate(zip(offsets, events.x, events.y, events.p, strict=True)):
        ring = np.maximum(abs(events.x // cell - x // cell), abs(events.y // cell - y // cell))
        is_wide = np.isin((2 * x + 1 + block) // (2 * block) - events.x // block, (0, 1))
        is_wide &= np.isin((2 * y + 1 + block) // (2 * block) - events.y // block, (0, 1))
        pixel, same = (events.x == x) & (events.y == y), events.p == p
        since_slice = offsets - t // scales.slice_duration * scales.slice_duration
        short, long = (
            (
                (since_slice >= -margin) & (since_slice < scales.slice_duration + margin),
                scales.slice_duration + 2 * margin,
            )
            for margin in (scales.short_margin, scales.long_margin)
        )
        regions = (
            (same & (ring == 0), cell_area),
            (same & (ring == 1), near_area - cell_area),
            (~same & (ring <= 1), near_area),
        )
        volumes = [(*region, *window) for region in regions for window in (short, long)]
        volumes += [(polarity & is_wide, wide_area, *short) for polarity in (same, ~same)]
        volumes += [(polarity & pixel, 1, True, duration) for polarity in (same, ~same)]
        values = [
            max(np.delete(region & window, index).sum() - level * area * min(length / duration, 1), 0)
            for region, area, window, length in volumes
        ]
        for side in (slice(index), slice(index + 1, None)):
            values.append(abs(offsets[side][pixel[side]] - t).min(initial=duration) / scales.interval_unit)
        border = interpolate_log(distances[y, x]) or -2 * np.log2(1 + border_excess)
        features.append([*interpolate_log(values), border, p, 4 * t / duration, activity])
    return np.array(features)


@pytest.mark.parametrize(
    ("count", "width", "height", "duration"),
    [
        (1, 13, 9, 80_000),
        (900, 13, 9, 80_000),
        (300, 5, 2, 50),
        (400, 70, 1, 80_000),
        (300, 600, 301, 80_000),
        (200, 9, 9, 10**12),
    ],
)
def test_features_match_reference_implementation(count, width, height, duration):
    rng, start = np.random.default_rng(0), 10**15
    t, p = start + rng.integers(duration, size=count), rng.random(count) < 0.6
    # The events of a large sensor are in its last corner, so that they have neighbours.
    x, y = width - 1 - rng.integers(min(width, 70), size=count), height - 1 - rng.integers(min(height, 9), size=count)
    x[::3] = width - 1
    events = Events(t=t, x=x, y=y, p=p, width=width, height=height, start=start, duration=duration)
    statistics = replace(EventStatistics.from_recordings([events]), time_resolution=1)
    expected = compute_reference_features(events, FeatureScales.from_statistics(statistics))
    # The second call also shows that the first left the thread's workspace clean.
    for mask in (rng.random(count) < 0.2, np.ones(count, bool)):
        np.testing.assert_allclose(compute_event_features(events, statistics, mask)[0], expected[mask], atol=1e-4)


@pytest.mark.parametrize(
    ("side", "pixel_count", "polarity", "expected"),
    [
        (8, 1, 0, [16, 16, 16, 16]),
        (8, 1, 1, [16, 16, 16, 16]),
        (8, 2, 1, [15, 15, 16, 15]),
        (400, 2, 0, [16, 16, 16, 15]),
    ],
)
def test_counts_do_not_wrap_in_flood(side, pixel_count, polarity, expected):
    indices = np.arange(2**16)
    zeros = np.zeros_like(indices)
    events = Events(t=zeros, x=indices % pixel_count, y=zeros, p=zeros + polarity, width=side, height=side)
    features, _ = compute_event_features(events, EventStatistics.from_recordings([events]), indices == 9)
    assert features[0, [0, 1, 6, 8]] == pytest.approx(expected, abs=1e-3)
