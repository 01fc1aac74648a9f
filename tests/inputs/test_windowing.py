import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spikegate.inputs import (
    MAX_IDLE_WINDOWS,
    Events,
    concatenate_windows,
    generate_complete_windows,
    generate_windows,
)
from spikegate.utils import ParameterError
from support import make_random_events, split_into_packets


def make_packet(*t):
    return Events(t=t, x=[0] * len(t), y=[0] * len(t), p=[0] * len(t), width=13, height=9)


@given(
    st.integers(0, 99),
    st.sampled_from([30, 300, 5000]),
    st.lists(st.integers(0, 150), max_size=40),
    st.integers(1, 20),
    st.sampled_from([5, 12, 1000]),
)
def test_generate_windows_is_independent_of_packet_boundaries(seed, span, split_indices, hop, max_events):
    recording = make_random_events(seed, 150, duration=span, start=10**15)
    recording = recording.with_window(recording.t[0])
    windows = list(generate_windows(split_into_packets(recording, split_indices), 20, hop, max_events=max_events))
    starts = range(recording.start, recording.start + max(recording.duration - 20, 0) + hop, hop)
    expected_windows = [recording.window(start, 20) for start in starts]
    assert [window.flooded for window in windows] == [len(expected) > max_events for expected in expected_windows]
    for window, expected in zip(windows, expected_windows, strict=True):
        assert window.events == expected.select(np.arange(len(expected)) >= len(expected) - max_events)


@pytest.mark.parametrize("max_events", [100, 5000])
def test_generate_windows_sorts_many_overlapping_packets(max_events):
    t = np.random.default_rng(0).integers(0, 500, 1500)
    t[0], x = 0, np.arange(len(t))
    packets = [Events(t=[time], x=[index], width=len(t)) for time, index in zip(t, x, strict=True)]
    [window] = generate_windows(packets, 1000, 1000, max_events=max_events)
    assert window.events.x.tolist() == np.argsort(t, kind="stable")[-max_events:].tolist()
    assert window.flooded == (max_events < len(t))


def test_generate_windows_moves_late_events_to_open_window():
    packets = [make_packet(0, 50), make_packet(40, 100_010), make_packet(99_990, 100_020)]
    timestamps = [window.events.t.tolist() for window in generate_windows(packets, 100_000, 100_000)]
    assert timestamps == [[0, 40, 50], [100_000, 100_010, 100_020]]


def test_generate_windows_rejects_clock_reset():
    with pytest.raises(ParameterError, match="clock is reset"):
        list(generate_windows([make_packet(10**6, 10**6 + 5), make_packet(0)], 100_000, 100_000))


def test_generate_windows_skips_long_gap():
    year = 365 * 86_400 * 10**6
    recording = make_packet(0, year + 5)
    windows = [window.events for window in generate_windows([recording], 100_000, 100_000)]
    assert len(windows) == MAX_IDLE_WINDOWS + 2
    assert windows[-1] == recording.window(year, 100_000)


@pytest.mark.parametrize(("duration", "window_count"), [(99, 0), (250, 2), (300, 3)])
def test_generate_complete_windows_drops_partial_window(duration, window_count):
    recording = make_random_events(duration=duration)
    expected = [recording.window(start, 100) for start in range(0, 100 * window_count, 100)]
    assert list(generate_complete_windows([recording], 100)) == expected


@pytest.mark.parametrize(("t", "starts"), [((5, 10, 350), [5, 305]), ((), [0])])
def test_concatenate_windows_restores_recording(t, starts):
    recording = make_packet(*t)
    windows = [recording.window(start, 100) for start in starts]
    assert concatenate_windows(windows, recording) == recording


def test_generate_windows_accepts_padded_records():
    fields = {"names": ["timestamp", "x", "y", "polarity"], "formats": ["<i8", "<i2", "<i2", "i1"], "itemsize": 16}
    packet = np.array([(10, 1, 2, 1), (20, 3, 4, 0)], np.dtype(fields))
    [window] = generate_windows([packet], 100, 100, (8, 6))
    assert np.stack(window.events.columns, axis=1).tolist() == [[10, 1, 2, 1], [20, 3, 4, 0]]
    assert packet.dtype.names == ("timestamp", "x", "y", "polarity")
