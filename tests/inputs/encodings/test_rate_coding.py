import numpy as np
import pytest

from spikegate.inputs import RateCoding
from spikegate.utils import LimitError, ParameterError
from support import make_random_events

IMAGES = np.random.default_rng(0).random((3, 2, 5, 7), np.float32)


@pytest.mark.parametrize("steps", [1, 4, 255])
def test_deterministic_mode_tracks_rate_at_every_step(steps):
    spikes = RateCoding(steps, "deterministic").encode(IMAGES)
    assert spikes.shape == (3, steps, 2, 5, 7)
    assert set(np.unique(spikes)) == {0, 1}
    expected_counts = np.arange(1, steps + 1).reshape(-1, 1, 1, 1) * IMAGES[:, None].astype(np.float64)
    assert np.abs(spikes.cumsum(axis=1) - expected_counts).max() <= 0.5


def test_deterministic_mode_is_lossless_for_8_bit_images_at_255_steps():
    image = np.arange(256, dtype=np.uint8).reshape(1, 16, 16)
    assert np.array_equal(RateCoding(255, "deterministic").encode([image])[0].sum(axis=0), image)


def test_bernoulli_mode_fires_at_pixel_value():
    assert np.abs(RateCoding(4000).encode(IMAGES).mean(axis=1) - IMAGES).max() < 0.04


@pytest.mark.parametrize("mode", ["bernoulli", "deterministic"])
def test_encode_is_exact_at_extreme_values(mode):
    spikes = RateCoding(500, mode).encode([np.array([[[0, 255]]], np.uint8)])
    assert spikes.sum(axis=1).ravel().tolist() == [0, 500]


def test_bernoulli_mode_depends_only_on_seed_key_and_image():
    spikes = RateCoding(8).encode(IMAGES, b"key")
    assert np.array_equal(spikes[::-1], RateCoding(8).encode(IMAGES[::-1], b"key"))
    assert np.array_equal(spikes[1], RateCoding(8).encode(IMAGES[1:2], b"key")[0])
    assert not np.array_equal(spikes, RateCoding(8).encode(IMAGES, b"other"))
    assert not np.array_equal(spikes, RateCoding(8, seed=1).encode(IMAGES, b"key"))


@pytest.mark.parametrize(
    ("call", "error_type", "message"),
    [
        (lambda: RateCoding(0), ParameterError, "steps"),
        (lambda: RateCoding(4, "poisson"), ParameterError, "'bernoulli' or 'deterministic'"),
        (lambda: RateCoding(4).encode(IMAGES - 1), ParameterError, r"\[0, 1\]"),
        (lambda: RateCoding(4).encode([make_random_events()]), ParameterError, "Binning"),
        (lambda: RateCoding(100_000).encode(np.zeros((1, 1, 100, 100))), LimitError, "limit"),
    ],
)
def test_rate_coding_rejects_invalid_arguments(call, error_type, message):
    with pytest.raises(error_type, match=message):
        call()
