"""The reference networks' LIF layer, which simulates all time steps in one kernel on the CPU."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikegate.classifiers.reference.sparse_linear import can_use_kernel, to_array
from spikegate.networks import neuron, surrogate
from spikegate.utils import compile_kernel

# `[T, neurons]`.
type _Steps = NDArray[np.float32]


class FusedLifLayer(neuron.LIFNode):
    """SpikingJelly's multi-step LIF neurons with a threshold of 1, a subtractive reset and the `ATan` surrogate."""

    v: float | Tensor

    def __init__(self) -> None:
        super().__init__(
            decay_input=False, v_reset=None, surrogate_function=surrogate.ATan(), detach_reset=True, step_mode="m"
        )

    def multi_step_forward(self, x_seq: Tensor) -> Tensor:
        """Map `[T, ...]` currents to spikes. The kernel starts from reset neurons and records no `v_seq`."""
        if isinstance(self.v, Tensor) or self.store_v_seq or not can_use_kernel(x_seq):
            return super().multi_step_forward(x_seq)
        spikes, self.v = _LifSteps.apply(x_seq, np.float32(1 - 1 / self.tau))
        return spikes


class _LifSteps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, currents: Tensor, decay: np.float32) -> tuple[Tensor, Tensor]:
        rows = to_array(currents).reshape(len(currents), -1)
        spikes, potentials = currents.new_empty(currents.shape), currents.new_zeros(currents.shape[1:])
        slopes = currents.new_empty(rows.shape if ctx.needs_input_grad[0] else (0, 0))
        _simulate_steps(rows, decay, potentials.numpy().ravel(), spikes.numpy().reshape(rows.shape), slopes.numpy())
        ctx.decay = decay
        ctx.save_for_backward(slopes)
        return spikes, potentials

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, spike_gradient: Tensor, potential_gradient: Tensor) -> tuple[Tensor, None]:
        slopes, gradient = ctx.saved_tensors[0].numpy(), spike_gradient.new_empty(spike_gradient.shape)
        rows, carried = to_array(spike_gradient).reshape(slopes.shape), to_array(potential_gradient).flatten()
        _backpropagate_steps(rows, ctx.decay, slopes, carried, gradient.numpy().reshape(slopes.shape))
        return gradient, None


@compile_kernel(error_model="numpy")
def _simulate_steps(
    currents: _Steps, decay: np.float32, potentials: NDArray[np.float32], spikes: _Steps, slopes: _Steps
) -> None:
    """Advance `potentials`, and fill `spikes` and, unless it is empty, `slopes` with the surrogate's derivative."""
    one, zero, pi = np.float32(1), np.float32(0), np.float32(math.pi)
    for step in range(len(currents)):
        step_currents, step_spikes = currents[step], spikes[step]
        for index in range(len(potentials)):
            potentials[index] = potentials[index] * decay + step_currents[index]
        if len(slopes):
            step_slopes = slopes[step]
            for index in range(len(potentials)):
                distance = pi * (potentials[index] - one)
                step_slopes[index] = one / (one + distance * distance)
        for index in range(len(potentials)):
            spike = one if potentials[index] >= one else zero
            step_spikes[index] = spike
            potentials[index] -= spike


@compile_kernel()
def _backpropagate_steps(
    spike_gradient: _Steps, decay: np.float32, slopes: _Steps, carried: NDArray[np.float32], gradient: _Steps
) -> None:
    """Fill the currents' `gradient`. `carried` starts as the gradient of the final potentials, and is overwritten."""
    for step in range(len(slopes) - 1, -1, -1):
        source, step_slopes, target = spike_gradient[step], slopes[step], gradient[step]
        for index in range(len(carried)):
            total = source[index] * step_slopes[index] + carried[index]
            target[index], carried[index] = total, total * decay
