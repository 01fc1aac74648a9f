"""One step of a gradient attack: selecting the events to insert and delete."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from spikegate.attacks.event_matching import match_events
from spikegate.attacks.events.optimization.voxel_edits import VOXEL, Edits, EventTable, T, VoxelValues, find_top_indices
from spikegate.inputs import Events
from spikegate.utils import divide_rounding_up

# Candidates tested against a filter per insertion. With more, they would change how the filter treats each other.
_PROBES_PER_INSERTION = 2
_POOL_SIZE_PER_PROBE = 4


@dataclass(frozen=True)
class EditSelector:
    """Selects the edits with the largest gradient, under an attack's constraints.

    Args:
        insertion_voxels: The voxels that take insertions. With "occupied", each takes at most one.
        allow_deletions: Whether clean events may be deleted.
        voxel_mask: Restricts all edits to the voxels where it is true. It broadcasts to `[T, C, H, W]`.
        event_filter: A filter that the attacker runs, so as to spend no budget on events that it removes.
        insertion_filter: A stricter filter for new insertions; by default `event_filter`.
        max_voxels: If set, the insertions of one step are divided among about this many voxels.
    """

    insertion_voxels: Literal["all", "empty", "occupied"] = "all"
    allow_deletions: bool = False
    voxel_mask: NDArray[np.bool_] | None = None
    event_filter: Callable[[Events], Events] | None = None
    insertion_filter: Callable[[Events], Events] | None = None
    max_voxels: int | None = None
    _filter_cache: WeakKeyDictionary[Edits, Events] = field(default_factory=WeakKeyDictionary, init=False, repr=False)

    def apply_filter(self, edits: Edits) -> Events:
        """Return the recording that the classifier receives after `edits` and `event_filter`."""
        if self.event_filter is None:
            return edits.events
        if edits not in self._filter_cache:
            self._filter_cache[edits] = self.event_filter(edits.events)
        return self._filter_cache[edits]

    def add_edits(self, edits: Edits, gradient: VoxelValues, max_edits: int, rng: Generator) -> Edits:
        """Return `edits`, extended to at most `max_edits` with those that score highest under `gradient`."""
        grid, deletable_mask = edits.grid, edits.deletable_mask
        if (filtered := self.apply_filter(edits)) is not edits.events:
            deletable_mask &= match_events(grid.clean, filtered)
            passed_mask = _contains_insertions(filtered, edits.inserted)
            edits = edits.select_masked(np.append(np.ones(len(edits.deleted), bool), passed_mask))
        if (count := max_edits - len(edits)) <= 0:
            return edits
        if self.voxel_mask is not None:
            gradient = (gradient.reshape(grid.shape) * self.voxel_mask).ravel()
        inserted = self._propose_insertions(edits, filtered, self._mask_gradient(edits, gradient), count, rng)
        deleted = np.zeros(0, np.int64)
        if self.allow_deletions:
            if grid.binning.binary:
                # A binary voxel changes only when its last event is deleted, so its events divide the gradient.
                gradient = np.divide(gradient, np.maximum(edits.count_voxel_events(), 1), dtype=np.float32)
            deleted = find_top_indices(-gradient.take(grid.event_voxels) * deletable_mask, count)
        proposed = Edits(grid, deleted, inserted)
        selected = proposed.select_best(count, proposed.compute_scores(gradient))
        return edits.with_edits(selected.deleted, selected.inserted)

    def _mask_gradient(self, edits: Edits, gradient: VoxelValues) -> VoxelValues:
        """Return `gradient`, with zeros in the voxels that take no insertion."""
        grid = edits.grid
        gradient = (gradient.reshape(grid.shape) * grid.insertable_planes).ravel()
        if self.insertion_voxels == "empty" or grid.binning.binary:
            gradient = gradient * (edits.count_voxel_events() == 0)
        if self.insertion_voxels == "occupied":
            gradient = gradient * (grid.voxel_events >= 0)
            gradient[edits.inserted[:, VOXEL]] = 0
        return gradient

    def _propose_insertions(
        self, edits: Edits, filtered: Events, gradient: VoxelValues, count: int, rng: Generator
    ) -> EventTable:
        grid, insertion_filter = edits.grid, self.insertion_filter or self.event_filter
        voxel_count = min(self.max_voxels or count, count)
        copy_count = divide_rounding_up(count, voxel_count)
        if insertion_filter is None:
            return grid.generate_events(find_top_indices(gradient, voxel_count).repeat(copy_count), rng)
        # A filter passes the most events near existing activity, so those voxels get their own candidate pools.
        active_mask = np.zeros(grid.size + 1, bool)
        active_mask[grid.locate_events(filtered)] = True
        active_mask = active_mask[:-1].reshape(grid.shape)
        pools = gradient * active_mask.ravel(), gradient * _find_adjacent_voxels(active_mask).ravel(), gradient
        probe_count = _PROBES_PER_INSERTION * voxel_count
        pool_size = _POOL_SIZE_PER_PROBE * probe_count
        voxels = [rng.permutation(find_top_indices(pool, pool_size))[:probe_count] for pool in pools]
        table = grid.generate_events(np.unique(np.concatenate(voxels)).repeat(copy_count), rng)
        return table[_contains_insertions(insertion_filter(edits.with_insertions(table).events), table)]


def _find_adjacent_voxels(active_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return a `[T, C, H, W]` mask of the inactive voxels next to an active one in time or space."""
    # About 7 times as fast as `scipy.ndimage.binary_dilation`.
    dilated = active_mask.copy()
    for axis in (0, 2, 3):
        destination, source = dilated.swapaxes(0, axis), active_mask.swapaxes(0, axis)
        destination[1:] |= source[:-1]
        destination[:-1] |= source[1:]
    return dilated & ~active_mask


def _contains_insertions(recording: Events, table: EventTable) -> NDArray[np.bool_]:
    """Return whether `recording` contains each event of `table`."""
    order, is_contained = np.argsort(table[:, T]), np.empty(len(table), bool)
    t, x, y, p = (table[order, index].astype(column.dtype) for index, column in enumerate(recording.columns))
    is_contained[order] = match_events(recording.replace_columns(t=t, x=x, y=y, p=p), recording)
    return is_contained
