"""Reading recordings from files, at once or in packets."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Annotated, Unpack

import numpy as np
from pydantic import Field

from spikegate.inputs.columns import COLUMN_DTYPES, concatenate_columns
from spikegate.inputs.events import Events
from spikegate.inputs.io.errors import SENSOR_KEYWORDS, MissingSensorError, SensorMismatchError, prefix_errors
from spikegate.inputs.io.formats import (
    aedat2,
    aedat3,
    aedat4,
    delimited_text,
    event_stream,
    hdf5,
    nmnist,
    numpy_files,
    prophesee,
)
from spikegate.inputs.io.formats.base import Chunk, ChunkStream, SortedChunk
from spikegate.inputs.io.read_options import DecoderOptions, ReadOptions, validate_options
from spikegate.inputs.io.source_file import Source, SourceFile, open_source
from spikegate.inputs.limits import MAX_EVENTS, MAX_SENSOR_SIDE, check_limit
from spikegate.utils import MAX_TIME, FileFormatError, Keyword, ParameterError, format_unknown_name, validate_value

type _EventLimit = Annotated[int, Field(ge=0, le=MAX_EVENTS)]
type Decoder = Callable[[SourceFile, DecoderOptions], ChunkStream]

_DECODERS_BY_SIGNATURE: dict[bytes, Decoder] = {
    b"#!AER-DAT2.0": aedat2.decode_aedat2,
    b"#!AER-DAT3.1": aedat3.decode_aedat3,
    b"#!AER-DAT4.0": aedat4.decode_aedat4,
    event_stream.SIGNATURE: event_stream.decode_event_stream,
    b"\x89HDF\r\n\x1a\n": hdf5.decode_hdf5,
    b"\x93NUMPY": numpy_files.decode_npy,
}
# `None` marks a format that must start with its signature.
_DECODERS_BY_SUFFIX: dict[str, Decoder | None] = {
    ".aedat": None,
    ".aedat4": None,
    ".bin": nmnist.decode_bin,
    ".csv": delimited_text.decode_text,
    ".dat": prophesee.decode_dat,
    ".es": None,
    ".h5": hdf5.decode_hdf5,
    ".hdf5": hdf5.decode_hdf5,
    ".npy": None,
    ".npz": numpy_files.decode_npz,
    ".raw": prophesee.decode_raw,
    ".tsv": delimited_text.decode_text,
    ".txt": delimited_text.decode_text,
}
EVENT_SUFFIXES = tuple(_DECODERS_BY_SUFFIX)
# These patterns can occur in other formats, so they apply only to content without a suffix.
_SUFFIX_PATTERNS = {
    ".npz": rb"\APK\x03\x04",
    ".dat": rb"(?mi)^% Version 2\s",
    ".raw": rb"(?m)^% (evt \d|format EVT|system_ID )",
}


def read_events(
    path: Source,
    *,
    format: str | None = None,
    max_events: int = MAX_EVENTS,
    **options: Unpack[ReadOptions],
) -> Events:
    """Read a recording: AEDAT 2.0, 3.1 or 4, DAT, EVT 2.0, 2.1 or 3.0, Event Stream, `.bin`, text, HDF5 or NumPy.

    Args:
        path: A file's path, its content as bytes, or an open binary file, which is read from its current position
            and left open.
        format: A suffix such as "bin" or "csv", for content that neither its name nor a signature identifies.
        max_events: The limit on the number of events. Lower it to bound the memory for untrusted content.
        **options: What the file does not state. An error names the option that is required.
            `width`, `height`: the sensor size in pixels. `width` alone is the channel count of a 1-D spike train.
            `time_unit`: the unit of the timestamps, "s", "ms", "us" or "ns".
            `columns`: the order of unnamed columns, such as "x,y,p,t", with `_` for a column to skip.
            `stream`: the name or number of the stream, in a file that holds several.
            `step`: the duration of one frame, such as "10ms", in a file of frames.
            `convention`: for AEDAT 2.0, "upright" (the origin at the upper left, and 1 for ON) or "stored".
            `out_of_range`: "error" (the default) or "drop", for events outside the sensor.

    Returns:
        The events, sorted by time.

    Raises:
        SensorSizeError: If the sensor size is unknown, or contradicts the file.
        ParameterError: If another option is invalid, or is required and missing.
        FileFormatError: If the file is corrupt or in an unsupported format.
        LimitError: If the file holds more than `max_events` events. `read_packets` has no such limit.
    """
    decoder_options = validate_options(options)
    if max_events is not MAX_EVENTS:
        max_events = validate_value("max_events", max_events, _EventLimit)
    with open_source(path) as source:
        return decode_events(replace(source, max_events=max_events, format=_validate_format(format)), decoder_options)


def read_packets(path: Source, *, format: str | None = None, **options: Unpack[ReadOptions]) -> Generator[Events]:
    """Read a recording of any length as consecutive packets.

    Args:
        path: As for `read_events`.
        format: As for `read_events`.
        **options: As for `read_events`.

    Yields:
        One or more packets, whose time windows are contiguous.

    Raises:
        SpikegateError: As `read_events` does, though possibly only when the corrupt part is reached, and if
            timestamps return to a packet that was already yielded.
    """
    decoder_options, format = validate_options(options), _validate_format(format)
    with (
        open_source(path) as source,
        _open_stream(replace(source, load_all=False, format=format), decoder_options) as stream,
    ):
        sensor = _resolve_sensor(stream, decoder_options)
        buffer = concatenate_chunks([], sensor)
        for chunk in _select_chunks(stream, sensor, decoder_options):
            # A chunk is buffered until the next one determines its end, which also sorts slightly unordered events.
            end = int(chunk.t.min())
            if stream.start is not None and end < stream.start:
                raise FileFormatError(
                    f"timestamps decrease from {stream.start} to {end}; read_events sorts the entire file"
                )
            if len(buffer) and end > buffer.start:
                start = buffer.start if stream.start is None else stream.start
                yield _apply_window(buffer.window(start, end - start), replace(stream, duration=end - start))
                buffer = buffer.window(end, max(buffer.start + buffer.duration - end, 0))
                stream = _advance_window(stream, start, end)
            check_limit("the number of events out of order", len(buffer), MAX_EVENTS // 10, "use read_events")
            buffer = concatenate_chunks([Chunk(*buffer.columns), chunk], sensor)
        yield _apply_window(buffer, stream)


def decode_events(source: SourceFile, options: DecoderOptions, default_sensor: tuple[int, int] | None = None) -> Events:
    """Decode an open file. `default_sensor` applies if neither the file nor `options` states a sensor size."""
    with _open_stream(source, options) as stream:
        sensor = _resolve_sensor(stream, options, default_sensor)
        chunks = _collect_chunks(_select_chunks(stream, sensor, options), source)
        return _apply_window(concatenate_chunks(chunks, sensor), stream)


def infer_sensor(source: SourceFile, options: DecoderOptions) -> tuple[tuple[int, int], bool]:
    """Return the stated `(width, height)` and `True`, or else the smallest size that holds the events and `False`."""
    with _open_stream(source, options) as stream:
        if stream.sensor is not None:
            return stream.sensor, True
        width = height = 1
        for chunk in _collect_chunks(stream.chunks, source):
            width = max(width, int(chunk.x.max(initial=0)) + 1)
            height = max(height, int(chunk.y.max(initial=0)) + 1)
        return (min(width, MAX_SENSOR_SIDE), min(height, MAX_SENSOR_SIDE)), False


def concatenate_chunks(chunks: Sequence[Chunk], sensor: tuple[int, int]) -> Events:
    """Concatenate `chunks` with at most one copy, validating only what `Chunk` does not guarantee."""
    width, height = sensor
    if len(chunks) == 1:
        columns = Chunk(*map(np.ascontiguousarray, chunks[0], COLUMN_DTYPES, strict=True))
    else:
        columns = Chunk(*concatenate_columns(chunks))
    t, x, y, p = columns
    if not len(t):
        return Events.from_valid_columns(columns, width, height, 0, 0, start_inferred=True)
    if len(chunks) == 1 and isinstance(chunks[0], SortedChunk):
        is_sorted, (max_x, max_y) = True, chunks[0].max_coordinates
    else:
        # In an unsigned view, a negative coordinate is also too large.
        max_x, max_y = int(x.view(np.uint32).max()), int(y.view(np.uint32).max())
        is_sorted = not (t[1:] < t[:-1]).any()
    if max_x >= width or max_y >= height:
        raise SensorMismatchError(
            f"events reach x={x.min() if x.min() < 0 else max_x}, y={y.min() if y.min() < 0 else max_y}, "
            f"outside the {width}x{height} sensor",
            t"set {Keyword('out_of_range', 'drop')} to skip such events, or correct " + SENSOR_KEYWORDS,
            width,
        )
    first_time, last_time = int(t[0]), int(t[-1])
    if not (is_sorted and 0 <= first_time <= last_time < MAX_TIME):
        return Events(t=t, x=x, y=y, p=p, width=width, height=height)
    return Events.from_valid_columns(
        columns, width, height, first_time, last_time - first_time + 1, start_inferred=True
    )


def _validate_format(format: str | None) -> str | None:
    if format is not None and f".{str(format).lower().removeprefix('.')}" not in EVENT_SUFFIXES:
        message = format_unknown_name("format", format, (suffix[1:] for suffix in EVENT_SUFFIXES))
        raise ParameterError(message, "format", format)
    return format


@contextmanager
def _open_stream(source: SourceFile, options: DecoderOptions) -> Iterator[ChunkStream]:
    """Run the file's decoder. Errors in the block are prefixed with the file's name."""
    with prefix_errors(source.name), closing(_select_decoder(source)(source, options)) as stream:
        if stream.sensor and not 1 <= min(stream.sensor) <= max(stream.sensor) <= MAX_SENSOR_SIDE:
            raise FileFormatError(
                f"the file states a sensor of {stream.sensor[0]}x{stream.sensor[1]} pixels, but each side must be "
                f"from 1 to {MAX_SENSOR_SIDE:,}; its header is corrupt, or the sensor is too large"
            )
        yield stream


def _select_decoder(source: SourceFile) -> Decoder:
    """Select a decoder by the file's signature, or else by its suffix."""
    head = source.file.read(1024)
    source.file.seek(0)
    if head.startswith(b"version https://"):
        raise FileFormatError("the file is a Git LFS pointer; fetch the recording with 'git lfs pull'")
    for signature, decoder in _DECODERS_BY_SIGNATURE.items():
        if head.startswith(signature):
            return decoder
    if head.startswith(b"#!AER-DAT") and len(head) >= 12:
        raise FileFormatError(f"AEDAT {head[9:12].decode('latin-1')!r} is not supported, only 2.0, 3.1 and 4.0")
    suffix = source.suffix or next((key for key, pattern in _SUFFIX_PATTERNS.items() if re.search(pattern, head)), "")
    if not suffix and source.path is None:
        message = t"the content has no known signature; state its format, as in {Keyword('format', 'bin')}"
        raise ParameterError(message, "format")
    if suffix not in EVENT_SUFFIXES:
        raise FileFormatError(f"unknown recording format {suffix!r}; expected one of {', '.join(EVENT_SUFFIXES)}")
    if not head and suffix != ".bin":
        raise FileFormatError("the file is empty")
    if (suffix_decoder := _DECODERS_BY_SUFFIX[suffix]) is None:
        raise FileFormatError(f"the file lacks the signature of a {suffix} file; it is corrupt or in another format")
    return suffix_decoder


