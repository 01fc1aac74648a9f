"""The recording of an event camera, or a 1-D spike train."""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from spikegate.inputs.columns import COLUMN_DTYPES, copy_integer_records, sort_columns
from spikegate.inputs.limits import MAX_EVENTS, MAX_SENSOR_SIDE, check_limit
from spikegate.utils import MAX_TIME, ParameterError, SensorSizeError, to_microseconds, validate_value

_STATE_NAMES = "t", "x", "y", "p", "width", "height", "start", "duration", "start_inferred"
_EVENT_LIMIT_HINT = "split the recording into shorter windows"


class Events:
    """An immutable recording: events sorted by time, the sensor size and a time window.

    Every event lies in the window `start <= t < start + duration`. Filters preserve the window, so bin edges
    never move. A 1-D spike train is `Events(t=, x=, width=)`: its height is 1, and its `y` and `p` are 0.

    Args:
        t: `[N]` absolute timestamps in microseconds, in any order. The sort is stable.
        x: `[N]` pixel columns, or the channels of a spike train.
        y: `[N]` pixel rows.
        p: `[N]` polarities as bool, 0/1 or -1/1. They are stored as 0/1.
        width: The sensor width in pixels, or the channel count of a spike train.
        height: The sensor height in pixels.
        start: The window's start in microseconds; by default the first timestamp.
        duration: The window's length in microseconds; by default it ends with the last event.

    Attributes:
        start_inferred: Whether `start` was omitted, so that it is only the first timestamp. Equality ignores it.

    Raises:
        ParameterError: If a column is malformed, or an event is outside the window.
        SensorSizeError: If an event is outside the sensor.
        LimitError: If there are more than `MAX_EVENTS` events.
    """

    __slots__ = ("__weakref__", "duration", "height", "p", "start", "start_inferred", "t", "width", "x", "y")

    t: NDArray[np.int64]
    x: NDArray[np.int32]
    y: NDArray[np.int32]
    p: NDArray[np.int8]
    width: int
    height: int
    start: int
    duration: int
    start_inferred: bool

    def __init__(
        self,
        *,
        t: ArrayLike,
        x: ArrayLike,
        y: ArrayLike | None = None,
        p: ArrayLike | None = None,
        width: int,
        height: int | None = None,
        start: int | None = None,
        duration: int | None = None,
    ) -> None:
        if height is None and y is None:
            height = 1
        width = _validate_integer("width", width, 1, MAX_SENSOR_SIDE)
        height = _validate_integer("height", height, 1, MAX_SENSOR_SIDE)
        if y is None or p is None:
            if height != 1:
                missing = "y" if y is None else "p"
                message = f"{missing} is required with height={height}; only a spike train, of height 1, may omit it"
                raise ParameterError(message, missing)
            zeros = np.zeros(np.shape(t), np.int8)
            y, p = zeros if y is None else y, zeros if p is None else p
        columns = validate_columns(t, x, y, p, width, height)
        if (columns[0][1:] < columns[0][:-1]).any():
            columns = sort_columns(columns)
        self._set_state(columns, width, height, *_resolve_window(columns[0], start, duration), start is None)

    @classmethod
    def from_frames(cls, counts: ArrayLike, *, step: str, start: int = 0) -> Events:
        """Convert frames to events, each with the timestamp of its frame's start.

        Args:
            counts: `[T, 2, H, W]` spikes or event counts.
            step: The length of a frame, such as "1ms".
            start: The start of the first frame in microseconds.

        Raises:
            ParameterError: If `counts` has another shape, or values that are not non-negative integers.
            LimitError: If the counts sum to more than `MAX_EVENTS`.
        """
        frames = np.asarray(counts)
        if frames.ndim != 4 or frames.shape[1] != 2 or not frames.size:
            message = f"frames must have the shape [T, 2, H, W]; got {list(frames.shape)}"
            raise ParameterError(message, "counts", frames.shape)
        microseconds = to_microseconds(step, "step")
        voxels = np.nonzero(frames)
        repeats = _copy_integers("counts", frames[voxels], 0, MAX_EVENTS, np.int64, "frames contain event counts")
        check_limit("the number of events", int(repeats.sum()), MAX_EVENTS, _EVENT_LIMIT_HINT)
        frame, p, y, x = (np.repeat(axis, repeats) for axis in voxels)
        steps, _, height, width = frames.shape
        t = start + frame * microseconds
        return cls(t=t, x=x, y=y, p=p, width=width, height=height, start=start, duration=steps * microseconds)

    @classmethod
    def from_structured(
        cls,
        array: NDArray[Any],
        *,
        width: int,
        height: int | None = None,
        start: int | None = None,
        duration: int | None = None,
    ) -> Events:
        """Convert a structured array, such as Tonic's. The keyword arguments are those of `Events`.

        Raises:
            ParameterError: If `array` lacks one of the fields `t`, `x`, `y` and `p`. A spike train needs only
                `t` and `x`.
        """
        names = array.dtype.names or ()
        if not set("tx" if height in (None, 1) else "txyp") <= set(names):
            message = f"a structured array needs the fields t, x, y and p (a spike train: t and x); got {list(names)}"
            raise ParameterError(message, "array", names)
        if height is not None and (converted := copy_integer_records(array)):
            valid_columns, is_sorted, (max_x, max_y) = converted
            width = _validate_integer("width", width, 1, MAX_SENSOR_SIDE)
            height = _validate_integer("height", height, 1, MAX_SENSOR_SIDE)
            if is_sorted and max_x < width and max_y < height:
                window = _resolve_window(valid_columns[0], start, duration)
                return cls.from_valid_columns(valid_columns, width, height, *window, start is None)
        columns = {name: array[name] for name in "txyp" if name in names}
        return cls(**columns, width=width, height=height, start=start, duration=duration)

    @classmethod
    def from_valid_columns(
        cls,
        columns: Sequence[NDArray[Any]],
        width: int,
        height: int,
        start: int,
        duration: int,
        start_inferred: bool = False,
    ) -> Events:
        """Wrap arrays without validating or copying them, for code whose output is valid by construction.

        Args:
            columns: `t`, `x`, `y` and `p`, sorted, in range and of `COLUMN_DTYPES`. They become read-only.
            width: The sensor width in pixels.
            height: The sensor height in pixels.
            start: The window's start in microseconds.
            duration: The window's length in microseconds.
            start_inferred: Whether `start` is only the first timestamp.
        """
        events = object.__new__(cls)
        events._set_state(columns, width, height, start, duration, start_inferred)
        return events

    @property
    def columns(self) -> tuple[NDArray[Any], ...]:
        """`t`, `x`, `y` and `p`."""
        return self.t, self.x, self.y, self.p

    @property
    def is_spike_train(self) -> bool:
        """Whether the sensor is one-dimensional: its height is 1."""
        return self.height == 1

    def replace_columns(
        self,
        *,
        t: NDArray[Any] | None = None,
        x: NDArray[Any] | None = None,
        y: NDArray[Any] | None = None,
        p: NDArray[Any] | None = None,
    ) -> Events:
        """Return a recording with the same sensor and window, and the columns that are not `None` replaced.

        As in `from_valid_columns`, the arrays are neither validated nor copied.
        """
        t, x = self.t if t is None else t, self.x if x is None else x
        return self._with_columns((t, x, self.y if y is None else y, self.p if p is None else p))

    def select(self, keep: NDArray[np.bool_]) -> Events:
        """Return the events where the `[N]` mask `keep` is true, in the same window.

        Raises:
            ParameterError: If `keep` has another dtype or shape.
        """
        if keep.dtype != np.bool_ or keep.shape != self.t.shape:
            raise ParameterError(f"keep must be {len(self)} booleans; got {keep.dtype} {list(keep.shape)}", "keep")
        if keep.all():
            return self
        indices = np.flatnonzero(keep)
        return self._with_columns([column.take(indices) for column in self.columns])

    def with_added(
        self, *, t: ArrayLike, x: ArrayLike, y: ArrayLike | None = None, p: ArrayLike | None = None
    ) -> Events:
        """Return this recording merged with further events, whose columns are as for `Events`.

        Raises:
            ParameterError: If an added event is outside the sensor or the window.
        """
        added = Events(
            t=t, x=x, y=y, p=p, width=self.width, height=self.height, start=self.start, duration=self.duration
        )
        merged = [np.concatenate(pair) for pair in zip(self.columns, added.columns, strict=True)]
        return self._with_columns(sort_columns(merged))

    def window(self, start: int, duration: int) -> Events:
        """Return a view of the events with `start <= t < start + duration`, in absolute microseconds."""
        start, duration = _resolve_window(self.t[:0], start, duration)
        first, end = self.t.searchsorted((start, start + duration)).tolist()
        columns = [column[first:end] for column in self.columns]
        return Events.from_valid_columns(columns, self.width, self.height, start, duration)

    def with_window(self, start: int, duration: int | None = None) -> Events:
        """Return all events in another window, in microseconds, which by default ends with the last event.

        Raises:
            ParameterError: If an event is outside that window.
        """
        start, duration = _resolve_window(self.t, start, duration)
        return Events.from_valid_columns(self.columns, self.width, self.height, start, duration)

    def pixel_counts(self) -> NDArray[np.intp]:
        """Return the `[H, W]` event count of each pixel, summed over both polarities."""
        counts = np.bincount(self.y * self.width + self.x, minlength=self.height * self.width)
        return counts.reshape(self.height, self.width)

    @property
    def _extent(self) -> tuple[int, int, int, int]:
        return self.width, self.height, self.start, self.duration

    def _with_columns(self, columns: Sequence[NDArray[Any]]) -> Events:
        return Events.from_valid_columns(
            columns, self.width, self.height, self.start, self.duration, self.start_inferred
        )

    def _set_state(self, columns: Sequence[NDArray[Any]], *scalars: int) -> None:
        for column in columns:
            column.setflags(write=False)
        for set_slot, value in zip(_SLOT_SETTERS, (*columns, *scalars), strict=True):
            set_slot(self, value)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Events is immutable; create a new instance to change {name}")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __reduce__(self) -> tuple[Callable[..., Events], tuple[Any, ...]]:
        return Events.from_valid_columns, (self.columns, *self._extent, self.start_inferred)

    def __len__(self) -> int:
        return len(self.t)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Events):
            return NotImplemented
        return self._extent == other._extent and all(map(np.array_equal, self.columns, other.columns, strict=True))

    def __hash__(self) -> int:
        return hash((len(self), *self._extent))

    def __repr__(self) -> str:
        return f"<Events: {len(self):,} events, {self.width}x{self.height}, {self.duration / 1000:,.1f} ms>"


