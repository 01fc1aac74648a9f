"""The retiming attack, which moves events between frames."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from spikegate.attacks.events.optimization.base import GradientAttack, IterationCount
from spikegate.attacks.events.optimization.edit_selection import EditSelector
from spikegate.attacks.events.optimization.voxel_edits import Edits, P, VoxelGrid, VoxelValues, X, Y, find_top_indices
from spikegate.attacks.target import Target
from spikegate.utils import PositiveInteger


@dataclass(frozen=True)
class Retiming(GradientAttack):
    """Move events in time. No pixel's event count changes, so the mask filter cannot detect it.

    Args:
        budget: The fraction of events moved. A move is a deletion and an insertion, so `limit` is twice this.
        steps: The number of gradient steps.
        reach: The maximum shift of an event, in frames.
    """

    steps: IterationCount = 10
    reach: PositiveInteger = 1

    @property
    def limit(self) -> float:
        return 2 * self.budget

    def _create_selector(self, target: Target, grid: VoxelGrid, rng: Generator) -> EditSelector:
        return _ShiftSelector(max_shift=self.reach)


@dataclass(frozen=True, kw_only=True)
class _ShiftSelector(EditSelector):
    """Selects the time shifts with the largest gradient. Each counts once toward `max_edits`."""

    max_shift: int

    def add_edits(self, edits: Edits, gradient: VoxelValues, max_edits: int, rng: Generator) -> Edits:
        grid, event_indices = edits.grid, np.flatnonzero(edits.deletable_mask)
        source_voxels, frame_count = grid.event_voxels[event_indices], grid.shape[0]
        source_frames, offsets = np.divmod(source_voxels, grid.frame_size)
        max_shift = min(self.max_shift, frame_count)
        frames = np.clip(source_frames + np.arange(-max_shift, max_shift + 1)[:, None], 0, frame_count - 1)
        voxels = frames * grid.frame_size + offsets
        scores = (gradient[voxels] - gradient[source_voxels]) * grid.is_insertable(voxels)
        selected = find_top_indices(scores.max(axis=0), max_edits - len(edits.deleted))
        table = grid.generate_events(voxels[scores.argmax(axis=0)[selected], selected], rng)
        deleted = event_indices[selected]
        for column in (X, Y, P):
            table[:, column] = grid.clean.columns[column][deleted]
        return edits.with_edits(deleted, table)
