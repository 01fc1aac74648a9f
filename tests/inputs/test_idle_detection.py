import numpy as np

from spikegate.inputs import IDLE, EventStatistics, SimulatedFootage, is_idle, read_dataset, simulated_digits
from support import make_random_events


def test_idle_windows_are_excluded_from_statistics():
    packets, labels = zip(*SimulatedFootage("60s", 160, 120, busy=0.15).labelled(), strict=True)
    windows = [packet.window(packet.start, 500_000) for packet in packets]
    expected = np.array(labels) == IDLE
    assert 0.6 < expected.mean() < 1
    assert np.array_equal(is_idle(windows), expected)
    active_windows = [windows[index] for index in np.flatnonzero(~expected)]
    assert EventStatistics.from_recordings(windows) == EventStatistics.from_recordings(active_windows)


def test_is_idle_marks_only_empty_recordings_in_homogeneous_data():
    assert not is_idle(simulated_digits(100)[0]).any()
    noise = [make_random_events(seed, count) for seed, count in enumerate([0, 5, 50, 5000])]
    assert is_idle(noise).tolist() == [True, False, False, False]


def test_is_idle_marks_no_nmnist_recording(data_directory):
    assert not is_idle(list(read_dataset(data_directory / "nmnist.zip", split="test"))).any()
