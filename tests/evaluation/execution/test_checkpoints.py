import os
import pickle

import pytest

from spikegate.evaluation import Checkpoints
from spikegate.evaluation.execution import checkpoints


class DirectoryCreator:
    """Creates a directory when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def state_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "user_state_path", lambda name: tmp_path / "state")
    return tmp_path / "state"


def test_checkpoints_resume_only_same_run(state_directory, tmp_path):
    assert Checkpoints(tmp_path, b"run").get_or_compute("job", lambda: 1) == 1
    assert Checkpoints(tmp_path, b"run").get_or_compute("job", lambda: 2) == 1
    assert Checkpoints(tmp_path, b"other run").get_or_compute("job", lambda: 3) == 3
    assert (state_directory / "checkpoint.key").stat().st_mode & 0o777 == 0o600


def test_modified_checkpoint_is_never_unpickled(state_directory, tmp_path):
    store = Checkpoints(tmp_path / "resume", b"run")
    store.get_or_compute("job", lambda: 1)
    [path] = (tmp_path / "resume").glob("*/*")
    payload = pickle.dumps(DirectoryCreator(tmp_path / "marker"))
    for content in (payload, path.read_bytes()[:32] + payload, b""):
        path.write_bytes(content)
        assert store.get_or_compute("job", lambda: 2) == 2
    assert not (tmp_path / "marker").exists()


def test_checkpoints_of_another_user_are_ignored(state_directory, tmp_path):
    Checkpoints(tmp_path / "resume", b"run").get_or_compute("job", lambda: DirectoryCreator(tmp_path / "marker"))
    [foreign_path] = (tmp_path / "resume").glob("*/*")
    (state_directory / "checkpoint.key").unlink()
    store = Checkpoints(tmp_path / "resume", b"run")
    assert store.get_or_compute("job", lambda: 1) == 1
    [authentic_path] = set((tmp_path / "resume").glob("*/*")) - {foreign_path}
    foreign_path.replace(authentic_path)
    assert store.get_or_compute("job", lambda: 2) == 2
    assert not (tmp_path / "marker").exists()


def test_key_that_others_can_read_is_replaced(state_directory, tmp_path):
    Checkpoints(tmp_path, b"run").get_or_compute("job", lambda: 1)
    (state_directory / "checkpoint.key").chmod(0o644)
    assert Checkpoints(tmp_path, b"run").get_or_compute("job", lambda: 2) == 2
    assert (state_directory / "checkpoint.key").stat().st_mode & 0o777 == 0o600


def test_unwritable_state_directory_only_disables_resuming(state_directory, tmp_path, caplog):
    state_directory.touch()
    assert [Checkpoints(tmp_path, b"run").get_or_compute("job", lambda value=value: value) for value in (1, 2)] == [
        1,
        2,
    ]
    assert "cannot be resumed" in caplog.text
