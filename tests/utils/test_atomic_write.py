import pytest

from spikegate.utils import write_atomically


def test_write_atomically_replaces_file_and_keeps_mode(tmp_path):
    path = tmp_path / "data.txt"
    path.write_text("old")
    path.chmod(0o600)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert (path.read_text(), temporary_path.suffix) == ("old", ".txt")
    assert (path.read_text(), path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == ("new", 0o600, [path])


def test_write_atomically_keeps_original_on_error(tmp_path):
    path = tmp_path / "data.txt"
    path.write_text("old")
    with pytest.raises(RuntimeError), write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        raise RuntimeError
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.parametrize(("name", "error_type"), [("missing/data.txt", FileNotFoundError), (".", IsADirectoryError)])
def test_write_atomically_rejects_invalid_destination(tmp_path, name, error_type):
    with pytest.raises(error_type, match="cannot write"), write_atomically(tmp_path / name):
        pass


@pytest.mark.parametrize("exists", [False, True])
def test_write_atomically_applies_mode_before_writing(tmp_path, exists):
    path = tmp_path / "key"
    if exists:
        path.touch(0o644)
    with write_atomically(path, mode=0o600) as temporary_path:
        assert temporary_path.stat().st_mode & 0o777 == 0o600
    assert path.stat().st_mode & 0o777 == 0o600
