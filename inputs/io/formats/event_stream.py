"""Event Stream (`.es`) files from DVS and ATIS cameras."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from spikegate.inputs.io.errors import TruncatedFileError
from spikegate.inputs.io.formats.base import Chunk, ChunkStream, flip_coordinates
from spikegate.inputs.io.formats.output_stream import OutputStream
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.io.source_file import SourceFile
from spikegate.utils import FileFormatError

SIGNATURE = b"Event Stream"
_HEADER = struct.Struct("<12sB2xBHH")
_DVS, _ATIS = 1, 2
_RECORD_BYTES = 5
_OVERFLOW_BYTE, _OVERFLOW_MICROSECONDS = 0xFF, 127


def decode_event_stream(source: SourceFile, options: DecoderOptions) -> ChunkStream:
    """Decode an Event Stream 2 file. Rows are flipped to count from the top, and ATIS exposures are skipped."""
    if source.count_remaining_bytes() < _HEADER.size:
        raise TruncatedFileError("its header")
    _, version, stream_type, width, height = _HEADER.unpack(source.file.read(_HEADER.size))
    if version != 2 or stream_type not in (_DVS, _ATIS):
        raise FileFormatError(
            f"Event Stream version {version}, type {stream_type} is not supported, only version 2 DVS and ATIS"
        )
    source.check_record_count(source.count_remaining_bytes() // _RECORD_BYTES)
    return ChunkStream(_read_chunks(source, stream_type == _ATIS, height), (width, height))


def encode_event_stream(stream: OutputStream, file: BinaryIO) -> None:
    """Write `stream` as an Event Stream 2 file of DVS events."""
    file.write(_HEADER.pack(SIGNATURE, 2, _DVS, stream.width, stream.height))
    last_time = 0
    for t, x, y, p in stream:
        overflow_counts, deltas = np.divmod(np.diff(t, prepend=last_time), _OVERFLOW_MICROSECONDS)
        last_time, ends, rows = t[-1], np.cumsum(overflow_counts + _RECORD_BYTES), stream.height - 1 - y
        data = np.full(ends[-1], _OVERFLOW_BYTE, np.uint8)
        for offset, field in enumerate((deltas << 1 | p, x, x >> 8, rows, rows >> 8), -_RECORD_BYTES):
            data[ends + offset] = field
        file.write(data.data)


def _read_chunks(source: SourceFile, is_atis: bool, height: int) -> Iterator[Chunk]:
    # Imported here, so that reading another format does not load numba.
    from spikegate.inputs.io.formats.event_stream_kernel import decode_records

    partial_record, time = b"", 0
    while block := source.file.read(_RECORD_BYTES * source.records_per_block):
        data = partial_record + block
        t, x, y, p = Chunk.allocate(len(data) // _RECORD_BYTES)
        count, position, time = decode_records(np.frombuffer(data, np.uint8), is_atis, time, t, x, y, p)
        partial_record = data[position:]
        yield Chunk(t[:count], x[:count], flip_coordinates(y[:count], height), p[:count])
    if partial_record:
        raise TruncatedFileError("an event")
