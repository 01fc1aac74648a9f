import shutil

import numpy as np
import pytest

from spikegate.inputs import dataset_splits, is_dataset, read_dataset
from spikegate.utils import FileFormatError

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 3, 32, 32), np.uint8)


def write_batch(path, images, *label_columns):
    path.parent.mkdir(exist_ok=True)
    np.column_stack([*label_columns, images.reshape(len(images), -1)]).astype(np.uint8).tofile(path)


def test_read_dataset_reads_cifar10_download(tmp_path):
    root = tmp_path / "cifar-10-batches-bin"
    # The size of five records is also that of a whole number of N-MNIST events.
    write_batch(root / "data_batch_1.bin", IMAGES[:5], [0, 1, 2, 0, 1])
    write_batch(root / "data_batch_2.bin", IMAGES[5:], [2, 2, 2, 2, 0])
    write_batch(root / "test_batch.bin", IMAGES[:2], [1, 0])
    (root / "batches.meta.txt").write_text("ship\nfrog\ndeer\n\n")
    (root / "readme.html").touch()
    for path in (root, shutil.make_archive(tmp_path / "cifar-10-binary", "gztar", tmp_path, root.name)):
        assert dataset_splits(path) == ("train", "test")
        train, test = (read_dataset(path, split=split) for split in ("train", "test"))
        assert train.labels.tolist() == [0, 1, 2, 0, 1, 2, 2, 2, 2, 0]
        assert train.class_names == test.class_names == ("ship", "frog", "deer")
        assert np.array_equal(list(train), IMAGES / np.float32(255))
    assert is_dataset(root / "test_batch.bin")
    assert read_dataset(root / "test_batch.bin").class_names == ("ship", "frog", "deer")


def test_read_dataset_reads_fine_labels_of_cifar100(tmp_path):
    write_batch(tmp_path / "test.bin", IMAGES[:2], [19, 3], [99, 42])
    dataset = read_dataset(tmp_path, split="test")
    assert dataset.labels.tolist() == [99, 42]
    assert np.array_equal(dataset[1], IMAGES[1] / np.float32(255))


def test_read_dataset_rejects_truncated_batch(tmp_path):
    (tmp_path / "data_batch_1.bin").write_bytes(bytes(5000))
    with pytest.raises(FileFormatError, match=r"data_batch_1\.bin: the file is truncated"):
        read_dataset(tmp_path)


def test_read_dataset_names_alternative_to_pickled_batches(tmp_path):
    (tmp_path / "data_batch_1").touch()
    with pytest.raises(FileFormatError, match="download the binary version"):
        read_dataset(tmp_path)
