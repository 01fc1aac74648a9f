from functools import partial

import numpy as np
import pytest

from spikegate import read_packets
from spikegate.evaluation import WindowSource
from spikegate.evaluation.data import window_sampling
from spikegate.inputs import write_events
from support import make_random_events

WINDOW = 300_000


def get_window_indices(windows):
    return [window.start // WINDOW for window in windows]


def test_window_source_yields_same_complete_windows_for_every_input_type(tmp_path):
    recording = make_random_events(count=3000, duration=10 * WINDOW + 500, start=7)
    packets = [
        recording.window(start, min(1234, recording.duration + 7 - start))
        for start in range(7, recording.duration + 7, 1234)
    ]
    write_events(recording, tmp_path / "long.npz")
    sources = (
        recording,
        [recording],
        packets,
        [packets],
        iter(packets),
        tmp_path / "long.npz",
        partial(read_packets, tmp_path / "long.npz"),
    )
    for source in sources:
        assert list(WindowSource(source, "300ms")) == [
            recording.window(7 + index * WINDOW, WINDOW) for index in range(10)
        ]


def test_window_source_inserts_no_idle_windows_between_recordings():
    recordings = [
        make_random_events(seed, duration=2 * WINDOW, start=start) for seed, start in enumerate([0, 0, 99 * WINDOW])
    ]
    assert get_window_indices(WindowSource(recordings, "300ms")) == [0, 1, 0, 1, 99, 100]


def test_sample_windows_is_uniform_and_bounded(monkeypatch):
    footage = WindowSource(make_random_events(count=40_000, duration=2000 * WINDOW), "300ms")
    assert len(footage.sample_windows(500, np.random.default_rng(0)).windows) == pytest.approx(490, abs=10)
    monkeypatch.setattr(window_sampling, "MAX_LOADED_VALUES", 8000)
    windows = footage.sample_windows(2000, np.random.default_rng(0)).windows
    assert 7000 < sum(map(len, windows)) <= 8000
    assert np.histogram(get_window_indices(windows), 4)[0] == pytest.approx([len(windows) / 4] * 4, rel=0.25)
