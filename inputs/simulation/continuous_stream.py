"""A long simulated stream from a fixed camera, generated lazily."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from spikegate.inputs.events import Events
from spikegate.inputs.limits import MAX_SENSOR_SIDE
from spikegate.inputs.simulation.gestures import GESTURES, record_gesture
from spikegate.utils import Duration, Fraction, ValidatedFields, to_microseconds

# The label of a packet with no gesture.
IDLE = len(GESTURES)

_MIN_PACKET_DURATION, _MAX_PACKET_DURATION = 1_500_000, 3_000_000
_FIGURE_FRACTION = 2 / 3
_CONTRAST = 0.45
# Events per second and pixel.
_NOISE_RATE, _HOT_PIXEL_RATE = 0.05, 100
_PIXELS_PER_HOT_PIXEL = 50_000


@dataclass(frozen=True)
class SimulatedFootage(ValidatedFields):
    """A static scene with sensor noise and hot pixels, in which a figure makes gestures of 1.5 to 3 seconds.

    Every iteration yields the same packets.

    Args:
        duration: The stream's length, such as "10min".
        width: The sensor width in pixels.
        height: The sensor height in pixels.
        busy: The expected fraction of packets with a gesture.
        seed: The seed of the gestures and the noise.
        camera: The seed of the hot pixels' positions.

    Raises:
        ParameterError: If an argument is out of range.
    """

    duration: Duration
    width: Annotated[int, Field(ge=2, le=MAX_SENSOR_SIDE)] = 640
    height: Annotated[int, Field(ge=2, le=MAX_SENSOR_SIDE)] = 480
    busy: Fraction = 0.2
    seed: int = 0
    camera: int = 0

    @property
    def stage(self) -> tuple[int, int, int, int]:
        """The figure's region as `(x, y, width, height)` in pixels, for use as a `Binning`'s `crop`."""
        size = round(_FIGURE_FRACTION * min(self.width, self.height))
        return (self.width - size) // 2, (self.height - size) // 2, size, size

    def __iter__(self) -> Iterator[Events]:
        return (packet for packet, _ in self.labelled())

    def labelled(self) -> Iterator[tuple[Events, int]]:
        """Yield each packet with its index into `GESTURES`, or `IDLE`."""
        rng = np.random.default_rng(self.seed)
        pixel_count = self.width * self.height
        hot_pixel_count = pixel_count // _PIXELS_PER_HOT_PIXEL + 1
        hot_pixels = np.random.default_rng(self.camera).integers(pixel_count, size=hot_pixel_count)
        event_rates = np.array([_NOISE_RATE * pixel_count, _HOT_PIXEL_RATE * hot_pixel_count])
        left, top, size, _ = self.stage
        start, end = 0, to_microseconds(self.duration)
        while start < end:
            duration = min(int(rng.integers(_MIN_PACKET_DURATION, _MAX_PACKET_DURATION)), end - start)
            label = int(rng.integers(IDLE)) if rng.random() < self.busy else IDLE
            noise_count, hot_count = rng.poisson(event_rates * duration / 1e6)
            pixels = np.append(rng.integers(pixel_count, size=noise_count), rng.choice(hot_pixels, hot_count))
            y, x = np.divmod(rng.permutation(pixels), self.width)
            t, p = start + np.sort(rng.integers(duration, size=len(x))), rng.integers(2, size=len(x))
            packet = Events(t=t, x=x, y=y, p=p, width=self.width, height=self.height, start=start, duration=duration)
            if label != IDLE:
                figure = record_gesture(label, size, size, duration, rng, contrast=_CONTRAST, noise_rate=0)
                packet = packet.with_added(t=start + figure.t, x=left + figure.x, y=top + figure.y, p=figure.p)
            yield packet, label
            start += duration
