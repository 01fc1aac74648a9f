"""Random injected events, from which the scorer and the detector learn without querying a model.

Every rate, size and length is drawn from a wide range, relative to the activity of the recording that
receives the injection.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikegate.detectors.detection import Kind
from spikegate.inputs import Events, EventStatistics

# Time from the recording's start, x, y and polarity. Positions may lie outside the sensor.
type RawColumns = tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]

# The size limit of one injection, as a multiple of the recording's event count. Larger ones teach nothing new,
# so the ratio falls to its minimum for recordings whose injections would exceed `_LARGE_EVENT_COUNT`.
_MIN_LIMIT_RATIO, _MAX_LIMIT_RATIO = 3, 25
_LARGE_EVENT_COUNT = 200_000


class InjectionGenerator:
    """Generates random injections of the families in `INJECTION_FAMILIES`.

    Args:
        recordings: Clean recordings, near whose activity the injections are placed.
        statistics: The statistics of those recordings.
        rng: The source of all randomness.
    """

    def __init__(self, recordings: Sequence[Events], statistics: EventStatistics, rng: np.random.Generator) -> None:
        self._recordings = [recording for recording in recordings if len(recording)]
        self._typical_statistics = self._statistics = statistics
        self._recording = self._recordings[0]
        self._rng = rng

    def generate_events(self, family: str, recording: Events) -> Events:
        """Return only the injected events.

        Args:
            family: A key of `INJECTION_FAMILIES`.
            recording: Gives the sensor size, the time window and the activity that sizes are relative to.
        """
        typical, self._recording = self._typical_statistics, recording if len(recording) else self._sample_recording()
        # A busier recording has both more active pixels and more events in each.
        pixel_count = max(int(typical.pixel_count_p97 * (len(self._recording) / typical.event_count) ** 0.5), 2)
        self._statistics = replace(typical, event_count=len(self._recording), pixel_count_p97=pixel_count)
        t, x, y, p = INJECTION_FAMILIES[family].generate_columns(self)
        x, y = np.rint(x).astype(np.int64), np.rint(y).astype(np.int64)
        if recording.is_spike_train:
            y = np.zeros_like(y)
        inside = (x >= 0) & (x < recording.width) & (y >= 0) & (y < recording.height)
        inside &= (t >= 0) & (t < recording.duration)
        return Events(
            t=self._statistics.quantize_timestamps(t[inside], recording),
            x=x[inside],
            y=y[inside],
            p=p[inside],
            width=recording.width,
            height=recording.height,
            start=recording.start,
            duration=recording.duration,
        )

    def _generate_uniform_noise(self) -> RawColumns:
        """Uniform noise over the whole sensor."""
        count = self._limit_event_count(self._sample_event_count(0.02, 10))
        t = np.sort(self._rng.uniform(0, self._statistics.duration, count))
        return t, *self._sample_uniform_positions(count), self._sample_polarities(count)

    def _generate_noisy_pixels(self) -> RawColumns:
        """Scattered pixels, mostly where other recordings are active, each firing intermittently for a limited time."""
        count = self._sample_event_count(0.005, 0.4)
        pixel_count = max(int(count / self._sample_log_uniform(1, self._statistics.pixel_count_p97)), 1)
        x, y = self._sample_active_positions(pixel_count)
        length = self._statistics.duration * self._sample_log_uniform(0.1, 2)
        middle = self._rng.uniform(0, self._statistics.duration, pixel_count)
        pixel = self._rng.choice(pixel_count, count, p=self._rng.dirichlet(np.ones(pixel_count)))
        t = (middle[pixel] + self._rng.uniform(-0.5, 0.5, count) * length) % self._statistics.duration
        return t, x[pixel], y[pixel], self._sample_polarities(pixel_count)[pixel]

    def _generate_subsampled_copy(self) -> RawColumns:
        """A subsampled, jittered copy of another recording."""
        source = self._sample_recording()
        mask = self._rng.random(len(source)) * len(source) < self._sample_event_count(0.01, 0.15)
        jitter = self._rng.normal(size=mask.sum()) * self._statistics.duration * self._sample_log_uniform(0.01, 0.5)
        t = source.t[mask] - source.start + jitter
        return t % self._statistics.duration, source.x[mask], source.y[mask], source.p[mask]

    def _generate_duplicate_events(self) -> RawColumns:
        """Copies of the recording's own events, at the same time or nearby, concentrated in some regions and voxels."""
        statistics, rng, source = self._statistics, self._rng, self._recording
        t, frame_duration = source.t - source.start, int(statistics.duration * self._sample_log_uniform(0.01, 0.15)) + 1
        frames, candidates = t // frame_duration, np.arange(len(source))
        if rng.random() < 0.7:
            # One candidate per voxel, so that quiet voxels are as likely as busy ones.
            voxels = ((frames * source.height + source.y) * source.width + source.x) * 2 + source.p
            candidates = np.unique(voxels, return_index=True)[1]
        region_size = statistics.compute_cell_size(int(self._sample_log_uniform(3, 40)))
        x, y = source.x[candidates] // region_size, source.y[candidates] // region_size
        regions = (frames[candidates] // rng.integers(1, 8) * 1009 + y * 41 + x) % 4096
        priorities = rng.normal(size=4096)[regions] * rng.uniform(0, 2) + rng.normal(size=len(candidates))
        repeat_count = 1 if rng.random() < 0.7 else int(self._sample_log_uniform(2, 30))
        selected = candidates[np.argsort(priorities)[: self._sample_event_count(0.02, 0.2) // repeat_count + 1]]
        copies = np.repeat(selected, repeat_count)
        if rng.random() < 0.7:
            times = (frames[copies] + rng.random(len(copies))) * frame_duration
        else:
            times = t[copies] + rng.normal(size=len(copies)) * frame_duration * rng.choice([0, 0, 0.03, 0.3])
        return times, source.x[copies], source.y[copies], source.p[copies]

    def _generate_bursts(self) -> RawColumns:
        """Small patches that fire fast for a short time."""
        burst_count, side_length = (
            int(self._sample_log_uniform(1, 30)),
            int(self._sample_log_uniform(1, 4) * self._statistics.compute_cell_size(64)),
        )
        events_per_burst = (
            int(self._statistics.pixel_count_p97 * self._sample_log_uniform(0.2, 1.5) * side_length**1.5) + 2
        )
        burst = self._rng.integers(burst_count, size=self._limit_event_count(burst_count * events_per_burst))
        x, y = self._sample_active_positions(burst_count)
        start_times = self._rng.uniform(0, self._statistics.duration, burst_count)
        t = start_times[burst] + self._rng.random(len(burst)) * self._statistics.duration * self._sample_log_uniform(
            0.005, 0.2
        )
        x_offset, y_offset = self._rng.integers(side_length, size=(2, len(burst)))
        return t, x[burst] + x_offset, y[burst] + y_offset, self._sample_polarities(burst_count)[burst]

    def _generate_moving_spot(self) -> RawColumns:
        """A spot that drifts in a straight line, smoothly or in jumps."""
        statistics, rng = self._statistics, self._rng
        count = self._limit_event_count(int(statistics.pixel_count_p97 * self._sample_log_uniform(3, 60)))
        length = statistics.duration * min(self._sample_log_uniform(0.3, 3), 1)
        elapsed = self._sample_times(count, length)
        # Pixels travelled, set by how many events each pixel on the way receives.
        distance = count / (statistics.pixel_count_p97 * self._sample_log_uniform(0.15, 2))
        jump = rng.integers(1, 4)
        parallel = elapsed / length * distance // jump * jump + rng.integers(jump, size=count)
        perpendicular = rng.integers(rng.choice([1, 1, 2, 3]), size=count)
        angle = rng.integers(4) * np.pi / 2 if rng.random() < 0.6 else rng.uniform(0, 2 * np.pi)
        x, y = self._sample_active_positions(1)
        x = (x + parallel * np.cos(angle) - perpendicular * np.sin(angle)) % statistics.width
        y = (y + parallel * np.sin(angle) + perpendicular * np.cos(angle)) % statistics.height
        return elapsed + rng.uniform(0, statistics.duration - length), x, y, self._sample_polarities(count)

    def _generate_persistent_pixels(self) -> RawColumns:
        """Pixels that fire throughout: a few anywhere, a straight run, or the sensor's border."""
        statistics, rng = self._statistics, self._rng
        shape = rng.choice(["few", "run", "border"], p=[0.2, 0.45, 0.35])
        if shape == "few":
            x, y = self._sample_uniform_positions(int(self._sample_log_uniform(1, 50)))
        elif shape == "run":
            x, y = self._sample_uniform_positions(1)
            if rng.random() < 0.5:
                y = rng.choice([0, statistics.height - 1], 1)
            steps = np.arange(int(self._sample_log_uniform(1.5, statistics.width)))
            x, y = np.broadcast_arrays(*((x + steps, y) if rng.random() < 0.7 else (x, y + steps)))
            x, y = x % statistics.width, y % statistics.height
        else:
            y, x = np.nonzero(
                np.pad(np.zeros((statistics.height, statistics.width), bool)[1:-1, 1:-1], 1, constant_values=1)
            )
        # A whole border shows at any rate, and a few pixels only above the rates of real ones.
        minimum = 1 if shape == "border" else statistics.pixel_count_p97 * (1 if len(x) < 8 else 0.2)
        maximum = statistics.pixel_count_p97 * (float(rng.choice([0.5, 40])) if shape == "border" else 40)
        count = self._limit_event_count(round(self._sample_log_uniform(minimum, maximum)) * len(x))
        events_per_pixel = max(count // len(x), 1)
        t = np.repeat(self._sample_times(events_per_pixel, statistics.duration), len(x))
        x, y = np.tile(x, events_per_pixel), np.tile(y, events_per_pixel)
        if rng.random() < 0.25:
            return np.repeat(t, 2), np.repeat(x, 2), np.repeat(y, 2), np.arange(2 * len(t)) % 2
        return t, x, y, self._sample_polarities(len(t))

    def _sample_times(self, count: int, length: float) -> NDArray[np.float64]:
        """Evenly spaced or random times."""
        regular_times = np.linspace(0, length, count, endpoint=False)
        return regular_times if self._rng.random() < 0.5 else self._rng.uniform(0, length, count)

    def _sample_active_positions(self, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Positions near another recording's activity, where a model is most sensitive, or anywhere."""
        if self._rng.random() < 0.3:
            return self._sample_uniform_positions(count)
        source = self._sample_recording()
        event = self._rng.integers(len(source), size=count)
        jitter = self._rng.normal(size=(2, count)) * self._statistics.width * self._sample_log_uniform(0.02, 0.15)
        return np.rint(source.x[event] + jitter[0]), np.rint(source.y[event] + jitter[1])

    def _sample_uniform_positions(self, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        return self._rng.integers(self._statistics.width, size=count), self._rng.integers(
            self._statistics.height, size=count
        )

    def _sample_polarities(self, count: int) -> NDArray[np.bool_]:
        """Mostly polarities that the recording has, since any other is easy to detect."""
        polarities = self._recording.p
        choices = [0, 0.5, 0.5, 1] if polarities.min() < polarities.max() else [0.5, *[polarities[0]] * 7]
        return self._rng.random(count) < self._rng.choice(choices)

    def _sample_recording(self) -> Events:
        return self._recordings[self._rng.integers(len(self._recordings))]

    def _sample_event_count(self, min_ratio: float, max_ratio: float) -> int:
        return int(self._statistics.event_count * self._sample_log_uniform(min_ratio, max_ratio)) + 1

    def _limit_event_count(self, count: int) -> int:
        size = self._statistics.event_count
        return min(count, _MAX_LIMIT_RATIO * size, max(_MIN_LIMIT_RATIO * size, _LARGE_EVENT_COUNT))

    def _sample_log_uniform(self, minimum: float, maximum: float) -> float:
        """Return a value whose every order of magnitude is equally likely."""
        return minimum * (maximum / minimum) ** self._rng.random()


class InjectionFamily(NamedTuple):
    """A generator of injections, and the kind that the detector learns to report for them."""

    generate_columns: Callable[[InjectionGenerator], RawColumns]
    kind: Kind


# Training cycles through the families, so their order affects seeded results.
INJECTION_FAMILIES = {
    "uniform_noise": InjectionFamily(InjectionGenerator._generate_uniform_noise, "noise"),
    "noisy_pixels": InjectionFamily(InjectionGenerator._generate_noisy_pixels, "noise"),
    "subsampled_copy": InjectionFamily(InjectionGenerator._generate_subsampled_copy, "subtle"),
    "duplicate_events": InjectionFamily(InjectionGenerator._generate_duplicate_events, "subtle"),
    "bursts": InjectionFamily(InjectionGenerator._generate_bursts, "structured"),
    "moving_spot": InjectionFamily(InjectionGenerator._generate_moving_spot, "structured"),
    "persistent_pixels": InjectionFamily(InjectionGenerator._generate_persistent_pixels, "structured"),
}


def merge_injection(recording: Events, injection: Events) -> tuple[Events, NDArray[np.bool_]]:
    """Return `recording` with the events of `injection` added, and a mask of the injected events in the result."""
    merged = recording.with_added(t=injection.t, x=injection.x, y=injection.y, p=injection.p)
    is_injected = np.zeros(len(merged), bool)
    is_injected[np.searchsorted(recording.t, injection.t, side="right") + np.arange(len(injection))] = True
    return merged, is_injected
