"""The sensor size and time window that HDF5 and `.npz` files store beside their events."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from spikegate.inputs.io.formats.base import Chunk, ChunkStream
from spikegate.inputs.io.formats.column_inference import MICROSECONDS_PER_UNIT
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.utils import MAX_TIME, FileFormatError, Keyword, ParameterError

METADATA_KEYS = ("width", "height", "start", "duration", "start_inferred")


def is_spike_train(metadata: Mapping[str, Any], options: DecoderOptions) -> bool:
    """Return whether the file or `options` describe a 1-D spike train, whose table may omit y and p."""
    has_width = _get_number(metadata, "width") is not None
    return options.is_spike_train or (has_width and _get_number(metadata, "height") in (None, 1))


def create_stream(chunks: Iterable[Chunk], metadata: Mapping[str, Any], unit: str | None, order: str) -> ChunkStream:
    """Return `chunks` with what `metadata` states. Values that are not single numbers are ignored.

    Args:
        chunks: The events.
        metadata: Values by the names in `METADATA_KEYS`.
        unit: The unit of the timestamps, which `start` and `duration` share.
        order: The table's column order, or an empty string if its columns have no names.
    """
    width, height = _get_number(metadata, "width"), _get_number(metadata, "height")
    if height is None and order and "y" not in order:
        height = 1
    sensor = (width, height) if isinstance(width, int) and isinstance(height, int) else None
    start, duration = _get_number(metadata, "start"), _get_number(metadata, "duration")
    if unit is None and isinstance(start, float):
        message = t"the unit of start={start} is not stated; set {Keyword('time_unit')} to s, ms, us or ns"
        raise ParameterError(message, "time_unit")
    start_inferred = bool(_get_number(metadata, "start_inferred"))
    return ChunkStream(chunks, sensor, _convert_time(start, unit), _convert_time(duration, unit), start_inferred)


def _get_number(metadata: Mapping[str, Any], key: str) -> int | float | None:
    if key not in metadata or (array := np.asarray(metadata[key])).size != 1 or array.dtype.kind not in "biuf":
        return None
    value = array.item()
    if not abs(value) <= MAX_TIME:
        raise FileFormatError(f"the file stores {key}={value}, which is out of range; correct or remove that value")
    return int(value) if value == int(value) else float(value)


def _convert_time(value: float | None, unit: str | None) -> int | None:
    if value is None:
        return None
    if unit == "ns" and isinstance(value, int):
        return (value + 500) // 1000
    return round(value * MICROSECONDS_PER_UNIT[unit or "us"])
