"""Noise and Frame: attacks that inject events without querying the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from spikegate.attacks.base import Attack, Labels
from spikegate.attacks.events.polarities import list_polarities
from spikegate.attacks.events.splicing import splice_events
from spikegate.attacks.target import Target
from spikegate.inputs import MAX_EVENTS, MAX_STEPS, Events, EventStatistics, check_limit
from spikegate.utils import Duration, Flag, Fraction, ValidatedFields, to_microseconds

# On digits and on gestures, the number of the thesis's 1 ms steps is about this multiple of `pixel_count_p97`.
_STEPS_PER_PIXEL_EVENT = 16


@dataclass(frozen=True, kw_only=True)
class InjectionAttack(ValidatedFields, Attack):
    """The base class of attacks in which a pixel can fire once per time step.

    Args:
        step: The duration of a step, such as "1ms". By default it is derived from the data's event rate.
    """

    step: Duration | None = None

    def _compute_step_times(self, recording: Events, statistics: EventStatistics) -> NDArray[np.int64]:
        """Return the absolute start time of each step."""
        default_step = max(statistics.duration // (_STEPS_PER_PIXEL_EVENT * statistics.pixel_count_p97), 1)
        step = default_step if self.step is None else to_microseconds(self.step)
        check_limit("the attack's number of steps", recording.duration // step, MAX_STEPS, "increase step")
        return statistics.quantize_timestamps(np.arange(0, recording.duration, step), recording)

    def _add_hot_pixels(
        self, recording: Events, statistics: EventStatistics, x: NDArray[Any], y: NDArray[Any]
    ) -> Events:
        """Return `recording` with the pixels at `x`, `y` firing each polarity in every step."""
        times, polarities = self._compute_step_times(recording, statistics), list_polarities(recording, statistics)
        check_limit("the number of injected events", len(polarities) * len(x) * len(times), MAX_EVENTS, "increase step")
        # The columns get their final types before they are repeated.
        p, x, y = np.broadcast_arrays(polarities[:, None].astype(np.int8), x.astype(np.int32), y.astype(np.int32))
        addresses = (np.tile(column.ravel(), len(times)) for column in (x, y, p))
        return splice_events(recording, (np.repeat(times, x.size), *addresses))


@dataclass(frozen=True)
class Noise(InjectionAttack):
    """Inject random events.

    Args:
        magnitude: The probability that each polarity of an affected pixel fires in a step.
        pixels: The fraction of pixels affected in each step.
        persistent: Whether the same pixels are affected in all steps.
        step: The duration of a step, such as "1ms". By default it is derived from the data's event rate.
    """

    magnitude: Fraction = 0.5
    pixels: Fraction = 0.02
    persistent: Flag = False

    kind = "noise"
    knowledge = "nothing"

    def perturb(self, target: Target, samples: list[Events], labels: Labels, rng: Generator) -> list[Events]:
        return [self._add_noise(sample, target.scales, rng) for sample in samples]

    def _add_noise(self, recording: Events, statistics: EventStatistics, rng: Generator) -> Events:
        times, pixel_count = self._compute_step_times(recording, statistics), recording.width * recording.height
        affected_count = max(round(self.pixels * pixel_count), self.pixels > 0)
        pool_size = affected_count if self.persistent else pixel_count
        probability = self.magnitude if self.persistent else self.magnitude * affected_count / pixel_count
        polarities = list_polarities(recording, statistics)
        slot_count = len(times) * len(polarities) * pool_size
        event_count = rng.binomial(slot_count, probability)
        check_limit("the number of injected events", event_count, MAX_EVENTS, "increase step")
        flat_indices = np.sort(rng.choice(slot_count, event_count, replace=False))
        steps, p, pixels = np.unravel_index(flat_indices, (max(len(times), 1), len(polarities), max(pool_size, 1)))
        if self.persistent:
            pixels = rng.choice(pixel_count, pool_size, replace=False)[pixels]
        y, x = np.divmod(pixels, recording.width)
        step_durations = np.diff(times, append=recording.start + recording.duration)
        offsets = times[steps] - recording.start + rng.random(event_count) * step_durations[steps]
        return recording.with_added(t=statistics.quantize_timestamps(offsets, recording), x=x, y=y, p=polarities[p])


@dataclass(frozen=True)
class Frame(InjectionAttack):
    """Make every border pixel fire both polarities in every step.

    Args:
        step: The duration of a step, such as "1ms". By default it is derived from the data's event rate.
    """

    kind = "hot_pixels"
    needs_camera = True
    knowledge = "nothing"

    def perturb(self, target: Target, samples: list[Events], labels: Labels, rng: Generator) -> list[Events]:
        border_mask = np.ones((samples[0].height, samples[0].width), bool)
        border_mask[1:-1, 1:-1] = False
        y, x = np.nonzero(border_mask)
        return [self._add_hot_pixels(sample, target.scales, x, y) for sample in samples]
