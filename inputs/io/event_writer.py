"""Writing recordings in formats that other tools read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from spikegate.inputs.events import Events
from spikegate.inputs.io.formats import (
    aedat2,
    aedat4,
    delimited_text,
    event_stream,
    hdf5,
    nmnist,
    numpy_files,
    prophesee,
)
from spikegate.inputs.io.formats.output_stream import OutputStream
from spikegate.inputs.io.read_options import Convention
from spikegate.inputs.limits import MAX_SENSOR_SIDE
from spikegate.utils import LimitError, ParameterError, validate_value, write_atomically


@dataclass(frozen=True)
class _OutputFormat:
    """An encoder and its limits. `timestamp_bits` is the width of an unsigned timestamp, or `None` for no limit."""

    encode: Callable[[OutputStream, BinaryIO], None]
    timestamp_bits: int | None = None
    max_sensor: tuple[int, int] = (MAX_SENSOR_SIDE, MAX_SENSOR_SIDE)


_OUTPUT_FORMATS = {
    ".aedat": _OutputFormat(aedat2.encode_aedat2, 31),
    ".aedat4": _OutputFormat(aedat4.encode_aedat4, 62),
    ".bin": _OutputFormat(nmnist.encode_bin, 23, (256, nmnist.OVERFLOW_ROW)),
    ".csv": _OutputFormat(partial(delimited_text.encode_text, delimiter=","), 53),
    ".dat": _OutputFormat(prophesee.encode_dat, 32),
    # Event Stream needs one byte for every 127 us before the first event.
    ".es": _OutputFormat(event_stream.encode_event_stream, 32),
    ".h5": _OutputFormat(hdf5.encode_hdf5),
    ".hdf5": _OutputFormat(hdf5.encode_hdf5),
    ".npy": _OutputFormat(numpy_files.encode_npy),
    ".npz": _OutputFormat(numpy_files.encode_npz),
    # EVT 3.0 cannot store a first timestamp beyond 16 seconds.
    ".raw": _OutputFormat(prophesee.encode_evt2, 34, (2048, 2048)),
    ".tsv": _OutputFormat(partial(delimited_text.encode_text, delimiter="\t"), 53),
    ".txt": _OutputFormat(partial(delimited_text.encode_text, delimiter=" "), 53),
}


def validate_output_path(path: str | PathLike[str]) -> None:
    """Validate a path for `write_events`, so that a caller can fail before it computes the events.

    Raises:
        ParameterError: If the suffix is unsupported, `path` is a directory, or its directory does not exist.
    """
    if Path(path).suffix.lower() not in _OUTPUT_FORMATS:
        message = f"{path}: cannot write this format; use one of the suffixes {', '.join(_OUTPUT_FORMATS)}"
        raise ParameterError(message, "path", path)
    if Path(path).is_dir() or not Path(path).parent.is_dir():
        raise ParameterError(f"{path}: expected a file name in an existing directory", "path", path)


def write_events(
    events: Events, path: str | PathLike[str], *, from_zero: bool = False, convention: Convention = "upright"
) -> None:
    """Write a recording atomically: after any error, an existing file is unchanged.

    Args:
        events: The recording.
        path: The output file. Its suffix selects the format.
        from_zero: Whether to write timestamps relative to `events.start`. By default they are written unchanged.
        convention: For AEDAT 2.0, the convention that `events` follow, as in `read_events`. The header records it.

    Raises:
        ParameterError: If `events` is not `Events`, or `path` cannot be written.
        LimitError: If the format cannot store the sensor size or the timestamps.
        OSError: If a write fails, as on a full disk.
    """
    if not isinstance(events, Events):
        raise ParameterError(
            f"write_events takes Events and then a path; got {type(events).__name__}", "events", events
        )
    write_packets([events], path, from_zero=from_zero, convention=convention)


def write_packets(
    packets: Iterable[Events], path: str | PathLike[str], *, from_zero: bool = False, convention: Convention = "upright"
) -> int:
    """Write a recording of any length atomically, holding one packet in memory at a time.

    Args:
        packets: One or more parts of a recording, in time order and with one sensor size. They may be empty, and
            their windows may have gaps. An exception that the iterator raises propagates.
        path: As for `write_events`.
        from_zero: Whether to write timestamps relative to the first packet's start.
        convention: As for `write_events`.

    Returns:
        The number of events written.

    Raises:
        ParameterError: If a packet is invalid, or `path` cannot be written.
        LimitError: If the format cannot store the sensor size or the timestamps.
        OSError: If a write fails, as on a full disk.
    """
    if isinstance(packets, str | PathLike) or not isinstance(packets, Iterable):
        message = f"write_packets takes an iterable of Events and then a path; got {type(packets).__name__}"
        raise ParameterError(message, "packets", packets)
    validate_output_path(path)
    convention = validate_value("convention", convention, Convention)
    output_format = _OUTPUT_FORMATS[Path(path).suffix.lower()]
    stream = OutputStream(packets, path, output_format.timestamp_bits, from_zero, convention)
    max_width, max_height = output_format.max_sensor
    if stream.width > max_width or stream.height > max_height:
        raise LimitError(
            f"{path}: the format stores sensors up to {max_width}x{max_height}, not {stream.width}x{stream.height}; "
            "write .aedat4 or .h5"
        )
    # Encoders write through a Python file, which raises on a short write. Some libraries' own writers do not.
    with write_atomically(path) as temporary_path, temporary_path.open("r+b") as file:
        output_format.encode(stream, file)
    return stream.event_count