# The slots' own setters bypass `Events.__setattr__` in half the time of `object.__setattr__`.
_SLOT_SETTERS = [vars(Events)[name].__set__ for name in _STATE_NAMES]


def validate_columns(
    t: ArrayLike, x: ArrayLike, y: ArrayLike, p: ArrayLike, width: int, height: int
) -> list[NDArray[Any]]:
    """Return range-checked, unsorted copies of the columns in `COLUMN_DTYPES`. Arguments and errors are as `Events`."""
    columns = {name: np.asarray(values) for name, values in zip("txyp", (t, x, y, p), strict=True)}
    if any(values.ndim != 1 or values.shape != columns["t"].shape for values in columns.values()):
        shapes = ", ".join(f"{name} {values.shape}" for name, values in columns.items())
        raise ParameterError(f"t, x, y and p must be one-dimensional and of equal length; got {shapes}")
    check_limit("the number of events", len(columns["t"]), MAX_EVENTS, _EVENT_LIMIT_HINT)
    t_dtype, x_dtype, y_dtype, p_dtype = COLUMN_DTYPES
    return [
        _copy_integers("t", columns["t"], -MAX_TIME, MAX_TIME, t_dtype, "convert timestamps to integer microseconds"),
        _copy_integers("x", columns["x"], 0, width - 1, x_dtype, f"is the sensor width {width}?", SensorSizeError),
        _copy_integers("y", columns["y"], 0, height - 1, y_dtype, f"is the sensor height {height}?", SensorSizeError),
        _copy_polarities(columns["p"], p_dtype),
    ]


