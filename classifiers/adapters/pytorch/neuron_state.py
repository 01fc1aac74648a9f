"""Exclusive access to a user's torch network, and the reset of its neurons."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

# Keyed by network, not by adapter, since two adapters may wrap one network.
_LOCKS: WeakKeyDictionary[nn.Module, threading.RLock] = WeakKeyDictionary()


def get_network_lock(network: nn.Module) -> threading.RLock:
    """Return the lock that serializes all use of `network`."""
    return _LOCKS.setdefault(network, threading.RLock())


@contextmanager
def acquire_network(network: nn.Module, *, eval_mode: bool) -> Iterator[None]:
    """Lock `network`, reset its neurons and freeze its parameters.

    On exit, the neurons are reset again, and the `training` and `requires_grad` flags are restored.

    Args:
        network: The network.
        eval_mode: Whether to switch it to evaluation mode.
    """
    with get_network_lock(network):
        modules = list(network.modules())
        training_flags = [module.training for module in modules]
        must_switch_mode = eval_mode and any(training_flags)
        trainable_parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        try:
            for parameter in trainable_parameters:
                parameter.requires_grad_(False)
            if must_switch_mode:
                network.eval()
            reset_neurons(modules)
            with _detach_changed_tensors(modules) if torch.is_grad_enabled() else nullcontext():
                yield
        finally:
            for parameter in trainable_parameters:
                parameter.requires_grad_(True)
            if must_switch_mode:
                network.train(training_flags[0])
                for module, is_training in zip(modules, training_flags, strict=True):
                    module.training = is_training
            reset_neurons(modules)


def reset_neurons(modules: Iterable[nn.Module]) -> None:
    """Reset the state of `modules` only. snnTorch's own helper would reset every network in the process."""
    for module in modules:
        module_class = type(module)
        if hasattr(module_class, "is_state_initialised"):
            # sinabs' own method clears its state in place, which would corrupt a pending backward pass.
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, torch.zeros_like(buffer))
        # SpikingJelly's method, then snnTorch's. Looked up on the class, since snnTorch has a tensor named `reset`.
        for name in ("reset", "reset_mem"):
            if callable(method := getattr(module_class, name, None)):
                method(module)


@contextmanager
def _detach_changed_tensors(modules: list[nn.Module]) -> Iterator[None]:
    """Replace each tensor that the block assigns or modifies by a copy, which a reset may then clear in place.

    The original belongs to the autograd graph, whose backward pass is still pending.
    """

    def list_tensors() -> list[tuple[dict[str, Any], str, Tensor]]:
        containers = [container for module in modules for container in (vars(module), module._buffers)]
        return [
            (container, name, value)
            for container in containers
            for name, value in container.items()
            if type(value) is Tensor and not value.is_inference()
        ]

    # The tensors are kept, so that their ids stay unique.
    versions = {id(tensor): (tensor._version, tensor) for _, _, tensor in list_tensors()}
    try:
        yield
    finally:
        for container, name, tensor in list_tensors():
            if versions.get(id(tensor), [None])[0] != tensor._version:
                container[name] = tensor.detach().clone()
