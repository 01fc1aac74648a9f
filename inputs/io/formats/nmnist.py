"""The `.bin` files of N-MNIST, N-Caltech101 and SLAYER.

An event is five bytes: x, y, then polarity in the top bit and 23 bits of microseconds, big-endian.
"""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from spikegate.inputs.io.formats.base import Chunk, ChunkStream, TimestampUnwrapper
from spikegate.inputs.io.formats.cifar import count_cifar_label_bytes
from spikegate.inputs.io.formats.output_stream import OutputStream
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.io.source_file import SourceFile
from spikegate.utils import FileFormatError

# A record in this row, which the ATIS sensor lacks, marks a timestamp overflow.
OVERFLOW_ROW = 240
_OVERFLOW_MICROSECONDS = 1 << 13


def decode_bin(source: SourceFile, options: DecoderOptions) -> ChunkStream:
    """Decode a `.bin` file. Its window starts at 0, and it states no sensor size."""
    if count_cifar_label_bytes(source):
        raise FileFormatError("the file is a batch of CIFAR images, not a recording; open it with read_dataset")
    source.check_event_count(source.count_records(5))
    return ChunkStream(_read_chunks(source, (options.height or 0) <= OVERFLOW_ROW), start=0)


def encode_bin(stream: OutputStream, file: BinaryIO) -> None:
    """Write `stream` as a `.bin` file."""
    for t, x, y, p in stream:
        fields = x, y, p.astype(np.uint8) << 7 | t >> 16, t >> 8, t
        file.write(np.stack(fields, axis=1, dtype=np.uint8, casting="unsafe").data)


def _read_chunks(source: SourceFile, has_overflow_markers: bool) -> Iterator[Chunk]:
    unwrapper, overflow_count = TimestampUnwrapper(23), 0
    for x, y, high, middle, low in source.read_blocks("u1", 5):
        t = unwrapper.unwrap_block((high & 127).astype(np.int32) << 16 | middle.astype(np.int32) << 8 | low)
        chunk = Chunk(t, x, y, high >> 7)
        is_marker = y == OVERFLOW_ROW
        if has_overflow_markers and (overflow_count or is_marker.any()):
            t += (overflow_count + np.cumsum(is_marker)) * _OVERFLOW_MICROSECONDS
            overflow_count += int(is_marker.sum())
            chunk = Chunk(*(column[~is_marker] for column in chunk))
        yield chunk
