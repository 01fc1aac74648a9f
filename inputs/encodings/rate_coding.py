"""Conversion of images to spike trains."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.encodings.image_batch import validate_image_batch
from spikegate.inputs.limits import StepCount
from spikegate.inputs.samples import Image, InputKind, create_sample_rng
from spikegate.utils import NonNegativeInteger, ValidatedFields


@dataclass(frozen=True)
class RateCoding(ValidatedFields):
    """Encodes each pixel as at most one spike per step, at a rate equal to its value.

    Bundles store the class and field names.

    Args:
        steps: The number of time steps.
        mode: "bernoulli" fires in each step with the value as probability. "deterministic" fires
            `round(steps * value)` evenly spaced spikes.
        seed: The seed of the Bernoulli draws. They depend only on it, the key and the image, not on the batch.

    Raises:
        ParameterError: If an argument is out of range.
    """

    steps: StepCount
    mode: Literal["bernoulli", "deterministic"] = "bernoulli"
    seed: NonNegativeInteger = 0

    accepts: ClassVar[InputKind] = "images"

    def encode(self, samples: Sequence[Image], key: bytes = b"") -> NDArray[np.float32]:
        """Return `[N, T, C, H, W]` spikes of 0 and 1.

        Args:
            samples: At least one `[C, H, W]` image, all of one shape.
            key: Further seed material for the Bernoulli draws.

        Raises:
            ParameterError: If `samples` is invalid.
            LimitError: If one image's spikes exceed `MAX_VOXELS`.
        """
        images = validate_image_batch(samples, self)
        shape = (self.steps, *images[0].shape)
        spikes = np.empty((len(images), *shape), np.float32)
        elapsed_steps = np.arange(self.steps + 1, dtype=np.float64).reshape(-1, 1, 1, 1)
        for image, spike_train in zip(images, spikes, strict=True):
            if self.mode == "bernoulli":
                # The prefix is a hash input: changing it changes the verdicts of existing bundles.
                rng = create_sample_rng(image, b"rate %d:" % self.seed + key)
                np.less(rng.random(shape, np.float32), image, out=spike_train)
            else:
                cumulative_spikes = np.floor(elapsed_steps * image + 0.5)
                np.subtract(cumulative_spikes[1:], cumulative_spikes[:-1], out=spike_train)
        return spikes
