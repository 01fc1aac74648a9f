import pytest

from spikegate.inputs import read_dataset
from support.camera_files import write_recordings


@pytest.mark.parametrize(
    "table",
    [
        "file,label\na.bin,2\nb.bin,0\n",
        "b,0\na,2",
        "\ufeffMy labels;;\r\n\r\nClass;Notes;File name\r\n2,0;x;C:\\set\\a.bin\r\n;;\r\n 0 ;;b.bin\r\n",
        'path\tlabel\n"./set/a.bin"\t2E+00\nb.bin\t0\nb.bin\t0\n',
    ],
)
@pytest.mark.parametrize("table_name", ["set/labels.csv", "set.csv", "set/custom.csv"])
def test_label_table_labels_flat_directory(tmp_path, table, table_name):
    write_recordings(tmp_path / "set", "a.bin", "b.bin")
    (tmp_path / table_name).write_bytes(table.encode())
    dataset = read_dataset(tmp_path / "set", labels=tmp_path / table_name if "custom" in table_name else None)
    assert dataset.labels.tolist() == [2, 0]


def test_label_table_assigns_splits(tmp_path):
    write_recordings(tmp_path, "a.bin", "b.bin")
    (tmp_path / "labels.csv").write_text("file,label,split\na.bin,left\xa0wave,Test\nb.bin,clap,train\n", "utf-8")
    test = read_dataset(tmp_path, split="test")
    assert (test.labels.tolist(), test.class_names) == ([1], ("clap", "left wave"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,0\nb,1", "no line labels 'c.bin'"),
        ("a,0\nb,1\nc,1\nd,1", "line 5: 'd' is not in the dataset"),
        ("a,0\nb,1\nc,1\na,1", "line 5: 'a' was listed before"),
        ("a,0\nb,\nc,1", "line 3 does not hold"),
        ("a,Cat\nb,cat\nc,dog", "line 3: 'cat' was spelled 'Cat'"),
        ("a,0\nb,1\nc,?", "numbers, except '\\?'"),
        ("a,1\nb,-1\nc,1", "'-1' is neither"),
        ("a,0\nb,1\nc,20240101", "number of classes"),
    ],
)
def test_label_table_must_match_files(tmp_path, rows, message):
    write_recordings(tmp_path, "a.bin", "b.bin", "c.bin")
    (tmp_path / "labels.csv").write_text(f"file,label\n{rows}\n")
    with pytest.raises(ValueError, match=message):
        read_dataset(tmp_path)
