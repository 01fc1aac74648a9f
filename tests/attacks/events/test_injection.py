import numpy as np
import pytest

from spikegate.attacks import Frame, Noise
from support import make_random_events


def test_frame_fires_border_pixels_in_every_step(constant_model):
    clean = make_random_events()
    [attacked] = Frame(step="10ms")(constant_model, [clean], [0]).samples
    expected_counts = np.pad(np.zeros((7, 11)), 1, constant_values=20)
    assert np.array_equal(attacked.pixel_counts() - clean.pixel_counts(), expected_counts)


@pytest.mark.parametrize("persistent", [False, True])
def test_noise_fires_with_probability_of_magnitude(persistent, constant_model):
    clean = make_random_events(width=50, height=40)
    [attacked] = Noise(0.25, persistent=persistent, step="1ms")(constant_model, [clean], [0]).samples
    added_counts = attacked.pixel_counts() - clean.pixel_counts()
    assert added_counts.sum() == pytest.approx(0.25 * 0.02 * 2000 * 2 * 100, rel=0.1)
    assert (np.count_nonzero(added_counts) == 40) == persistent
