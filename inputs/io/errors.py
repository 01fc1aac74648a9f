"""Errors of the readers and writers, and the translation of library errors into them."""

import csv
import lzma
import struct
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from string.templatelib import Template
from typing import Self

from spikegate.utils import FileFormatError, Keyword, SensorSizeError, SpikegateError

SENSOR_KEYWORDS = t"{Keyword('width')} and {Keyword('height')}"
_DECODING_ERRORS = (
    EOFError,
    RuntimeError,
    csv.Error,
    lzma.LZMAError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
    zstd.ZstdError,
)


class MissingSensorError(SensorSizeError):
    """Neither the file nor the options state a sensor size."""

    def __init__(self) -> None:
        super().__init__(t"the file does not state its sensor size; set " + SENSOR_KEYWORDS, "width")


class SensorMismatchError(SensorSizeError):
    """A file's stated sensor size, or its events, contradict the `width` and `height` in use.

    Args:
        problem: The sizes that disagree.
        hint: How to resolve the disagreement.
        width: The width in use, in pixels.
    """

    def __init__(self, problem: str, hint: Template, width: int | None) -> None:
        super().__init__(hint, "width", width)
        self._hint_part_count = len(self._parts)
        self._parts.insert(0, f"{problem}; ")
        self.args = (self.format_message(),)

    def replace_hint(self, hint: str) -> Self:
        """Replace the hint and return this error, for a caller that chose the sensor size on the user's behalf."""
        self._parts[-self._hint_part_count :] = [hint]
        self._hint_part_count = 1
        self.args = (self.format_message(),)
        return self


class NoEventsError(FileFormatError):
    """A file has no table with all four fields, as `problem` describes. It may hold a spike train."""

    def __init__(self, problem: str) -> None:
        super().__init__(t"{problem}; for a 1-D spike train with t and x, set {Keyword('width')} alone")


class TruncatedFileError(FileFormatError):
    """A file ends inside `section`, such as "its header" or "an event"."""

    def __init__(self, section: str) -> None:
        super().__init__(f"the file is truncated or corrupt: it ends inside {section}; copy or export it again")


@contextmanager
def prefix_errors(name: object) -> Iterator[None]:
    """Prefix the message of each input error in the block with `name`, such as a file's path.

    Raises:
        SpikegateError: The original error object, if the block raised one.
        FileFormatError: In place of a library's decoding error. An `OSError` that names its file is not changed.
    """
    try:
        yield
    except SpikegateError as error:
        error.add_prefix(str(name))
        raise
    except UnicodeDecodeError:
        raise FileFormatError(f"{name}: the file is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise FileFormatError(f"{name}: {error}") from None
    except (OSError, *_DECODING_ERRORS) as error:
        if isinstance(error, OSError) and error.filename is not None:
            raise
        cause = " ".join(str(error).split())[:200]
        raise FileFormatError(f"{name}: the file is truncated, corrupt or unreadable ({cause})") from error
