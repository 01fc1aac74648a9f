import numpy as np
import pytest

from spikegate.inputs import DirectCoding
from spikegate.utils import LimitError, ParameterError
from support.camera_files import generate_events


def test_direct_coding_gives_each_step_its_own_copy():
    images = np.random.default_rng(0).integers(0, 256, (2, 3, 5, 7), np.uint8)
    currents = DirectCoding(steps=4).encode(images)
    assert (currents.shape, currents.dtype) == ((2, 4, 3, 5, 7), np.float32)
    currents[:, 0] = 0
    assert np.all(currents[:, 1:] == images[:, None] / np.float32(255))


def test_direct_coding_rejects_recordings_and_excessive_size():
    with pytest.raises(ParameterError, match="for recordings use Binning"):
        DirectCoding(4).encode([generate_events()])
    with pytest.raises(LimitError, match="steps x pixels"):
        DirectCoding(100_000).encode([np.zeros((3, 100, 100), np.float32)])
