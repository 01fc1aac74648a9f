"""Inference of the column order and the time unit of event tables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.columns import COLUMN_DTYPES, copy_integer_records, select_fields
from spikegate.inputs.events import validate_columns
from spikegate.inputs.io.errors import SensorMismatchError
from spikegate.inputs.io.formats.base import Chunk, SortedChunk
from spikegate.inputs.io.read_options import DecoderOptions, is_column_order
from spikegate.inputs.io.source_file import EVENTS_PER_BLOCK, SourceFile
from spikegate.inputs.limits import MAX_SENSOR_SIDE
from spikegate.utils import FileFormatError, Keyword, ParameterError, SensorSizeError

_FIELD_PATTERNS = {
    "t": r"t|ts|times?|timestamps?",
    "x": r"xs?|xpos|posx|xaddr|xcoord(?:inate)?|col|column",
    "y": r"ys?|ypos|posy|yaddr|ycoord(?:inate)?|row",
    "p": r"ps?|pols?|polarity|polarities|on",
    # The channel of a spike train, which stands for x.
    "c": r"(?:channel|unit|neuron|sender)s?(?:ids?|index)?",
}
_UNIT_PATTERNS = {
    "s": r"s|secs?|seconds?",
    "ms": r"ms|msecs?|milliseconds?",
    "us": r"[uμ]s|[uμ]secs?|microseconds?",
    "ns": r"ns|nsecs?|nanoseconds?",
}
MICROSECONDS_PER_UNIT = {"s": 10**6, "ms": 10**3, "us": 1, "ns": 1e-3}
# The orders that camera tools write. All of them put x before y.
_COMMON_ORDERS = ("txyp", "xytp", "xypt")
# In microseconds this is over 300 years after 1970, so such a timestamp is probably in nanoseconds.
_MIN_IMPLAUSIBLE_TIME = 10**16


class ColumnOrderError(ParameterError):
    """The column order cannot be inferred, because of `problem`. The message suggests `columns=example`."""

    def __init__(self, problem: str, example: str = "t,x,y,p") -> None:
        super().__init__(t"{problem}; set the order, as in {Keyword('columns', example)}", "columns")


def normalize_heading(heading: str) -> str:
    """Return `heading` case-folded, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold())


@lru_cache(maxsize=256)
def parse_time_unit(text: str) -> str | None:
    """Return the unit ("s", "ms", "us" or "ns") that `text` names, if any."""
    word = normalize_heading(text)
    return next((unit for unit, pattern in _UNIT_PATTERNS.items() if re.fullmatch(pattern, word)), None)


@lru_cache(maxsize=256)
def parse_heading(heading: str) -> tuple[str, str | None]:
    """Return the field (`_` for none) and the time unit of a heading such as "Time [ms]" or "x@640"."""
    word = normalize_heading(re.sub(r"@\d+", "", heading))
    for field, pattern in _FIELD_PATTERNS.items():
        if re.fullmatch(f"(?:{pattern})(?:px|pixels?)?", word):
            # "ts" is a timestamp, but "t (s)" is in seconds.
            return field, "s" if re.fullmatch(r"\s*(t|time|timestamp)[\W_]+s\W*", heading.casefold()) else None
    for unit, pattern in _UNIT_PATTERNS.items():
        if re.fullmatch(f"(?:{_FIELD_PATTERNS['t']})(?:in)?(?:{pattern})", word):
            return "t", unit
    return "_", None


def parse_headings(headings: Sequence[str], is_spike_train: bool = False) -> tuple[str, str | None] | None:
    """Return the column order and the time unit, or `None` unless `headings` satisfy `is_column_order`."""
    fields = [parse_heading(heading) for heading in headings]
    order = "".join(field for field, _ in fields)
    order = order.replace("c", "_" if "x" in order or "y" in order else "x")
    return (order, fields[order.index("t")][1]) if is_column_order(order, is_spike_train) else None


def is_event_field(heading: str) -> bool:
    """Return whether `heading` names t, x, y, p or the channel of a spike train."""
    return parse_heading(heading)[0] != "_"


