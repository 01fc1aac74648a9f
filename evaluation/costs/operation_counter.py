"""Counts the synaptic operations of a torch network by tracing a forward pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CONVOLUTIONS = torch.conv1d, torch.conv2d, torch.conv3d
# The parameter names of each counted function, whose arguments may be positional or keywords.
_PARAMETER_NAMES: dict[Any, tuple[str, ...]] = {
    **dict.fromkeys(_CONVOLUTIONS, ("input", "weight", "bias", "stride", "padding", "dilation", "groups")),
    **dict.fromkeys((torch.matmul, Tensor.matmul, Tensor.__matmul__), ("input", "other")),
    torch.mm: ("input", "mat2"),
    torch.nn.functional.linear: ("input", "weight"),
}


@dataclass
class LayerCounts:
    """One layer's totals over a batch. An operation is one nonzero input that crosses one synapse.

    Args:
        neuron_count: The outputs for one input.
        fan_in: The synapses of each neuron.
        accumulates: The operations on binary inputs, which need no multiplier.
        multiplies: The operations on other inputs.
        dense_operations: The operations if no input were zero.
    """

    neuron_count: int
    fan_in: int
    accumulates: float = 0
    multiplies: float = 0
    dense_operations: float = 0


def count_operations(forward: Callable[[Tensor], Tensor], inputs: Tensor) -> list[LayerCounts]:
    """Return the counts of each convolution and dense layer in `forward(inputs)`. Its parameters must be frozen."""
    with torch.enable_grad(), _OperationCounter() as counter:
        forward(inputs.clone().requires_grad_())
    return list(counter.layers.values())


class _OperationCounter(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.layers: dict[tuple[int, tuple[int, ...]], LayerCounts] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # Only tensors that depend on the input require a gradient, which excludes work on constants.
        if func in _PARAMETER_NAMES and result.requires_grad:
            with torch.no_grad():
                self._count_call(func, dict(zip(_PARAMETER_NAMES[func], args, strict=False)) | (kwargs or {}), result)
        return result

    def _count_call(self, function: Any, arguments: dict[str, Any], result: Tensor) -> None:
        inputs, weight = (arguments.pop(name) for name in _PARAMETER_NAMES[function][:2])
        if not inputs.requires_grad:
            return
        active = (inputs != 0).to(inputs.dtype)
        if function in _CONVOLUTIONS:
            neuron_count, fan_in = result[0].numel(), weight[0].numel()
            operations = function(active, torch.ones_like(weight), **arguments | {"bias": None}).double().sum()
        else:
            neuron_count, fan_in = result.shape[-1], inputs.shape[-1]
            operations = active.double().sum() * neuron_count
        # A network that is called once for each time step reuses its weights.
        layer = self.layers.setdefault((weight.data_ptr(), tuple(weight.shape)), LayerCounts(neuron_count, fan_in))
        layer.dense_operations += result.numel() * fan_in
        if torch.equal(active, inputs):
            layer.accumulates += float(operations)
        else:
            layer.multiplies += float(operations)
