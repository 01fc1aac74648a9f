import gzip
import pickle

import h5py
import numpy as np
import pytest

from spikegate.inputs import Events, dataset_splits, is_dataset, read_dataset
from spikegate.utils import FileFormatError
from support.camera_files import write_recordings


def write_heidelberg_file(path, last_unit=9, labels=(1, 0)):
    with h5py.File(path, "w") as file:
        times = file.create_dataset("spikes/times", (2,), h5py.vlen_dtype(np.float16))
        units = file.create_dataset("spikes/units", (2,), h5py.vlen_dtype(np.uint16))
        times[0], units[0] = np.array([0.125, 0.5, 1.25], np.float16), np.array([3, 0, last_unit], np.uint16)
        file["labels"] = np.array(labels, np.uint16)
        file["extra/speaker"] = np.array([4, 5], np.uint16)
        file["extra/keys"] = np.array([b"zero", b"one", "fünf".encode()])


def test_read_dataset_reads_published_heidelberg_files(tmp_path):
    for split in ("train", "test"):
        write_heidelberg_file(tmp_path / f"shd_{split}.h5")
        (tmp_path / f"shd_{split}.h5.gz").write_bytes(gzip.compress((tmp_path / f"shd_{split}.h5").read_bytes()))
    assert dataset_splits(tmp_path) == ("train", "test")
    for path in (tmp_path, tmp_path / "shd_test.h5", tmp_path / "shd_test.h5.gz"):
        assert is_dataset(path)
        dataset = pickle.loads(pickle.dumps(read_dataset(path, split="test")))
        assert dataset[0] == Events(t=[125_000, 500_000, 1_250_000], x=[3, 0, 9], width=700, start=0)
        assert (len(dataset[1]), dataset[1].width) == (0, 700)
        assert (dataset.labels.tolist(), dataset.class_names) == ([1, 0], ("zero", "one", "fünf"))
        assert dataset.groups.tolist() == ["4", "5"]


def test_channel_count_is_inferred_over_all_splits(tmp_path):
    write_heidelberg_file(tmp_path / "touch_train.h5", last_unit=23)
    write_heidelberg_file(tmp_path / "touch_test.h5")
    assert read_dataset(tmp_path, split="test")[0].width == 24
    assert read_dataset(tmp_path, split="test", width=32)[0].width == 32


def test_read_dataset_rejects_wrong_label_count(tmp_path):
    write_heidelberg_file(tmp_path / "set.h5", labels=[1])
    with pytest.raises(FileFormatError, match="2 samples, but labels has 1 entries"):
        read_dataset(tmp_path / "set.h5")


def test_read_dataset_rejects_corrupt_heap(tmp_path):
    write_heidelberg_file(path := tmp_path / "shd_test.h5")
    content = bytearray(path.read_bytes())
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)
    path.write_bytes(content)
    with pytest.raises(FileFormatError, match="corrupt"):
        read_dataset(path)[0]


def test_hdf5_recordings_are_not_packed_datasets(tmp_path):
    recordings = write_recordings(tmp_path, "a.h5", "b.h5")
    assert not is_dataset(tmp_path / "a.h5")
    assert list(read_dataset(tmp_path)) == recordings
