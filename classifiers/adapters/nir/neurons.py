"""NIR's neurons in discrete time, as one fused forward kernel and one backward kernel with surrogate gradients."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikegate.classifiers.adapters.nir.conventions import NeuronConfig
from spikegate.utils import ModelError, compile_kernel

type FloatArray = NDArray[np.float32]

_ZERO, _ONE = np.float32(0), np.float32(1)
_SURROGATE_SHARPNESS = np.float32(4)


class _NeuronConstants(NamedTuple):
    """Each step computes `v = decay * v + gain * input + bias`. The arrays hold one value per neuron.

    A neuron resets in the step of its spike if `resets_now`, and in the next step, after charging, if `resets_late`.
    """

    decay: FloatArray
    gain: FloatArray
    bias: FloatArray
    v_initial: FloatArray
    threshold: FloatArray
    v_reset: FloatArray
    floor: np.float32
    max_spikes: np.float32
    is_spiking: bool
    is_subtractive: bool
    is_inclusive: bool
    resets_now: bool
    resets_late: bool


class NeuronLayer:
    """Neurons that compute `v = decay * v + gain * input + (1 - decay) * v_rest` at each step.

    Args:
        shape: The shape of one step's input, to which the constants are broadcast.
        config: The reset rule and limits.
        decay: The fraction of the potential that remains after one step.
        gain: The input's weight.
        v_rest: The resting potential.
        threshold: The firing threshold. With `None`, the output is the potential.
        v_reset: The potential after a spike, under the "zero" reset.

    Raises:
        ModelError: If a constant is not finite, or `config.multi_spike` is set and a threshold is not positive.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        config: NeuronConfig,
        *,
        decay: Any,
        gain: Any,
        v_rest: Any = 0.0,
        threshold: Any = None,
        v_reset: Any = 0.0,
    ) -> None:
        # Convolutions are fastest with channels last, so the neurons are stored in that order.
        self._channels_last = len(shape) == 3
        is_spiking = threshold is not None
        threshold = threshold if is_spiking else 1.0
        if config.multi_spike and np.any(threshold <= 0):
            raise ModelError("multi_spike needs thresholds above zero", "multi_spike", True)
        # A neuron without a leak has no resting potential.
        v_initial = v_reset if config.framework == "spikingjelly" else np.where(decay == 1, v_reset, v_rest)
        per_neuron = decay, gain, (1 - decay) * v_rest, v_initial, threshold, v_reset
        is_late = config.reset.endswith("-late")
        self._constants = _NeuronConstants._make(
            [
                *(self._broadcast_constant(value, shape) for value in per_neuron),
                np.float32(-np.inf if config.floor is None else config.floor),
                np.float32(np.inf if config.multi_spike else 1),
                is_spiking,
                config.reset.startswith("subtract"),
                config.framework in ("sinabs", "spikingjelly"),
                not is_late,
                # With `reset_delay=False`, snnTorch still applies a late reset to a potential above the threshold.
                is_spiking and (is_late or (config.framework, config.reset) == ("snntorch", "subtract")),
            ]
        )

    def __call__(self, inputs: Tensor, potentials: Tensor | None) -> tuple[Tensor, Tensor]:
        """Map `[N, T, ...]` `inputs` and the previous `[N, neurons]` `potentials` to outputs and new potentials."""
        permuted = inputs.movedim(2, -1) if self._channels_last else inputs
        if potentials is None:
            potentials = torch.from_numpy(self._constants.v_initial).expand(len(inputs), -1)
        currents = permuted.contiguous().view(*inputs.shape[:2], -1)
        outputs, potentials = _NeuronFunction.apply(currents, potentials, self._constants)
        outputs = outputs.view(permuted.shape)
        return outputs.movedim(-1, 2) if self._channels_last else outputs, potentials

    def _broadcast_constant(self, value: Any, shape: tuple[int, ...]) -> FloatArray:
        values = np.broadcast_to(value, (1, *shape))[0]
        if not np.isfinite(values).all():
            raise ModelError("its constants must be finite, and its time constants above zero")
        return np.array(np.moveaxis(values, 0, -1) if self._channels_last else values, np.float32, order="C").ravel()


class _NeuronFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, initial: Tensor, constants: _NeuronConstants) -> tuple[Tensor, Tensor]:
        outputs = torch.empty_like(inputs)
        potentials = initial.detach().clone(memory_format=torch.contiguous_format)
        pre_reset = torch.empty_like(inputs if any(ctx.needs_input_grad) else inputs[:1, :1])
        _simulate_neurons(inputs.detach().numpy(), potentials.numpy(), constants, pre_reset.numpy(), outputs.numpy())
        ctx.save_for_backward(pre_reset)
        ctx.constants = constants
        return outputs, potentials

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor, potential_grad: Tensor) -> tuple[Tensor, Tensor, None]:
        (pre_reset,) = ctx.saved_tensors
        input_grad = torch.empty_like(pre_reset)
        initial_grad = potential_grad.clone(memory_format=torch.contiguous_format)
        _backpropagate_gradients(
            output_grad.contiguous().numpy(), initial_grad.numpy(), ctx.constants, pre_reset.numpy(), input_grad.numpy()
        )
        return input_grad, initial_grad, None


