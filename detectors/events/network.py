"""The torch form of the detector network for recordings. Serving never imports this module."""

from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.detectors.detection import OUTPUT_COUNT
from spikegate.networks import StoredNetwork, Weights, neuron, surrogate

_HIDDEN_SIZE = 96


class EventDetectorNetwork(StoredNetwork):
    """One layer of integrate-and-fire neurons, read out by their firing rates.

    Args:
        input_count: The encoder's number of inputs per step.

    Attributes:
        centre: The mean of each input on clean samples.
        spread: The divisor of each centred input.
    """

    stored_keys: ClassVar = {"centre": "centre", "spread": "spread", "synapses": "synapses", "readout": "readout"}

    centre: Tensor
    spread: Tensor

    def __init__(self, input_count: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(input_count))
        self.register_buffer("spread", torch.ones(input_count))
        self.synapses = nn.Linear(input_count, _HIDDEN_SIZE)
        self.neurons = neuron.IFNode(v_reset=None, surrogate_function=surrogate.ATan(), detach_reset=True)
        self.readout = nn.Linear(_HIDDEN_SIZE, OUTPUT_COUNT)

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        """Return the network whose `export_weights` gave `weights`."""
        return cls(len(weights["centre"])).load_weights(weights)

    def select_inputs(self, indices: NDArray[np.int64]) -> Self:
        """Return a copy that has only the inputs at `indices`."""
        weights = self.export_weights()
        return self.from_weights(
            weights | {name: weights[name][..., indices] for name in ("centre", "spread", "synapses.weight")}
        )

    def compute_connection_weights(self) -> NDArray[np.float32]:
        """Return each input's total absolute weight towards the outputs, `[input_count]`."""
        return (self.readout.weight.norm(dim=0) @ self.synapses.weight.abs()).detach().numpy()

    def forward(self, spikes: Tensor) -> Tensor:
        """Map `[N, steps, input_count]` log spike counts to `[N, OUTPUT_COUNT]` outputs."""
        currents = self.synapses((spikes - self.centre) / self.spread) + 0.5
        return self.readout(torch.stack([self.neurons(current) for current in currents.unbind(1)]).mean(0) - 0.5)
