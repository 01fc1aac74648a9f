"""Removal of a network's final softmax, log-softmax or sigmoid, whose gradient vanishes for a confident output."""

import re
from collections.abc import Callable
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node
from torch.overrides import TorchFunctionMode

# Autograd nodes that only move, select or accumulate values, so each class's score rises with its activations.
_READOUT_NODE = re.compile(
    r"(Add|Alias|Amax|Cat|Clone|Div|Max|Mean|Mul|Permute|ReshapeAlias|Select|Slice|Squeeze|Stack|Sum|T|ToCopy|Transpose"
    r"|Unbind|UnsafeView|Unsqueeze|View)Backward\d"
)
_ACTIVATION_NAMES = {"softmax", "log_softmax", "sigmoid", "sigmoid_", "special_expit", "special_softmax"}


class FinalActivation(Enum):
    """The last operation of a network. Each value is the name of its autograd node."""

    SOFTMAX = "SoftmaxBackward0"
    LOG_SOFTMAX = "LogSoftmaxBackward0"
    SIGMOID = "SigmoidBackward0"
    # Rows that sum to 1, from a hand-written or compiled softmax.
    NORMALIZATION = "none"


def detect_final_activation(outputs: Tensor) -> FinalActivation | None:
    """Return the activation that produced the `[N, classes]` `outputs`, which must have an autograd graph."""
    if nodes := _find_activation_nodes(outputs):
        return FinalActivation(nodes[0].name())
    if outputs.ndim == 2 and outputs.shape[1] > 1 and outputs.is_floating_point():
        # Normalized spike counts are excluded by the first row, which belongs to a sample of zeros.
        is_normalized = (outputs >= 0).all() and (outputs[0] > 0).all() and ((outputs.sum(1) - 1).abs() < 1e-4).all()
        return FinalActivation.NORMALIZATION if is_normalized else None
    return None


def compute_logits(
    compute_outputs: Callable[[], Tensor], activation: FinalActivation, threshold: float | None
) -> tuple[Tensor, float | None]:
    """Call `compute_outputs`, and return its result and `threshold` on the scale before `activation`.

    If the outputs aggregate the activations of several steps, the result has the logarithm of the outputs as its
    value, so that the top class is unchanged, and the gradient of the aggregated logits.
    """
    if activation is FinalActivation.NORMALIZATION:
        return _compute_logarithm(compute_outputs().float()), threshold
    with _ActivationRecorder() as recorder:
        outputs = compute_outputs()
    if recorder.last_call is not None:
        logits, activated = recorder.last_call
        if activated.numel() == outputs.numel() and torch.equal(activated.reshape(outputs.shape), outputs):
            if threshold is not None:
                threshold = float(torch.tensor(threshold, dtype=torch.float64).logit(1e-12))
            return logits.reshape(outputs.shape), threshold
    for node in _find_activation_nodes(outputs):
        node.register_hook(lambda _, output_gradients: output_gradients)
    if activation is FinalActivation.LOG_SOFTMAX:
        return outputs, threshold
    if threshold is not None:
        threshold = float(_compute_logarithm(torch.tensor(threshold, dtype=torch.float32)))
    return _compute_logarithm(outputs.detach().float()) + (outputs - outputs.detach()), threshold


def _compute_logarithm(values: Tensor) -> Tensor:
    return values.clamp(min=torch.finfo(values.dtype).tiny).log()


def _find_activation_nodes(outputs: Tensor) -> list[Node]:
    """Return the nodes of the final activation, or none unless every path from `outputs` ends in one kind of them."""
    activation_names = {activation.value for activation in FinalActivation}
    pending, visited, found, has_offset = [outputs.grad_fn], set(), [], False
    while pending:
        if (node := pending.pop()) is None or node in visited:
            continue
        visited.add(node)
        if node.name() in activation_names:
            found.append(node)
            continue
        sources = [source for source, _ in node.next_functions]
        if not _READOUT_NODE.fullmatch(node.name()) or (
            node.name().startswith(("Div", "Mul")) and not _is_positive_scaling(node)
        ):
            return []
        has_offset |= node.name().startswith("Add") and None in sources
        pending += sources
    names = {node.name() for node in found}
    # A sigmoid plus a constant is the straight-through form of a spike.
    return [] if len(names) > 1 or (has_offset and FinalActivation.SIGMOID.value in names) else found


def _is_positive_scaling(node: Any) -> bool:
    """Return whether a product or quotient has a positive constant as its second operand."""
    return node.next_functions[-1][0] is None and bool((torch.as_tensor(node._saved_other) > 0).all())


class _ActivationRecorder(TorchFunctionMode):
    """Keeps copies of the argument and the result of the last activation, since a network may change either."""

    last_call: tuple[Tensor, Tensor] | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", None) not in _ACTIVATION_NAMES or not args:
            return function(*args, **(kwargs or {}))
        logits = args[0].clone()
        result = function(*args, **(kwargs or {}))
        self.last_call = logits, result.detach().clone()
        return result
