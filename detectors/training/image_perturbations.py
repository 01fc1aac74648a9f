"""Random image perturbations, from which the detector learns without querying a model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.detectors.detection import Kind
from spikegate.inputs import Image

MIN_AMPLITUDE, MAX_AMPLITUDE = 0.005, 0.4


def augment_image(image: Image, rng: np.random.Generator) -> Image:
    """Return `image`, randomly shifted and mirrored. Resampling would blur the structure that the summary reads."""
    shifted = np.roll(image, rng.integers(-1, 2, size=2), axis=(1, 2)) if rng.random() < 0.5 else image
    return np.ascontiguousarray(shifted[..., ::-1] if rng.random() < 0.5 else shifted)


def _sample_amplitude(rng: np.random.Generator) -> float:
    return MIN_AMPLITUDE * (MAX_AMPLITUDE / MIN_AMPLITUDE) ** rng.random()


def _generate_gaussian_noise(image: Image, rng: np.random.Generator) -> NDArray[Any]:
    return _sample_amplitude(rng) * rng.standard_normal(image.shape, np.float32)


def _generate_impulse_noise(image: Image, rng: np.random.Generator) -> NDArray[Any]:
    return (rng.random(image.shape[1:]) < rng.uniform(0.06, 0.25)) * rng.choice([-1, 1], image.shape[1:])


def _generate_gradient_field(image: Image, rng: np.random.Generator) -> NDArray[Any]:
    """Imitate a gradient, with random correlation between channels, neighbouring pixels and 2x2 blocks."""
    shared, per_channel = np.split(rng.standard_normal((len(image) + 1, *image.shape[1:]), np.float32), [1])
    for component in (shared, per_channel):
        for axis in (1, 2) * rng.integers(1, 4):
            component += rng.uniform(-0.3, 1) * np.roll(component, 1, axis)
        component /= component.std() or 1
    field = per_channel + 3 * rng.random() ** 2 * shared
    if rng.random() < 0.15:
        field = field.repeat(2, 1).repeat(2, 2)[:, : image.shape[1], : image.shape[2]]
    return field / (field.std() or 1)


def _generate_linf_perturbation(image: Image, rng: np.random.Generator) -> NDArray[Any]:
    """A single-step attack moves every pixel to its L-infinity bound, and an iterative one moves most of them."""
    steepness = 1e6 if rng.random() < 0.5 else rng.uniform(1, 4)
    return _sample_amplitude(rng) * np.clip(steepness * _generate_gradient_field(image, rng), -1, 1)


def _generate_l2_perturbation(image: Image, rng: np.random.Generator) -> NDArray[Any]:
    """An attack that minimizes its L2 norm also follows the gradient's magnitude, so it is faint and uneven."""
    field = rng.uniform(0.006, 0.03) * _generate_gradient_field(image, rng)
    return field * np.exp(0.5 * _generate_gradient_field(image[:1], rng) - 0.25)


# Each generator of an additive perturbation, its kind, and its relative frequency among the examples.
PERTURBATIONS: list[tuple[Callable[[Image, np.random.Generator], Any], Kind | None, int]] = [
    (lambda image, rng: 0.0, None, 7),
    (_generate_gaussian_noise, "noise", 3),
    (_generate_linf_perturbation, "structured", 5),
    (_generate_l2_perturbation, "subtle", 1),
    (_generate_impulse_noise, "hot_pixels", 1),
]
