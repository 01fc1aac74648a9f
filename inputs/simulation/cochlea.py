"""Simulated 1-D spike trains of a cochlea that hears vowel-like sounds."""

import itertools
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from spikegate.inputs.events import Events
from spikegate.inputs.limits import MAX_SENSOR_SIDE
from spikegate.utils import validate_arguments

# The first two formants of "i", "e", "a", "o" and "u" in hertz.
_VOWELS = np.array([(270, 2290), (480, 1840), (730, 1090), (500, 840), (300, 870)])
# Each class glides from one vowel to another.
_GLIDES = list(itertools.combinations(range(len(_VOWELS)), 2))
# The centre frequencies of the first and last channel in hertz. They are spaced logarithmically.
_FREQUENCY_RANGE = 150, 4000
# The standard deviation of a channel's tuning curve in natural log frequency.
_BANDWIDTH = 0.09
# Spikes per second and channel, at a formant and in silence.
_PEAK_RATE, _SPONTANEOUS_RATE = 600, 2
_STEP_COUNT, _STEP_MICROSECONDS = 100, 3000


@validate_arguments
def simulated_sounds(
    count: Annotated[int, Field(ge=0, le=100_000)],
    *,
    seed: int = 0,
    width: Annotated[int, Field(ge=16, le=MAX_SENSOR_SIDE)] = 64,
) -> tuple[list[Events], NDArray[np.int64]]:
    """Simulate 300 ms spike trains of ten vowel glides, with a random voice, onset, length and loudness for each.

    Each channel is a Poisson neuron with a Gaussian tuning curve. This is test input, not a model of real speech.

    Args:
        count: The number of spike trains.
        seed: The seed of the labels and the spikes.
        width: The number of channels, from the lowest frequency to the highest.

    Returns:
        The spike trains and their `[count]` labels, from 0 to 9.

    Raises:
        ParameterError: If an argument is out of range.
    """
    rng = np.random.default_rng(seed)
    labels = rng.permutation(count) % len(_GLIDES)
    return [_simulate_glide(_VOWELS[list(_GLIDES[label])], width, rng) for label in labels], labels


def _simulate_glide(formants: NDArray[np.int64], width: int, rng: np.random.Generator) -> Events:
    """Record a glide between the `[2, 2]` formants of two vowels."""
    first, last = np.log(formants) + rng.normal(0, 0.04) + rng.normal(0, 0.02, formants.shape)
    progress = np.clip((np.linspace(0, 1, _STEP_COUNT) - rng.uniform(0, 0.1)) / rng.uniform(0.75, 0.9), 0, 1)
    tracks = first + progress[:, None] * (last - first)
    distances = tracks[..., None] - np.log(np.geomspace(*_FREQUENCY_RANGE, width))
    envelope = rng.uniform(0.7, 1) * np.sin(np.pi * progress).clip(0) ** 0.5
    rates = _SPONTANEOUS_RATE + _PEAK_RATE * envelope[:, None] * np.exp(-((distances / _BANDWIDTH) ** 2) / 2).sum(1)
    counts = rng.poisson(rates * _STEP_MICROSECONDS / 1e6)
    step, x = np.divmod(np.arange(counts.size).repeat(counts.ravel()), width)
    t = step * _STEP_MICROSECONDS + rng.integers(_STEP_MICROSECONDS, size=len(x))
    return Events(t=t, x=x, width=width, start=0, duration=_STEP_COUNT * _STEP_MICROSECONDS)
