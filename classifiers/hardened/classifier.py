"""The adversarially trained classifier in its serving form, and the settings of its training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers.adapters.batching import encode_batch
from spikegate.classifiers.base import Classifier
from spikegate.inputs import Binning, Sample
from spikegate.networks import Differentiable, OnnxNetwork, Weights
from spikegate.utils import validate_arguments


@dataclass(frozen=True)
class HardeningConfig:
    """The settings that adversarial training on events and on images share.

    Args:
        class_count: The number of scores that the model returns.
        effort: Scales the number of optimizer steps.
        device: The torch device to train on.
    """

    class_count: int
    effort: float = 1.0
    device: str = "cpu"


class HardenedModel(Classifier):
    """An adversarially trained network, served by onnxruntime.

    Args:
        onnx: The serialized network.
        binning: The encoding of recordings, or `None` for images.
        architecture: Selects the torch class that `differentiable` rebuilds.
        weights: The same network's arrays, for `differentiable`. Serving does not read them.

    Raises:
        ParameterError: If `architecture` is unknown.
    """

    @validate_arguments
    def __init__(
        self, onnx: bytes, binning: Binning | None, architecture: Literal["events", "images"], weights: Weights
    ) -> None:
        self.network = OnnxNetwork(onnx)
        self.encoding = self.binning = binning
        self.architecture = architecture
        self.weights = weights

    def predict(self, samples: Sequence[Sample], key: bytes) -> NDArray[np.float32]:
        """Return `[N, classes]` scores. See `Classifier.predict`."""
        return self.network.run_per_sample(encode_batch(samples, self.binning, key))

    def differentiable(self) -> Differentiable:
        """Rebuild the torch network from `weights`, and return its forward function. Imports torch."""
        from spikegate.classifiers.hardened.event_network import HardenedNetwork
        from spikegate.networks import RateNetwork, make_differentiable

        network_class = RateNetwork if self.architecture == "images" else HardenedNetwork
        return make_differentiable(network_class.from_weights(self.weights), self.binning)
