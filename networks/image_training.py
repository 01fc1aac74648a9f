"""Augmentation and the cross-entropy training loop of image networks."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.networks.gradient_model import forward_and_reset
from spikegate.networks.training import TrainingConfig, train_network


def compute_max_shift(shape: Sequence[int]) -> int:
    """Return the largest translation, in pixels, that preserves the class of an image of `shape` `(..., H, W)`."""
    return max(min(shape[-2:]) // 14, 1)


def shift_images(
    images: NDArray[np.float32], rng: np.random.Generator, max_shift: int, mirror: bool
) -> NDArray[np.float32]:
    """Return randomly translated copies of `images`, padded with their edge pixels.

    Args:
        images: `[N, C, H, W]` pixels.
        rng: The source of the offsets.
        max_shift: The largest offset on each axis, in pixels.
        mirror: Whether to flip every second image horizontally.
    """
    count, _, height, width = images.shape
    padded = np.pad(images, ((0, 0), (0, 0), (max_shift, max_shift), (max_shift, max_shift)), mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), axis=(2, 3))
    y_offsets, x_offsets = rng.integers(2 * max_shift + 1, size=(2, count))
    shifted = windows[np.arange(count), :, y_offsets, x_offsets]
    if mirror:
        shifted[::2] = shifted[::2, :, :, ::-1]
    return shifted


def train_image_network(
    network: nn.Module,
    make_batch: Callable[[NDArray[np.intp]], tuple[Tensor, Tensor]],
    sample_count: int,
    config: TrainingConfig,
    rng: np.random.Generator,
) -> None:
    """Call `train_network` with the cross-entropy loss.

    Args:
        network: A `RateNetwork` or a `SpikingNetwork`.
        make_batch: Maps sample indices to inputs, and to `[N]` labels or `[N, classes]` probabilities.
        sample_count: The size of the training set.
        config: The hyperparameters.
        rng: Shuffles the indices in each epoch.
    """

    def compute_loss(indices: NDArray[np.intp]) -> Tensor:
        inputs, targets = make_batch(indices)
        return torch.nn.functional.cross_entropy(forward_and_reset(network, inputs), targets)

    train_network(network, compute_loss, sample_count, config, rng)
