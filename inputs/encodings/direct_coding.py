"""Presentation of an image as a constant input current."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.encodings.image_batch import validate_image_batch
from spikegate.inputs.limits import StepCount
from spikegate.inputs.samples import Image, InputKind
from spikegate.utils import ValidatedFields


@dataclass(frozen=True)
class DirectCoding(ValidatedFields):
    """Repeats the image in every step, as the input current of the model's first layer.

    Bundles store the class and field names.

    Args:
        steps: The number of time steps.

    Raises:
        ParameterError: If `steps` is out of range.
    """

    steps: StepCount

    accepts: ClassVar[InputKind] = "images"

    def encode(self, samples: Sequence[Image], key: bytes = b"") -> NDArray[np.float32]:
        """Return `[N, T, C, H, W]` currents in [0, 1]. Each step is a copy, which a model may change in place.

        Args:
            samples: At least one `[C, H, W]` image, all of one shape.
            key: Unused, since direct coding is deterministic.

        Raises:
            ParameterError: If `samples` is invalid.
            LimitError: If one image's steps exceed `MAX_VOXELS`.
        """
        return np.stack(validate_image_batch(samples, self))[:, None].repeat(self.steps, axis=1)
