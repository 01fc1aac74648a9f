"""Small, undefended SNNs for rate-coded images, to calibrate against."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from torch import Tensor

from spikegate.classifiers.adapters.pytorch.classifier import TorchClassifier
from spikegate.inputs import RateCoding, as_labels, as_samples, get_input_kind
from spikegate.networks import (
    ConvolutionSpec,
    RateNetwork,
    TrainingConfig,
    resolve_device,
    shift_images,
    train_image_network,
)
from spikegate.utils import ParameterError, format_unknown_name, validate_arguments


@dataclass(frozen=True)
class ArchitectureConfig:
    """The architecture and training schedule of an image reference network.

    Args:
        layers: The convolutions.
        encoding: The input's rate code.
        rate_steps: The optimizer steps on firing rates, which come first.
        spike_steps: The optimizer steps on spike trains.
        shift: The largest random translation, in pixels.
        mirror: Whether to augment with horizontal flips.
    """

    layers: tuple[ConvolutionSpec, ...]
    encoding: RateCoding
    rate_steps: int
    spike_steps: int
    shift: int = 1
    mirror: bool = False


ARCHITECTURE_CONFIGS = {
    "digits": ArchitectureConfig((ConvolutionSpec(8, 5), ConvolutionSpec(16)), RateCoding(3), 4000, 4000),
    "photos": ArchitectureConfig(
        (ConvolutionSpec(16), ConvolutionSpec(32), ConvolutionSpec(64)),
        RateCoding(8, "deterministic"),
        rate_steps=12_000,
        spike_steps=1500,
        shift=2,
        mirror=True,
    ),
}


@validate_arguments
def train_image_reference(
    images: Iterable[ArrayLike],
    labels: ArrayLike,
    *,
    design: str | ArchitectureConfig = "digits",
    effort: Annotated[float, Field(ge=0, le=100)] = 1.0,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> TorchClassifier:
    """Train a convolutional SNN, first on firing rates and then on spike trains.

    Args:
        images: `[C, H, W]` images, uint8 or float in [0, 1].
        labels: One class index per image.
        design: "digits" for data like MNIST, "photos" for data like CIFAR-10, or a configuration.
        effort: Scales the number of optimizer steps, from 0 to 100.
        seed: Seeds the weights and the augmentation.
        device: The training device. By default, a GPU if one is available.

    Raises:
        ParameterError: If an argument is invalid, or `images` holds no image.
    """
    config = design if isinstance(design, ArchitectureConfig) else ARCHITECTURE_CONFIGS.get(design)
    if config is None:
        raise ParameterError(format_unknown_name("design", design, ARCHITECTURE_CONFIGS), "design", design)
    samples = as_samples(images)
    if not samples or get_input_kind(samples[0]) != "images":
        raise ParameterError("images must hold at least one image, and no recording", "images")
    pixels = np.stack(samples)
    device = resolve_device(device)
    targets = torch.from_numpy(as_labels(labels, len(pixels))).to(device)
    rng = np.random.default_rng(seed)
    encoding, class_count = config.encoding, max(int(targets.max()) + 1, 2)

    def make_spike_batch(indices: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        spikes = encoding.encode(list(shift_images(pixels[indices], rng, config.shift, config.mirror)), rng.bytes(8))
        return torch.from_numpy(spikes).to(device).transpose(0, 1), targets[indices]

    def make_rate_batch(indices: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        if encoding.mode == "bernoulli":
            return make_spike_batch(indices)[0].mean(0), targets[indices]
        shifted = shift_images(pixels[indices], rng, config.shift, config.mirror)
        return torch.from_numpy(np.rint(shifted * encoding.steps) / encoding.steps).to(device), targets[indices]

    rate_network = RateNetwork(pixels.shape[1:], class_count, config.layers, rng, encoding.steps).to(device)
    rate_training = TrainingConfig(int(effort * config.rate_steps) + 10, 64, learning_rate=4e-3, weight_decay=0.05)
    train_image_network(rate_network, make_rate_batch, len(pixels), rate_training, rng)
    network = rate_network.to_spiking()
    spike_training = TrainingConfig(int(effort * config.spike_steps) + 10, 32, learning_rate=5e-4, weight_decay=0.05)
    train_image_network(network, make_spike_batch, len(pixels), spike_training, rng)
    return TorchClassifier(network, encoding=encoding, layout="TNCHW")
