"""A search for the smallest L∞ perturbation that causes a misclassification."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field

from spikegate.attacks.base import Attack, Labels
from spikegate.attacks.gradients import compute_margin_gradients, validate_gradient
from spikegate.attacks.images.foolbox_adapter import IterationCount, generate_image_batches, quantize_epsilon
from spikegate.attacks.search import find_confirmed_errors
from spikegate.attacks.target import Target
from spikegate.inputs import Image
from spikegate.utils import Fraction, ValidatedFields

if TYPE_CHECKING:
    from torch import Tensor

# The lower end of the bisection, as a fraction of `epsilon`.
_MIN_EPSILON_FRACTION = 1 / 512


@dataclass(frozen=True)
class MinimalPGD(ValidatedFields, Attack):
    """Bisect for each image's smallest budget at which PGD causes a confirmed misclassification.

    An image that is already misclassified is returned unchanged.

    Args:
        epsilon: The largest L∞ budget tried, for pixel values in [0, 1].
        steps: The number of gradient steps for each budget.
        searches: The number of bisection rounds, on a logarithmic scale.
    """

    epsilon: Fraction = 0.5
    steps: IterationCount = 10
    searches: Annotated[int, Field(ge=0, le=100)] = 7

    accepts = "images"
    kind = "structured"
    needs_gradients = True
    knowledge = "model gradients and answers"

    @property
    def limit(self) -> float:
        return self.epsilon

    def perturb(self, target: Target, samples: list[Image], labels: Labels, rng: Generator) -> list[Image]:
        attacked: list[Image] = []
        for clean, true_labels in generate_image_batches(samples, labels):
            attacked += list(self._bisect_budgets(target, clean, true_labels.numpy()))
        return attacked

    def _bisect_budgets(self, target: Target, clean: Tensor, labels: Labels) -> NDArray[np.float32]:
        attacked = clean.numpy().copy()
        upper = np.full(len(clean), quantize_epsilon(target, self.epsilon))
        lower, epsilons = upper * _MIN_EPSILON_FRACTION, upper.copy()
        active = np.flatnonzero(~find_confirmed_errors(target, list(attacked), labels))
        for search in range(self.searches + 1):
            if not len(active):
                break
            candidates = self._run_pgd(target, clean[active], labels[active], epsilons[active], validate=not search)
            is_error = find_confirmed_errors(target, list(candidates), labels[active])
            # An image that resists the largest budget keeps that attempt.
            is_retained = is_error | (not search)
            attacked[active[is_retained]] = candidates[is_retained]
            upper[active[is_error]], lower[active[~is_error]] = epsilons[active[is_error]], epsilons[active[~is_error]]
            epsilons = np.sqrt(lower * upper)
            if target.is_eight_bit:
                epsilons = np.maximum(np.floor(255 * epsilons), np.floor(255 * lower + 1e-6) + 1) / 255
            active = active[epsilons[active] < upper[active] * (1 - 1e-6)]
        return attacked

    def _run_pgd(
        self, target: Target, clean: Tensor, labels: Labels, epsilons: NDArray[np.float64], *, validate: bool
    ) -> NDArray[np.float32]:
        pixels, epsilon = clean, clean.new_tensor(epsilons).view(-1, 1, 1, 1)
        for step in range(self.steps):
            [gradient] = compute_margin_gradients(target.gradients.forward, [pixels], labels)
            validate_gradient(gradient.numpy(), allow_zero=bool(step) or not validate)
            pixels = pixels + 2.5 * epsilon / self.steps * gradient.sign()
            pixels = pixels.clamp(clean - epsilon, clean + epsilon).clamp(0, 1)
        return np.stack([target.quantize_sample(image) for image in pixels.numpy()])
