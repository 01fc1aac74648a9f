"""Prophesee's DAT files, and RAW files in EVT 2.0, 2.1 and 3.0."""

import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.io.errors import TruncatedFileError
from spikegate.inputs.io.formats.base import Chunk, ChunkStream, TimestampUnwrapper
from spikegate.inputs.io.formats.output_stream import OutputStream
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.io.source_file import EVENTS_PER_BLOCK, SourceFile
from spikegate.utils import FileFormatError

# Event2d, as in N-CARS, and EventCD share one record layout.
_DAT_EVENT_TYPES = (0x00, 0x0C)
# Each encoding's word, and the most events in one word.
_EVT_WORDS: dict[str, tuple[np.dtype[Any], int]] = {
    "2.0": (np.dtype("<u4"), 1),
    "2.1": (np.dtype(("<u4", 2)), 32),
    "3.0": (np.dtype("<u2"), 12),
}
_TIME_HIGH = 8
# The default encoding and the sensor of each camera, by the system_ID of an older header.
_CAMERAS = {
    **dict.fromkeys((21, 23, 25, 28, 29, 33, 34, 35, 41), ("2.0", (640, 480))),
    **dict.fromkeys((26, 31, 39), ("2.0", (1280, 720))),
    40: ("3.0", (640, 480)),
    **dict.fromkeys((30, 46, 48, 49, 50), ("3.0", (1280, 720))),
}
_RAW_HEADER_LINE = re.compile(r"% [!-~]+(?:[ \t].*)?\r?")


def decode_dat(source: SourceFile, options: DecoderOptions) -> ChunkStream:
    """Decode a DAT version 2 file of contrast detection (CD) events."""
    header = source.read_text_header(b"%", b"% end")
    if not header:
        raise FileFormatError("the file has no Prophesee DAT header; if it is text, use the suffix .txt")
    if (version := _find_integer(header, r"version\s+")) != 2:
        raise FileFormatError(f"DAT version {version or 0} is not supported, only version 2")
    if source.count_remaining_bytes() < 2:
        raise TruncatedFileError("its header")
    event_type, event_size = source.file.read(2)
    if event_type not in _DAT_EVENT_TYPES or event_size != 8:
        raise FileFormatError(f"DAT events of type {event_type} and {event_size} bytes are not supported, only CD")
    source.check_event_count(source.count_records(8))
    return ChunkStream(_read_dat_chunks(source, _find_integer(header, r"t0\s+") or 0), parse_sensor(header))


def encode_dat(stream: OutputStream, file: BinaryIO) -> None:
    """Write `stream` as a DAT version 2 file."""
    header = f"% Data file containing CD events.\n% Version 2\n% Height {stream.height}\n% Width {stream.width}\n"
    file.write(header.encode() + bytes([0x0C, 8]))
    for t, x, y, p in stream:
        file.write(np.stack([t, x | y << 14 | p.astype(np.int32) << 28], axis=1).astype("<u4").data)


def decode_raw(source: SourceFile, options: DecoderOptions) -> ChunkStream:
    """Decode a RAW file in EVT 2.0, 2.1 or 3.0."""
    header = _read_raw_header(source)
    version, sensor = _find_camera(header)
    if encoding := re.search(r"^% *(?:evt +|format +EVT)(\d)\.?(\d)?", header, re.MULTILINE | re.IGNORECASE):
        version = f"{encoding[1]}.{encoding[2] or 0}"
    elif version is None or re.search(r"^% *format ", header, re.MULTILINE):
        raise FileFormatError("the header names no encoding of events; expected a line such as '% evt 3.0'")
    if version not in _EVT_WORDS:
        raise FileFormatError(f"EVT {version} is not supported, only {', '.join(_EVT_WORDS)}")
    is_legacy = version == "2.1" and _has_legacy_word_order(source, header)
    chunks = _read_raw_chunks(source, version, is_legacy, _find_integer(header, r"t0\s+") or 0)
    return ChunkStream(chunks, parse_sensor(header) or sensor)


def encode_evt2(stream: OutputStream, file: BinaryIO) -> None:
    """Write `stream` as a RAW file in EVT 2.0."""
    width, height = stream.width, stream.height
    file.write(f"% evt 2.0\n% format EVT2;height={height};width={width}\n% geometry {width}x{height}\n% end\n".encode())
    last_time_high = -1
    for t, x, y, p in stream:
        time_highs = t >> 6
        if last_time_high < 0 and time_highs[0] & 0xFF == ord("%"):
            # faery ignores "% end", and would read this word as a header line, so an earlier one precedes it.
            file.write(int(_TIME_HIGH << 28 | time_highs[0] - 1).to_bytes(4, "little"))
        indices = np.flatnonzero(np.diff(time_highs, prepend=last_time_high))
        words = p.astype(np.int32) << 28 | (t & 0x3F) << 22 | x << 11 | y
        file.write(np.insert(words, indices, _TIME_HIGH << 28 | time_highs[indices]).astype("<u4").data)
        last_time_high = time_highs[-1]


