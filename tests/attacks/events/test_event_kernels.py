from collections import Counter

import numpy as np
import pytest

from spikegate import Events
from spikegate.attacks import count_changed_events
from spikegate.attacks.event_matching import match_events
from spikegate.attacks.events.optimization.voxel_edits import find_top_indices
from spikegate.attacks.events.splicing import splice_events

EVENT_COUNTS = [(0, 0), (0, 5), (5, 0), (200, 30), (30, 200)]


def make_columns(rng, event_count):
    """Return unsorted columns with many equal timestamps and duplicate events."""
    return tuple(rng.integers(limit, size=event_count) for limit in (12, 3, 2, 2))


def make_recording(rng, event_count):
    t, x, y, p = make_columns(rng, event_count)
    return Events(t=t, x=x, y=y, p=p, width=3, height=2, start=0, duration=12)


@pytest.mark.parametrize(("first_count", "second_count"), EVENT_COUNTS)
def test_matching_equals_multiset_operations(first_count, second_count):
    rng = np.random.default_rng(0)
    first, second = make_recording(rng, first_count), make_recording(rng, second_count)
    first_rows, second_rows = (list(zip(*recording.columns, strict=True)) for recording in (first, second))
    assert match_events(first, second).tolist() == [row in second_rows for row in first_rows]
    shared_count = (Counter(first_rows) & Counter(second_rows)).total()
    assert count_changed_events(first, second) == first_count + second_count - 2 * shared_count


@pytest.mark.parametrize("retained_fraction", [0, 0.7, 1])
@pytest.mark.parametrize(("event_count", "insertion_count"), EVENT_COUNTS)
def test_splice_events_equals_select_and_with_added(event_count, insertion_count, retained_fraction):
    rng = np.random.default_rng(0)
    recording, keep = make_recording(rng, event_count), rng.random(event_count) < retained_fraction
    t, x, y, p = make_columns(rng, insertion_count)
    expected = recording.select(keep).with_added(t=t, x=x, y=y, p=p)
    assert splice_events(recording, (t, x, y, p), np.flatnonzero(~keep)) == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("level_count", [2, 1000])
@pytest.mark.parametrize("size", [0, 10, 5000])
def test_find_top_indices_equals_stable_sort(size, level_count, dtype):
    values = np.random.default_rng(0).integers(-level_count, level_count + 1, size).astype(dtype)
    expected = [index for index in np.argsort(-values, kind="stable") if values[index] > 0]
    for count in (0, 1, 40, 6000):
        assert find_top_indices(values, count).tolist() == expected[:count]
