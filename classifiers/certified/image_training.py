"""Training of the certified image classifier on its interval bounds (Gowal et al. 2018)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.classifiers.certified.image_network import IntervalNetwork
from spikegate.classifiers.certified.images import CertifiedImageClassifier
from spikegate.classifiers.hardened.classifier import HardeningConfig
from spikegate.inputs import Image
from spikegate.networks import TrainingConfig, shift_images, train_network

_WIDTH, _BATCH_SIZE, _STEPS = 24, 64, 2000
# Larger images get fewer steps, so that the cost stays that of a network with this many multiply-adds.
_REFERENCE_OPERATIONS = 3e6
# The fraction of the steps in which epsilon grows.
_RAMP_FRACTION = 0.5
# Without a given radius, epsilon follows the largest value at which this fraction of correct samples is proven.
_TARGET_PROVEN_FRACTION, _MAX_ADAPTIVE_EPSILON = 0.8, 0.2
# The weight of the loss on unperturbed images, beside that on the bounds.
_CLEAN_WEIGHT = 0.5


def train_certified_image_classifier(
    images: Sequence[Image],
    labels: NDArray[np.int64],
    config: HardeningConfig,
    rng: np.random.Generator,
    radius: float | None = None,
    *,
    mirror: bool = False,
) -> CertifiedImageClassifier:
    """Train a classifier to minimize the cross-entropy of its worst-case scores.

    Args:
        images: `[C, H, W]` images in [0, 1].
        labels: `[N]` classes.
        config: The class count, the effort and the device.
        rng: The source of the weights, the batches and the augmentation.
        radius: The L∞ distance to train for. By default it adapts to what the data allows.
        mirror: Whether to augment with horizontal flips.
    """
    network = IntervalNetwork(images[0].shape, config.class_count, _WIDTH, rng).to(config.device)
    step_count = int(_STEPS * config.effort * min(_REFERENCE_OPERATIONS / network.operation_count, 1)) + 20
    targets, step_index, adaptive_epsilon = torch.tensor(labels, device=config.device), 0, 2e-3
    max_shift = min(images[0].shape[1:]) // 24

    def compute_loss(indices: NDArray[np.intp]) -> Tensor:
        nonlocal step_index, adaptive_epsilon
        step_index += 1
        ramp = min(step_index / (_RAMP_FRACTION * step_count), 1)
        batch = shift_images(np.stack([images[index] for index in indices]), rng, max_shift, mirror)
        epsilon = adaptive_epsilon if radius is None else 1.05 * radius * ramp**2
        scores, bounds = network(torch.tensor(batch, device=config.device), targets[indices], epsilon)
        if radius is None and ramp < 1:
            correct_count = int((scores.argmax(1) == targets[indices]).sum())
            error = int((bounds.amax(1) <= 0).sum()) / max(correct_count, 1) - _TARGET_PROVEN_FRACTION
            adaptive_epsilon = min(
                epsilon * math.exp(np.clip(error, -0.1, 0.1) * min(200 / step_count, 1)), _MAX_ADAPTIVE_EPSILON
            )
        cross_entropy = nn.functional.cross_entropy
        return cross_entropy(bounds, targets[indices]) + _CLEAN_WEIGHT * cross_entropy(scores, targets[indices])

    train_network(network, compute_loss, len(images), TrainingConfig(step_count, _BATCH_SIZE, 1e-2, 0.01), rng)
    return network.cpu().to_classifier()
