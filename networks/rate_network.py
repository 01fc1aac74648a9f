"""A convolutional SNN for images, and the equivalent rate network that trains it in one time step.

An integrate-and-fire neuron with a subtractive reset maps an input rate `r` to `r` clipped to [0, 1] and rounded
to whole spikes (Bu et al. 2022). `RateNetwork` computes that function directly, and `to_spiking` transfers its
weights to a `SpikingNetwork`.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from spikegate.networks.interfaces import Weights
from spikegate.networks.spikingjelly_import import layer, neuron, surrogate
from spikegate.networks.stored_network import StoredNetwork
from spikegate.networks.training import initialize_weights


class ConvolutionSpec(NamedTuple):
    """One convolution: its output `channels`, and its square `kernel` size and `stride` in pixels."""

    channels: int
    kernel: int = 3
    stride: int = 2


def plan_layers(shape: Sequence[int], width: int) -> tuple[ConvolutionSpec, ...]:
    """Return three convolutions that reduce an image to about 4x4.

    Args:
        shape: The image's `(C, H, W)`.
        width: The channel count of the first convolution. Each later one doubles it.
    """
    stride = max(2, math.ceil(max(shape[1:]) / 16))
    return ConvolutionSpec(width, 2 * stride + 1, stride), ConvolutionSpec(2 * width), ConvolutionSpec(4 * width)


class MultiSpikeNeuron(nn.Module):
    """Neurons that integrate a whole window, then emit all their spikes at once.

    Args:
        steps: The window's length, which is also the maximum spike count.
    """

    def __init__(self, steps: int = 16) -> None:
        super().__init__()
        self.steps = steps
        self.count = surrogate.MultiLevelSpikeCount(steps)

    def forward(self, currents: Tensor) -> Tensor:
        """Return firing rates in [0, 1], with the shape of `currents`."""
        return self.count(currents * self.steps) / self.steps


class RateNetwork(StoredNetwork):
    """Convolutions with batch normalization and multi-spike neurons, and a linear readout.

    Args:
        shape: The input's `(C, H, W)`.
        class_count: The number of scores.
        layers: The convolutions.
        rng: The source of the initial weights.
        steps: The maximum spike count of a neuron.
    """

    stored_keys: ClassVar = {"plan": "plan", "convolutions": "convolutions", "norms": "norms", "readout": "readout"}

    def __init__(
        self,
        shape: Sequence[int],
        class_count: int,
        layers: Sequence[ConvolutionSpec],
        rng: np.random.Generator,
        steps: int = 16,
    ) -> None:
        super().__init__()
        self.fire = MultiSpikeNeuron(steps)
        # A buffer, so that the weights alone can rebuild the network.
        self.register_buffer("plan", torch.tensor([shape, *layers]))
        channels, height, width = shape
        self.convolutions, self.norms = nn.ModuleList(), nn.ModuleList()
        for output_channels, kernel, stride in layers:
            self.convolutions.append(nn.Conv2d(channels, output_channels, kernel, stride, kernel // 2, bias=False))
            self.norms.append(norm := nn.BatchNorm2d(output_channels))
            # Rates saturate at 1, so they start well below it.
            nn.init.constant_(norm.weight, 0.4)
            channels, height, width = output_channels, math.ceil(height / stride), math.ceil(width / stride)
        self.readout = nn.Linear(channels * height * width, class_count)
        initialize_weights(self, rng).to(memory_format=torch.channels_last)

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        """Rebuild a network, in evaluation mode, from the result of `export_weights`."""
        shape, *layers = weights["plan"].tolist()
        class_count, rng = len(weights["readout.bias"]), np.random.default_rng(0)
        return cls(shape, class_count, [ConvolutionSpec(*row) for row in layers], rng).load_weights(weights)

    def forward(self, rates: Tensor) -> Tensor:
        """Map `[N, C, H, W]` firing rates to `[N, classes]` scores."""
        rates = rates.contiguous(memory_format=torch.channels_last)
        with _enable_bfloat16(rates.device, self.training):
            for convolution, norm in zip(self.convolutions, self.norms, strict=True):
                rates = self.fire(norm(convolution(rates)))
        return self.readout(rates.flatten(1).float())

    def to_spiking(self) -> SpikingNetwork:
        """Return the multi-step network, with the normalization folded into its convolutions and a shared readout."""
        pairs: Any = zip(self.convolutions.eval(), self.norms.eval(), strict=True)
        return SpikingNetwork([fuse_conv_bn_eval(*pair) for pair in pairs], self.readout)


class SpikingNetwork(nn.Module):
    """Convolutions with integrate-and-fire neurons, simulated step by step.

    Args:
        convolutions: One module per layer.
        readout: Maps the last layer's flattened spikes to class currents.
    """

    def __init__(self, convolutions: Sequence[nn.Module], readout: nn.Linear) -> None:
        super().__init__()
        self.stages = nn.Sequential()
        for convolution in convolutions:
            self.stages.append(layer.SeqToANNContainer(convolution))
            self.stages.append(
                neuron.HalfThresholdIFNode(
                    surrogate_function=surrogate.PiecewiseQuadratic(), detach_reset=True, step_mode="m"
                )
            )
        self.readout = readout

    def forward(self, spikes: Tensor) -> Tensor:
        """Map `[T, N, C, H, W]` spikes to `[N, classes]` scores: the readout's mean current."""
        return self.readout(self.stages(spikes).flatten(2)).mean(0)


def _enable_bfloat16(device: torch.device, requested: bool) -> AbstractContextManager[object]:
    """Autocast only on a CPU with native bfloat16. On others it is slower than float32."""
    is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast("cpu", torch.bfloat16, enabled=requested and is_native)
