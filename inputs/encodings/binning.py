"""Conversion of events to frames."""

import functools
import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikegate.inputs.columns import COLUMN_DTYPES
from spikegate.inputs.encodings.binning_kernels import (
    AxisMaps,
    accumulate_counts,
    compute_time_edges,
    compute_voxels,
    create_axis_map,
    fill_offsets,
)
from spikegate.inputs.events import Events
from spikegate.inputs.limits import MAX_VOXELS, StepCount, check_limit
from spikegate.inputs.samples import InputKind
from spikegate.utils import (
    Duration,
    Flag,
    Keyword,
    NonNegativeInteger,
    ParameterError,
    PositiveInteger,
    ValidatedFields,
    divide_rounding_up,
    to_microseconds,
    validate_value,
)

_CROP_CONSTRAINTS = {
    "x": NonNegativeInteger,
    "y": NonNegativeInteger,
    "width": PositiveInteger,
    "height": PositiveInteger,
}
# The allocator takes a larger array from the operating system, which has already set it to zero.
_MAX_CLEARED_BYTES = 1 << 25


@dataclass(frozen=True)
class Binning(ValidatedFields):
    """Counts events in consecutive frames.

    Events after the last frame or outside the crop are dropped. The frame boundaries are found first, from all events.
    Then each frame is cropped, flipped, downsampled and transposed, in that order. Bundles store the class and field
    names.

    Args:
        steps: The number of frames.
        step: The length of a frame, such as "1ms". By default the frames divide each recording evenly.
        binary: Whether to clip counts at 1.
        crop: The region to bin, as `(x, y, width, height)` in sensor pixels.
        downsample: The side of the square pixel blocks that are summed.
        split_by: "time" gives frames of equal length. "count" gives each frame `len(recording) // steps` events.
        align: Where frames that are split by time begin. "window" is the recording's `start`. "first-event" is its
            first timestamp, as in SpikingJelly and Tonic; without `step`, a frame then lasts
            `(last timestamp - first timestamp) // steps`.
        drop_remainder: Whether to drop the events that either division leaves over, as Tonic does. By default they
            are in the last frame, as in SpikingJelly.
        polarity: "separate" gives the channels OFF and ON, "swapped" ON and OFF, and "merged" one channel. "auto" is
            "merged" for spike trains, and "separate" otherwise.
        flip_x: Whether to mirror left and right.
        flip_y: Whether to mirror top and bottom.
        transpose: Whether to swap rows and columns.

    Raises:
        ParameterError: If an argument is out of range, or contradicts another.
    """

    steps: StepCount
    step: Duration | None = None
    binary: bool = False
    crop: tuple[int, int, int, int] | None = None
    downsample: PositiveInteger = 1
    split_by: Literal["time", "count"] = "time"
    align: Literal["window", "first-event"] = "window"
    drop_remainder: Flag = False
    polarity: Literal["auto", "separate", "merged", "swapped"] = "auto"
    flip_x: Flag = False
    flip_y: Flag = False
    transpose: Flag = False

    accepts: ClassVar[InputKind] = "events"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.crop is not None:
            object.__setattr__(self, "crop", _validate_crop(self.crop))
        if self.split_by == "count" and self.step is not None:
            message = t"{Keyword('split_by', 'count')} gives frames no fixed length; omit {Keyword('step', self.step)}"
            raise ParameterError(message, "step", self.step)
        if self.drop_remainder and (self.has_fixed_edges or self.step is not None):
            raise ParameterError(
                t"{Keyword('drop_remainder', True)} needs {Keyword('split_by', 'count')}, "
                t"or {Keyword('align', 'first-event')} without {Keyword('step')}; other frames leave no remainder",
                "drop_remainder",
                True,
            )

    @property
    def has_fixed_edges(self) -> bool:
        """Whether the frames depend only on the window, so that an edit moves no other event to another frame."""
        return self.split_by == "time" and self.align == "window"

    def __call__(self, recording: Events) -> NDArray[np.float32]:
        """Return the `[T, C, H, W]` frames of `recording`."""
        return self.encode([recording])[0]

    def encode(self, samples: Sequence[Events], key: bytes = b"") -> NDArray[np.float32]:
        """Return `[N, T, C, H, W]` frames.

        Args:
            samples: At least one recording, all of one sensor size.
            key: Unused, since binning is deterministic.

        Raises:
            ParameterError: If `samples` is invalid, or `crop` exceeds the sensor.
            LimitError: If one recording's frames exceed `MAX_VOXELS`.
        """
        if not all(isinstance(recording, Events) for recording in samples):
            raise ParameterError("Binning takes Events; for images use RateCoding or DirectCoding", "samples")
        if len({(recording.width, recording.height) for recording in samples}) != 1:
            raise ParameterError("samples must contain at least one recording, all of one sensor size", "samples")
        shape, maps = self._get_geometry(samples[0])
        # Clearing each frame just before it is filled leaves it in the cache.
        clear = 4 * len(samples) * math.prod(shape) < _MAX_CLEARED_BYTES
        frames = (np.empty if clear else np.zeros)((len(samples), *shape), np.float32)
        for index, recording in enumerate(samples):
            bounds, counts = self.compute_frame_bounds(recording), frames[index].reshape(self.steps, -1)
            accumulate_counts(bounds, recording.x, recording.y, recording.p, maps, counts, self.binary, clear)
        return frames

    def count_dropped_events(self, recording: Events) -> int:
        """Return the number of events of `recording` that fall in no frame."""
        return int(np.count_nonzero(self.compute_voxel_indices(recording) < 0))

    def get_frame_shape(self, recording: Events) -> tuple[int, int, int, int]:
        """Return the shape `(T, C, H, W)` of the frames of `recording`. `C` is 1 if polarities are merged, else 2.

        Raises:
            LimitError: If it exceeds `MAX_VOXELS`.
        """
        return self._get_geometry(recording)[0]

    def get_region(self, recording: Events) -> tuple[int, int, int, int]:
        """Return the binned region of the sensor, as `(x, y, width, height)` in pixels.

        Raises:
            ParameterError: If `crop` exceeds the sensor of `recording`.
        """
        x, y, width, height = self.crop or (0, 0, recording.width, recording.height)
        if x + width > recording.width or y + height > recording.height:
            message = f"crop {self.crop} exceeds the {recording.width}x{recording.height} sensor"
            raise ParameterError(message, "crop", self.crop)
        return x, y, width, height

    def compute_edges(self, recording: Events) -> NDArray[np.int64]:
        """Return the `[T + 1]` frame boundaries in absolute microseconds, clipped to the window of `recording`.

        Split by count, a boundary is the timestamp of the frame's first event, which the previous frame may share.
        """
        t, start, end = recording.t, recording.start, recording.start + recording.duration
        if self.has_fixed_edges or not len(t):
            return compute_time_edges(start, recording.duration, self.steps, self._step_microseconds)
        if self.split_by == "count":
            bounds = self.compute_frame_bounds(recording)
            edges = np.where(bounds < len(t), t.take(bounds, mode="clip"), end)
            edges[0] = start
            return edges
        first = int(t[0])
        if self.step is not None:
            return compute_time_edges(first, end - first, self.steps, self._step_microseconds)
        return first + self._divide_evenly(int(t[-1]) - first, int(t[-1]) - first + 1)

    def compute_frame_bounds(self, recording: Events) -> NDArray[np.int64]:
        """Return `[T + 1]` event indices: frame `i` spans the events from `bounds[i]` up to `bounds[i + 1]`."""
        if self.split_by == "count":
            return self._divide_evenly(len(recording), len(recording))
        return recording.t.searchsorted(self.compute_edges(recording))

    def compute_voxel_indices(self, recording: Events) -> NDArray[np.int32]:
        """Return each event's index in the flattened frames, or -1 for a dropped event."""
        shape, maps = self._get_geometry(recording)
        bounds = self.compute_frame_bounds(recording)
        return compute_voxels(bounds, recording.x, recording.y, recording.p, maps, math.prod(shape[1:]))

    def locate_events(
        self, recording: Events, t: NDArray[Any], x: NDArray[Any], y: NDArray[Any], p: NDArray[Any]
    ) -> NDArray[np.int32]:
        """Return the voxel index of each further event under the present frame boundaries of `recording`, or -1.

        The columns may be in any order. Unless `has_fixed_edges`, inserting the events then moves the boundaries.
        """
        shape, maps = self._get_geometry(recording)
        frames = self.compute_edges(recording).searchsorted(t, side="right") - 1
        x, y, p = (
            np.broadcast_to(column, frames.shape).astype(dtype).ravel()
            for column, dtype in zip((x, y, p), COLUMN_DTYPES[1:], strict=True)
        )
        offsets = np.empty(frames.shape, np.int32)
        fill_offsets(x, y, p, maps, offsets.reshape(-1))
        is_binned = (offsets >= 0) & (frames >= 0) & (frames < self.steps)
        return np.where(is_binned, frames * math.prod(shape[1:]) + offsets, -1).astype(np.int32)

    def locate_voxels(
        self, recording: Events, voxels: NDArray[Any], x_offset: ArrayLike = 0.5, y_offset: ArrayLike = 0.5
    ) -> tuple[NDArray[np.int64], ...]:
        """Return the frame, and the `x`, `y` and `p` of an event on the sensor, for each voxel index.

        Args:
            recording: The recording whose frames `voxels` index.
            voxels: Indices into the flattened frames.
            x_offset: Selects the column within a downsampled block, from 0 up to 1.
            y_offset: Selects the row likewise.
        """
        frame, channel, row, column = np.unravel_index(voxels, self.get_frame_shape(recording))
        if self.transpose:
            row, column = column, row
        left, top, width, height = self.get_region(recording)
        x = np.minimum((np.add(column, x_offset) * self.downsample).astype(np.int64), width - 1)
        y = np.minimum((np.add(row, y_offset) * self.downsample).astype(np.int64), height - 1)
        x, y = left + (width - 1 - x if self.flip_x else x), top + (height - 1 - y if self.flip_y else y)
        return frame, x, y, 1 - channel if self.polarity == "swapped" else channel

    def _divide_evenly(self, total: int, end: int) -> NDArray[np.int64]:
        """Return `[T + 1]` multiples of `total // steps`. The last is `end`, unless the remainder is dropped."""
        bounds = np.arange(self.steps + 1) * (total // self.steps)
        if not self.drop_remainder:
            bounds[-1] = end
        return bounds

    def _get_geometry(self, recording: Events) -> tuple[tuple[int, int, int, int], AxisMaps]:
        return _build_geometry(self, recording.height, self.get_region(recording))

    @functools.cached_property
    def _step_microseconds(self) -> int:
        return 0 if self.step is None else to_microseconds(self.step)


def _validate_crop(crop: Any) -> tuple[int, ...]:
    if not isinstance(crop, Sized) or len(crop) != 4:
        raise ParameterError(f"crop must be (x, y, width, height); got {crop!r}", "crop", crop)
    entries = zip(_CROP_CONSTRAINTS.items(), crop, strict=True)  # type: ignore[call-overload]
    try:
        return tuple(validate_value(f"crop {name}", value, constraint) for (name, constraint), value in entries)
    except ParameterError as error:
        raise ParameterError(str(error), "crop", crop) from None


@functools.lru_cache(maxsize=64)
def _build_geometry(
    binning: Binning, sensor_height: int, region: tuple[int, int, int, int]
) -> tuple[tuple[int, int, int, int], AxisMaps]:
    """Return the frame shape, and the maps from an event to its offset in a frame."""
    left, top, width, height = region
    is_merged = binning.polarity == "merged" or (binning.polarity == "auto" and sensor_height == 1)
    rows, columns = divide_rounding_up(height, binning.downsample), divide_rounding_up(width, binning.downsample)
    if binning.transpose:
        rows, columns = columns, rows
    shape = binning.steps, 1 if is_merged else 2, rows, columns
    check_limit("the number of voxels", math.prod(shape), MAX_VOXELS, "use fewer steps")
    x_stride, y_stride = (columns, 1) if binning.transpose else (1, columns)
    maps = (
        create_axis_map(left, width, binning.flip_x, binning.downsample, x_stride),
        create_axis_map(top, height, binning.flip_y, binning.downsample, y_stride),
        create_axis_map(0, 2, binning.polarity == "swapped", 1, 0 if is_merged else rows * columns),
    )
    return shape, np.array(maps, np.int32)
