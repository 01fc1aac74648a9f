import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import median_filter

from spikegate.alleviators import MedianFilter
from spikegate.utils import ParameterError
from support import make_random_events


@given(st.sampled_from([2, 3, 5]), st.integers(1, 4), st.integers(1, 40), st.integers(1, 40), st.booleans())
def test_median_filter_matches_scipy(size, channels, height, width, ties):
    image = np.random.default_rng(height * width).random((channels, height, width), np.float32)
    image = image.round(1) if ties else image
    assert np.array_equal(MedianFilter(size)(image), median_filter(image, (1, size, size), mode="reflect"))


def test_median_filter_accepts_strided_uint8_without_modifying_it():
    image = np.random.default_rng(0).integers(256, size=(9, 11, 3), dtype=np.uint8).transpose(2, 0, 1)
    before = image.copy()
    assert np.array_equal(np.rint(255 * MedianFilter()(image)), median_filter(image, (1, 3, 3)))
    assert np.array_equal(image, before)


def test_median_filter_rejects_invalid_size_or_events():
    with pytest.raises(ParameterError, match="2, 3 or 5"):
        MedianFilter(4)
    with pytest.raises(ParameterError, match="images"):
        MedianFilter()(make_random_events())
