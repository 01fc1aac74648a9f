"""Events in NumPy's `.npy` and `.npz` files. Nothing is ever unpickled."""

import io
import math
import mmap
import re
import shutil
import tokenize
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.events import Events
from spikegate.inputs.io.errors import NoEventsError, TruncatedFileError
from spikegate.inputs.io.formats.base import Chunk, ChunkStream, select_stream
from spikegate.inputs.io.formats.column_buffer import buffer_columns
from spikegate.inputs.io.formats.column_inference import (
    get_headings,
    has_column_count,
    is_event_field,
    is_event_table,
    parse_headings,
    read_table_chunks,
    resolve_time_unit,
)
from spikegate.inputs.io.formats.metadata import METADATA_KEYS, create_stream, is_spike_train
from spikegate.inputs.io.formats.output_stream import OutputStream
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.io.source_file import SourceFile
from spikegate.inputs.limits import MAX_FILE_BYTES, check_limit
from spikegate.utils import MAX_TIME, FileFormatError, Keyword, ParameterError

type _HeaderFields = tuple[tuple[int, ...], bool, np.dtype[Any]]

_VECTOR_SHAPE = re.compile(rb"'shape': \((\d{1,18}),\), \} *\n\Z")
_RECORD = np.dtype([("x", "<i2"), ("y", "<i2"), ("t", "<i8"), ("p", "i1")])
_MAX_UNMAPPED_BYTES = 1 << 20


@dataclass(frozen=True)
class ArrayHeader:
    """The header of an `.npy` array, whose data starts at the byte `offset`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"]
    offset: int

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the data in bytes."""
        return math.prod(self.shape) * self.dtype.itemsize


def decode_npy(source: SourceFile, options: DecoderOptions) -> ChunkStream:
    """Decode an `.npy` file of records, `[N, 4]` numbers or frames. A large file on disk is memory-mapped."""
    header = _read_header(source.file, source.count_remaining_bytes())
    reject_object_array(header)
    if not _has_events(header, options.is_spike_train, options):
        raise NoEventsError(
            f"an array of shape {list(header.shape)} holds no events; expected records with t, x, y and p, "
            "[N, 4] numbers or [T, 2, H, W] frames"
        )
    buffer: Any
    if header.nbytes > _MAX_UNMAPPED_BYTES and isinstance(getattr(source.file, "raw", None), io.FileIO):
        buffer = memoryview(mmap.mmap(source.file.fileno(), 0, access=mmap.ACCESS_READ))[header.offset :]
    else:
        source.check_array_size("the array", header.nbytes)
        buffer = source.file.read(header.nbytes)
    return _decode_table(np.ndarray(header.shape, header.dtype, buffer, order=header.order), {}, source, options)


def decode_npz(source: SourceFile, options: DecoderOptions) -> ChunkStream:
    """Decode an `.npz` file with one array per field, or else with an array that `decode_npy` would accept."""
    with zipfile.ZipFile(source.file) as archive:
        headers = read_headers(archive)
        if any(name.lower() in ("x_train", "x_test") for name in headers):
            raise FileFormatError("the file holds a dataset, not one recording; open it with read_dataset")
        scalar_names = [name for name, header in headers.items() if max(header.shape, default=1) == 1]
        keys = [key for key in METADATA_KEYS if key in scalar_names and headers[key].dtype.kind in "biuf"]
        metadata = {key: load_member(archive, key, headers[key]) for key in keys}
        is_1d = is_spike_train(metadata, options)
        names = list(filter(is_event_field, headers))
        if parsed_headings := parse_headings(names, is_1d):
            names = [name for name, field in zip(names, parsed_headings[0], strict=True) if field != "_"]
        else:
            tables = [name for name, header in headers.items() if _has_events(header, is_1d, options)]
            names = [select_stream(tables or [name for name in headers if headers[name].dtype.hasobject], options)]
        for name in names:
            if headers[name].ndim < 3:
                source.check_event_count(max(headers[name].shape, default=0))
            source.check_array_size(name, headers[name].nbytes)
        arrays = {name: load_member(archive, name, headers[name]) for name in names}
    return _decode_table(arrays if parsed_headings else arrays[names[0]], metadata, source, options)


def encode_npy(stream: OutputStream, file: BinaryIO) -> None:
    """Write `stream` as a structured array with the fields x, y, t and p."""
    _write_header(file, _RECORD, 0)
    for chunk in stream:
        records = np.empty(len(chunk.t), _RECORD)
        records["t"], records["x"], records["y"], records["p"] = chunk
        file.write(records.tobytes())
    # NumPy pads a header, so that its size does not depend on the array's length.
    file.seek(0)
    _write_header(file, _RECORD, stream.event_count)


