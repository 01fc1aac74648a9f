import numpy as np
import pytest

from spikegate.inputs import (
    GESTURES,
    Binning,
    SimulatedFootage,
    simulate_saccades,
    simulated_digits,
    simulated_gestures,
)
from spikegate.inputs.simulation.sensor_model import record_scene
from spikegate.utils import ParameterError


def test_record_scene_emits_one_event_per_threshold_crossing():
    ramp = np.linspace(0, 1, 11, dtype=np.float32)[:, None] * np.repeat(np.float32([5, -5, 0]), 200)
    settings = {"frame_count": 11, "width": 200, "height": 3, "duration": 1000, "contrast": 0.5, "noise_rate": 0}
    events = record_scene([ramp], **settings, rng=np.random.default_rng(0))
    assert events.pixel_counts().mean(axis=1) == pytest.approx([9.5, 9.5, 0], abs=0.4)
    assert np.array_equal(events.p, events.y == 0)
    assert events == record_scene(np.array_split(ramp, 3), **settings, rng=np.random.default_rng(0))


def test_simulate_saccades_emits_only_noise_for_black_image():
    events = simulate_saccades(np.zeros((8, 8)), width=100, height=50, duration="2s", noise_rate=0.5)
    assert (events.width, events.height, events.start, events.duration) == (100, 50, 0, 2_000_000)
    assert len(events) == pytest.approx(5000, rel=0.06)


def test_simulate_saccades_is_determined_by_seed():
    image = np.eye(6)
    assert simulate_saccades(image, seed=1) == simulate_saccades(image, seed=1) != simulate_saccades(image, seed=2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate_saccades(np.eye(6) * 255), r"in \[0, 1\]"),
        (lambda: simulate_saccades(np.eye(6), contrast=0), "contrast"),
        (lambda: simulated_digits(2000), "count .* 1797"),
        (lambda: simulated_gestures(1, width=0), "width"),
        (lambda: SimulatedFootage("1s", busy=2), "busy"),
    ],
)
def test_simulators_reject_invalid_arguments(call, message):
    with pytest.raises(ParameterError, match=message):
        call()


def test_simulated_digits_are_separable_with_nmnist_event_counts():
    recordings, labels = simulated_digits(300, seed=0)
    assert 3000 < np.mean([len(recording) for recording in recordings]) < 5000
    assert 18 < np.median([recording.pixel_counts().max() for recording in recordings]) < 32
    frames = Binning(3).encode(recordings).reshape(300, -1)
    centroids = np.array([frames[:200][labels[:200] == digit].mean(axis=0) for digit in range(10)])
    predictions = np.linalg.norm(frames[200:, None] - centroids, axis=2).argmin(axis=1)
    assert np.mean(predictions == labels[200:]) > 0.75


def test_simulated_gestures_match_their_balanced_labels():
    recordings, labels = simulated_gestures(16, width=64, height=48, duration="500ms", seed=3)
    assert np.bincount(labels).tolist() == [2] * len(GESTURES)
    for recording, label in zip(recordings, labels, strict=True):
        if GESTURES[label].startswith(("left", "right")):
            assert (recording.x.mean() < 32) == GESTURES[label].startswith("right")


def test_simulated_footage_repeats_contiguous_packets():
    footage = SimulatedFootage("60s", 160, 120, busy=0.15)
    packets = list(footage)
    ends = np.cumsum([packet.duration for packet in packets])
    assert [packet.start for packet in packets] == [0, *ends[:-1]] and ends[-1] == 60_000_000
    assert packets == list(footage)
