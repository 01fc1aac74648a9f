"""A random search that uses only the gateway's verdicts, so gradient masking cannot affect it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from spikegate.attacks.base import Attack, EventRatio, Labels
from spikegate.attacks.events.optimization.voxel_edits import Edits, VoxelGrid, find_top_indices
from spikegate.attacks.search import GatewayTracker, Indices, run_query_loop
from spikegate.attacks.target import Target
from spikegate.inputs import Binning, Events, EventStatistics
from spikegate.utils import PositiveInteger, ValidatedFields


def create_search_binning(statistics: EventStatistics) -> Binning:
    """Return the binning in whose voxels a search without gradients edits."""
    return statistics.create_binning(max_steps=30, max_cells=64)


@dataclass(frozen=True)
class QuerySearch(ValidatedFields, Attack):
    """Insert or delete events in random patches, and keep each patch that does not raise the margin.

    Args:
        budget: The maximum number of edits, as a fraction of each recording's events.
        queries: The maximum number of gateway queries per recording, apart from those that confirm a result.
    """

    budget: EventRatio = 0.05
    queries: PositiveInteger = 200

    knows_gateway = True
    knowledge = "gateway verdicts and scores"

    @property
    def limit(self) -> float:
        return self.budget

    def perturb(self, target: Target, samples: list[Events], labels: Labels, rng: Generator) -> list[Events]:
        binning = create_search_binning(target.scales)
        batch = [Edits(VoxelGrid(sample, binning, target.scales)) for sample in samples]
        tracker = GatewayTracker(target, batch, labels, lambda edits: edits.events)
        return [edits.events for edits in self.refine_edits(tracker, rng)]

    def refine_edits(self, tracker: GatewayTracker[Edits], rng: Generator) -> list[Edits]:
        """Return the edits of `tracker`, changed by one patch per query until the gateway misclassifies each."""
        tracker.accept_ties = True

        def propose_candidates(query_index: int, indices: Indices) -> list[Edits]:
            # Large patches explore first, and small ones refine.
            patch_fraction = 0.3 * (1 - 0.8 * query_index / self.queries)
            return [self._add_patch(tracker.candidates[index], patch_fraction, rng) for index in indices]

        return run_query_loop(tracker, self.queries - 1, propose_candidates)

    def _add_patch(self, edits: Edits, patch_fraction: float, rng: Generator) -> Edits:
        """Delete the events around a random one, or copy them nearby. Earlier edits are dropped to fit the budget."""
        grid, max_edits = edits.grid, edits.compute_max_edits(self.budget)
        patch_size = min(int(max_edits * patch_fraction) + 1, max_edits)
        excess = max(len(edits) + patch_size - max_edits, 0)
        edits = edits.select_masked(np.roll(np.arange(len(edits)) >= excess, rng.integers(len(edits) + 1)))
        event_indices = np.flatnonzero(edits.deletable_mask)
        if not len(event_indices) or not patch_size:
            return edits
        event_voxels = grid.event_voxels[event_indices]
        axis_weights = rng.uniform(0, 30 / grid.shape[0]), int(rng.choice([0, 100])), 1, 1
        center = np.unravel_index(event_voxels[rng.integers(len(event_indices))], grid.shape)
        axes = zip(axis_weights, np.indices(grid.shape, np.float32, sparse=True), map(int, center), strict=True)
        distances = np.take(sum(weight * np.abs(indices - origin) for weight, indices, origin in axes), event_voxels)
        nearest = find_top_indices(distances.max() + 1 - distances, patch_size)
        if rng.random() < 0.5:
            return edits.with_edits(event_indices[nearest], edits.inserted[:0])
        offset = np.array([0, 0, *rng.integers(-2, 3, size=2)])[:, None]
        coordinates = np.array(np.unravel_index(event_voxels[nearest], grid.shape))
        voxels = np.ravel_multi_index(tuple(coordinates + offset), grid.shape, mode="clip")
        return edits.with_insertions(grid.generate_events(voxels[grid.is_insertable(voxels)], rng))
