import numpy as np
import pytest

from spikegate.inputs import read_dataset
from support.camera_files import write_recordings


@pytest.mark.parametrize(
    ("heading", "cells", "expected_groups"),
    [
        ("group", ["1", "2", "01"], ["1", "2", "1"]),
        ("Subject ID", ["Ann", "Bo", "ann"], ["Ann", "Bo", "Ann"]),
        ("camera", ["left", "top", "right"], ["left", "top", "right"]),
        ("camera,person", ["a,x", "a,y", "b,y"], ["x", "y", "y"]),
    ],
)
def test_label_table_column_gives_groups(tmp_path, heading, cells, expected_groups):
    write_recordings(tmp_path, "a.dat", "b.dat", "c.dat")
    rows = [f"{file},0,{cell}\n" for file, cell in zip("abc", cells, strict=True)]
    (tmp_path / "labels.csv").write_text(f"file,label,{heading}\n" + "".join(rows))
    dataset = read_dataset(tmp_path)
    assert dataset.groups.tolist() == expected_groups
    assert dataset[::-1][:2].groups.tolist() == expected_groups[:0:-1]


def test_constant_column_gives_no_groups(tmp_path):
    write_recordings(tmp_path, "a.dat", "b.dat")
    (tmp_path / "labels.csv").write_text("file,label,camera\na,0,DVS128\nb,1,DVS128\n")
    assert read_dataset(tmp_path).groups is None


def test_label_table_rejects_missing_group(tmp_path):
    write_recordings(tmp_path, "a.dat", "b.dat")
    (tmp_path / "labels.csv").write_text("file,label,subject\na,0,Ann\nb,1,\n")
    with pytest.raises(ValueError, match="line 3 states no group"):
        read_dataset(tmp_path)


def test_npz_array_gives_groups(tmp_path):
    images = np.zeros((2, 5, 5), np.uint8)
    np.savez(tmp_path / "set.npz", x_train=images, subjects_train=[7, 9], x_test=images, subjects_test=[1])
    assert read_dataset(tmp_path / "set.npz", split="train").groups.tolist() == ["7", "9"]
    with pytest.raises(ValueError, match="2 samples, but subjects_test has 1 entries"):
        read_dataset(tmp_path / "set.npz", split="test")
