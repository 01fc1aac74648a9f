import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from spikegate.inputs import dataset_splits, is_dataset, list_sample_files, read_dataset, write_events
from spikegate.utils import FileFormatError, ParameterError, SensorSizeError
from support.camera_files import encode_aedat3, generate_events, to_rows, write_recordings


def test_read_dataset_matches_published_nmnist_frames(data_directory):
    raw = read_dataset(data_directory / "nmnist.zip", split="test")
    frames = read_dataset(data_directory / "nmnist-frames.npz", split="test", step="34ms")
    assert (len(raw), len(frames), raw[0].width, raw[0].height) == (100, 5000, 34, 34)
    assert np.array_equal(raw.labels, frames.labels[:100])
    assert np.corrcoef(raw[7].pixel_counts().ravel(), frames[7].pixel_counts().ravel())[0, 1] > 0.99


@pytest.mark.parametrize("archive_format", [None, "zip", "gztar"])
def test_read_dataset_reads_class_directories_by_split(tmp_path, archive_format):
    root = tmp_path / "set"
    names = ["Train/10/1.bin", "Train/2/2.bin", "Train/10/3.aedat4", "TEST/2/1.bin"]
    recordings = write_recordings(root / "wrapper", *names)
    for extra_file in (
        "wrapper/README.txt",
        "wrapper/Train/2/._2.bin",
        "wrapper/notes.txt",
        "wrapper/Train/Thumbs.db",
    ):
        (root / extra_file).write_text("not a sample")
    path = shutil.make_archive(tmp_path / "archive", archive_format, root) if archive_format else root
    train = read_dataset(path, split="train")
    assert dataset_splits(path) == ("train", "test")
    assert (train.labels.tolist(), train.split) == ([10, 2, 10], "train")
    assert list(map(to_rows, train)) == list(map(to_rows, recordings[:3]))
    assert read_dataset(path, split="Test").class_names == train.class_names == tuple(map(str, range(11)))
    with pytest.raises(ParameterError, match="train and test; choose one with split="):
        read_dataset(path)
    with pytest.raises(ParameterError, match="no split 'val'"):
        read_dataset(path, split="val")


def test_read_dataset_reads_one_archive_per_split(tmp_path):
    write_recordings(tmp_path / "source", "Train/0/1.bin", "Train/1/2.bin", "Test/1/1.bin", "Test/1/2.bin")
    for split in ("Train", "Test"):
        shutil.make_archive(tmp_path / "set" / split, "zip", tmp_path / "source", split)
    assert read_dataset(tmp_path / "set", split="test").labels.tolist() == [1, 1]
    assert read_dataset(tmp_path / "set" / "Train.zip").labels.tolist() == [0, 1]


def test_read_dataset_indexes_classes_over_all_splits(tmp_path):
    write_recordings(tmp_path, "train/bus/a.dat", "train/train/b.dat", "test/train/c.dat")
    test = read_dataset(tmp_path, split="test")
    assert (test.labels.tolist(), test.class_names) == ([1], ("bus", "train"))
    assert read_dataset(tmp_path / "train").labels.tolist() == [0, 1]


def test_read_dataset_rejects_file_outside_class_directories(tmp_path):
    write_recordings(tmp_path, "0/a.bin", "1/b.bin", "c.bin")
    with pytest.raises(ValueError, match=r"c\.bin is in no class directory"):
        read_dataset(tmp_path)


def test_read_dataset_infers_sensor_from_several_files(tmp_path):
    write_recordings(tmp_path, "000.bin")
    with pytest.raises(SensorSizeError, match="width= and height="):
        read_dataset(tmp_path)
    for index in range(2, 200):
        shutil.copy(tmp_path / "000.bin", tmp_path / f"{index:03}.bin")
    write_events(generate_events(width=50), tmp_path / "001.bin")
    dataset = read_dataset(tmp_path)
    assert (dataset.labels, dataset[0].width, dataset[0].height) == (None, 40, 30)
    with pytest.raises(SensorSizeError, match=r"001\.bin.*width= and height="):
        dataset[1]


def test_dataset_supports_slicing_pickling_threads(tmp_path):
    recordings = write_recordings(tmp_path / "set", *(f"{index % 3}/{index:02}.bin" for index in range(24)))
    dataset = read_dataset(shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "set"))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(dataset.__getitem__, list(range(24)) * 8)) == recordings * 8
    subset = pickle.loads(pickle.dumps(dataset[dataset.labels == 1][1:3]))
    assert (list(subset), subset.labels.tolist()) == ([recordings[4], recordings[7]], [1, 1])
    assert subset.names.tolist() == ["1/04.bin", "1/07.bin"]
    assert dataset[-1] == recordings[-1]
    with pytest.raises(IndexError):
        dataset[24]


def test_read_dataset_reads_dvs128_gesture_layout(tmp_path):
    root = tmp_path / "DvsGesture"
    root.mkdir()
    trial = generate_events(3000, width=128, height=128, span=30_000_000)
    for name, split in (("user01_led", "train"), ("user24_led", "test")):
        (root / f"{name}.aedat").write_bytes(encode_aedat3(trial))
        (root / f"{name}_labels.csv").write_text("class,startTime_usec,endTime_usec\n1,5,4000000\n3,9000000,15000000\n")
        (root / f"trials_to_{split}.txt").write_text(f"{name}.aedat\n\n")
    (root / "gesture_mapping.csv").write_text("action,label\nclap,1\nright_wave,2\nleft_wave,3\n")
    for note in ("README.txt", "LICENSE.txt", "errata.txt"):
        (root / note).write_text("note")
    for path in (root, shutil.make_archive(tmp_path / "DvsGesture", "gztar", tmp_path, "DvsGesture")):
        test = read_dataset(path, split="test")
        assert (test.labels.tolist(), test.class_names) == ([0, 2], ("clap", "right_wave", "left_wave"))
        assert test.groups.tolist() == ["user24", "user24"]
        assert list(test) == [trial.window(5, 3_999_995), trial.window(9_000_000, 6_000_000)]
    (root / "user24_led.aedat").write_bytes(encode_aedat3(trial.window(0, 8_000_000)))
    with pytest.raises(ValueError, match="does not overlap its labelled range"):
        read_dataset(root, split="test")[1]


def test_list_sample_files_skips_documentation(tmp_path):
    write_recordings(tmp_path, "0/2.bin", "1/1.bin")
    (tmp_path / "notes.txt").write_text("not a sample")
    assert list_sample_files(tmp_path) == [tmp_path / "1/1.bin", tmp_path / "0/2.bin"]


def test_is_dataset_distinguishes_npz_contents(tmp_path):
    write_recordings(tmp_path, "recording.npz")
    np.savez(tmp_path / "images.npz", x=np.zeros((2, 5, 5), np.uint8), y=[0, 1], subject=[4, 5])
    names = ".", "a.tar.gz", "images.npz", "recording.npz", "a.bin"
    assert [is_dataset(tmp_path / name) for name in names] == [True, True, True, False, False]
    head, _, last_entry = (tmp_path / "images.npz").read_bytes().rpartition(b"PK\1\2")
    (tmp_path / "images.npz").write_bytes(head + bytes(4) + last_entry)
    with pytest.raises(FileFormatError, match="corrupt"):
        is_dataset(tmp_path / "images.npz")
