"""The hardened model's network for event frames."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from spikegate.classifiers.hardened.motion_features import MOTION_FEATURE_COUNT, compute_motion_features
from spikegate.networks import MultiSpikeNeuron, StoredNetwork, Weights

_SPIKE_STEPS = 8
_SATURATION = 1.5
_CHANNELS = 32, 48, 64
# The kernel size and the stride of each convolution.
_FRAME_LAYERS, _MOTION_LAYERS = ((3, 1), (3, 2), (3, 2)), ((5, 2), (3, 2), (3, 1))


class HardenedNetwork(StoredNetwork):
    """Three spiking convolutions, over all frames as channels or over their motion features.

    Args:
        shape: The input's `(T, C, H, W)`. H is 1 for spike trains.
        class_count: The number of scores.
        ceiling: The event count per voxel that maps to an input of 1. Inputs saturate at 1.5, which bounds the
            effect of events that an attacker concentrates in one voxel.
        reads_motion: Whether to read features that depend on neither the phase nor the event rate. `ceiling` is then
            a multiple of the recording's mean count, and the input may have any number of frames.
    """

    stored_keys: ClassVar = {
        "shape": "shape",
        "ceiling": "ceiling",
        "motion_gain": "motion_gain",
        "layers": "layers",
        "readout": "readout",
    }

    shape: Tensor
    ceiling: Tensor
    motion_gain: Tensor | None

    def __init__(
        self, shape: Sequence[int], class_count: int, ceiling: float = 1.0, reads_motion: bool = False
    ) -> None:
        super().__init__()
        steps, polarities, height, width = shape
        self.register_buffer("shape", torch.tensor(shape))
        self.register_buffer("ceiling", torch.tensor(ceiling))
        self.register_buffer("motion_gain", torch.tensor(3.0) if reads_motion else None)
        self.layers, self.neurons = nn.ModuleList(), MultiSpikeNeuron(_SPIKE_STEPS)
        input_channels = polarities * (MOTION_FEATURE_COUNT if reads_motion else steps)
        for channels, (kernel, stride) in zip(
            _CHANNELS, _MOTION_LAYERS if reads_motion else _FRAME_LAYERS, strict=True
        ):
            convolution = nn.Conv2d(input_channels, channels, kernel, stride, kernel // 2, bias=False)
            self.layers.append(nn.Sequential(convolution, norm := nn.BatchNorm2d(channels)))
            # Rates saturate at 1, so they start well below it.
            nn.init.constant_(norm.weight, 0.4)
            input_channels = channels
        self.readout = nn.Linear(_CHANNELS[-1] * math.ceil(height / 4) * math.ceil(width / 4), class_count)

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        """Rebuild a network, in evaluation mode, from the result of `export_weights`."""
        shape, class_count = weights["shape"].tolist(), len(weights["readout.bias"])
        return cls(shape, class_count, reads_motion="motion_gain" in weights).load_weights(weights)

    def compute_ceilings(self, frames: Tensor) -> Tensor:
        """Return the event count that maps to an input of 1, in a shape that broadcasts to `frames`."""
        if self.motion_gain is None:
            return self.ceiling
        return self.ceiling * frames.mean((1, 2, 3, 4), keepdim=True) + 1e-3

    def forward(self, frames: Tensor) -> Tensor:
        """Map `[N, T, C, H, W]` event counts to `[N, classes]` scores."""
        levels = frames / self.compute_ceilings(frames)
        if self.motion_gain is None:
            rates = levels.clamp(max=_SATURATION).flatten(1, 2)
        else:
            # A smooth saturation keeps the differences between busy cells, from which motion is computed.
            rates = self.motion_gain * compute_motion_features(_SATURATION * levels / (levels + _SATURATION / 2))
        rates = rates.contiguous(memory_format=torch.channels_last)
        for layer in self.layers:
            rates = self.neurons(layer(rates))
        return self.readout(rates.flatten(1))
