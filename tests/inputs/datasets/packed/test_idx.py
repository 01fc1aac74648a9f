import gzip
import pickle
import shutil
import struct

import numpy as np
import pytest

from spikegate.inputs import dataset_splits, is_dataset, read_dataset
from spikegate.utils import FileFormatError, LimitError

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
LABELS = np.array([2, 0, 1, 2], np.uint8)


def encode_idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx_files(directory, pattern="{split}-{role}-idx{axis_count}-ubyte"):
    for split, count in (("train", 4), ("t10k", 3)):
        for role, array in (("images", IMAGES[:count]), ("labels", LABELS[:count])):
            path = directory / pattern.format(split=split, role=role, axis_count=array.ndim)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(gzip.compress(encode_idx(array)) if path.suffix == ".gz" else encode_idx(array))


@pytest.mark.parametrize(
    "patterns",
    [
        ["{split}-{role}-idx{axis_count}-ubyte.gz"],
        ["MNIST/raw/{split}-{role}-idx{axis_count}-ubyte", "MNIST/raw/{split}-{role}-idx{axis_count}-ubyte.gz"],
        ["{split}-{role}.idx{axis_count}-ubyte", "/".join(["{split}-{role}-idx{axis_count}-ubyte"] * 2)],
    ],
)
def test_read_dataset_reads_idx_download(tmp_path, patterns):
    for pattern in patterns:
        write_idx_files(tmp_path / "set", pattern)
    for path in (tmp_path / "set", shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "set")):
        assert dataset_splits(path) == ("train", "test")
        test = pickle.loads(pickle.dumps(read_dataset(path, split="test")))
        assert test.labels.tolist() == [2, 0, 1]
        assert np.array_equal(list(test), IMAGES[:3, None] / np.float32(255))


def test_read_dataset_reads_one_of_several_idx_datasets(tmp_path):
    for name in ("MNIST", "FashionMNIST"):
        write_idx_files(tmp_path / name)
    with pytest.raises(FileFormatError, match="different datasets; pass the path of one"):
        read_dataset(tmp_path, split="train")
    assert is_dataset(path := tmp_path / "MNIST/train-images-idx3-ubyte")
    assert read_dataset(path).labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("content", "error_type", "message"),
    [
        (encode_idx(IMAGES)[:-1], FileFormatError, "truncated"),
        (gzip.compress(encode_idx(IMAGES))[:-3], FileFormatError, "truncated"),
        (encode_idx(IMAGES) + b"\0", FileFormatError, "longer than its stated shape"),
        (encode_idx(IMAGES[:2]), FileFormatError, "2 images, but .* 4 labels"),
        (b"<html>Forbidden</html>", FileFormatError, "expected an IDX file"),
        (struct.pack(">4I", 0x803, 10**6, 4000, 4000), LimitError, "size in bytes"),
    ],
    ids=["truncated", "truncated gzip", "trailing byte", "label count", "signature", "size"],
)
def test_read_dataset_rejects_corrupt_idx_file(tmp_path, content, error_type, message):
    write_idx_files(tmp_path)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(error_type, match=f"train-images-idx3-ubyte.*{message}"):
        read_dataset(tmp_path, split="train")[0]
