"""The served image classifier as a torch function, for attacks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.classifiers.certified.base import MAX_LEVEL
from spikegate.classifiers.certified.image_layer import STRIDE, Layer


@dataclass(frozen=True)
class IntegerNetwork:
    """Computes the scores of a `CertifiedImageClassifier` from its arrays, with straight-through gradients."""

    layers: Sequence[Layer]
    readout: NDArray[np.int64]
    readout_biases: NDArray[np.int64]
    score_scale: float

    def __call__(self, images: Tensor) -> Tensor:
        """Map `[N, C, H, W]` pixels to `[N, classes]` logits."""
        counts = images * MAX_LEVEL
        counts = counts + (counts.round() - counts).detach()
        for synapses, biases, thresholds, padding in self.layers:
            kernel = images.new_tensor(synapses).permute(3, 2, 0, 1)
            currents = nn.functional.conv2d(counts, kernel, images.new_tensor(biases), STRIDE, padding)
            counts = (currents / images.new_tensor(thresholds)[:, None, None]).clamp(0, MAX_LEVEL)
            counts = counts + (counts.floor() - counts).detach()
        readout = images.new_tensor(self.readout), images.new_tensor(self.readout_biases)
        return self.score_scale * nn.functional.linear(counts.flatten(1), *readout)
