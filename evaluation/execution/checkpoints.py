"""Job results on disk, from which an interrupted calibration resumes."""

import hmac
import logging
import os
import pickle
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_state_path

from spikegate.utils import write_atomically

_KEY_LENGTH = 32
_logger = logging.getLogger("spikegate")


class Checkpoints:
    """A private subdirectory of pickled results.

    Unpickling runs code, and the directory may come from someone else. Each file therefore begins with an HMAC under
    a key that only this user can read, and any other file is ignored. The same key makes the names unpredictable.

    Args:
        directory: The parent directory, or `None` to store nothing.
        key: Identifies the run. It must cover everything that a result depends on.
    """

    def __init__(self, directory: str | os.PathLike[str] | None = None, key: bytes = b"") -> None:
        self._directory, self._run_key = None, b""
        if directory is not None:
            self._run_key = hmac.digest(_load_user_key(), key, "sha256")
            self._directory = Path(directory) / self._compute_tag("directory").hex()[:32]
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def get_or_compute[Result](self, name: str, compute: Callable[[], Result]) -> Result:
        """Return the result stored as `name`, or else call `compute` and store its result."""
        if self._directory is None:
            return compute()
        path = self._directory / f"{self._compute_tag(f'file {name}').hex()[:32]}.checkpoint"
        if path.is_file() and not path.is_symlink():
            content = path.read_bytes()
            tag, payload = content[:_KEY_LENGTH], content[_KEY_LENGTH:]
            if hmac.compare_digest(tag, self._compute_tag(path.name, payload)):
                return pickle.loads(payload)
        result = compute()
        payload = pickle.dumps(result)
        path.unlink(missing_ok=True)  # A write would follow a symbolic link.
        with write_atomically(path, mode=0o600) as temporary_path:
            temporary_path.write_bytes(self._compute_tag(path.name, payload) + payload)
        return result

    def delete_files(self) -> None:
        """Delete the subdirectory and its results."""
        if self._directory is not None:
            shutil.rmtree(self._directory)

    def _compute_tag(self, name: str, payload: bytes = b"") -> bytes:
        return hmac.digest(self._run_key, name.encode() + b"\0" + payload, "sha256")


def _load_user_key() -> bytes:
    """Return this user's key. One that is missing, damaged or accessible to others is replaced."""
    path, new_key = user_state_path("spikegate") / "checkpoint.key", secrets.token_bytes(_KEY_LENGTH)
    try:
        if path.is_file() and _is_private(path.stat()) and len(stored_key := path.read_bytes()) == _KEY_LENGTH:
            return stored_key
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with write_atomically(path, mode=0o600) as temporary_path:
            temporary_path.write_bytes(new_key)
    except OSError as error:
        _logger.warning("This run cannot be resumed, because %s cannot be written (%s).", path, error.strerror)
    return new_key


def _is_private(status: os.stat_result) -> bool:
    # On Windows, the user's profile directory restricts access.
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
