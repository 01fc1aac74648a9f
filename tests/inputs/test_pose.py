import numpy as np
import pytest

from spikegate.inputs import Binning, Events, EventStatistics, PoseVariation, resample_poses, select_random_window
from support import digits
from support.orbits import generate_orbits


def measure_variation(recordings, labels):
    return PoseVariation.from_recordings(recordings, labels, EventStatistics.from_recordings(recordings))


def test_pose_variation_measures_position_and_phase():
    variation = measure_variation(*generate_orbits(60))
    assert variation.has_random_phase
    assert variation.position_std == pytest.approx(6 / 12**0.5 / 32, rel=0.25)


@pytest.mark.parametrize("event_fraction", [1, 0.02])
def test_pose_variation_finds_fixed_phase_despite_counting_noise(event_fraction):
    recordings, labels = generate_orbits(60, has_random_pose=False)
    rng = np.random.default_rng(0)
    sparse = [recording.select(rng.random(len(recording)) < event_fraction) for recording in recordings]
    assert not measure_variation(sparse, labels).has_random_phase


def test_pose_variation_finds_fixed_phase_of_saccades():
    assert not measure_variation(*digits.get_calibration_samples(100)).has_random_phase


def test_pose_variation_is_default_for_too_few_recordings():
    assert measure_variation(*generate_orbits(4)) == PoseVariation()


@pytest.mark.parametrize(("has_random_pose", "expected_range"), [(True, (0, 0.3)), (False, (1, 1))])
def test_resample_poses_defeats_memorization_only_where_pose_varies(has_random_pose, expected_range):
    recordings, labels = generate_orbits(40, has_random_pose=has_random_pose)
    statistics, binning = EventStatistics.from_recordings(recordings), Binning(12)
    resampled = resample_poses(recordings, labels, statistics, np.random.default_rng(0))
    originals, queries = (binning.encode(batch).reshape(40, -1) for batch in (recordings, resampled))
    nearest_indices = (queries @ (originals / np.linalg.norm(originals, axis=1, keepdims=True)).T).argmax(axis=1)
    assert expected_range[0] <= np.mean(nearest_indices == np.arange(40)) <= expected_range[1]
    for before, after in zip(recordings, resampled, strict=True):
        assert (after.start, after.duration) == (before.start, before.duration)
        assert 0.8 * len(before) <= len(after) <= 1.2 * len(before)
        assert np.all(np.diff(after.t) >= 0)
        assert np.all(after.t % 1000 == 0)


@pytest.mark.parametrize(("height", "max_exponent"), [(1, 3), (200, 1)], ids=["spike train", "counting noise"])
def test_resample_poses_keeps_addresses_where_centroid_is_not_position(height, max_exponent):
    rng, recordings = np.random.default_rng(0), []
    for exponent in rng.uniform(1, max_exponent, 40):
        x, y = (200 * rng.random(100) ** exponent).astype(int), rng.integers(height, size=100)
        recordings.append(Events(t=np.arange(100), x=x, y=y, p=x % 2, width=200, height=height))
    resampled = resample_poses(recordings, np.arange(40) % 2, EventStatistics.from_recordings(recordings), rng)
    for before, after in zip(recordings, resampled, strict=True):
        np.testing.assert_array_equal(after.pixel_counts(), before.pixel_counts())


def test_resample_poses_keeps_clock_of_window_that_ends_with_last_event():
    recordings, labels = generate_orbits(20)
    recordings = [recording.with_window(0) for recording in recordings]
    statistics = EventStatistics.from_recordings(recordings)
    for after in resample_poses(recordings, labels, statistics, np.random.default_rng(0)):
        assert np.all(after.t % 1000 == 0)
        assert np.all(np.diff(after.t) >= 0)
        assert after.t[-1] < after.duration


def test_select_random_window_aligns_frames_to_clock():
    recordings, _ = generate_orbits(4)
    statistics, rng = EventStatistics.from_recordings(recordings), np.random.default_rng(0)
    windows = [select_random_window(recordings[0], statistics, 10, 20_000, rng) for _ in range(30)]
    assert all(window.duration % 10_000 == window.start % 1000 == 0 for window in windows)
    assert all(140_000 <= window.duration <= min(280_000, 600_000 - window.start) for window in windows)
    assert len({window.start for window in windows}) > 20


def test_resample_poses_takes_position_and_extent_of_another_recording_of_class():
    rng, recordings = np.random.default_rng(0), []
    for mean, std in [(25, 5), (38, 7)] * 5:
        x, y = rng.normal(mean, std, (2, 3000)).round().clip(0, 63).astype(int)
        recordings.append(Events(t=np.arange(3000), x=x, y=y, p=x % 2, width=64, height=64))
    resampled = resample_poses(recordings, np.zeros(10, int), EventStatistics.from_recordings(recordings), rng)
    assert any(abs(after.x.mean() - before.x.mean()) > 10 for before, after in zip(recordings, resampled, strict=True))
    for after in resampled:
        expected = (25, 5) if after.x.mean() < 31 else (38, 7)
        for column in after.x, after.y:
            assert (column.mean(), column.std()) == pytest.approx(expected, abs=0.7)