def _resolve_sensor(
    stream: ChunkStream, options: DecoderOptions, default_sensor: tuple[int, int] | None = None
) -> tuple[int, int]:
    if (sensor := stream.sensor or options.sensor or default_sensor) is None:
        raise MissingSensorError
    if options.sensor and options.sensor != sensor:
        problem = f"the file's sensor is {sensor[0]}x{sensor[1]}, not {options.sensor[0]}x{options.sensor[1]}"
        raise SensorMismatchError(problem, t"omit " + SENSOR_KEYWORDS, options.width)
    return sensor


def _select_chunks(stream: ChunkStream, sensor: tuple[int, int], options: DecoderOptions) -> Iterator[Chunk]:
    """Yield the non-empty chunks, without the events outside `sensor` if `options` drop them."""
    chunks = stream.chunks
    if options.out_of_range == "drop":
        chunks = (chunk.crop_to_sensor(*sensor) for chunk in chunks)
    return (chunk for chunk in chunks if len(chunk.t))


def _apply_window(events: Events, stream: ChunkStream) -> Events:
    """Return `events` in the window that the file states, extended to the last event."""
    if stream.start is None and stream.duration is None:
        return events
    start = events.start if stream.start is None else stream.start
    if len(events) and events.t[0] < start:
        raise FileFormatError(
            f"the file stores start={start} us, after its first event at {events.t[0]} us; correct or remove that value"
        )
    duration = max(stream.duration or 0, int(events.t[-1]) - start + 1 if len(events) else 0)
    if max(abs(start), duration) > MAX_TIME:
        raise FileFormatError(f"the window with start={start} and duration={duration} exceeds {MAX_TIME:,} us")
    start_inferred = stream.start is None or stream.start_inferred
    return Events.from_valid_columns(events.columns, events.width, events.height, start, duration, start_inferred)


def _advance_window(stream: ChunkStream, start: int, end: int) -> ChunkStream:
    """Return `stream` without the part of its window from `start` to `end`."""
    duration = None if stream.duration is None else stream.duration - (end - start)
    return replace(stream, start=end, duration=duration, start_inferred=False)


def _collect_chunks(chunks: Iterable[Chunk], source: SourceFile) -> list[Chunk]:
    """Return `chunks` as a list, raising `LimitError` as soon as they exceed the event limit."""
    collected_chunks, event_count = [], 0
    for chunk in chunks:
        event_count += len(chunk.t)
        source.check_event_count(event_count, "events so far")
        collected_chunks.append(chunk)
    return collected_chunks