def encode_npz(stream: OutputStream, file: BinaryIO) -> None:
    """Write `stream` as one compressed array per field, with the sensor size and time window."""
    with buffer_columns(stream) as columns, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, dtype, content in columns:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_header(member, dtype, stream.event_count)
                shutil.copyfileobj(content, member)
        for name, value in stream.metadata.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.asarray(value))


def read_headers(archive: zipfile.ZipFile) -> dict[str, ArrayHeader]:
    """Return the header of each array in an `.npz` archive, by name."""
    headers = {}
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            with archive.open(member) as file:
                headers[member.filename.removesuffix(".npy")] = _read_header(file, member.file_size)
    return headers


def reject_object_array(header: ArrayHeader) -> None:
    """Raise `FileFormatError` if loading the array would unpickle objects."""
    if header.dtype.hasobject:
        raise FileFormatError("the file holds pickled objects, which could run code; save plain arrays of numbers")


def load_member(archive: zipfile.ZipFile, name: str, header: ArrayHeader) -> NDArray[Any]:
    """Load the array `name`, unless its `header` declares objects or more than `MAX_FILE_BYTES`."""
    reject_object_array(header)
    check_limit(f"the size of {name} in bytes", header.nbytes, MAX_FILE_BYTES, "split the file")
    with archive.open(f"{name}.npy") as file:
        return np.lib.format.read_array(file)


def require_frame_step(step: str | None) -> str:
    """Return `step`, the duration of one frame, or raise `ParameterError` if it is `None`."""
    if step is None:
        message = t"frames do not state their duration; set {Keyword('step')}, as in {Keyword('step', '10ms')}"
        raise ParameterError(message, "step")
    return step


def convert_frames(frames: NDArray[Any], step: str | None) -> Events:
    """Convert `[T, 2, H, W]` or `[T, H, W, 2]` counts to events. `step` is the duration of one frame."""
    is_polarity_last = frames.shape[1] != 2 and frames.shape[3] == 2
    return Events.from_frames(np.moveaxis(frames, 3, 1) if is_polarity_last else frames, step=require_frame_step(step))


def _read_header(file: IO[bytes], file_size: int) -> ArrayHeader:
    npy = np.lib.format
    try:
        read_fields = _read_version_1_fields if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran_order, dtype = read_fields(file)
    except ValueError, SyntaxError, TypeError, tokenize.TokenError:
        raise FileFormatError("the file is truncated or corrupt: an array has no valid NumPy header") from None
    header = ArrayHeader(tuple(map(int, shape)), dtype, "F" if is_fortran_order else "C", file.tell())
    if min(shape, default=0) < 0 or (not dtype.hasobject and header.offset + header.nbytes > file_size):
        raise TruncatedFileError("an array")
    return header


def _read_version_1_fields(file: IO[bytes]) -> _HeaderFields:
    """Parsing takes as long as converting a small file, so headers that differ only in length share one result."""
    size = file.read(2)
    text = file.read(int.from_bytes(size, "little"))
    if not (match := _VECTOR_SHAPE.search(text)):
        return _parse_header(size + text)
    _, is_fortran_order, dtype = _parse_header(size + (text[: match.start(1)] + b"0,), }").ljust(len(text)))
    return (int(match[1]),), is_fortran_order, dtype


@lru_cache(maxsize=64)
def _parse_header(content: bytes) -> _HeaderFields:
    return np.lib.format.read_array_header_1_0(io.BytesIO(content))


def _write_header(file: IO[bytes], dtype: np.dtype[Any], length: int) -> None:
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": (length,)}
    np.lib.format.write_array_header_1_0(file, fields)


def _has_events(header: ArrayHeader, is_1d: bool, options: DecoderOptions) -> bool:
    return is_event_table(header, is_1d) or header.ndim == 4 or has_column_count(header, options)


def _decode_table(table: Any, metadata: Mapping[str, Any], source: SourceFile, options: DecoderOptions) -> ChunkStream:
    if not isinstance(table, Mapping) and table.ndim == 4:
        return _decode_frames(table, create_stream([], metadata, options.time_unit, "").start or 0, source, options)
    order, declared_unit = parse_headings(get_headings(table), is_spike_train=True) or (options.column_order, None)
    unit = resolve_time_unit(declared_unit, options)
    return create_stream(read_table_chunks(table, source, options), metadata, unit, order)


def _decode_frames(frames: NDArray[Any], start: int, source: SourceFile, options: DecoderOptions) -> ChunkStream:
    if frames.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            source.check_event_count(int(np.nan_to_num(frames.sum(dtype=np.float64))))
    events = convert_frames(frames, options.step)
    chunk = Chunk(events.t + min(max(start, -MAX_TIME), MAX_TIME), events.x, events.y, events.p)
    return ChunkStream([chunk], (events.width, events.height), start, events.duration)
