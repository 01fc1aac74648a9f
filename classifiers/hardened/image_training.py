"""Adversarial training of a small convolutional SNN on images."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.classifiers.base import Predictions
from spikegate.classifiers.hardened.classifier import HardenedModel, HardeningConfig
from spikegate.inputs import Image
from spikegate.networks import (
    ConvolutionSpec,
    RateNetwork,
    TrainingConfig,
    compute_max_shift,
    export_onnx,
    plan_layers,
    shift_images,
    train_image_network,
)

_MIN_EPSILON, _MAX_EPSILON = 0.012, 0.15
_RAMP_FRACTION, _MIN_ACCURACY_RATIO = 0.25, 0.88
# One image in this many has the noise of the largest epsilon, so that strong noise is learnt with any epsilon.
_NOISY_IMAGE_INTERVAL = 8
_MIN_DEEP_EFFORT = 4


def is_mirror_invariant(query_model: Callable[[Sequence[Image]], Predictions], images: Sequence[Image]) -> bool:
    """Return whether a horizontal flip keeps over 65% of the labels: true for photos, and false for digits.

    Args:
        query_model: Classifies a batch.
        images: `[C, H, W]` images, of which the first 300 are used.
    """
    originals = list(images[:300])
    mirrored = [image[..., ::-1] for image in originals]
    return bool(np.mean(query_model(originals).labels == query_model(mirrored).labels) > 0.65)


def estimate_training_epsilon(images: Sequence[Image], labels: NDArray[np.int64]) -> float:
    """Return an L∞ radius for adversarial training: twice the median class margin, clipped to [0.012, 0.15].

    An image's margin is its RMS pixel distance to the nearest image of another class, minus that to the nearest
    of its own.

    Args:
        images: `[C, H, W]` images in [0, 1], of which at most 1,000 are used.
        labels: `[N]` classes.
    """
    count = min(len(images), 1000, max(2**25 // images[0].size, 2))
    points = torch.from_numpy(np.stack(images[:count])).flatten(1)
    distances = torch.cdist(points, points).fill_diagonal_(torch.inf).numpy() / points.shape[1] ** 0.5
    is_same_class = labels[:count, None] == labels[:count]
    other_class_distance, same_class_distance = (
        np.where(mask, distances, 1).min(axis=1, initial=1) for mask in (~is_same_class, is_same_class)
    )
    return min(max(2 * float(np.median(other_class_distance - same_class_distance)), _MIN_EPSILON), _MAX_EPSILON)


def train_hardened_image_model(
    images: Sequence[Image],
    labels: NDArray[np.int64],
    epsilon: float,
    config: HardeningConfig,
    rng: np.random.Generator,
    *,
    mirror: bool = False,
) -> HardenedModel:
    """Train a classifier against one signed gradient step from a noisy start (de Jorge et al. 2022).

    Args:
        images: `[C, H, W]` images in [0, 1].
        labels: `[N]` classes.
        epsilon: The mean step size. Each image draws its own from [0, 2 * `epsilon`] (Kurakin et al. 2017).
        config: The training settings.
        rng: The source of the weights, the augmentation and the attacks.
        mirror: Whether to augment with horizontal flips.
    """
    shape, class_count, device = images[0].shape, config.class_count, config.device
    network = RateNetwork(shape, class_count, _plan_hardened_layers(shape, config.effort), rng).to(device)
    # More images take more steps to learn.
    step_count = int(2000 * config.effort * np.clip(len(images) / 5000, 1, 2)) + 20
    ramp = _EpsilonRamp(step_count)
    smoothed_targets = torch.eye(class_count, device=device) * 0.95 + 0.05 / class_count

    def make_batch(indices: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        augmented = shift_images(np.stack([images[index] for index in indices]), rng, compute_max_shift(shape), mirror)
        step_size, noise_level = 2 * ramp.level * epsilon * rng.random((2, len(indices), 1, 1, 1), np.float32)
        noise_level[::_NOISY_IMAGE_INTERVAL] = ramp.level * _MAX_EPSILON * rng.uniform(0, 2)
        augmented += 2 * noise_level * (2 * rng.random(augmented.shape, np.float32) - 1)
        pixels, targets = torch.from_numpy(augmented.clip(0, 1)).to(device), smoothed_targets[labels[indices]]
        scores = network(pixels.requires_grad_())
        ramp.record_accuracy(float((scores.argmax(1) == targets.argmax(1)).float().mean()))
        loss = nn.functional.cross_entropy(scores, targets)
        step = torch.from_numpy(step_size).to(device) * torch.autograd.grad(loss, pixels)[0].sign()
        return (pixels.detach() + step).clamp(0, 1), targets

    training = TrainingConfig(step_count, batch_size=64, learning_rate=6e-3, weight_decay=0.05)
    train_image_network(network, make_batch, len(images), training, rng)
    network.cpu()
    return HardenedModel(export_onnx(network, torch.zeros(2, *shape)), None, "images", network.export_weights())


class _EpsilonRamp:
    """Raises the attack's `level` from 0 to 1, and lowers it while it costs too much accuracy.

    A network that cannot resist the attack, because it is untrained or the contrast is low, learns to ignore its input.
    """

    def __init__(self, step_count: int) -> None:
        self.level = self._accuracy = self._peak_accuracy = 0.0
        self._increment = 1 / (_RAMP_FRACTION * step_count)

    def record_accuracy(self, batch_accuracy: float) -> None:
        self._accuracy += min(10 * self._increment, 1) * (batch_accuracy - self._accuracy)
        self._peak_accuracy = max(self._peak_accuracy, self._accuracy)
        is_learning = self._accuracy >= _MIN_ACCURACY_RATIO * self._peak_accuracy
        self.level = min(max(self.level + (self._increment if is_learning else -self._increment), 0), 1)


def _plan_hardened_layers(shape: Sequence[int], effort: float) -> list[ConvolutionSpec]:
    """Robustness needs capacity, so an `effort` of 4 or more adds layers, and channels in proportion to its root."""
    if effort < _MIN_DEEP_EFFORT:
        return list(plan_layers(shape, 24))
    first, second, third = plan_layers(shape, min(8 * round(2 * effort**0.5), 96))
    return [first, ConvolutionSpec(first.channels, stride=1), second, second._replace(stride=1), third]