def parse_sensor(header: str) -> tuple[int, int] | None:
    """Return the `(width, height)` that a Prophesee text header states, if any."""
    if geometry := re.search(r"\bgeometry[ :]+(\d{1,9}) *[x,] *(\d{1,9})", header, re.IGNORECASE):
        return int(geometry[1]), int(geometry[2])
    width, height = _find_integer(header, r"width[ =:]+"), _find_integer(header, r"height[ =:]+")
    return None if width is None or height is None else (width, height)


def _read_dat_chunks(source: SourceFile, time_offset: int) -> Iterator[Chunk]:
    unwrapper = TimestampUnwrapper(32)
    for ticks, addresses in source.read_blocks("<u4", 2):
        if addresses.max() >> 29:
            raise FileFormatError("the file is corrupt: an event's polarity is neither 0 nor 1")
        t = unwrapper.unwrap_block(ticks) + time_offset
        yield Chunk(t, addresses & 0x3FFF, addresses >> 14 & 0x3FFF, addresses >> 28)


def _read_raw_header(source: SourceFile) -> str:
    """Read a RAW header. Without "% end", final lines that are not "% key value" are data that resembles text."""
    lines = source.read_text_header(b"%", b"% end").split("\n")[:-1]
    while lines and not _RAW_HEADER_LINE.fullmatch(lines[-1]):
        source.file.seek(-len(lines.pop()) - 1, io.SEEK_CUR)
    return "\n".join(lines)


def _find_camera(header: str) -> tuple[str | None, tuple[int, int] | None]:
    """Return the entry of `_CAMERAS`. Other integrators assign their own system IDs."""
    if any(name != "Prophesee" for name in re.findall(r"integrator_name +(\S+)", header)):
        return None, None
    return _CAMERAS.get(_find_integer(header, r"system_ID\s+") or 0, (None, None))


def _has_legacy_word_order(source: SourceFile, header: str) -> bool:
    """Return whether the 32-bit halves of EVT 2.1 words are swapped."""
    if endianness := re.search(r"\bendianness[ =]+(\w{1,80})", header):
        if endianness[1] not in ("little", "legacy"):
            raise FileFormatError(f"EVT 2.1 with endianness {endianness[1]!r} is not supported, only little and legacy")
        return endianness[1] == "legacy"
    # Older cameras' headers omit the order. It shows in the TIME_HIGH words, whose other half is 0.
    position = source.file.tell()
    words = next(_read_words(source, "2.1", False, EVENTS_PER_BLOCK), np.zeros((0, 2), np.uint32))
    source.file.seek(position)
    legacy_count, little_count = np.count_nonzero((words >> 28 == _TIME_HIGH) & (words[:, ::-1] == 0), axis=0)
    return bool(legacy_count > little_count)


def _read_words(source: SourceFile, version: str, is_legacy: bool, block_size: int) -> Iterator[NDArray[Any]]:
    dtype, _ = _EVT_WORDS[version]
    source.count_records(dtype.itemsize)
    while block := source.file.read(dtype.itemsize * block_size):
        words = np.frombuffer(block, dtype)
        yield words[:, ::-1] if is_legacy else words


def _read_raw_chunks(source: SourceFile, version: str, is_legacy: bool, time_offset: int) -> Iterator[Chunk]:
    # Imported here, so that reading another format does not load numba.
    from spikegate.inputs.io.formats import evt_kernels

    count_events, decode_words = {
        "2.0": (evt_kernels.count_evt2, evt_kernels.decode_evt2),
        "2.1": (evt_kernels.count_evt21, evt_kernels.decode_evt21),
        "3.0": (evt_kernels.count_evt3, evt_kernels.decode_evt3),
    }[version]
    dtype, events_per_word = _EVT_WORDS[version]
    if source.load_all and source.count_records(dtype.itemsize) * events_per_word > source.max_events:
        # Events are counted first, so that the limit applies before they fill the memory.
        position, event_count = source.file.tell(), 0
        for words in _read_words(source, version, is_legacy, EVENTS_PER_BLOCK):
            event_count += count_events(words)
            source.check_event_count(event_count, "events so far")
        source.file.seek(position)
    state = evt_kernels.create_state(time_offset)
    for words in _read_words(source, version, is_legacy, source.records_per_block):
        chunk = Chunk.allocate(count_events(words))
        event_count = decode_words(words, state, *chunk)
        yield Chunk(*(column[:event_count] for column in chunk))


def _find_integer(header: str, key_pattern: str) -> int | None:
    match = re.search(rf"\b{key_pattern}(\d{{1,18}})", header, re.IGNORECASE)
    return int(match[1]) if match else None