def _validate_integer(name: str, value: Any, minimum: int, maximum: int) -> int:
    """Streams construct a recording for each window, so an integer in range skips pydantic."""
    if (type(value) is int or type(value) is np.int64) and minimum <= int(value) <= maximum:
        return int(value)
    return int(validate_value(name, value, _create_range_constraint(minimum, maximum)))


@functools.cache
def _create_range_constraint(minimum: int, maximum: int) -> Any:
    return Annotated[int, Field(ge=minimum, le=maximum)]


def _copy_integers(
    name: str,
    values: NDArray[Any],
    minimum: int,
    maximum: int,
    dtype: type,
    hint: str,
    range_error: type[ParameterError] = ParameterError,
) -> NDArray[Any]:
    if values.dtype.kind not in "biuf":
        raise ParameterError(f"{name} must contain numbers; got {values.dtype}", name, values.dtype)
    if values.dtype.kind == "f" and (is_fractional := values != np.rint(values)).any():
        value = values[is_fractional][0]
        raise ParameterError(f"{name} must contain integers; got {value}; {hint}", name, value)
    # A field of a structured array is strided, and its contiguous copy is checked many times faster.
    is_copied = np.can_cast(values.dtype, dtype) or not values.flags.contiguous
    if is_copied:
        values = values.astype(dtype if np.can_cast(values.dtype, dtype) else values.dtype)
    if values.size:
        for value in (values.min().item(), values.max().item()):
            if not minimum <= value <= maximum:
                raise range_error(f"{name} must be from {minimum:,} to {maximum:,}; got {value:,}; {hint}", name, value)
    return values.astype(dtype, copy=not is_copied)


def _copy_polarities(values: NDArray[Any], dtype: type) -> NDArray[Any]:
    hint = "polarity is bool, 0/1 or -1/1"
    p = _copy_integers("p", values, -1, 1, dtype, hint)
    if p.size and p.min() < 0:
        if not p.all():
            raise ParameterError(f"p mixes -1 and 0; {hint}", "p")
        np.maximum(p, 0, out=p)
    return p


def _resolve_window(t: NDArray[np.int64], start: int | None, duration: int | None) -> tuple[int, int]:
    if start is None:
        start = int(t[0]) if len(t) else 0
    try:
        start = _validate_integer("start", start, -MAX_TIME, MAX_TIME)
        if duration is None:
            duration = max(int(t[-1]) - start + 1, 0) if len(t) else 0
        duration = _validate_integer("duration", duration, 0, MAX_TIME)
    except ParameterError as error:
        raise error.add_prefix("a window is in integer microseconds") from None
    if len(t) and not start <= int(t[0]) <= int(t[-1]) < start + duration:
        raise ParameterError(
            f"events span t={t[0]} to t={t[-1]}, outside the window {start} <= t < {start + duration}; "
            "widen start and duration, or omit them",
            *(("start", start) if t[0] < start else ("duration", duration)),
        )
    return start, duration
