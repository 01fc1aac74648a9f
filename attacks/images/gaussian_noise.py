"""Additive Gaussian noise."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from spikegate.attacks.base import Attack, Labels
from spikegate.attacks.target import Target
from spikegate.inputs import Image
from spikegate.utils import Fraction, ValidatedFields


@dataclass(frozen=True)
class GaussianNoise(ValidatedFields, Attack):
    """Add normally distributed noise to every pixel.

    Args:
        sigma: The standard deviation, for pixel values in [0, 1].
    """

    sigma: Fraction = 0.1

    accepts = "images"
    kind = "noise"
    knowledge = "nothing"

    def perturb(self, target: Target, samples: list[Image], labels: Labels, rng: Generator) -> list[Image]:
        return [(image + self.sigma * rng.standard_normal(image.shape, np.float32)).clip(0, 1) for image in samples]
