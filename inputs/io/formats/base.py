"""What the decoders share. A decoder is a function from a `SourceFile` and `DecoderOptions` to a `ChunkStream`."""

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.columns import allocate_columns
from spikegate.inputs.io.errors import NoEventsError
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.utils import Keyword, ParameterError, format_unknown_name, require_extras


class Chunk(NamedTuple):
    """Events in file order: integer microseconds and coordinates, and polarity 0 or 1."""

    t: NDArray[Any]
    x: NDArray[Any]
    y: NDArray[Any]
    p: NDArray[Any]

    @classmethod
    def allocate(cls, event_count: int) -> Self:
        """Return uninitialised columns of `COLUMN_DTYPES`."""
        return cls(*allocate_columns(event_count))

    def crop_to_sensor(self, width: int, height: int) -> Chunk:
        """Return the events whose coordinates are on a sensor of that size."""
        is_outside = (self.x < 0) | (self.x >= width) | (self.y < 0) | (self.y >= height)
        return Chunk(*(column[~is_outside] for column in self)) if is_outside.any() else self


class SortedChunk(Chunk):
    """A chunk of `COLUMN_DTYPES` whose timestamps are known to be sorted, with its largest x and y."""

    max_coordinates: tuple[int, int]


@dataclass(frozen=True)
class ChunkStream:
    """A file's events, and what the file states about them.

    Args:
        chunks: The events.
        sensor: `(width, height)` in pixels.
        start: The window's start in microseconds.
        duration: The window's length in microseconds. Later events extend it.
        start_inferred: Whether `start` was the first timestamp of the recording that was written.
        close: Releases what the decoder opened.
    """

    chunks: Iterable[Chunk]
    sensor: tuple[int, int] | None = None
    start: int | None = None
    duration: int | None = None
    start_inferred: bool = False
    close: Callable[[], object] = lambda: None


class TimestampUnwrapper:
    """Removes the overflows of an unsigned counter of `bits` bits, across consecutive blocks."""

    def __init__(self, bits: int) -> None:
        self._period = 1 << bits
        self._last_tick = self._offset = 0

    def unwrap_block(self, ticks: NDArray[Any]) -> NDArray[np.int64]:
        """Return the timestamps for the next block of counter values."""
        t = ticks.astype(np.int64)
        if not len(t):
            return t
        previous_tick, self._last_tick = self._last_tick, int(t[-1])
        # Only a jump of nearly a full period is an overflow; a smaller one is an out-of-order event or a pause.
        threshold = self._period - self._period // 16
        if max(int(t.max()), previous_tick) - min(int(t.min()), previous_tick) <= threshold:
            return t + self._offset if self._offset else t
        deltas = np.diff(t, prepend=previous_tick)
        offsets = self._offset + self._period * np.cumsum((deltas < -threshold).astype(np.int64) - (deltas > threshold))
        offsets -= np.minimum(np.minimum.accumulate(offsets), 0)
        self._offset = int(offsets[-1])
        return t + offsets


def flip_coordinates(coordinates: NDArray[Any], size: int) -> NDArray[Any]:
    """Mirror `coordinates` on an axis of `size` pixels. Those outside the axis stay outside it."""
    flipped = size - 1 - coordinates
    return flipped if coordinates.max(initial=0) < size else np.where(coordinates < size, flipped, coordinates)


def select_stream(streams: Iterable[object], options: DecoderOptions) -> str:
    """Return the name of the stream that `options.stream` selects, or else of the only one in `streams`."""
    names = [str(stream) for stream in streams]
    if not names:
        raise NoEventsError("the file holds no events: no stream, table or arrays with t, x, y and p")
    if options.stream is None and len(names) > 1:
        message = t"the file holds several streams ({', '.join(names[:8])}); choose with {Keyword('stream')}"
        raise ParameterError(message, "stream")
    name = names[0] if options.stream is None else str(options.stream)
    if name not in names:
        raise ParameterError(format_unknown_name("stream", name, names), "stream", options.stream)
    return name


def import_dependency(module_name: str) -> Any:
    """Import an optional module. If it is not installed, the error names the extra that provides it."""
    with require_extras("this file format"):
        return importlib.import_module(module_name)
