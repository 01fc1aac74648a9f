"""An open input file, with the low-level reads that the decoders share."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.io.errors import TruncatedFileError
from spikegate.inputs.limits import MAX_EVENTS, MAX_FILE_BYTES, MAX_HEADER_BYTES, check_limit
from spikegate.utils import ParameterError

type Source = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO

EVENTS_PER_BLOCK = 1 << 16
# Decompressed arrays may be this large for each permitted event, and in any case.
_BYTES_PER_EVENT, _MIN_ARRAY_LIMIT_BYTES = 64, 64_000_000
_EVENT_LIMIT_HINT = "read it in parts with read_packets"
_TEXT_LINE = re.compile(rb"[^\x00-\x08\x0e-\x1f]{2,}\n")


@dataclass(frozen=True)
class SourceFile:
    """An open file or archive member.

    Args:
        name: The name that errors show.
        file: The seekable content.
        path: The path on disk, or `None` if the content is not a whole file.
        load_all: Whether all events will be held in memory at once.
        time_range: `(start, end)` in microseconds. A decoder may omit the events outside it.
        max_events: The limit on events if `load_all` is set.
        format: A suffix that replaces that of `name`.
    """

    name: str
    file: BinaryIO
    path: Path | None = None
    load_all: bool = True
    time_range: tuple[int, int] | None = None
    max_events: int = MAX_EVENTS
    format: str | None = None

    @property
    def suffix(self) -> str:
        """The lowercase suffix, which selects the decoder of a format without a signature."""
        return (f".{self.format.removeprefix('.')}" if self.format else PurePath(self.name).suffix).lower()

    @property
    def records_per_block(self) -> int:
        """The block size for a compiled decoder. If all events are loaded, large blocks avoid a concatenation."""
        return EVENTS_PER_BLOCK * (16 if self.load_all else 1)

    def check_array_size(self, name: str, byte_count: int) -> None:
        """Raise `LimitError` if `name` is too large to decompress. A lower `max_events` lowers the limit."""
        limit = min(max(self.max_events * _BYTES_PER_EVENT, _MIN_ARRAY_LIMIT_BYTES), MAX_FILE_BYTES)
        check_limit(f"the size of {name} in bytes", byte_count, limit, "split the file")

    def count_remaining_bytes(self) -> int:
        """Return the number of bytes after the current position."""
        position = self.file.tell()
        end = self.file.seek(0, io.SEEK_END)
        return end - self.file.seek(position)

    def count_records(self, record_size: int) -> int:
        """Return the number of remaining records of `record_size` bytes, or raise `TruncatedFileError`."""
        record_count, remainder = divmod(self.count_remaining_bytes(), record_size)
        if remainder:
            raise TruncatedFileError("an event")
        return record_count

    def check_event_count(self, count: int, noun: str = "events") -> None:
        """Raise `LimitError` if `load_all` is set and `count` exceeds `max_events`. `noun` names what was counted."""
        if self.load_all:
            check_limit(f"the number of {noun}", count, self.max_events, _EVENT_LIMIT_HINT)

    def check_record_count(self, count: int) -> None:
        """Raise `LimitError` if `load_all` is set and `count`, which may include non-events, exceeds `MAX_EVENTS`."""
        if self.load_all:
            check_limit("the number of records", count, MAX_EVENTS, _EVENT_LIMIT_HINT)

    def read_text_header(self, marker: bytes, terminator: bytes) -> str:
        """Read the text lines that start with `marker`, up to and including the line `terminator`."""
        lines = []
        while (line := self.file.readline(1 << 16)).startswith(marker) and _TEXT_LINE.fullmatch(line):
            check_limit("the header's length", self.file.tell(), MAX_HEADER_BYTES, "the file is corrupt")
            lines.append(line)
            if line.strip() == terminator:
                break
        else:
            if line.startswith(marker) and _TEXT_LINE.fullmatch(line + b" \n") and not self.count_remaining_bytes():
                raise TruncatedFileError("its header")
            self.file.seek(-len(line), io.SEEK_CUR)
        return b"".join(lines).decode("latin-1")

    def read_blocks(self, dtype: str, field_count: int) -> Iterator[NDArray[Any]]:
        """Yield the remaining records as `[field_count, N]` arrays of `dtype`."""
        record_size = np.dtype(dtype).itemsize * field_count
        while block := self.file.read(record_size * EVENTS_PER_BLOCK):
            yield np.frombuffer(block, dtype).reshape(-1, field_count).T


@contextmanager
def open_source(source: Source) -> Iterator[SourceFile]:
    """Open a path, bytes, or the rest of an open binary file, which is left open.

    Raises:
        ParameterError: If `source` has another type, or is a file in text mode.
    """
    file: BinaryIO
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            name, path, file = str(source), Path(source), stack.enter_context(Path(source).open("rb"))
        elif isinstance(source, bytes | bytearray | memoryview):
            yield SourceFile("<bytes>", io.BytesIO(source))
            return
        elif callable(getattr(source, "read", None)) and isinstance(source.read(0), bytes):
            name = file_name if isinstance(file_name := getattr(source, "name", None), str) else "<file>"
            path, file = None, source
        else:
            message = f"path must be a path, bytes or a file opened with mode 'rb'; got {type(source).__name__}"
            raise ParameterError(message, "path", source)
        # Decoders seek to absolute positions, so a pipe or the rest of a file is copied.
        if not (isinstance(file, io.BufferedReader | io.BytesIO) and file.seekable() and file.tell() == 0):
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            path, file = None, cast(BinaryIO, copy)
        yield SourceFile(name, file, path)
