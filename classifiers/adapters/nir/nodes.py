"""Each type of NIR node as a function that maps `[N, T, ...]` input and a state to output and the next state.

Neurons follow NIR's equations, integrated by Euler steps of `dt`, except where the exporting framework differs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikegate.classifiers.adapters.nir.conventions import NeuronConfig
from spikegate.classifiers.adapters.nir.neurons import NeuronLayer
from spikegate.inputs import MAX_STEPS
from spikegate.utils import ModelError

type Operation = Callable[[Tensor, Any], tuple[Tensor, Any]]
type Shape = tuple[int, ...]


def build_operation(node: Any, shape: Shape, config: NeuronConfig) -> Operation:
    """Return the operation that computes a NIR node.

    Args:
        node: The node.
        shape: The shape of one step's input, without the batch axis.
        config: The neuron behaviour that NIR does not specify.

    Raises:
        ModelError: If the node's type is unsupported, or its constants are invalid.
    """
    if (node_type := type(node).__name__) not in _BUILDERS:
        raise ModelError(f"only these node types are supported: {', '.join(_BUILDERS)}")
    return _BUILDERS[node_type](node, shape, config)


def is_stateless(node: Any) -> bool:
    """Return whether the output of a NIR node depends only on its input in the same step."""
    return type(node).__name__ not in ("CubaLI", "CubaLIF", "Delay", "I", "IF", "LI", "LIF")


@dataclass(frozen=True)
class _StatelessOperation:
    """Runs on all steps at once, with time folded into the batch."""

    function: Callable[[Tensor], Tensor]

    def __call__(self, inputs: Tensor, state: None) -> tuple[Tensor, None]:
        return self.function(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2]), None


@dataclass(frozen=True)
class _ChainedOperation:
    first: Operation
    second: Operation

    def __call__(self, inputs: Tensor, state: Any) -> tuple[Tensor, Any]:
        first_state, second_state = state or (None, None)
        intermediate, first_state = self.first(inputs, first_state)
        outputs, second_state = self.second(intermediate, second_state)
        return outputs, (first_state, second_state)


@dataclass(frozen=True)
class _DelayOperation:
    steps: Tensor

    def __call__(self, inputs: Tensor, buffer: Tensor | None) -> tuple[Tensor, Tensor]:
        batch_size, steps, *shape = inputs.shape
        max_delay = int(self.steps.max())
        history = torch.cat([inputs.new_zeros(batch_size, max_delay, *shape) if buffer is None else buffer, inputs], 1)
        time_indices = torch.arange(steps).view(-1, *[1] * len(shape)) + max_delay
        return history.gather(1, (time_indices - self.steps).expand(inputs.shape)), history[:, steps:]


def _to_tensor(values: Any) -> Tensor:
    tensor = torch.from_numpy(np.array(np.asarray(values), np.float32))
    if not tensor.isfinite().all():
        raise ModelError("its values must be finite")
    return tensor


def _read_bias(node: Any) -> Tensor | None:
    bias = getattr(node, "bias", None)
    return _to_tensor(bias).flatten() if bias is not None and np.asarray(bias).any() else None


def _to_sizes(value: Any) -> Any:
    return value if isinstance(value, str) else np.asarray(value, int).tolist()


def _build_identity(node: Any, shape: Shape, config: NeuronConfig) -> Operation:
    return _StatelessOperation(Tensor.float)


def _build_flatten(node: Any, shape: Shape, config: NeuronConfig) -> Operation:
    start, end = (int(axis) + (int(axis) >= 0) for axis in (node.start_dim, node.end_dim))
    return _StatelessOperation(partial(torch.flatten, start_dim=min(start, len(shape)), end_dim=end))


def _build_linear(node: Any, shape: Shape, config: NeuronConfig) -> Operation:
    weight = _to_tensor(node.weight)
    product = _StatelessOperation(partial(functional.linear, weight=weight, bias=_read_bias(node)))
    # Exporters disagree on whether Flatten counts the batch axis, so the input may have an extra axis.
    if shape[-1] != weight.shape[-1]:
        return _ChainedOperation(_StatelessOperation(torch.nn.Flatten()), product)
    return product


def _build_convolution(node: Any, shape: Shape, config: NeuronConfig) -> Operation:
    weight = _to_tensor(node.weight)
    options = {name: _to_sizes(getattr(node, name)) for name in ("stride", "padding", "dilation", "groups")}
    if weight.ndim == 3:
        return _StatelessOperation(partial(functional.conv1d, weight=weight, bias=_read_bias(node), **options))
    weight = weight.contiguous(memory_format=torch.channels_last)
    return _StatelessOperation(partial(functional.conv2d, weight=weight, bias=_read_bias(node), **options))


def _build_pooling(node: Any, shape: Shape, config: NeuronConfig, divisor: int | None = None) -> Operation:
    options = {name: _to_sizes(getattr(node, name)) for name in ("kernel_size", "stride", "padding")}
    return _StatelessOperation(partial(functional.avg_pool2d, divisor_override=divisor, **options))


def _build_scale(node: Any, shape: Shape, config: NeuronConfig) -> Operation:
    return _StatelessOperation(partial(torch.mul, other=_to_tensor(node.scale)))


def _build_threshold(node: Any, shape: Shape, config: NeuronConfig) -> Operation:
    config = replace(config, reset="zero", multi_spike=False, framework="nir")
    return NeuronLayer(shape, config, decay=0.0, gain=1.0, threshold=np.asarray(node.threshold))


def _build_delay(node: Any, shape: Shape, config: NeuronConfig) -> Operation:
    steps = (_to_tensor(node.delay).double() / config.dt).round()
    if not 0 <= steps.min() <= steps.max() <= MAX_STEPS:
        raise ModelError(f"delays must be from 0 to {MAX_STEPS:,} steps of dt")
    return _DelayOperation(steps.long())


def _read_spike_parameters(node: Any) -> dict[str, Any]:
    return {
        setting: np.asarray(value)
        for setting, name in (("threshold", "v_threshold"), ("v_reset", "v_reset"))
        if (value := getattr(node, name, None)) is not None
    }


def _compute_leak_fraction(tau: Any, config: NeuronConfig) -> Any:
    """Return `dt / tau`: the fraction of the distance to its steady state that a variable covers in one step."""
    if config.framework == "sinabs":
        return -np.expm1(-config.dt / np.asarray(tau, np.float64))
    min_tau = float(np.asarray(tau).min())
    if not config.dt <= min_tau * (1 + 1e-5):
        raise ModelError(
            f"dt={config.dt:g} is longer than its time constant of {min_tau:g}; "
            "pass the dt that the graph was exported with, not the duration of a frame",
            "dt",
            config.dt,
        )
    return np.minimum(config.dt / np.asarray(tau, np.float64), 1)


def _build_integrator(node: Any, shape: Shape, config: NeuronConfig) -> Operation:
    # Norse adds the input to the potential, whatever its time step.
    gain = (1.0 if config.framework == "norse" else config.dt) * np.asarray(node.r, np.float64)
    return NeuronLayer(shape, config, decay=1.0, gain=gain, **_read_spike_parameters(node))


def _compute_gain(leak: Any, resistance: Any) -> Any:
    """Return `leak * resistance`. snnTorch exports a decay of 1 as an infinite time constant and resistance."""
    is_limit = (leak == 0) & np.isposinf(np.asarray(resistance))
    return np.where(is_limit, 1, leak) * np.where(is_limit, 1, resistance)


def _build_leaky_integrator(node: Any, shape: Shape, config: NeuronConfig, tau: str = "tau") -> Operation:
    leak = _compute_leak_fraction(getattr(node, tau), config)
    gain, v_rest = _compute_gain(leak, node.r), np.asarray(node.v_leak)
    return NeuronLayer(shape, config, decay=1 - leak, gain=gain, v_rest=v_rest, **_read_spike_parameters(node))


def _build_current_based_neurons(node: Any, shape: Shape, config: NeuronConfig) -> Operation:
    leak = _compute_leak_fraction(node.tau_syn, config)
    # In Norse, the input is a jump of the current.
    gain = np.asarray(node.w_in) if config.framework == "norse" else _compute_gain(leak, node.w_in)
    synapses = NeuronLayer(shape, config, decay=1 - leak, gain=gain)
    return _ChainedOperation(synapses, _build_leaky_integrator(node, shape, config, "tau_mem"))


_BUILDERS: dict[str, Callable[[Any, Shape, NeuronConfig], Operation]] = {
    "Affine": _build_linear,
    "AvgPool2d": _build_pooling,
    "Conv1d": _build_convolution,
    "Conv2d": _build_convolution,
    "CubaLI": _build_current_based_neurons,
    "CubaLIF": _build_current_based_neurons,
    "Delay": _build_delay,
    "Flatten": _build_flatten,
    "I": _build_integrator,
    "IF": _build_integrator,
    "Input": _build_identity,
    "LI": _build_leaky_integrator,
    "LIF": _build_leaky_integrator,
    "Linear": _build_linear,
    "Output": _build_identity,
    "Scale": _build_scale,
    "SumPool2d": partial(_build_pooling, divisor=1),
    "Threshold": _build_threshold,
}
