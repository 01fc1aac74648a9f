import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spikegate import Events, read_dataset, read_events
from spikegate.alleviators import BackgroundActivityFilter, MaskFilter, Purifier
from spikegate.utils import ParameterError
from support import make_random_events
from support.gateways import make_serializable_components


def apply_reference_baf(events, radius, window):
    fired, keep = {}, []
    offsets = [(dx, dy) for dx in range(-radius, radius + 1) for dy in range(-radius, radius + 1) if dx or dy]
    for t, x, y in zip(events.t.tolist(), events.x.tolist(), events.y.tolist(), strict=True):
        times = (fired.get((x + dx, y + dy)) for dx, dy in offsets)
        keep.append(any(time is not None and t - time <= window for time in times))
        fired[x, y] = t
    return events.select(np.array(keep, bool))


def apply_reference_mf(events, threshold):
    return events.select(events.pixel_counts()[events.y, events.x] <= threshold)


recordings = st.builds(
    make_random_events,
    seed=st.integers(0, 999),
    count=st.integers(0, 400),
    width=st.integers(1, 20),
    height=st.integers(1, 20),
    duration=st.sampled_from([1, 40, 5000, 2**32 - 1, 2**32, 2**50]),
    start=st.sampled_from([0, -700, 1_605_537_493_718_345]),
)


@given(recordings, st.integers(1, 4), st.sampled_from([1, 3, 100, 2**28, 2**61]))
def test_baf_matches_reference_implementation(events, radius, window):
    assert BackgroundActivityFilter(radius, f"{window}us")(events) == apply_reference_baf(events, radius, window)


@given(recordings, st.sampled_from([0, 1, 2, 5, 50, 254, 255, 256, 10**30]))
def test_mf_matches_reference_implementation(events, threshold):
    assert MaskFilter(threshold)(events) == apply_reference_mf(events, threshold)


@pytest.mark.parametrize("count", [254, 255, 256, 257, 512, 65_537])
@pytest.mark.parametrize("threshold", [3, 254, 255, 256])
def test_mf_counts_do_not_overflow(count, threshold):
    events = make_random_events(count=count, width=1, height=1)
    assert len(MaskFilter(threshold)(events)) == (count if count <= threshold else 0)


@pytest.mark.parametrize("radius", [1, 2])
def test_baf_handles_boundary_timestamps(radius):
    def filter_timestamps(t, x):
        events = Events(t=t, x=x, y=[0] * len(t), p=[1] * len(t), width=9, height=2)
        return BackgroundActivityFilter(radius, "5ms")(events).t.tolist()

    assert filter_timestamps([0, 5000], [0, 1]) == [5000], "the window includes its end, and a dropped event supports"
    assert filter_timestamps([0, 5001], [0, 1]) == []
    assert filter_timestamps([0, 1, 2], [4, 4, 4]) == [], "a pixel does not support itself, nor does time zero"
    assert filter_timestamps([7, 7], [3, 4]) == [7], "of simultaneous events only the later in the stream is supported"


def test_filters_match_references_on_real_recordings(data_directory):
    large = read_events(data_directory / "formats/evt2.raw", width=640, height=480)
    for events in (*read_dataset(data_directory / "nmnist.zip", split="test")[:2], large.window(large.start, 2000)):
        assert BackgroundActivityFilter(1, "1ms")(events) == apply_reference_baf(events, 1, 1000)
        assert BackgroundActivityFilter(2, "5ms")(events) == apply_reference_baf(events, 2, 5000)
        assert MaskFilter(20)(events) == apply_reference_mf(events, 20)
    assert MaskFilter(20)(large) == apply_reference_mf(large, 20)


@pytest.fixture(scope="module", params=["baf", "wide baf", "mf", "purifier"])
def event_filter(request):
    if request.param == "purifier":
        scorer, _ = make_serializable_components([make_random_events()])
        return Purifier(scorer, float(np.median(scorer(make_random_events()))))
    return {
        "baf": BackgroundActivityFilter(1, "1ms"),
        "wide baf": BackgroundActivityFilter(2, "1ms"),
        "mf": MaskFilter(4),
    }[request.param]


class TestEventFilterContract:
    def test_filter_returns_subsequence_in_same_window(self, event_filter):
        events = make_random_events(start=500)
        filtered = event_filter(events)
        assert 0 < len(filtered) < len(events)
        assert (filtered.width, filtered.height, filtered.start, filtered.duration) == (13, 9, 500, 100_000)
        remaining = zip(events.t, events.x, events.y, events.p, strict=True)
        assert all(event in remaining for event in zip(filtered.t, filtered.x, filtered.y, filtered.p, strict=True))
        assert [getattr(filtered, name).dtype for name in "txyp"] == [getattr(events, name).dtype for name in "txyp"]

    def test_filter_accepts_empty_input(self, event_filter):
        assert event_filter(make_random_events(count=0)) == make_random_events(count=0)

    def test_filter_is_stateless_and_ignores_time_origin(self, event_filter):
        first = event_filter(make_random_events())
        event_filter(make_random_events(1))
        assert event_filter(make_random_events(start=10**15)).x.tolist() == first.x.tolist()

    def test_filter_is_frozen_and_picklable(self, event_filter):
        assert pickle.loads(pickle.dumps(event_filter))(make_random_events()) == event_filter(make_random_events())
        with pytest.raises(dataclasses.FrozenInstanceError):
            event_filter.threshold = 1


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: BackgroundActivityFilter(window=5), "window must be"),
        (lambda: BackgroundActivityFilter(radius=0), "radius must be greater than or equal to 1"),
        (lambda: MaskFilter(2.5), "threshold must be a valid integer"),
        (lambda: MaskFilter()(np.zeros((1, 4, 4))), "MaskFilter takes Events"),
        (lambda: BackgroundActivityFilter()(np.zeros((1, 4, 4))), "takes Events"),
    ],
)
def test_filter_error_names_invalid_argument(invalid_call, message):
    with pytest.raises(ParameterError, match=message):
        invalid_call()
