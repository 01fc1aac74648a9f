import pickle
import tracemalloc

import numpy as np
import pytest

from spikegate.inputs import Binning, read_dataset
from spikegate.utils import ParameterError
from support.camera_files import generate_events


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_dataset_accepts_each_image_layout(tmp_path, save):
    colour = np.random.default_rng(0).integers(0, 256, (4, 6, 7, 3), np.uint8)
    expected = colour.transpose(0, 3, 1, 2) / np.float32(255)
    layouts = [
        (colour, expected),
        (np.asfortranarray(expected), expected),
        (colour[..., 0], expected[:, :1]),
    ]
    for index, (stored_images, expected_images) in enumerate(layouts):
        save(
            tmp_path / f"{index}.npz",
            X_train=stored_images,
            y_train=[[0], [2], [1], [0]],
            x_test=stored_images,
            y_test=[3] * 4,
        )
        train = pickle.loads(pickle.dumps(read_dataset(tmp_path / f"{index}.npz", split="train")))
        assert np.array_equal(list(train), expected_images)
        assert (train.labels.tolist(), len(train.class_names)) == ([0, 2, 1, 0], 4)


def test_npz_dataset_memory_maps_frames(tmp_path):
    frames = np.zeros((2000, 5, 2, 30, 40), np.uint8)
    frames[-1] = Binning(5)(generate_events())
    np.savez_compressed(tmp_path / "set.npz", x=frames, y=np.eye(2)[np.arange(2000) % 2])
    with pytest.raises(ParameterError, match="step="):
        read_dataset(tmp_path / "set.npz")
    tracemalloc.start()
    dataset = read_dataset(tmp_path / "set.npz", step="2ms")
    last = dataset[-1]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(Binning(5, "2ms")(last), frames[-1])
    assert dataset.labels[-2:].tolist() == [0, 1]
    assert peak_bytes < frames.nbytes / 8
