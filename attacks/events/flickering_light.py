"""A physical attack that needs no access to the sensor's output: a flickering lamp or laser in the scene."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field

from spikegate.attacks.base import Attack, Labels
from spikegate.attacks.search import ModelTracker, run_query_loop
from spikegate.attacks.target import Target
from spikegate.inputs import MAX_EVENTS, MAX_STEPS, Binning, Events, EventStatistics, check_limit
from spikegate.utils import ValidatedFields

# The mean delay between a change in brightness and a pixel's event.
_PIXEL_LATENCY_US = 400


@dataclass(frozen=True)
class FlickeringLight(ValidatedFields, Attack):
    """Switch a circular spot of light on and off, at the position with the lowest margin.

    Args:
        radius: The spot's radius, as a fraction of the sensor's shorter side.
        frequency: The number of on-off cycles per second.
        depth: The mean number of events per switch at the center pixel. It falls to zero at the edge.
        drift: The distance that the spot moves in one recording, as a fraction of the sensor's shorter side.
        queries: The maximum number of random positions tried in the model's crop. With 0, one is used without a query.
    """

    radius: Annotated[float, Field(ge=0, le=2)] = 0.03
    frequency: Annotated[float, Field(ge=0.1, le=10_000)] = 50.0
    depth: Annotated[float, Field(ge=0, le=100)] = 2.0
    drift: Annotated[float, Field(ge=0, le=10)] = 0.0
    queries: Annotated[int, Field(ge=0, le=10_000)] = 8

    kind = "structured"
    needs_camera = True

    @property
    def knowledge(self) -> str:
        return "model answers" if self.queries else "nothing"

    def perturb(self, target: Target, samples: list[Events], labels: Labels, rng: Generator) -> list[Events]:
        binning = target.model.encoding if isinstance(target.model.encoding, Binning) else Binning(1)
        crop_origin, crop_size = np.reshape(binning.get_region(samples[0]), (2, 2))

        def add_random_light(sample: Events) -> Events:
            return self._add_light(sample, crop_origin + crop_size * rng.random(2) - 0.5, target.scales, rng)

        if not self.queries:
            return list(map(add_random_light, samples))
        tracker = ModelTracker(target, samples, labels)
        return run_query_loop(tracker, self.queries, lambda _, indices: [add_random_light(samples[i]) for i in indices])

    def _add_light(
        self, recording: Events, center: NDArray[np.float64], statistics: EventStatistics, rng: Generator
    ) -> Events:
        side_length, duration = min(recording.width, recording.height), recording.duration
        half_period, radius = 5e5 / self.frequency, max(self.radius * side_length, 1)
        check_limit("the number of switches", int(duration / half_period), MAX_STEPS, "reduce frequency")
        switch_times = np.arange(rng.uniform(0, min(half_period, duration)), duration, half_period)
        # The brightness falls off as 1 - (r / radius)², so its mean is half of the center's.
        events_per_switch = self.depth * np.pi * radius**2 / 2
        expected_count = int(events_per_switch * len(switch_times))
        check_limit("the number of injected events", expected_count, MAX_EVENTS, "reduce radius or depth")
        switches = np.repeat(np.arange(len(switch_times)), rng.poisson(events_per_switch, len(switch_times)))
        distances = radius * np.sqrt(1 - np.sqrt(rng.random(len(switches))))
        shifts = self.drift * side_length * np.exp(2j * np.pi * rng.random()) * (switch_times / duration - 0.5)
        positions = complex(*center) + shifts[switches] + distances * np.exp(2j * np.pi * rng.random(len(switches)))
        x, y = np.rint(positions.real), np.rint(positions.imag)
        delays = rng.exponential(_PIXEL_LATENCY_US, len(switches))
        t = statistics.quantize_timestamps(switch_times[switches] + delays, recording)
        p = (switches + rng.integers(2)) % 2
        in_bounds = (x >= 0) & (x < recording.width) & (y >= 0) & (y < recording.height)
        return recording.with_added(t=t[in_bounds], x=x[in_bounds], y=y[in_bounds], p=p[in_bounds])
