"""Splitting packet streams and long recordings into windows of equal length, in bounded memory."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.columns import concatenate_columns, select_fields, sort_columns
from spikegate.inputs.events import Events
from spikegate.inputs.limits import MAX_EVENTS
from spikegate.inputs.samples import as_sample
from spikegate.utils import ParameterError, SensorSizeError, format_duration

# Further consecutive empty windows are skipped, so that a clock jump of a year takes constant time.
MAX_IDLE_WINDOWS = 10_000

# Field names in the arrays of dv-processing and faery.
_FIELD_ALIASES = {"timestamp": "t", "polarity": "p", "on": "p"}


@dataclass(frozen=True)
class Window:
    """One window of a stream.

    Attributes:
        events: Its events.
        flooded: Whether it exceeded the event limit, in which case `events` has only the most recent ones.
    """

    events: Events
    flooded: bool


def compute_flood_limit(width: int, height: int, duration: int) -> int:
    """Return an event count that no real scene reaches in `duration` microseconds.

    It allows 2,000 events per second and pixel, up to 100 million per second, and is from 1 to 20 million.
    """
    events_per_second = min(2000 * width * height, 100_000_000)
    return min(max(events_per_second * duration // 1_000_000, 1_000_000), 20_000_000)


def generate_windows(
    packets: Iterable[Any],
    duration: int,
    hop: int,
    sensor: tuple[int, int] | None = None,
    max_events: int | None = None,
) -> Iterator[Window]:
    """Yield each window as soon as a packet shows that it is complete.

    The first window starts with the first packet, and the last is the one that covers the stream's end.

    Args:
        packets: `Events` or structured arrays, in time order.
        duration: The window length in microseconds.
        hop: The time between window starts in microseconds.
        sensor: The expected `(width, height)`; by default that of the first packet.
        max_events: The event count above which a window is flooded; by default `compute_flood_limit`.

    Raises:
        ParameterError: If a packet has another type, or is late by more than `duration`.
        SensorSizeError: If a packet has another sensor size.
    """
    buffer = None
    for value in packets:
        packet = _as_packet(value, sensor)
        sensor = packet.width, packet.height
        if packet.duration:
            if buffer is None:
                buffer = _WindowBuffer(packet, duration, hop, max_events or compute_flood_limit(*sensor, duration))
            yield from buffer.add_packet(packet)
    if buffer:
        yield from buffer.flush_window()


def generate_complete_windows(packets: Iterable[Events], duration: int) -> Iterator[Events]:
    """Yield non-overlapping windows of `duration` microseconds, except a last one that the stream does not fill.

    Raises:
        ParameterError: If a packet is not `Events`, or as in `generate_windows`.
    """
    stream_end = -math.inf

    def track_stream_end() -> Iterator[Events]:
        nonlocal stream_end
        for packet in packets:
            if not isinstance(packet, Events):
                raise ParameterError(
                    "packets must be Events, which record the sensor size; "
                    f"got {type(packet).__name__}, so use Events.from_structured(packet, width=, height=)",
                    "packets",
                )
            stream_end = max(stream_end, packet.start + packet.duration)
            yield packet

    for window in generate_windows(track_stream_end(), duration, duration, max_events=MAX_EVENTS):
        if window.events.start + duration <= stream_end:
            yield window.events


def concatenate_windows(windows: Sequence[Events], recording: Events) -> Events:
    """Return the events of ordered, non-overlapping `windows` of `recording`, in the window of `recording`."""
    if len(windows) == 1:
        return windows[0].with_window(recording.start, recording.duration)
    t, x, y, p = concatenate_columns([window.columns for window in windows])
    return recording.replace_columns(t=t, x=x, y=y, p=p)


def _as_packet(value: Any, sensor: tuple[int, int] | None) -> Events:
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = as_sample(_rename_fields(value), sensor)
    if not isinstance(value, Events):
        message = f"a packet is Events or a structured array of t, x, y and p; got {type(value).__name__}"
        raise ParameterError(message, "packets")
    if sensor and (value.width, value.height) != sensor:
        message = f"expected packets of a {sensor[0]}x{sensor[1]} sensor; got {value.width}x{value.height}"
        raise SensorSizeError(message, "packets", (value.width, value.height))
    return value


def _rename_fields(packet: NDArray[Any]) -> NDArray[Any]:
    """Return a view with `_FIELD_ALIASES` applied."""
    fields = tuple((_FIELD_ALIASES.get(name, name), name) for name in packet.dtype.names or ())
    return packet if packet.dtype.hasobject else packet.view(select_fields(packet.dtype, fields))


class _WindowBuffer:
    """Holds the events of the open window as views of packets, and copies them once when the window is emitted."""

    def __init__(self, first_packet: Events, duration: int, hop: int, max_events: int) -> None:
        sensor, start = (first_packet.width, first_packet.height), first_packet.start
        # Only edits inside the first window can move the start that all windows are counted from.
        self._inferred_start = start if first_packet.start_inferred else None
        self._sensor, self._duration, self._hop, self._max_events = sensor, duration, hop, max_events
        # Each part is the sorted columns of some events. A part may overlap the earlier ones in time.
        self._parts: list[Sequence[NDArray[Any]]] = []
        self._event_count, self._is_sorted = 0, True
        self._window_start = self._emitted_until = self._stream_end = start
        self._flooded_until = self._latest_time = start - 1
        self._empty_window_count = 0

    def add_packet(self, packet: Events) -> Iterator[Window]:
        """Buffer `packet`, and yield the windows that it completes."""
        t = self._clamp_late_timestamps(packet.t)
        columns: Sequence[NDArray[Any]] = t, packet.x, packet.y, packet.p
        packet_end = packet.start + packet.duration
        self._stream_end = max(self._stream_end, packet_end)
        # The next packet may contain further events of this one's last microsecond.
        complete_until = packet_end - 1 if len(t) and t.item(-1) == packet_end - 1 else packet_end
        while (window_end := self._window_start + self._duration) <= complete_until:
            end_index = columns[0].searchsorted(window_end)
            self._append_part([column[:end_index] for column in columns])
            columns = [column[end_index:] for column in columns]
            if self._is_skipping():
                next_time = columns[0].item(0) if len(columns[0]) else complete_until
                self._window_start += ((next_time - window_end) // self._hop + 1) * self._hop
                self._emitted_until = self._window_start - self._hop + self._duration
            else:
                yield self._emit_window()
        self._append_part(columns)

    def flush_window(self) -> Iterator[Window]:
        """Yield the open window, unless the emitted ones already cover the stream."""
        if max(self._latest_time + 1, self._stream_end) > self._emitted_until and not self._is_skipping():
            yield self._emit_window()

    def _is_skipping(self) -> bool:
        return self._empty_window_count >= MAX_IDLE_WINDOWS and not self._event_count

    def _clamp_late_timestamps(self, t: NDArray[np.int64]) -> NDArray[np.int64]:
        """Move events that belong to an emitted window into the open one, so that none is lost."""
        if not len(t) or (delay := self._emitted_until - t.item(0)) <= 0:
            return t
        if delay > self._duration:
            raise ParameterError(
                f"a packet's timestamps go back by {format_duration(delay)}, more than a window; "
                "after the camera's clock is reset, start a new stream",
                "packets",
            )
        return np.maximum(t, self._emitted_until)

    def _append_part(self, columns: Sequence[NDArray[Any]]) -> None:
        if not len(columns[0]):
            return
        columns = self._drop_excess_events(columns)
        t = columns[0]
        self._parts.append(columns)
        self._event_count += len(t)
        self._is_sorted &= t.item(0) >= self._latest_time
        self._latest_time = max(self._latest_time, t.item(-1))
        # Merging bounds the memory of a flood, and that of the array objects of many tiny packets.
        if self._event_count > 2 * self._max_events or len(self._parts) > 1024 + self._event_count // 64:
            self._reset_parts(self._merge_parts())

    def _drop_excess_events(self, columns: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        """Return the last `max_events` of the sorted `columns`, and record the time up to which any were dropped."""
        if (excess := len(columns[0]) - self._max_events) <= 0:
            return columns
        self._flooded_until = max(self._flooded_until, columns[0].item(excess - 1))
        return [column[excess:] for column in columns]

    def _merge_parts(self) -> Sequence[NDArray[Any]]:
        columns = concatenate_columns(self._parts)
        return self._drop_excess_events(columns if self._is_sorted else sort_columns(columns))

    def _reset_parts(self, columns: Sequence[NDArray[Any]]) -> None:
        self._event_count, self._is_sorted = len(columns[0]), True
        self._parts = [columns] if self._event_count else []

    def _emit_window(self) -> Window:
        columns = self._merge_parts()
        is_inferred = self._window_start == self._inferred_start
        events = Events.from_valid_columns(columns, *self._sensor, self._window_start, self._duration, is_inferred)
        window = Window(events, self._window_start <= self._flooded_until)
        self._empty_window_count = 0 if len(events) else self._empty_window_count + 1
        self._emitted_until = self._window_start + self._duration
        self._window_start += self._hop
        first_index = events.t.searchsorted(self._window_start)
        self._reset_parts([column[first_index:] for column in columns])
        return window
