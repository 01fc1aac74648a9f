"""Detects declarations that contradict a framework's neurons, which would silently swap the batch and time axes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch import nn

from spikegate.classifiers.adapters.axis_layout import AxisLayout
from spikegate.utils import Keyword, ModelError


class _LayoutRequirement(NamedTuple):
    pattern: str
    description: str


_FRAMEWORKS = ("spikingjelly", "snntorch", "sinabs", "norse")
_SINGLE_STEP = _LayoutRequirement("[^T]*$", "one step at a time, such as 'NCHW'")
_TIME_FIRST = _LayoutRequirement("TN", "all steps with time first, such as 'TNCHW'")
_BATCH_FIRST = _LayoutRequirement(
    r"\(?NT", "all steps with the batch first, such as 'NTCHW', or '(NT)CHW' for Squeeze layers"
)


def validate_layout(network: nn.Module, layout: AxisLayout) -> None:
    """Validate `layout` against a sequential `network`, up to the first custom layer, which may reorder the axes.

    Raises:
        ModelError: If a layer of neurons needs another axis order.
    """
    for layer in _iterate_layers(network):
        if type(layer).__module__.partition(".")[0] not in ("torch", *_FRAMEWORKS):
            return
        if (requirement := _get_requirement(layer)) and not re.match(requirement.pattern, layout.input):
            layer_name = type(layer).__name__
            message = f"layout is {layout.input!r}, but the network's {layer_name} takes {requirement.description}"
            raise ModelError(message, "layout", layout.input)


def validate_step_count(network: nn.Module, layout: AxisLayout, call_network: Callable[[], object]) -> None:
    """Validate that `call_network`, which must simulate all time steps in one call, advances the neurons repeatedly.

    Raises:
        ModelError: If all neurons of `network` take one step at a time, and each is called at most once.
    """
    call_counts: Counter[nn.Module] = Counter()
    neurons = [layer for layer in network.modules() if _get_requirement(layer)]
    hooks = [layer.register_forward_hook(lambda layer, *_: call_counts.update([layer])) for layer in neurons]
    try:
        call_network()
    finally:
        for hook in hooks:
            hook.remove()
    if call_counts and all(_get_requirement(layer) is _SINGLE_STEP and n == 1 for layer, n in call_counts.items()):
        problem = f"the network's {type(next(iter(call_counts))).__name__} would run for only one time step"
        if layout.has_time:
            message = f"layout is {layout.input!r}, but {problem}; it takes {_SINGLE_STEP.description}"
            raise ModelError(message, "layout", layout.input)
        raise ModelError(
            t"{problem} without an {Keyword('encoding')}; use DirectCoding(steps) to repeat the image in each step, "
            t"or RateCoding(steps)",
            "encoding",
        )


def find_fixed_batch_size(network: nn.Module, steps: int | None) -> int | None:
    """Return the batch size with which the sinabs layers in `network` split their first axis, if they have one.

    Raises:
        ModelError: If their `num_timesteps` differs from the encoding's `steps`.
    """
    for layer in network.modules():
        if _get_package_name(layer) == "sinabs":
            if steps is not None and getattr(layer, "num_timesteps", None) not in (None, -1, steps):
                message = f"the network has num_timesteps={layer.num_timesteps}, but the encoding has steps={steps}"
                raise ModelError(message, "steps", steps)
            if (batch_size := getattr(layer, "batch_size", None) or -1) > 0:
                return batch_size
    return None


def _iterate_layers(network: nn.Module) -> Iterator[nn.Module]:
    if type(network).forward is nn.Sequential.forward or type(network).__name__ == "SequentialState":
        for child in network.children():
            yield from _iterate_layers(child)
    else:
        yield network


def _get_package_name(layer: nn.Module) -> str | None:
    """Return the SNN framework that defines the class of `layer`, or one of its bases."""
    packages = (base.__module__.partition(".")[0] for base in type(layer).__mro__)
    return next((package for package in packages if package in _FRAMEWORKS), None)


def _get_requirement(layer: nn.Module) -> _LayoutRequirement | None:
    match _get_package_name(layer):
        case "spikingjelly" if hasattr(layer, "v_threshold"):
            return {"m": _TIME_FIRST, "s": _SINGLE_STEP}.get(getattr(layer, "step_mode", ""))
        case "snntorch" if hasattr(layer, "reset_mem"):
            return _SINGLE_STEP
        case "sinabs" if hasattr(layer, "is_state_initialised"):
            return _BATCH_FIRST
        case "norse" if hasattr(layer, "state_fallback"):
            is_cell = any(base.__name__.endswith("Cell") for base in type(layer).__mro__)
            return _SINGLE_STEP if is_cell else _TIME_FIRST
    return None