def is_event_table(array: Any, is_spike_train: bool = False) -> bool:
    """Return whether a NumPy or HDF5 array could hold events: as records, `[N, 4]` or `[4, N]`."""
    if array.dtype.names:
        return array.ndim == 1 and parse_headings(array.dtype.names, is_spike_train) is not None
    return array.ndim == 2 and 4 in array.shape and array.dtype.kind in "iuf"


def has_column_count(array: Any, options: DecoderOptions) -> bool:
    """Return whether `array` is a matrix with as many columns, or rows, as `options.columns` names."""
    return bool(options.columns) and array.ndim == 2 and len(options.column_order) in array.shape


def infer_column_order(rows: NDArray[Any], options: DecoderOptions) -> str:
    """Return the order of unnamed columns: `options.columns`, or the only common order that `rows` satisfy."""
    if options.column_order:
        if len(options.column_order) != rows.shape[1]:
            message = t"{Keyword('columns', options.columns)} does not match the file's {rows.shape[1]} columns"
            raise ParameterError(message, "columns", options.columns)
        return options.column_order
    orders = [order for order in _COMMON_ORDERS if rows.shape[1] == 4 and _matches_order(rows, order)]
    if len(orders) > 1:
        times = {order: rows[:, order.index("t")] for order in orders}
        orders = [order for order, t in times.items() if np.all(t[1:] >= t[:-1])]
    if len(orders) != 1 and len(rows):
        raise ColumnOrderError("the column order is ambiguous")
    return orders[0] if orders else _COMMON_ORDERS[0]


def resolve_time_unit(declared_unit: str | None, options: DecoderOptions) -> str | None:
    """Return the file's `declared_unit` or `options.time_unit`, or raise `ParameterError` if they differ."""
    if declared_unit and options.time_unit and declared_unit != options.time_unit:
        message = f"the file's timestamps are in {declared_unit}, but time_unit is {options.time_unit}"
        raise ParameterError(message, "time_unit", options.time_unit)
    return declared_unit or options.time_unit


def to_chunk(columns: Mapping[str, NDArray[Any]], unit: str | None, options: DecoderOptions) -> Chunk:
    """Validate the columns, converting t from `unit`. A missing y or p is 0. The result aliases no view."""
    zeros = np.broadcast_to(np.int8(0), columns["t"].shape)
    chunk = Chunk(_to_microseconds(columns["t"], unit), columns["x"], columns.get("y", zeros), columns.get("p", zeros))
    if options.out_of_range == "drop" and chunk.x.dtype.kind in "iuf" and chunk.y.dtype.kind in "iuf":
        chunk = chunk.crop_to_sensor(MAX_SENSOR_SIDE, MAX_SENSOR_SIDE)
    if _is_final(chunk):
        return chunk
    if unit is None and chunk.t.size and chunk.t.max().item() >= _MIN_IMPLAUSIBLE_TIME:
        raise _create_unit_error(chunk.t.max())
    try:
        return Chunk(*validate_columns(*chunk, MAX_SENSOR_SIDE, MAX_SENSOR_SIDE))
    except SensorSizeError as error:
        raise SensorMismatchError(
            f"an event has {error.parameter}={error.value}, outside any sensor",
            t"set {Keyword('out_of_range', 'drop')} to skip such events, or check {Keyword('columns')}",
            options.width,
        ) from None


def get_headings(table: Any) -> list[str]:
    """Return the column names of a table that `read_table_chunks` accepts, or an empty list."""
    return list(table if isinstance(table, Mapping) else table.dtype.names or ())


