"""The greedy voxel-flipping attack, which minimizes the number of edits."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from spikegate.attacks.base import EventRatio, Labels
from spikegate.attacks.events.optimization.base import GradientAttack
from spikegate.attacks.events.optimization.edit_selection import EditSelector
from spikegate.attacks.events.optimization.voxel_edits import Edits, VoxelGrid
from spikegate.attacks.search import Indices, find_confirmed_errors
from spikegate.attacks.target import Target
from spikegate.detectors import Kind
from spikegate.utils import Flag

# The per-edit scores of each recording, by its index in the batch.
type _EditScores = dict[Any, NDArray[np.float32]]

# The fraction of its budget that `MinimalEdits` starts from.
_INITIAL_BUDGET_FRACTION = 1 / 256


@dataclass(frozen=True)
class GreedyFlips(GradientAttack):
    """Flip the voxels with the largest gradient until a query confirms the error, then undo unnecessary flips.

    Based on SpikeFool (Büchel et al. 2022) and SDA (Lun et al. 2025).

    Args:
        budget: The maximum number of flips, as a fraction of each recording's events.
        steps: The maximum number of gradient steps.
        flips: "insert" only inserts events, in empty voxels. "both" also deletes events.
        minimal: If false, spend the whole budget without queries, which is easier to detect and harder to filter.
    """

    flips: Literal["insert", "both"] = "insert"
    minimal: Flag = True

    kind: ClassVar[Kind] = "noise"
    # The number of bisection rounds, and the fraction of the flips that they assume to be necessary.
    _bisection_count: ClassVar[int] = 4
    _necessary_fraction: ClassVar[float] = 0.5

    @property
    def knowledge(self) -> str:
        return "model gradients and answers" if self.minimal else "model gradients"

    def _create_selector(self, target: Target, grid: VoxelGrid, rng: Generator) -> EditSelector:
        return EditSelector("empty", allow_deletions=self.flips == "both")

    def _optimize_edits(
        self, target: Target, selector: EditSelector, batch: list[Edits], labels: Labels, rng: Generator
    ) -> list[Edits]:
        if not self.minimal:
            return super()._optimize_edits(target, selector, batch, labels, rng)
        batch = list(batch)
        active = np.flatnonzero(~find_confirmed_errors(target, [edits.events for edits in batch], labels))
        scores: _EditScores = {}
        for step in range(1, self.steps + 1):
            if not len(active):
                break
            gradients = self._compute_gradients(target, selector, [batch[i] for i in active], labels[active], step)
            for index, gradient in zip(active, gradients, strict=True):
                max_edits = self._compute_quota(batch[index], self._compute_budget_fraction(step))
                batch[index] = selector.add_edits(batch[index], gradient, max_edits, rng)
                scores[index] = batch[index].compute_scores(gradient)
            active = active[~find_confirmed_errors(target, [batch[i].events for i in active], labels[active])]
        successful = np.setdiff1d(np.array(list(scores), np.intp), active)
        for index, count in zip(
            successful, self._bisect_counts(target, batch, scores, labels, successful), strict=True
        ):
            batch[index] = batch[index].select_best(count, scores[index])
        return batch

    def _compute_budget_fraction(self, step: int) -> float:
        # The first steps are small, since many recordings need few flips.
        return float((step / self.steps) ** 1.5)

    def _bisect_counts(
        self, target: Target, batch: list[Edits], scores: _EditScores, labels: Labels, indices: Indices
    ) -> NDArray[np.int64]:
        """Return the smallest number of highest-scoring edits that still cause the error, for each of `indices`."""
        upper = np.array([len(batch[index]) for index in indices], np.int64)
        lower = np.maximum((upper * self._necessary_fraction).astype(np.int64) - 1, 0)
        for _ in range(self._bisection_count):
            if not len(rows := np.flatnonzero(upper - lower > 1)):
                break
            middle = (lower[rows] + upper[rows] + 1) // 2
            candidates = [batch[i].select_best(n, scores[i]).events for i, n in zip(indices[rows], middle, strict=True)]
            is_error = find_confirmed_errors(target, candidates, labels[indices[rows]])
            upper[rows[is_error]], lower[rows[~is_error]] = middle[is_error], middle[~is_error]
        return upper


@dataclass(frozen=True)
class MinimalEdits(GreedyFlips):
    """Search for each recording's smallest number of edits, in any voxels, that causes a confirmed misclassification.

    A recording that is already misclassified is returned unchanged.

    Args:
        budget: The largest number of edits tried, as a fraction of each recording's events.
        steps: The maximum number of gradient steps. The number of edits grows geometrically.
        flips: "insert" only inserts events. "both" also deletes events.
    """

    budget: EventRatio = 0.5
    flips: Literal["insert", "both"] = "both"
    minimal: Flag = field(default=True, init=False, repr=False)

    _bisection_count = 10
    _necessary_fraction = 0.0

    def _create_selector(self, target: Target, grid: VoxelGrid, rng: Generator) -> EditSelector:
        return EditSelector(allow_deletions=self.flips == "both")

    def _compute_budget_fraction(self, step: int) -> float:
        return float(_INITIAL_BUDGET_FRACTION ** (1 - step / self.steps))
