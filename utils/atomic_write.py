"""Atomic file replacement."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: str | os.PathLike[str], *, mode: int | None = None) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block raises no exception.

    Args:
        path: The destination. A symbolic link is followed.
        mode: The permission bits, such as 0o600. The temporary file never has others. By default an existing file
            keeps its permissions, and a new file's follow the umask.

    Yields:
        An empty file in the same directory, with the same suffix.

    Raises:
        FileNotFoundError: If the parent directory does not exist.
        IsADirectoryError: If `path` is a directory.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the directory {Path(path).parent} does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a directory")
    # The suffix stays last, since some writers choose their format by it.
    temporary = target.with_name(f".{target.stem[:100]}.{secrets.token_hex(4)}.partial{target.suffix}")
    if mode is None and target.exists():
        mode = stat.S_IMODE(target.stat().st_mode)
    temporary.touch(0o666 if mode is None else mode, exist_ok=False)
    try:
        if mode is not None:
            temporary.chmod(mode)
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
