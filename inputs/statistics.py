"""Summary statistics of recordings, from which attacks, filters and networks are sized."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from spikegate.inputs.encodings.binning import Binning
from spikegate.inputs.events import Events
from spikegate.inputs.idle_detection import is_idle
from spikegate.utils import MAX_TIME, ParameterError, ValidatedFields

_MAX_MEASURED_RECORDINGS = 200
# A pixel is hot if its mean event count exceeds this multiple of `pixel_count_p97`.
_HOT_PIXEL_RATIO = 1.5

# The values may come from an untrusted bundle, and kernels compute with them in int64.
type _Statistic = Annotated[int, Field(ge=1, le=MAX_TIME // 4)]


@dataclass(frozen=True)
class EventStatistics(ValidatedFields):
    """Medians over the clean recordings that are not idle.

    Attributes:
        width: The sensor width in pixels.
        height: The sensor height in pixels.
        duration: The length of a recording in microseconds.
        time_resolution: The greatest common divisor of the timestamps in microseconds: 1 for raw recordings, and
            the frame length for recordings converted from frames.
        inter_event_interval: The time between two events of one pixel in microseconds.
        event_count: The number of events in a recording.
        pixel_count_p97: The 97th percentile of a firing pixel's event count, which is robust to a few hot pixels.
        polarity_count: 1 for spike trains whose events all have one polarity, else 2. With 1, the fitted components
            ignore polarity, so that the unused one is no blind spot.
    """

    width: _Statistic
    height: _Statistic
    duration: _Statistic
    time_resolution: _Statistic
    inter_event_interval: Annotated[int, Field(ge=0, le=MAX_TIME // 4)]
    event_count: _Statistic
    pixel_count_p97: _Statistic
    polarity_count: Literal[1, 2] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.polarity_count == 1 and self.height != 1:
            raise ParameterError(f"polarity_count=1 needs height=1; got height={self.height}", "polarity_count", 1)

    @classmethod
    def from_recordings(cls, recordings: Sequence[Events]) -> EventStatistics:
        """Measure an evenly spaced subset of at most 200 of the `recordings` that are not idle.

        Raises:
            ParameterError: If every recording is empty.
        """
        active = [recording for recording, idle in zip(recordings, is_idle(recordings), strict=True) if not idle]
        if not active:
            raise ParameterError("every recording is empty", "recordings")
        active = active[:: math.ceil(len(active) / _MAX_MEASURED_RECORDINGS)]
        duration = int(np.median([recording.duration for recording in active]))
        resolution = math.gcd(*(int(np.gcd.reduce(recording.t - recording.start)) for recording in active))
        has_one_polarity = active[0].is_spike_train and all(np.all(train.p == active[0].p[0]) for train in active)
        pixel_counts = (recording.pixel_counts() for recording in active)
        return cls(
            width=active[0].width,
            height=active[0].height,
            duration=duration,
            time_resolution=resolution or duration,
            inter_event_interval=int(np.median([_compute_median_interval(recording) for recording in active])),
            event_count=int(np.median([len(recording) for recording in active])),
            pixel_count_p97=max(int(np.median([np.quantile(counts[counts > 0], 0.97) for counts in pixel_counts])), 2),
            polarity_count=1 if has_one_polarity else 2,
        )

    @property
    def binning_polarity(self) -> Literal["auto", "separate"]:
        """The `polarity` with which a `Binning` has `polarity_count` channels."""
        return "separate" if self.height == 1 and self.polarity_count == 2 else "auto"

    def compute_pixel_weights(self, recordings: Sequence[Events]) -> NDArray[np.float32]:
        """Return `[H, W]` weights that scale each hot pixel of `recordings` down to `pixel_count_p97`, else 1."""
        ratios = sum(recording.pixel_counts() for recording in recordings) / len(recordings) / self.pixel_count_p97
        return np.where(ratios > _HOT_PIXEL_RATIO, 1 / np.maximum(ratios, 1), 1).astype(np.float32)

    def compute_cell_size(self, max_cells: int) -> int:
        """Return the smallest cell side, in pixels, that gives at most `max_cells` along the sensor's longer side."""
        return math.ceil(max(self.width, self.height) / max_cells)

    def create_binning(self, max_steps: int, max_cells: int, crop: tuple[int, int, int, int] | None = None) -> Binning:
        """Return the finest binning of the window within the given limits, with `polarity_count` channels.

        Args:
            max_steps: The maximum number of frames. No frame is shorter than `time_resolution`.
            max_cells: The maximum number of cells along each side.
            crop: The region to bin, as `(x, y, width, height)` in pixels; by default the sensor.
        """
        cell_size = self.compute_cell_size(max_cells) if crop is None else math.ceil(max(crop[2:]) / max_cells)
        steps = min(max_steps, max(self.duration // self.time_resolution, 1))
        return Binning(steps, crop=crop, downsample=cell_size, polarity=self.binning_polarity)

    def get_polarities(self, recording: Events) -> NDArray[np.int8]:
        """Return the channel, below `polarity_count`, of each event of `recording`."""
        if self.polarity_count == 2:
            return recording.p
        channels = np.zeros_like(recording.p)
        # As read-only as a column, so that kernels are compiled once.
        channels.setflags(write=False)
        return channels

    def quantize_timestamps(self, offsets: NDArray[np.generic], recording: Events) -> NDArray[np.int64]:
        """Convert offsets to timestamps that the source of `recording` could have produced.

        Args:
            offsets: Microseconds from `recording.start`.
            recording: The recording to whose window the offsets are clipped.

        Returns:
            Absolute timestamps, with each offset rounded down to a multiple of `time_resolution`.
        """
        clipped = np.clip(offsets, 0, recording.duration - 1).astype(np.int64)
        return recording.start + clipped // self.time_resolution * self.time_resolution


def find_used_polarities(recordings: Sequence[Events]) -> list[int]:
    """Return the polarities that occur in any of `recordings`, in ascending order."""
    return [polarity for polarity in (0, 1) if any(np.any(recording.p == polarity) for recording in recordings)]


def _compute_median_interval(recording: Events) -> float:
    pixels = recording.y * recording.width + recording.x
    order = np.argsort(pixels, kind="stable")
    intervals = np.diff(recording.t[order])[np.diff(pixels[order]) == 0]
    return float(np.median(intervals)) if len(intervals) else recording.duration
