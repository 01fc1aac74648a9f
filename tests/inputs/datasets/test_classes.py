import shutil
import unicodedata
import zipfile

import numpy as np
import pytest

from spikegate.inputs import Dataset, read_dataset, reindex_classes
from spikegate.utils import FileFormatError, ParameterError
from support.camera_files import write_recordings

TEXT_ORDER = ("0", "1", "10", "2", "3", "4", "5", "6", "7", "8", "9")
NUMERIC_ORDER = tuple(map(str, range(11)))


def create_dataset(class_names, labels=None):
    labels = np.arange(len(class_names)) if labels is None else np.array(labels)
    return Dataset(int, np.arange(len(labels)), labels, tuple(class_names), groups=labels.astype(str))


@pytest.mark.parametrize("spelling", ["Café", "CAFÉ", unicodedata.normalize("NFD", "café")])
def test_read_dataset_unifies_class_spellings_between_splits(tmp_path, spelling):
    write_recordings(tmp_path, "train/café/a.dat", "train/dog/b.dat", f"test/{spelling}/c.dat", "test/dog/d.dat")
    test = read_dataset(tmp_path, split="test")
    assert (test.labels.tolist(), test.class_names) == ([0, 1], ("café", "dog"))


def test_read_dataset_keeps_classes_that_differ_in_case_within_a_split(tmp_path):
    np.savez(tmp_path / "letters.npz", x=np.zeros((3, 5, 5), np.uint8), y=["a", "A", "b"])
    assert read_dataset(tmp_path / "letters.npz").labels.tolist() == [1, 0, 2]


@pytest.mark.parametrize("archive_format", [None, "zip", "tar"])
def test_empty_class_directory_keeps_its_index(tmp_path, archive_format):
    root = tmp_path / "set"
    write_recordings(root, "ant/a.dat", "dog/b.dat")
    for directory in ("cat", "__pycache__"):
        (root / directory).mkdir()
    (root / "cat/.DS_Store").touch()
    dataset = read_dataset(shutil.make_archive(tmp_path / "archive", archive_format, root) if archive_format else root)
    assert (dataset.labels.tolist(), dataset.class_names) == ([0, 2], ("ant", "cat", "dog"))


def test_directory_of_other_files_needs_class_order(tmp_path):
    write_recordings(tmp_path, "ant/a.dat", "dog/b.dat")
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/c.mat").touch()
    with pytest.raises(FileFormatError, match=r"cat holds files but no samples.*class_order="):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, class_order=["ant", "cat", "dog"]).labels.tolist() == [0, 2]


def test_read_dataset_indexes_classes_over_split_archives(tmp_path):
    write_recordings(tmp_path / "source", "Train/cat/a.dat", "Train/dog/b.dat", "Test/ant/c.dat", "Test/Dog/d.dat")
    for split in ("Train", "Test"):
        shutil.make_archive(tmp_path / "set" / split, "zip", tmp_path / "source", split)
    train, test = (read_dataset(tmp_path / "set", split=split) for split in ("train", "test"))
    assert (train.split, test.split) == ("train", "test")
    assert train.class_names == test.class_names == ("ant", "cat", "dog")
    assert (train.labels.tolist(), test.labels.tolist()) == ([1, 2], [0, 2])


def test_read_dataset_reads_zip_with_backslashes_or_unflagged_utf8(tmp_path):
    [recording] = write_recordings(tmp_path, "a.npz")
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr("set\\ant\\", "")
        for name in ("set\\cafXX\\a.npz", "set\\dog\\b.npz"):
            archive.write(tmp_path / "a.npz", name)
    (tmp_path / "set.zip").write_bytes((tmp_path / "set.zip").read_bytes().replace(b"cafXX", "café".encode()))
    dataset = read_dataset(tmp_path / "set.zip")
    assert (dataset.labels.tolist(), dataset.class_names, dataset[1]) == ([1, 2], ("ant", "café", "dog"), recording)


@pytest.mark.parametrize("directory_names", [NUMERIC_ORDER, ("1", "2", "10"), ("01", "02", "10")])
def test_text_class_order_equals_sorted_directory_names(tmp_path, directory_names):
    write_recordings(tmp_path, *(f"{name}/{index:02}.dat" for index, name in enumerate(directory_names)))
    expected_labels = [sorted(directory_names).index(name) for name in directory_names]
    assert read_dataset(tmp_path, class_order="text").labels.tolist() == expected_labels
    assert read_dataset(tmp_path).labels.tolist() == list(map(int, directory_names))


def test_explicit_class_order_must_list_each_class_once(tmp_path):
    write_recordings(tmp_path, "3/a.dat", "07/b.dat")
    dataset = read_dataset(tmp_path, class_order=[7, 5, 3])
    assert (dataset.labels.tolist(), dataset.class_names) == ([2, 0], ("7", "5", "3"))
    for class_order, message in (([3], "'07' is not in"), ([3, 7, 3], "'3' twice"), ("sorted", "must be 'numeric'")):
        with pytest.raises(ParameterError, match=message) as error_info:
            read_dataset(tmp_path, class_order=class_order)
        assert error_info.value.parameter == "class_order"


@pytest.mark.parametrize(
    ("dataset_names", "calibration_names", "expected_labels"),
    [
        (("Dog", "left wave"), ("cat", "left_wave", "dog"), [2, 1]),
        (("A", "a"), ("a", "b", "A"), [2, 0]),
        (NUMERIC_ORDER, TEXT_ORDER, [0, 1, 3, 4, 5, 6, 7, 8, 9, 10, 2]),
        (TEXT_ORDER, NUMERIC_ORDER, list(map(int, TEXT_ORDER))),
        (("0", "1"), ("cat", "dog"), [0, 1]),
        (("0", "1"), ("1", "2", "0", "9"), [0, 1]),
        (("chat", "chien"), ("cat", "dog"), [0, 1]),
    ],
)
def test_reindex_classes_matches_by_name(dataset_names, calibration_names, expected_labels):
    dataset = create_dataset(dataset_names)
    reindexed = reindex_classes(dataset, calibration_names)
    assert reindexed.labels.tolist() == expected_labels
    assert np.array_equal(reindexed.groups, dataset.groups)


@pytest.mark.parametrize("dataset_names", [("cat", "wolf"), ("chat", "wolf")])
def test_reindex_classes_rejects_unknown_class(dataset_names):
    with pytest.raises(ParameterError, match="'wolf' is not among the calibration's"):
        reindex_classes(create_dataset(dataset_names, [1]), ("ant", "cat", "dog"))


def test_reindex_classes_ignores_class_without_samples():
    assert reindex_classes(create_dataset(("bee", "dog"), [1]), ("ant", "cat", "dog")).labels.tolist() == [2]
