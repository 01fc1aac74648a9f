"""How the position and the phase of the activity vary between the recordings of one class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.events import Events
from spikegate.inputs.statistics import EventStatistics
from spikegate.utils import divide_rounding_up

_MAX_RECORDINGS_PER_CLASS, _MIN_RECORDINGS_PER_CLASS = 50, 4
_FRAME_COUNT, _CELLS_PER_SIDE = 10, 8
# Bounds on the phase correlation, for its mean over the classes and for any one class. Saccades have a mean of over
# 0.5, and periodic gestures of under 0.05.
_MAX_MEAN_CORRELATION, _MAX_CLASS_CORRELATION = 0.1, 0.3
_MAX_SCALE = 1.5


@dataclass(frozen=True)
class PoseVariation:
    """The variation within a class, which tells what a classifier must be invariant to.

    Attributes:
        position_std: The standard deviation of the events' centroid, as a fraction of the sensor's side.
        has_random_phase: Whether the time at which each part of the motion occurs says nothing about the class.
    """

    position_std: float = 0.0
    has_random_phase: bool = False

    @classmethod
    def from_recordings(
        cls, recordings: Sequence[Events], labels: NDArray[np.int64], statistics: EventStatistics
    ) -> Self:
        """Measure `recordings`, which have the `[N]` classes `labels` and the given `statistics`."""
        is_active = np.array([len(recording) > 1 for recording in recordings])
        indices = (np.flatnonzero(is_active & (labels == label)) for label in np.unique(labels))
        classes = [
            [recordings[index] for index in members[:_MAX_RECORDINGS_PER_CLASS]]
            for members in indices
            if len(members) >= _MIN_RECORDINGS_PER_CLASS
        ]
        if not classes:
            return cls()
        sensor_size = statistics.width, statistics.height
        stds = [np.std([_compute_centroid(member) for member in members], axis=0) / sensor_size for members in classes]
        correlations = [_compute_phase_correlation(members, statistics) for members in classes]
        has_random_phase = np.mean(correlations) < _MAX_MEAN_CORRELATION and max(correlations) < _MAX_CLASS_CORRELATION
        return cls(float(np.mean(stds, axis=0).max()), bool(has_random_phase))


def resample_poses(
    recordings: Sequence[Events], labels: NDArray[np.int64], statistics: EventStatistics, rng: np.random.Generator
) -> list[Events]:
    """Return recordings from the same distribution that a model cannot have memorized.

    If the position varies, each recording takes the position and the extent of a random one of its class. If the
    phase is random, its time is also rotated. Data with a fixed position and phase is therefore unchanged.

    Args:
        recordings: Clean recordings.
        labels: Their `[N]` classes.
        statistics: The statistics of such recordings.
        rng: The source of the offsets.
    """
    variation = PoseVariation.from_recordings(recordings, labels, statistics)
    is_movable, results = _has_varying_position(recordings, labels), []
    for recording, label in zip(recordings, labels, strict=True):
        template, moved = recordings[int(rng.choice(np.flatnonzero(labels == label)))], recording
        if is_movable and len(template):
            moved = _match_axis(_match_axis(recording, template, "x", recording.width), template, "y", recording.height)
        if variation.has_random_phase:
            moved = _rotate_time(moved, statistics, rng)
        results.append(moved if len(moved) else recording)
    return results


def _compute_centroid(recording: Events) -> tuple[float, float]:
    if not len(recording):
        return (recording.width - 1) / 2, (recording.height - 1) / 2
    return float(recording.x.mean()), float(recording.y.mean())


def _has_varying_position(recordings: Sequence[Events], labels: NDArray[np.int64]) -> bool:
    """Return whether centroids vary more than counting noise explains. A spike train's channel is not a position."""
    centroids = np.array([_compute_centroid(recording) for recording in recordings])
    noise_variance = np.mean(
        [(events.x.var() + events.y.var()) / len(events) if events else 0 for events in recordings]
    )
    variance = sum(centroids[labels == label].var(axis=0).sum() * np.mean(labels == label) for label in set(labels))
    return not recordings[0].is_spike_train and bool(variance > 2 * noise_variance)


def _match_axis(recording: Events, template: Events, axis: str, length: int) -> Events:
    """Shift and scale the column `axis` to the mean and the standard deviation that it has in `template`.

    Each of the `length` rows or columns copies one whole source, which keeps the timing of every pixel's events.
    """
    if not len(recording):
        return recording
    positions, template_positions = getattr(recording, axis), getattr(template, axis)
    scale = np.clip((positions.std() + 1) / (template_positions.std() + 1), 1 / _MAX_SCALE, _MAX_SCALE)
    sources = np.rint(positions.mean() + scale * (np.arange(length) - template_positions.mean()))
    bounds = np.searchsorted(sources, np.arange(length + 1))
    copy_counts, end_targets = np.diff(bounds)[positions], bounds[positions + 1]
    columns = {name: getattr(recording, name).repeat(copy_counts) for name in "txyp"}
    targets = np.arange(copy_counts.sum()) + (end_targets - copy_counts.cumsum()).repeat(copy_counts)
    return recording.replace_columns(**columns | {axis: targets.astype(positions.dtype)})


def _rotate_time(recording: Events, statistics: EventStatistics, rng: np.random.Generator) -> Events:
    """Return `recording` with the events from a random time on moved to its start, and the earlier ones after them."""
    first_time = statistics.quantize_timestamps(rng.uniform(0, recording.duration, 1), recording)[0]
    # A window that ends with its last event is not a multiple of the time resolution.
    period = divide_rounding_up(recording.duration, statistics.time_resolution) * statistics.time_resolution
    t, x, y, p = (np.roll(column, -np.searchsorted(recording.t, first_time)) for column in recording.columns)
    return recording.replace_columns(
        t=statistics.quantize_timestamps((t - first_time) % period, recording), x=x, y=y, p=p
    )


def _compute_phase_correlation(recordings: Sequence[Events], statistics: EventStatistics) -> float:
    """Return the correlation of two recordings' changes over time, relative to that of two halves of one recording.

    The halves share no event, so counting noise lowers both correlations alike.
    """
    binning = statistics.create_binning(_FRAME_COUNT, _CELLS_PER_SIDE)
    halves = []
    for parity in range(2):
        frames = binning.encode([events.select(np.arange(len(events)) % 2 == parity) for events in recordings])
        changes = (frames - frames.mean(axis=1, keepdims=True)).reshape(len(recordings), -1)
        halves.append(changes / np.array([len(events) for events in recordings])[:, None])
    products = halves[0] @ halves[1].T
    diagonal_sum = np.trace(products)
    return float((products.sum() - diagonal_sum) / (len(recordings) - 1) / diagonal_sum) if diagonal_sum > 0 else 1.0
