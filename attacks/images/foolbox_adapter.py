"""The base class of the attacks that run in Foolbox, with image batching and score scaling."""

import functools
import math
import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.random import Generator
from pydantic import Field

from spikegate.attacks.base import Attack, Labels
from spikegate.attacks.gradients import validate_gradient, validate_scores
from spikegate.attacks.target import Target
from spikegate.inputs import Image
from spikegate.utils import ValidatedFields

if TYPE_CHECKING:
    from torch import Tensor

type Forward = Callable[[Tensor], Tensor]
type IterationCount = Annotated[int, Field(ge=1, le=100_000)]

# The range to which a clean image's scores are scaled, so that spike counts do not saturate the softmax.
LOGIT_RANGE = 8.0
_MAX_BATCH_PIXELS = 2**17
# `warnings.catch_warnings` is not thread-safe, and attacks run on worker threads.
_IMPORT_LOCK = threading.Lock()


@dataclass(frozen=True)
class FoolboxBatch:
    """The inputs of one Foolbox run.

    Attributes:
        target: The model under attack.
        compute_logits: Maps `[N, C, H, W]` images to `[N, classes]` scores, scaled for this batch.
        clean: `[N, C, H, W]` images in [0, 1].
        criterion: The Foolbox criterion of success.
        rng: The source of all random draws.
    """

    target: Target
    compute_logits: Forward
    clean: Tensor
    criterion: Any
    rng: Generator

    def run_attack(self, attack: Any, **options: Any) -> Tensor:
        """Return the `[N, C, H, W]` images that the Foolbox `attack` produces with `options`."""
        import eagerpy

        foolbox, compute_logits = import_foolbox(), self.compute_logits

        class Model(foolbox.Model):  # type: ignore[name-defined]
            bounds = foolbox.types.Bounds(0, 1)

            def __call__(self, inputs: Any) -> Any:
                return eagerpy.astensor(compute_logits(inputs.raw))

        return attack.run(Model(), self.clean, self.criterion, **options)


class FoolboxAttack(ValidatedFields, Attack):
    """The base class of Foolbox attacks. With `targeted`, the target class is the label plus one, cyclically."""

    accepts = "images"
    needs_gradients = True
    targeted: bool = False

    def perturb(self, target: Target, samples: list[Image], labels: Labels, rng: Generator) -> list[Image]:
        import torch

        foolbox = import_foolbox()
        attacked: list[Image] = []
        for clean, true_labels in generate_image_batches(samples, labels):
            compute_logits = _scale_scores(target.gradients.forward, clean, true_labels)
            criterion = foolbox.Misclassification(true_labels)
            if self.targeted:
                criterion = foolbox.TargetedMisclassification((true_labels + 1) % compute_logits(clean).shape[1])
            with torch.enable_grad():
                images = self._perturb_batch(FoolboxBatch(target, compute_logits, clean, criterion, rng))
                attacked += list(images.detach().clamp(0, 1).numpy())
        return attacked

    @abstractmethod
    def _perturb_batch(self, batch: FoolboxBatch) -> Tensor: ...


@functools.cache
def import_foolbox() -> Any:
    """Return the `foolbox` module, without the warning caused by its import of `scipy.ndimage.filters`."""
    with _IMPORT_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*scipy\.ndimage\.filters", DeprecationWarning)
        import foolbox

    return foolbox


def generate_image_batches(images: Sequence[Image], labels: Labels) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield `images` as `[N, C, H, W]` tensors of bounded size, each with its `[N]` `labels`."""
    import torch

    batch_size = max(_MAX_BATCH_PIXELS // images[0].size, 1)
    for start in range(0, len(images), batch_size):
        batch = slice(start, start + batch_size)
        yield torch.from_numpy(np.stack(images[batch])), torch.tensor(labels[batch])


def quantize_epsilon(target: Target, epsilon: float) -> float:
    """Return `epsilon`, rounded down to a multiple of 1/255 if `target` takes 8-bit images."""
    return math.floor(epsilon * 255 + 1e-6) / 255 if target.is_eight_bit else epsilon


def _scale_scores(forward: Forward, clean: Tensor, labels: Tensor) -> Forward:
    """Validate the gradient of `forward`, and return it scaled so that each clean image's scores span `LOGIT_RANGE`."""
    import torch

    with torch.enable_grad():
        pixels = clean.clone().requires_grad_()
        scores = forward(pixels)
        validate_scores(scores, labels.numpy())
        label_scores = scores.gather(1, labels[:, None]).sum()
        validate_gradient(torch.autograd.grad(label_scores, pixels, materialize_grads=True)[0].numpy())
    score_range = (scores.amax(1, keepdim=True) - scores.amin(1, keepdim=True)).detach()
    scale = LOGIT_RANGE / torch.where(score_range > 0, score_range, 1)
    return lambda images: forward(images) * scale
