"""The base class of the attacks that follow the model's gradient with whole-event edits."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field

from spikegate.attacks.base import Attack, EventRatio, Labels
from spikegate.attacks.events.optimization.edit_selection import EditSelector
from spikegate.attacks.events.optimization.voxel_edits import Edits, VoxelGrid
from spikegate.attacks.events.optimization.voxel_gradients import (
    compute_voxel_gradients,
    generate_edit_batches,
    get_binning,
)
from spikegate.attacks.target import Target
from spikegate.inputs import Events
from spikegate.utils import ValidatedFields

type IterationCount = Annotated[int, Field(ge=1, le=10_000)]


@dataclass(frozen=True)
class GradientAttack(ValidatedFields, Attack):
    """Spend an equal part of the budget in each gradient step. A subclass supplies the `EditSelector`.

    Args:
        budget: The maximum number of edits, as a fraction of each recording's events.
        steps: The number of gradient steps.
    """

    budget: EventRatio = 0.1
    steps: IterationCount = 20

    needs_gradients = True

    @property
    def limit(self) -> float:
        return self.budget

    def perturb(self, target: Target, samples: list[Events], labels: Labels, rng: Generator) -> list[Events]:
        attacked = []
        for batch, true_labels in generate_edit_batches(samples, labels, get_binning(target.gradients), target):
            selector = self._create_selector(target, batch[0].grid, rng)
            attacked += [edits.events for edits in self._optimize_edits(target, selector, batch, true_labels, rng)]
        return attacked

    @abstractmethod
    def _create_selector(self, target: Target, grid: VoxelGrid, rng: Generator) -> EditSelector: ...

    def _optimize_edits(
        self, target: Target, selector: EditSelector, batch: list[Edits], labels: Labels, rng: Generator
    ) -> list[Edits]:
        for step in range(1, self.steps + 1):
            gradients = self._compute_gradients(target, selector, batch, labels, step)
            batch = [
                selector.add_edits(edits, gradient, self._compute_quota(edits, step / self.steps), rng)
                for edits, gradient in zip(batch, gradients, strict=True)
            ]
        return batch

    def _compute_gradients(
        self, target: Target, selector: EditSelector, batch: list[Edits], labels: Labels, step: int
    ) -> NDArray[np.float32]:
        grids, filtered = [edits.grid for edits in batch], [selector.apply_filter(edits) for edits in batch]
        return compute_voxel_gradients([(target.gradients, 1.0)], grids, filtered, labels, allow_zero=step > 1)

    def _compute_quota(self, edits: Edits, budget_fraction: float) -> int:
        """Return the number of edits allowed when `budget_fraction` of the budget is available."""
        return math.ceil(budget_fraction * edits.compute_max_edits(self.budget))
