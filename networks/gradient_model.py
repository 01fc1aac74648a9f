"""Stateless, thread-safe forward passes of SpikingJelly networks."""

import threading

from torch import Tensor, nn

from spikegate.inputs import Encoding
from spikegate.networks.interfaces import Differentiable
from spikegate.networks.spikingjelly_import import functional


def forward_and_reset(network: nn.Module, inputs: Tensor) -> Tensor:
    """Return `network(inputs)`, and reset the network's SpikingJelly neurons, also after an exception."""
    try:
        return network(inputs)
    finally:
        functional.reset_net(network)


def make_differentiable(network: nn.Module, encoding: Encoding | None, device: str | None = None) -> Differentiable:
    """Freeze a trained SpikingJelly network, and return a `Differentiable` that any thread can call.

    Args:
        network: The network. It is switched to evaluation mode, and its parameters stop requiring gradients.
        encoding: The encoding of its input, or `None` for plain images.
        device: The device to run on, or `None` for the input's.
    """
    return Differentiable(_LockedForward(network.eval().requires_grad_(False), device), encoding)


def move_to_device(differentiable: Differentiable, device: str | None) -> Differentiable:
    """Return a result of `make_differentiable` that runs on `device`. A user's network is returned unchanged."""
    if device is None or not isinstance(differentiable.forward, _LockedForward):
        return differentiable
    return Differentiable(differentiable.forward.with_device(device), differentiable.encoding)


class _LockedForward:
    """Runs a stateful network on one thread at a time, on `device` or else on the input's."""

    def __init__(self, network: nn.Module, device: str | None) -> None:
        self.network, self._device, self._lock = network, device, threading.Lock()

    def with_device(self, device: str) -> _LockedForward:
        """Return a forward function on `device` that shares the network, and therefore its lock."""
        forward = _LockedForward(self.network, device)
        forward._lock = self._lock
        return forward

    def __call__(self, inputs: Tensor) -> Tensor:
        device = self._device or inputs.device
        with self._lock:
            return forward_and_reset(self.network.to(device), inputs.to(device)).to(inputs.device)

    def __reduce__(self) -> tuple[type, tuple[nn.Module, str | None]]:
        return _LockedForward, (self.network, self._device)
