"""Gradient operations that the attacks on recordings and on images share."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from spikegate.attacks.base import Labels
from spikegate.utils import ModelError, ParameterError

if TYPE_CHECKING:
    from torch import Tensor

_SURROGATE_HINT = "wrap the model in FunctionClassifier to use a surrogate"


def compute_margin_gradients(
    forward: Callable[..., Tensor], inputs: Sequence[Tensor], labels: Labels, target_classes: Labels | None = None
) -> tuple[Tensor, ...]:
    """Return the gradient of a wrong class's score minus the label's score, for each tensor of `inputs`.

    With a softmax p over the scores, the thesis's loss -log(1 - p_label) falls in this direction. Unlike that
    loss's gradient, this one does not vanish when p saturates.

    Args:
        forward: Maps `*inputs` to `[N, classes]` scores.
        inputs: Tensors whose first axis is the batch.
        labels: `[N]` true labels.
        target_classes: `[N]` wrong classes. By default, a soft maximum selects those with the highest scores.

    Raises:
        ModelError: If the scores have no gradient.
        ParameterError: If a label is not a class of the model.
    """
    import torch

    with torch.enable_grad():
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        scores = forward(*inputs)
        validate_scores(scores, labels)
        class_weights = _compute_class_weights(scores.detach().numpy(), labels, target_classes)
        return torch.autograd.grad(scores, inputs, torch.from_numpy(class_weights))


def validate_scores(scores: Tensor, labels: Labels) -> None:
    """Check that the `[N, classes]` `scores` are differentiable and cover the `[N]` `labels`.

    Raises:
        ModelError: If `scores` has no gradient.
        ParameterError: If a label is not a class of the model.
    """
    if (max_label := int(labels.max())) >= scores.shape[1]:
        message = f"the model has {scores.shape[1]} classes, but labels contains {max_label}"
        raise ParameterError(message, "labels", max_label)
    if not scores.requires_grad:
        raise ModelError(f"no gradient reaches the model's input; {_SURROGATE_HINT}", "model")


def validate_gradient(gradient: NDArray[np.float32], *, allow_zero: bool = False) -> None:
    """Reject a batch's `gradient` if it would make an attack fail and the model appear robust.

    Raises:
        ModelError: If `gradient` is not finite or, without `allow_zero`, is zero everywhere.
    """
    if not np.isfinite(gradient.sum()):
        raise ModelError(f"the model's gradients are not finite; {_SURROGATE_HINT}", "model")
    if not allow_zero and not gradient.any():
        raise ModelError(f"the model's gradients are all zero; {_SURROGATE_HINT}", "model")


def project_orthogonal(gradient: Any, direction: Any) -> Any:
    """Return `gradient` without its component along `direction`: two flat arrays, or two `[N, C, H, W]` tensors."""
    # The branches round differently, and seeded results depend on the rounding.
    if isinstance(gradient, np.ndarray):
        return gradient - direction * (np.sum(gradient * direction) / (np.sum(direction * direction) or 1))
    dot_products = (gradient * direction).sum((1, 2, 3), keepdim=True)
    return gradient - direction * dot_products / direction.square().sum((1, 2, 3), keepdim=True).clamp(min=1e-30)


def _compute_class_weights(scores: NDArray[Any], labels: Labels, target_classes: Labels | None) -> NDArray[Any]:
    one_hot = np.eye(scores.shape[1], dtype=scores.dtype)
    if target_classes is not None:
        return one_hot[target_classes] - one_hot[labels]
    wrong_scores = np.where(one_hot[labels] > 0, -np.inf, scores)
    temperature = np.maximum(0.05 * np.ptp(scores, axis=1, keepdims=True), np.finfo(scores.dtype).tiny)
    weights = np.exp((wrong_scores - wrong_scores.max(axis=1, keepdims=True)) / temperature)
    return (weights / weights.sum(axis=1, keepdims=True) - one_hot[labels]).astype(scores.dtype)
