"""Access to a dataset's files in a directory, a zip archive or a tar archive."""

import atexit
import functools
import io
import os
import re
import shutil
import tarfile
import tempfile
import threading
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spikegate.inputs.io.errors import prefix_errors
from spikegate.inputs.io.source_file import SourceFile
from spikegate.inputs.limits import MAX_FILE_BYTES, check_limit
from spikegate.utils import FileFormatError

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
ARCHIVE_SUFFIXES = (".zip", *_TAR_SUFFIXES)
# Dot files, and what macOS, Windows, Python and Synology leave in directories.
_HIDDEN_PATH = re.compile(r"(^|/)(\.[^/]|(__MACOSX|__pycache__|@eaDir)/|(Thumbs\.db|desktop\.ini)$)")
_ZIP_UTF8_FLAG = 1 << 11


class Storage(ABC):
    """Files named by relative paths with forward slashes."""

    @abstractmethod
    def list_entries(self) -> list[str]:
        """Return the name of every file, and of every stored directory with a trailing slash."""

    def list_files(self) -> list[str]:
        """Return the name of every file."""
        return [name for name in self.list_entries() if not name.endswith("/")]

    @abstractmethod
    def open_file(self, name: str) -> AbstractContextManager[SourceFile]:
        """Open the file `name` for reading."""


class ProcessLocal[Resource]:
    """A resource that each process creates on first use, so that its owner can be pickled."""

    def __init__(self, factory: Callable[[], Resource]) -> None:
        self._factory = factory
        self._states: dict[int, tuple[threading.Lock, list[Resource]]] = {}

    @contextmanager
    def acquire_resource(self) -> Iterator[Resource]:
        """Yield this process's resource, to one thread at a time."""
        lock, instances = self._states.setdefault(os.getpid(), (threading.Lock(), []))
        with lock:
            if not instances:
                instances.append(self._factory())
            yield instances[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessLocal, (self._factory,)


@dataclass(frozen=True)
class _DirectoryStorage(Storage):
    root: Path
    display_path: Path
    is_recursive: bool = True

    def list_entries(self) -> list[str]:
        return list(self._walk_directory(self.root, ()))

    def _walk_directory(self, directory: Path, ancestors: tuple[Path, ...]) -> Iterator[str]:
        """Yield entry names, following symbolic links except those that form a cycle, as `Path.walk` would not."""
        if (resolved_path := directory.resolve()) in ancestors:
            return
        prefix = f"{directory.relative_to(self.root).as_posix()}/" if ancestors else ""
        for entry in list(os.scandir(directory)):
            if not entry.is_dir():
                yield prefix + entry.name
            elif self.is_recursive and not entry.name.startswith("."):
                yield f"{prefix}{entry.name}/"
                yield from self._walk_directory(Path(entry), (*ancestors, resolved_path))

    @contextmanager
    def open_file(self, name: str) -> Iterator[SourceFile]:
        with (self.root / name).open("rb") as file:
            yield SourceFile(str(self.display_path / name), file, self.root / name)


class _ZipStorage(Storage):
    def __init__(self, path: Path) -> None:
        self._display_path = path
        self._archive = ProcessLocal(functools.partial(_open_zip, path.absolute()))

    def list_entries(self) -> list[str]:
        with prefix_errors(self._display_path), self._archive.acquire_resource() as (_, members):
            return list(members)

    @contextmanager
    def open_file(self, name: str) -> Iterator[SourceFile]:
        display_name = f"{self._display_path}/{name}"
        with prefix_errors(display_name), self._archive.acquire_resource() as (archive, members):
            size = members[name].file_size
            check_limit("its extracted size in bytes", size, MAX_FILE_BYTES, "extract the archive")
            with archive.open(members[name]) as member:
                content = member.read(size + 1)
        yield SourceFile(display_name, io.BytesIO(content))


def open_storage(path: Path) -> Storage:
    """Open a directory, a zip archive or a tar archive, or raise `FileFormatError`."""
    modified_time = path.stat().st_mtime_ns
    if path.is_dir():
        return _DirectoryStorage(path.absolute(), path)
    if path.name.lower().endswith(_TAR_SUFFIXES):
        with prefix_errors(path):
            return _DirectoryStorage(Path(_extract_tar(path.resolve(), modified_time).name), path)
    if path.suffix.lower() == ".zip":
        return _ZipStorage(path)
    raise FileFormatError(
        f"{path}: a dataset is a directory, a zip or tar archive, an .npz file, "
        "an IDX image file, a CIFAR batch, or an HDF5 file with spikes/times and spikes/units"
    )


def open_parent_directory(path: Path) -> Storage:
    """Open the files beside the file `path`, without those in subdirectories."""
    return _DirectoryStorage(path.parent.absolute(), path.parent, is_recursive=False)


def is_hidden(name: str) -> bool:
    """Return whether the entry `name` is metadata of an operating system or a tool, or lies in such a directory."""
    return bool(_HIDDEN_PATH.search(name))


def check_temporary_space(size: int, hint: str) -> None:
    """Raise `LimitError`, ending in `hint`, if `size` bytes exceed half of the free temporary disk space."""
    max_size = shutil.disk_usage(tempfile.gettempdir()).free // 2
    check_limit("the extracted size in bytes", size, max_size, f"that is half of the free temporary space, so {hint}")


def _open_zip(path: Path) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """Return the archive, and its members by the names that they have when extracted."""
    archive, members = zipfile.ZipFile(path), {}
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & _ZIP_UTF8_FLAG and not name.isascii():
            # macOS writes UTF-8 without setting the flag.
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        # Some Windows tools write backslashes.
        members[name.replace("\\", "/")] = member
    return archive, members


@functools.cache
def _extract_tar(path: Path, modified_time: int) -> tempfile.TemporaryDirectory[str]:
    """Extract a tar archive, which has no random access, into a directory that is cached until the process exits."""
    directory = tempfile.TemporaryDirectory(prefix="spikegate-")
    atexit.register(directory.cleanup)
    try:
        with tarfile.open(path, "r:*") as archive:
            for member in archive:
                check_temporary_space(member.size, "extract the archive yourself")
                archive.extract(member, directory.name, set_attrs=False, filter="data")
            # Truncation may be detected only at the end of the compressed stream.
            while archive.fileobj and archive.fileobj.read(1 << 20):
                pass
    except BaseException as error:
        directory.cleanup()
        if isinstance(error, tarfile.TarError):
            raise RuntimeError(error) from None
        raise
    return directory
