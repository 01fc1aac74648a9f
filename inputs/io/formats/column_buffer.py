"""Temporary storage for formats that store a whole column before the next."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from spikegate.inputs.columns import COLUMN_DTYPES
from spikegate.inputs.io.formats.output_stream import OutputStream

BUFFER_BYTES = 1 << 21


@contextmanager
def buffer_columns(stream: OutputStream) -> Iterator[list[tuple[str, np.dtype[Any], IO[bytes]]]]:
    """Consume `stream`, and yield each column's name, dtype and content. Long columns are stored on disk."""
    # The system's temporary directory may be in memory.
    directory = Path(stream.path).resolve().parent
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.SpooledTemporaryFile(BUFFER_BYTES, dir=str(directory))) for _ in "txyp"]
        for chunk in stream:
            for file, column in zip(files, chunk, strict=True):
                file.write(column.tobytes())
        for file in files:
            file.seek(0)
        yield list(zip("txyp", map(np.dtype, COLUMN_DTYPES), files, strict=True))
