"""iniVation's AEDAT 3.1. Frames, IMU samples and triggers are skipped."""

import io
import itertools
import re
import struct
from collections.abc import Iterator

import numpy as np

from spikegate.inputs.io.errors import TruncatedFileError
from spikegate.inputs.io.formats.aedat2 import find_chip_sensor
from spikegate.inputs.io.formats.base import Chunk, ChunkStream, select_stream
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.io.source_file import EVENTS_PER_BLOCK, SourceFile
from spikegate.utils import MAX_TIME, FileFormatError

# Type, source, event size, timestamp offset, timestamp overflow, capacity, event count, valid event count.
_PACKET_HEADER = struct.Struct("<hhiiiiii")
_SPECIAL_TYPE, _POLARITY_TYPE = 0, 1
# The first byte of a valid special event of type TIMESTAMP_RESET.
_RESET_BYTE = 1 << 1 | 1
# Packets are skipped by their first and last timestamps, which may be slightly out of order.
_SKIP_MARGIN_MICROSECONDS = 1_000_000


def decode_aedat3(source: SourceFile, options: DecoderOptions) -> ChunkStream:
    """Decode an AEDAT 3.1 file in the RAW format. `options.stream` selects one of several cameras."""
    header = source.read_text_header(b"#", b"#!END-HEADER")
    if "#!END-HEADER" not in header:
        raise TruncatedFileError("its header")
    if (data_format := re.search(r"^#Format:\s*(\S+)", header, re.MULTILINE)) and data_format[1] != "RAW":
        raise FileFormatError(f"the AEDAT 3.1 format {data_format[1][:80]!r} is not supported; export it as RAW")
    cameras = dict(re.findall(r"^#Source (\d{1,5}): *(\S+)", header, re.MULTILINE))
    camera_id = select_stream(cameras, options) if len(cameras) > 1 else None
    source.check_record_count(source.count_remaining_bytes() // 8)
    # A recording that was logged again keeps its camera's name in a "#-Source" line.
    sensor = find_chip_sensor(cameras[camera_id] if camera_id else " ".join(re.findall(r"#-?Source .*", header)))
    blocks = _read_blocks(source, None if camera_id is None else int(camera_id))
    if source.time_range:
        return ChunkStream(_decode_blocks(_select_time_range(blocks, *source.time_range)), sensor)
    return ChunkStream(_decode_blocks(_continue_after_resets(blocks)), sensor)


def _read_blocks(source: SourceFile, camera_id: int | None) -> Iterator[tuple[int, bytes] | None]:
    """Yield the offset of each packet's 31-bit timestamps with its polarity records, or `None` for a reset."""
    file, remaining_bytes = source.file, source.count_remaining_bytes()
    while remaining_bytes:
        if remaining_bytes < _PACKET_HEADER.size:
            raise TruncatedFileError("a packet")
        header = file.read(_PACKET_HEADER.size)
        packet_type, source_id, event_size, _, overflow, capacity, count, _ = _PACKET_HEADER.unpack(header)
        is_decoded = packet_type in (_SPECIAL_TYPE, _POLARITY_TYPE)
        if event_size <= 0 or overflow < 0 or not 0 <= count <= capacity or (is_decoded and event_size != 8):
            raise FileFormatError(f"the file is corrupt: the packet header before byte {file.tell():,} is invalid")
        remaining_bytes -= _PACKET_HEADER.size + event_size * capacity
        if remaining_bytes < 0:
            raise TruncatedFileError("a packet")
        if not is_decoded or camera_id not in (None, source_id):
            count = 0
        for index in range(0, count, EVENTS_PER_BLOCK):
            records = file.read(8 * min(count - index, EVENTS_PER_BLOCK))
            if packet_type == _POLARITY_TYPE:
                yield overflow << 31, records
            elif _RESET_BYTE in records[::8]:
                yield None
        if capacity > count:
            file.seek(event_size * (capacity - count), io.SEEK_CUR)


def _continue_after_resets(blocks: Iterator[tuple[int, bytes] | None]) -> Iterator[tuple[int, bytes]]:
    """Shift the events after a timestamp reset, so that the camera's new time 0 follows the last event before it."""
    shift = end = 0
    for block in blocks:
        if block is None:
            shift = end
        else:
            offset, records = shift + block[0], block[1]
            end = max(end, offset + int.from_bytes(records[-4:], "little") + 1)
            yield offset, records


def _select_time_range(blocks: Iterator[tuple[int, bytes] | None], start: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Yield the blocks near a range of the camera's own timestamps, and the first block after it."""
    has_overlap = False
    for block in blocks:
        if block is None:
            if has_overlap:
                raise FileFormatError(f"the timestamps are reset near the range {start} to {end}, so it is ambiguous")
            continue
        offset, records = block
        if offset + int.from_bytes(records[-4:], "little") >= start - _SKIP_MARGIN_MICROSECONDS:
            has_overlap = True
            yield block
            if offset + int.from_bytes(records[4:8], "little") > end + _SKIP_MARGIN_MICROSECONDS:
                return


def _decode_blocks(blocks: Iterator[tuple[int, bytes]]) -> Iterator[Chunk]:
    for offset, group in itertools.groupby(blocks, key=lambda block: block[0]):
        # A packet may hold only a few events, so many are decoded at once.
        buffer = bytearray()
        for _, records in group:
            buffer += records
            if len(buffer) >= 8 * EVENTS_PER_BLOCK:
                yield _decode_records(offset, buffer)
                buffer = bytearray()
        yield _decode_records(offset, buffer)


def _decode_records(offset: int, records: bytearray) -> Chunk:
    if offset > MAX_TIME:
        raise FileFormatError(f"the file is corrupt: its timestamps exceed {MAX_TIME:,} us")
    addresses, ticks = np.frombuffer(records, "<u4").reshape(-1, 2).T
    if not (is_valid := addresses & 1 == 1).all():
        addresses, ticks = addresses[is_valid], ticks[is_valid]
    return Chunk(ticks + np.int64(offset), addresses >> 17, addresses >> 2 & 0x7FFF, addresses >> 1 & 1)