@compile_kernel(error_model="numpy", inline="always")
def _count_spikes(v: np.float32, threshold: np.float32, max_spikes: np.float32, is_inclusive: bool) -> np.float32:
    multiple = max(np.floor(v / threshold), _ZERO)
    return multiple if max_spikes > _ONE else (_ONE if (v > threshold) | (is_inclusive & (v == threshold)) else _ZERO)


@compile_kernel(error_model="numpy")
def _simulate_neurons(
    inputs: FloatArray, potentials: FloatArray, constants: _NeuronConstants, pre_reset: FloatArray, outputs: FloatArray
) -> None:
    """Advance `potentials` in place. `pre_reset` receives them before each reset: every step, or one reused row."""
    decay, gain, bias, _, threshold, v_reset, floor, max_spikes = constants[:8]
    is_spiking, is_subtractive, is_inclusive, resets_now, resets_late = constants[8:]
    late_spikes = np.zeros_like(decay)
    for sample in range(len(inputs)):
        v = potentials[sample]
        for step in range(inputs.shape[1]):
            current, output = inputs[sample, step], outputs[sample, step]
            charged = pre_reset[sample % len(pre_reset), step % pre_reset.shape[1]]
            for i in range(len(v)):
                charged[i] = decay[i] * v[i] + gain[i] * current[i] + bias[i]
            if not is_spiking:
                for i in range(len(v)):
                    v[i] = output[i] = charged[i]
                continue
            if resets_late:
                for i in range(len(v)):
                    late_spikes[i] = _count_spikes(v[i], threshold[i], max_spikes, is_inclusive)
                    if is_subtractive:
                        charged[i] -= late_spikes[i] * threshold[i]
                    elif late_spikes[i] > _ZERO:
                        charged[i] = v_reset[i]
            for i in range(len(v)):
                output[i] = _count_spikes(charged[i], threshold[i], max_spikes, is_inclusive)
            if not resets_now:
                for i in range(len(v)):
                    v[i] = max(charged[i], floor)
            elif is_subtractive:
                for i in range(len(v)):
                    v[i] = max(charged[i] - (output[i] - late_spikes[i]) * threshold[i], floor)
            else:
                for i in range(len(v)):
                    reset_value, charged_value = v_reset[i], charged[i]
                    v[i] = max(reset_value if output[i] > _ZERO else charged_value, floor)


@compile_kernel(error_model="numpy")
def _backpropagate_gradients(
    output_grads: FloatArray,
    potential_grads: FloatArray,
    constants: _NeuronConstants,
    pre_reset: FloatArray,
    input_grads: FloatArray,
) -> None:
    """Fill `input_grads`, and propagate `potential_grads` in place from the last step to the first."""
    decay, gain, _, _, threshold, _, floor, max_spikes, is_spiking, is_subtractive, _, resets_now, _ = constants
    # Subtracting `threshold` after the next step's leak equals subtracting `threshold / decay` before it.
    decrement = threshold if resets_now else threshold / np.maximum(decay, np.float32(1e-6))
    scale = np.where(threshold == _ZERO, _ONE, _ONE / np.abs(threshold))
    # With `multi_spike`, the spike count keeps rising above the threshold, so the slope stays at its peak.
    max_distance = _ZERO if max_spikes > _ONE else np.float32(np.inf)
    for sample in range(len(pre_reset)):
        v_grad = potential_grads[sample]
        for step in range(pre_reset.shape[1] - 1, -1, -1):
            charged = pre_reset[sample, step]
            output_grad, input_grad = output_grads[sample, step], input_grads[sample, step]
            if is_spiking:
                for i in range(len(v_grad)):
                    distance = min((charged[i] - threshold[i]) * scale[i], max_distance)
                    slope = scale[i] / (_ONE + _SURROGATE_SHARPNESS * distance * distance)
                    soft_slope = max(_ONE - slope * decrement[i], _ZERO)
                    hard_slope = _ZERO if charged[i] > threshold[i] else _ONE
                    reset_slope = _ZERO if charged[i] < floor else (soft_slope if is_subtractive else hard_slope)
                    input_grad[i] = output_grad[i] * slope + v_grad[i] * reset_slope
            else:
                for i in range(len(v_grad)):
                    input_grad[i] = output_grad[i] + v_grad[i]
            for i in range(len(v_grad)):
                v_grad[i] = input_grad[i] * decay[i]
                input_grad[i] *= gain[i]
