"""A surrogate SNN for images, distilled from a model's predictions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikegate.classifiers.adapters.batching import encode_batch
from spikegate.classifiers.base import Classifier, Predictions
from spikegate.classifiers.surrogate.targets import compute_score_targets
from spikegate.inputs import Image, Sample
from spikegate.networks import (
    Differentiable,
    RateNetwork,
    TrainingConfig,
    compute_max_shift,
    make_differentiable,
    plan_layers,
    shift_images,
    train_network,
)

_BATCH_SIZE = 64
# The queries stay in memory, at one byte per pixel and channel.
_MAX_QUERY_BYTES = 2**28


class SurrogateClassifier(Classifier):
    """An image surrogate behind the `Classifier` interface.

    Args:
        differentiable: A result of `distill_image_surrogate`.
    """

    def __init__(self, differentiable: Differentiable) -> None:
        self._differentiable = differentiable

    def predict(self, samples: Sequence[Sample], key: bytes) -> Tensor:
        """Return `[N, classes]` scores. See `Classifier.predict`."""
        with torch.no_grad():
            return self._differentiable.forward(torch.from_numpy(encode_batch(samples, None, key)))

    def differentiable(self) -> Differentiable:
        """Return the surrogate's forward function."""
        return self._differentiable


def distill_image_surrogate(
    query_model: Callable[[Sequence[Any]], Predictions],
    images: Sequence[Image],
    rng: np.random.Generator,
    *,
    query_count: int = 12_000,
    device: str | None = None,
) -> Differentiable:
    """Train a surrogate on a model's predictions for shifted, blended and noisy images.

    Args:
        query_model: Classifies a batch of uint8 `[C, H, W]` images.
        images: Clean `[C, H, W]` images in [0, 1].
        rng: The source of the queries and the weights.
        query_count: The number of images that the model classifies, capped at 256 MiB and rounded down to whole
            batches of 64 (at least one).
        device: The torch device to train on.

    Raises:
        ModelError: If the model's scores are constant.
    """
    batch_count = max(min(query_count, _MAX_QUERY_BYTES // images[0].size) // _BATCH_SIZE, 1)
    queries = np.concatenate([_generate_queries(images, rng) for _ in range(batch_count)])
    predictions = [query_model(list(batch)) for batch in np.split(queries, batch_count)]
    targets = torch.from_numpy(compute_score_targets(predictions)).to(device)
    target_std = float(targets.std())
    network = RateNetwork(queries.shape[1:], targets.shape[1], plan_layers(queries.shape[1:], 16), rng).to(device)

    def compute_loss(indices: NDArray[np.intp]) -> Tensor:
        pixels = torch.from_numpy(queries[indices]).to(device) / 255
        return (network(pixels) - targets[indices] / target_std).square().mean()

    config = TrainingConfig(8 * batch_count + 50, _BATCH_SIZE, learning_rate=6e-3, weight_decay=0.3)
    train_network(network, compute_loss, len(queries), config, rng)
    with torch.no_grad():
        for parameter in network.readout.parameters():
            parameter.mul_(target_std)
    return make_differentiable(network, None)


def _generate_queries(images: Sequence[Image], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return a batch near the data, with noise that reveals the model's weights where the data is constant."""
    first, second = (np.stack([images[i] for i in row]) for row in rng.integers(len(images), size=(2, _BATCH_SIZE)))
    ratio, noise_level = rng.random((2, _BATCH_SIZE, 1, 1, 1), np.float32) ** 3
    shifted = shift_images(first, rng, compute_max_shift(first.shape), mirror=False)
    blend = shifted * (1 - ratio / 2) + second * ratio / 2
    blend += 0.15 * noise_level * rng.standard_normal(blend.shape, np.float32)
    return np.rint(blend.clip(0, 1) * 255).astype(np.uint8)
