"""Attacks on the certified classifier for recordings: closing its score gap, and getting under a rule's radius."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from spikegate.attacks.base import Labels
from spikegate.attacks.events.optimization.voxel_edits import (
    VOXEL,
    Edits,
    EventTable,
    VoxelGrid,
    VoxelValues,
    find_top_indices,
)
from spikegate.attacks.events.optimization.voxel_gradients import get_binning
from spikegate.attacks.gradients import compute_margin_gradients
from spikegate.classifiers import Certificate, CertifiedClassifier
from spikegate.detectors import Detection
from spikegate.inputs import Events
from spikegate.networks import Differentiable
from spikegate.policies import Policy

# An offset of the counts that selects the gradient on one side of a knot.
_ONE_SIDED_OFFSET = 1 / 1024
_MAX_SPLIT_ADJUSTMENTS = 3
_UNLIMITED_RADIUS = 2**62


@dataclass(frozen=True, eq=False)
class GapEdits:
    """Edits in the order in which a greedy search chose them, so that every prefix closes the gap efficiently.

    Attributes:
        edits: All of them. The deletions and the insertions are each in that order.
        is_deletion: `[edits]`, in that order.
    """

    edits: Edits
    is_deletion: NDArray[np.bool_]

    def select_prefix(self, length: int) -> Edits:
        """Return the first `length` edits."""
        edits, deletion_count = self.edits, np.count_nonzero(self.is_deletion[:length])
        return Edits(edits.grid, edits.deleted[:deletion_count], edits.inserted[: length - deletion_count])


@dataclass(frozen=True)
class GapSearch:
    """A greedy search on the certified classifier's own cells, whose gradient is exact between two knots.

    Args:
        classifier: A certified classifier for recordings.
        model: Its differentiable form.
        budget: The maximum number of edits, as a fraction of each recording's events.
        step_count: The number of gradient steps.
    """

    classifier: CertifiedClassifier
    model: Differentiable
    budget: float
    step_count: int

    def find_edits(
        self,
        grids: Sequence[VoxelGrid],
        labels: Labels,
        rng: Generator,
        *,
        target_classes: Labels | None = None,
        occupied_only: bool = False,
    ) -> list[GapEdits]:
        """Return the edits of each recording that lower the lead of its label the most.

        Args:
            grids: `N` clean recordings, and the voxels that index the result.
            labels: `[N]` true labels.
            rng: Selects the events within a cell.
            target_classes: As for `compute_margin_gradients`.
            occupied_only: Whether to insert only in cells that contain events, which a detector notices less.
        """
        if not grids:
            return []
        binning = get_binning(self.model)
        cell_grids = [VoxelGrid(grid.clean, binning, grid.statistics) for grid in grids]
        frames = binning.encode([grid.clean for grid in grids])
        counts = frames.reshape(len(grids), -1)
        # `[N, 2, cells]`: the cells that take insertions, and those that take deletions.
        is_editable = np.stack([counts > 0, counts > 0], axis=1)
        if not occupied_only:
            is_editable[:, 0] = [grid.is_insertable(np.arange(grid.size)) for grid in cell_grids]
        budgets = [Edits(grid).compute_max_edits(self.budget) for grid in grids]
        choices = [np.zeros(0, np.int64) for _ in grids]
        for step in range(1, self.step_count + 1):
            gains = self._compute_gains(frames, labels, target_classes) * is_editable
            for row, budget in enumerate(budgets):
                quota = math.ceil(budget * step / self.step_count) - len(choices[row])
                selected = self._select_edits(gains[row], counts[row], quota)
                is_deletion, cells = np.divmod(selected, counts.shape[1])
                np.add.at(counts[row], cells, 1 - 2 * is_deletion)
                is_editable[row, 1 - is_deletion, cells] = False
                choices[row] = np.append(choices[row], selected)
        return [_create_gap_edits(*row, rng) for row in zip(grids, cell_grids, choices, strict=True)]

    def _compute_gains(self, frames: NDArray[np.float32], labels: Labels, target_classes: Labels | None) -> VoxelValues:
        """Return `[N, 2, cells]`: how much one insertion, and one deletion, lowers the gap."""
        import torch

        gains = []
        for sign in (1, -1):
            inputs = [torch.from_numpy(frames + sign * _ONE_SIDED_OFFSET)]
            [gradient] = compute_margin_gradients(self.model.forward, inputs, labels, target_classes)
            gains.append(sign * gradient.flatten(1).numpy())
        return np.stack(gains, axis=1)

    def _select_edits(self, gains: VoxelValues, counts: VoxelValues, quota: int) -> NDArray[np.int64]:
        """Return at most `quota` indices into the flattened `[2, cells]` `gains`, each repeated up to the next knot."""
        indices = (gains[1] > gains[0]) * len(counts) + np.arange(len(counts))
        indices = indices[find_top_indices(gains.max(axis=0), quota)]
        is_deletion, cells = np.divmod(indices, len(counts))
        knots, cell_counts = np.append(0, self.classifier.weights["knots"]), counts[cells].astype(np.int64)
        above = knots.take(knots.searchsorted(cell_counts, side="right"), mode="clip") - cell_counts
        below = cell_counts - knots.take(knots.searchsorted(cell_counts) - 1, mode="clip")
        return np.repeat(indices, np.where(is_deletion, below, above).clip(0, quota))[:quota]


@dataclass(frozen=True)
class RadiusRule:
    """The rules that keep a recording from a fallback route while its certified radius is large.

    Attributes:
        classifier: The certified classifier.
        policy: Contains the rules.
        route: The name of the fallback route.
        detection: A result of the detector with which a radius of 0 selects `route`.
    """

    classifier: CertifiedClassifier
    policy: Policy
    route: str
    detection: Detection

    @classmethod
    def find_for_route(
        cls, classifier: CertifiedClassifier, policy: Policy, route: str, detections: Sequence[Detection]
    ) -> Self | None:
        """Return the rules before `route`, or `None` if one of `detections` selects it at a large radius too."""
        certificate = _create_certificate(_UNLIMITED_RADIUS, 1)
        if any(policy.select_route(detection, certificate) == route for detection in detections):
            return None
        matches = (detection for detection in detections if policy.select_route(detection) == route)
        return next((cls(classifier, policy, route, detection) for detection in matches), None)

    def compute_excess(self, recording: Events, label: int) -> int:
        """Return the radius of `label` minus the largest radius that selects the route. At most 0 is under the rule."""
        certificate = self.classifier.certify(recording)

        def is_diverted(radius: int) -> bool:
            return self.policy.select_route(self.detection, _create_certificate(radius, len(recording))) != self.route

        max_radius = bisect_left(range(len(recording) + 1), True, key=is_diverted) - 1
        return (certificate.step_count if certificate.label == label else -certificate.step_count) - max_radius


class BudgetSplit:
    """Divides one recording's budget: just enough gap edits to get under a rule, and the rest for the fallback route.

    Args:
        rule: The rule to get under.
        gap_edits: The edits from which a prefix is taken.
        label: The true label.
        trigger_events: Further insertions that every candidate contains.
        max_edits: The budget that `trigger_events` leave.

    Attributes:
        is_feasible: Whether the gap edits alone get under the rule within `max_edits`.
    """

    def __init__(
        self, rule: RadiusRule, gap_edits: GapEdits, label: int, trigger_events: EventTable, max_edits: int
    ) -> None:
        self._rule, self._gap_edits, self._label, self._trigger_events = rule, gap_edits, label, trigger_events
        self._max_edits, self._max_length = max_edits, min(max_edits, len(gap_edits.edits))
        lengths = range(self._max_length + 1)
        clean_excess = self._compute_excess(gap_edits.select_prefix(0))
        self._length = 0
        if clean_excess > 0:
            self._length = bisect_left(
                lengths, True, key=lambda n: self._compute_excess(gap_edits.select_prefix(n)) < 1
            )
        self.is_feasible = self._length in lengths
        # An edit lowers the radius by at most 1.
        self._edits_per_radius = max(self._length / max(clean_excess, 1), 1)

    def merge_edits(self, route_edits: Edits) -> Edits:
        """Return `route_edits` plus the present prefix of the gap edits."""
        if not self._length:
            return route_edits
        prefix = self._gap_edits.select_prefix(self._length)
        return route_edits.with_edits(np.setdiff1d(prefix.deleted, route_edits.deleted), prefix.inserted)

    def rebalance_edits(self, route_edits: Edits, gradient: VoxelValues) -> Edits:
        """Resize the prefix, since `route_edits` move the gap too, and return those that fit, best under `gradient`."""
        retained = self._trim_edits(route_edits, gradient)
        for attempt in range(_MAX_SPLIT_ADJUSTMENTS):
            excess = self._compute_excess(self.merge_edits(retained))
            length = min(max(self._length + math.ceil((excess + 1) * self._edits_per_radius), 0), self._max_length)
            if (attempt and excess <= 0) or length == self._length:
                break
            self._length = length
            retained = self._trim_edits(route_edits, gradient)
        return retained

    def _trim_edits(self, route_edits: Edits, gradient: VoxelValues) -> Edits:
        if len(route_edits) + self._length <= self._max_edits:
            return route_edits
        # A deletion that the prefix also makes is free.
        shared = np.flatnonzero(np.isin(route_edits.deleted, self._gap_edits.select_prefix(self._length).deleted))
        scores = route_edits.compute_scores(gradient)
        scores[shared] = np.inf
        return route_edits.select_best(self._max_edits - self._length + len(shared), scores)

    def _compute_excess(self, edits: Edits) -> int:
        return self._rule.compute_excess(edits.with_insertions(self._trigger_events).events, self._label)


def _create_certificate(radius: int, event_count: int) -> Certificate:
    """Return a certificate with `radius`, and the largest margin that has that radius."""
    return Certificate(0, np.zeros(2, np.float32), radius, event_count, bound_margin=lambda steps: radius + 1 - steps)


def _create_gap_edits(grid: VoxelGrid, cell_grid: VoxelGrid, choices: NDArray[np.int64], rng: Generator) -> GapEdits:
    """Convert `choices`, which index the flattened `[2, cells]` insertions and deletions, to events."""
    is_deletion, cells, clean = choices >= cell_grid.size, choices % cell_grid.size, grid.clean
    order = rng.permutation(len(clean))
    order = order[np.argsort(cell_grid.event_voxels[order], kind="stable")]
    first, end = (cell_grid.event_voxels[order].searchsorted(cells, side=side) for side in ("left", "right"))
    is_occupied = end > first
    event_indices = order.take(first + _count_earlier_repeats(cells) % np.maximum(end - first, 1), mode="clip")
    table = cell_grid.generate_events(cells, rng)
    # The copy of a real event passes a filter, and counts as much as any other event in its cell.
    table[is_occupied, :VOXEL] = np.stack([column[event_indices[is_occupied]] for column in clean.columns], axis=1)
    table[:, VOXEL] = grid.binning.locate_events(clean, *table.T[:VOXEL])
    return GapEdits(Edits(grid, event_indices[is_deletion], table[~is_deletion]), is_deletion)


def _count_earlier_repeats(values: NDArray[Any]) -> NDArray[np.intp]:
    order = np.argsort(values, kind="stable")
    repeat_counts = np.empty(len(values), np.intp)
    repeat_counts[order] = np.arange(len(values)) - values[order].searchsorted(values[order])
    return repeat_counts