def read_table_chunks(
    table: Any, source: SourceFile, options: DecoderOptions, unit: str | None = None
) -> Iterator[Chunk]:
    """Yield the events of a table: in one chunk if `source.load_all` is set, and otherwise in blocks.

    Args:
        table: An array that satisfies `is_event_table`, or a mapping whose headings satisfy `parse_headings`.
        source: The file that holds the table.
        options: The reader's options.
        unit: The time unit that the file states outside the headings.
    """
    headings = get_headings(table)
    order, declared_unit = parse_headings(headings, is_spike_train=True) or ("", None)
    fields = {field: heading for field, heading in zip(order, headings, strict=True) if field != "_"}
    if isinstance(table, Mapping):
        shapes = {table[heading].shape for heading in fields.values()}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
            raise FileFormatError("t, x, y and p must be one-dimensional and of equal length")
        event_count = shape[0]
    else:
        is_transposed = not headings and table.shape[1] != (len(options.column_order) or 4)
        event_count = table.shape[is_transposed]
    source.check_event_count(event_count)
    unit = resolve_time_unit(declared_unit or unit, options)
    block_size = max(event_count, 1) if source.load_all else EVENTS_PER_BLOCK
    for start in range(0, event_count, block_size):
        block = slice(start, start + block_size)
        if isinstance(table, Mapping):
            yield to_chunk({field: table[heading][block] for field, heading in fields.items()}, unit, options)
            continue
        if headings:
            records = _rename_fields(table[block], fields)
        else:
            rows = np.ascontiguousarray(table[:, block].T if is_transposed else table[block])
            order = order or infer_column_order(rows[:EVENTS_PER_BLOCK], options)
            fields = {field: f"f{index}" for index, field in enumerate(order) if field != "_"}
            records = _rename_fields(rows.view([("", rows.dtype)] * len(order))[:, 0], fields)
        chunk = _convert_integer_records(records) if unit in (None, "us") else None
        yield chunk or to_chunk({field: records[field] for field in fields}, unit, options)


def _rename_fields(records: NDArray[Any], fields: Mapping[str, str]) -> NDArray[Any]:
    """Return a view of `records` with only the fields that `fields` lists, each under its key."""
    return records.view(select_fields(records.dtype, tuple(fields.items())))


def _to_microseconds(t: NDArray[Any], unit: str | None) -> NDArray[Any]:
    """Convert `t` from `unit`. Without a unit, it must hold integers."""
    if t.dtype.kind not in "iuf" or (t.dtype.kind == "f" and not np.isfinite(t).all()):
        raise FileFormatError("t must hold finite numbers")
    if t.dtype.kind != "f" and unit in (None, "us"):
        return t
    if t.dtype.kind != "f" and unit == "ns":
        return t // np.uint16(1000) + (t % np.uint16(1000) >= 500)
    if unit is None and (fractional_times := t[t != np.rint(t)]).size:
        raise _create_unit_error(fractional_times[0])
    with np.errstate(over="ignore"):
        return np.asarray(np.rint(t.astype(np.float64) * MICROSECONDS_PER_UNIT[unit or "us"]))


def _create_unit_error(example: object) -> ParameterError:
    message = t"the unit of timestamps such as {example} is not stated; set {Keyword('time_unit')} to s, ms, us or ns"
    return ParameterError(message, "time_unit")


def _is_final(chunk: Chunk) -> bool:
    """Return whether `chunk` needs no copy: its arrays were just read, and have the final dtypes and polarities."""
    layouts = [(column.flags.owndata, column.ndim, column.dtype) for column in chunk]
    if layouts != [(True, 1, dtype) for dtype in COLUMN_DTYPES] or not len(chunk.t):
        return False
    return bool(chunk.t[-1] < _MIN_IMPLAUSIBLE_TIME and chunk.p.view(np.uint8).max() <= 1)


def _convert_integer_records(records: NDArray[Any]) -> Chunk | None:
    if not (converted := copy_integer_records(records)):
        return None
    columns, is_sorted, max_coordinates = converted
    chunk = SortedChunk(*columns)
    chunk.max_coordinates = max_coordinates
    return chunk if is_sorted else Chunk(*columns)


def _matches_order(rows: NDArray[Any], order: str) -> bool:
    pixels = rows[:, [order.index("x"), order.index("y")]]
    is_on_sensor = (pixels >= 0) & (pixels < MAX_SENSOR_SIDE) & (pixels == np.rint(pixels))
    return bool(is_on_sensor.all() and np.isin(rows[:, order.index("p")], (-1, 0, 1)).all())
