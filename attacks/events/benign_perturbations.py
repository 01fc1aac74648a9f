"""Benign perturbations that occur in deployment. A gateway should lose no accuracy under them."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field

from spikegate.attacks.base import Attack, EventRatio, Labels
from spikegate.attacks.events.polarities import list_polarities
from spikegate.attacks.target import Target
from spikegate.inputs import MAX_EVENTS, Events, EventStatistics, check_limit
from spikegate.utils import Fraction, ValidatedFields


class HarmlessChange(Attack):
    """The base class of benign perturbations, which do not target the model and count in no worst case."""

    harmless = True
    knowledge = "nothing"

    def perturb(self, target: Target, samples: list[Events], labels: Labels, rng: Generator) -> list[Events]:
        return [self.changed(sample, target.scales, rng) for sample in samples]

    @abstractmethod
    def changed(self, recording: Events, scales: EventStatistics, rng: Generator) -> Events:
        """Return the perturbed recording.

        Args:
            recording: One clean recording.
            scales: The statistics of the clean recordings.
            rng: The source of all random draws.
        """


@dataclass(frozen=True)
class MainsFlicker(ValidatedFields, HarmlessChange):
    """Add events across the sensor, in phase with flickering room lights.

    Args:
        share: The number of added events, as a multiple of a typical recording's event count.
        frequency: The flicker frequency in hertz, which is twice the mains frequency.
    """

    share: EventRatio = 0.2
    frequency: Annotated[float, Field(ge=1, le=10_000)] = 100.0

    needs_camera = True

    def changed(self, recording: Events, scales: EventStatistics, rng: Generator) -> Events:
        period = 1e6 / self.frequency
        cycle_count = int(recording.duration / period) + 2
        count = _sample_event_count(self.share * scales.event_count * cycle_count * period / scales.duration, rng)
        p = rng.integers(2, size=count)
        # The event rate follows the derivative of the brightness, and the polarity follows its sign.
        phases = (p + np.arccos(rng.uniform(-1, 1, count)) / np.pi) / 2
        t = (rng.integers(cycle_count, size=count) + phases - rng.random()) * period
        in_bounds = (t >= 0) & (t < recording.duration)
        x, y = rng.integers([[recording.width], [recording.height]], size=(2, in_bounds.sum()))
        return recording.with_added(t=scales.quantize_timestamps(t[in_bounds], recording), x=x, y=y, p=p[in_bounds])


@dataclass(frozen=True)
class EventRate(ValidatedFields, HarmlessChange):
    """Scale the event count, as different lighting or a different contrast threshold does.

    Added scene events stay on their pixels, and added noise events are uniform over the sensor.

    Args:
        factor: The expected ratio of the new event count to the original one.
    """

    factor: Annotated[float, Field(ge=0.01, le=100)] = 1.3

    def changed(self, recording: Events, scales: EventStatistics, rng: Generator) -> Events:
        if self.factor <= 1 or not len(recording):
            return recording.select(rng.random(len(recording)) < self.factor)
        count = _sample_event_count((self.factor - 1) * len(recording), rng)
        indices = rng.integers(len(recording), size=count)
        jitter = rng.uniform(-0.5, 0.5, count) * scales.inter_event_interval
        t = recording.t[indices] - recording.start + jitter + scales.time_resolution / 2
        random_pixels = rng.integers([[recording.width], [recording.height]], size=(2, count))
        source_pixels = recording.x[indices], recording.y[indices]
        x, y = np.where(_find_scene_events(recording)[indices], source_pixels, random_pixels)
        return recording.with_added(t=scales.quantize_timestamps(t, recording), x=x, y=y, p=recording.p[indices])


@dataclass(frozen=True)
class Vibration(ValidatedFields, HarmlessChange):
    """Displace the scene's events sinusoidally. Sensor noise and hot pixels do not move.

    Real vibration also produces events at the edges of a static scene. Those are not added.

    Args:
        amplitude: The peak displacement, as a fraction of the sensor's shorter side; at least one pixel unless 0.
        frequency: The frequency in hertz.
    """

    amplitude: Fraction = 0.005
    frequency: Annotated[float, Field(ge=0.1, le=10_000)] = 30.0

    needs_camera = True

    def changed(self, recording: Events, scales: EventStatistics, rng: Generator) -> Events:
        # A displacement of less than a pixel would round to zero.
        max_shift = max(self.amplitude * min(recording.width, recording.height), self.amplitude > 0)
        phases = self.frequency * (recording.t - recording.start) / 1e6 + rng.random()
        shifts = max_shift * np.sin(2 * np.pi * phases) * _find_scene_events(recording)
        angle = rng.uniform(0, np.pi)
        x = np.rint(recording.x + shifts * np.cos(angle)).astype(np.int32)
        y = np.rint(recording.y + shifts * np.sin(angle)).astype(np.int32)
        in_bounds = (x >= 0) & (x < recording.width) & (y >= 0) & (y < recording.height)
        return recording.replace_columns(x=x, y=y).select(in_bounds)


@dataclass(frozen=True)
class NewHotPixels(ValidatedFields, HarmlessChange):
    """Add hot pixels that appeared after the calibration. Each fires as a Poisson process.

    Args:
        pixels: The number of hot pixels.
        rate: The mean number of events per second of each.
    """

    pixels: Annotated[int, Field(ge=1, le=100_000)] = 3
    rate: Annotated[float, Field(ge=0, le=100_000)] = 100.0

    def changed(self, recording: Events, scales: EventStatistics, rng: Generator) -> Events:
        polarities = list_polarities(recording, scales)
        hot_pixels = rng.integers([[recording.width], [recording.height], [len(polarities)]], size=(3, self.pixels))
        count = _sample_event_count(self.pixels * self.rate * recording.duration / 1e6, rng)
        x, y, p = hot_pixels[:, rng.integers(self.pixels, size=count)]
        t = scales.quantize_timestamps(rng.random(count) * recording.duration, recording)
        return recording.with_added(t=t, x=x, y=y, p=polarities[p])


def _find_scene_events(recording: Events) -> NDArray[np.bool_]:
    """Return a mask of the events with at least two active neighbor pixels, which noise and hot pixels rarely have."""
    active = np.zeros((recording.height + 2, recording.width + 2), np.int8)
    active[recording.y + 1, recording.x + 1] = 1
    return np.sum([active[recording.y + row, recording.x + column] for row, column in np.ndindex(3, 3)], axis=0) > 2


def _sample_event_count(expected_count: float, rng: Generator) -> int:
    check_limit("the number of added events", int(expected_count), MAX_EVENTS, "reduce share, factor, pixels or rate")
    return int(rng.poisson(expected_count))
