"""Whole-event edits of a recording, indexed by the voxels for which gradients are computed."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from spikegate.attacks.events.polarities import list_polarities
from spikegate.attacks.events.splicing import splice_events
from spikegate.inputs import Binning, Events, EventStatistics
from spikegate.utils import divide_rounding_up

# `[events, 5]` inserted events, with the columns below.
type EventTable = NDArray[np.int64]
T, X, Y, P, VOXEL = range(5)
# `[voxels]`: one value for each voxel of a grid.
type VoxelValues = NDArray[np.float32]

_TIME_OFFSETS = np.array([1, 3, 5, 7])[:, None] / 8
# A prime, so that a sample covers all columns of a frame.
_SAMPLE_STRIDE = 31


class VoxelGrid:
    """A clean recording under a binning. A voxel is an index into the flattened `[T, C, H, W]` frames.

    The frames keep the boundaries that they have in the clean recording, even if edits would move the binning's.

    Args:
        clean: The recording.
        binning: The binning that defines the voxels.
        statistics: Supplies the time resolution and the polarities of inserted events.

    Attributes:
        event_voxels: `[events]`, the voxel of each clean event, or -1 if the binning drops it.
        insertable_planes: `[T, C, 1, 1]`, true where the sensor can produce a timestamp and polarity in the plane.
    """

    def __init__(self, clean: Events, binning: Binning, statistics: EventStatistics) -> None:
        self.clean, self.binning, self.statistics = clean, binning, statistics
        self.shape = binning.get_frame_shape(clean)
        self.size, self.frame_size = math.prod(self.shape), math.prod(self.shape[1:])
        self.event_voxels = binning.compute_voxel_indices(clean).astype(np.int64)
        self._edges, self._plane_size = binning.compute_edges(clean), math.prod(self.shape[2:])
        self._first_ticks = divide_rounding_up(self._edges - clean.start, statistics.time_resolution)
        polarities = list_polarities(clean, statistics)
        *_, channel_polarities = binning.locate_voxels(clean, np.arange(0, self.frame_size, self._plane_size))
        self._channel_polarities = channel_polarities if self.shape[1] == 2 else polarities[:1]
        has_polarity = (self._channel_polarities[:, None] == polarities).any(axis=1)
        self.insertable_planes = np.outer(np.diff(self._first_ticks) > 0, has_polarity)[..., None, None]
        self._source_cells: dict[Binning, NDArray[np.int32]] = {}

    @cached_property
    def voxel_events(self) -> NDArray[np.int32]:
        """`[voxels]`, the index of one clean event in each voxel, or -1."""
        event_indices = np.full(self.size + 1, -1, np.int32)
        event_indices[self.event_voxels] = np.arange(len(self.clean))
        return event_indices[:-1]

    def is_insertable(self, voxels: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether the sensor can produce an event in each of `voxels`."""
        return self.insertable_planes.ravel()[voxels // self._plane_size]

    def locate_events(self, recording: Events) -> NDArray[np.int32]:
        """Return the voxel of each event of an edited or filtered `recording`, or -1."""
        if self.binning.has_fixed_edges:
            return self.binning.compute_voxel_indices(recording)
        return self.binning.locate_events(self.clean, *recording.columns)

    def generate_events(self, voxels: NDArray[np.int64], rng: Generator) -> EventTable:
        """Return one event in each of `voxels`, at a random time, on a pixel that fired in it if there is one."""
        t_offsets, x_offsets, y_offsets = rng.random((3, len(voxels)))
        frames, x, y, p = self._locate_voxels(voxels, x_offsets, y_offsets)
        table = np.stack([self._compute_times(frames, t_offsets), x, y, p, voxels], axis=1)
        event_indices = self.voxel_events[voxels]
        occupied = event_indices >= 0
        for column in (X, Y, P):
            table[occupied, column] = self.clean.columns[column][event_indices[occupied]]
        return table

    def resample_values(self, values: VoxelValues, binning: Binning, recording: Events | None = None) -> VoxelValues:
        """Return `values` for the voxels of this grid.

        Args:
            values: One value for each voxel of `binning`.
            binning: The source's binning.
            recording: The recording whose frames `values` belong to; by default the clean one.
        """
        edges, frames = binning.compute_edges(self.clean if recording is None else recording), np.arange(self.shape[0])
        # The last row and column are the zeros for a voxel outside the source's frames or crop.
        source = np.pad(values.reshape(binning.steps, -1), (0, 1)).take(self._find_source_cells(binning), axis=1)
        if binning.has_fixed_edges and self.binning.has_fixed_edges:
            return source[edges.searchsorted(self._compute_times(frames, 0.5), side="right") - 1].ravel()
        # A frame overlaps several of the source's, and an event is inserted at a random time in it.
        source_frames = edges.searchsorted(self._compute_times(frames, _TIME_OFFSETS), side="right") - 1
        if binning == self.binning:
            is_unmoved = (edges == self._edges)[:-1] & (edges == self._edges)[1:]
            source_frames[:, is_unmoved] = frames[is_unmoved]
        return source[source_frames].mean(axis=0).ravel()

    def _find_source_cells(self, binning: Binning) -> NDArray[np.int32]:
        """Return the index within a frame of `binning` of the center of each of one frame's voxels, or -1."""
        if binning not in self._source_cells:
            _, x, y, p = self._locate_voxels(np.arange(self.frame_size), 0.5, 0.5)
            times = np.full(self.frame_size, self.clean.start)
            single_frame = fix_frame_edges(replace(binning, steps=1))
            self._source_cells[binning] = single_frame.locate_events(self.clean, times, x, y, p)
        return self._source_cells[binning]

    def _locate_voxels(self, voxels: NDArray[np.int64], x_offset: Any, y_offset: Any) -> tuple[NDArray[np.int64], ...]:
        frames, x, y, _ = self.binning.locate_voxels(self.clean, voxels, x_offset, y_offset)
        return frames, x, y, self._channel_polarities[voxels // self._plane_size % self.shape[1]]

    def _compute_times(self, frames: NDArray[np.int64], offsets: Any) -> NDArray[np.int64]:
        """Return a timestamp in each of `frames`, at `offsets` in [0, 1) of its length."""
        ticks = self._first_ticks[frames] + (offsets * np.diff(self._first_ticks)[frames]).astype(np.int64)
        return self.clean.start + ticks * self.statistics.time_resolution


@dataclass(frozen=True, eq=False)
class Edits:
    """Deletions and insertions, each of which costs one unit of budget. Per-edit arrays list deletions first.

    Attributes:
        grid: The clean recording and its voxels.
        deleted: The indices of the deleted clean events.
        inserted: The inserted events.
    """

    grid: VoxelGrid
    deleted: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    inserted: EventTable = field(default_factory=lambda: np.zeros((0, 5), np.int64))

    def __len__(self) -> int:
        return len(self.deleted) + len(self.inserted)

    @cached_property
    def retained_mask(self) -> NDArray[np.bool_]:
        """`[events]`, true for each clean event that is not deleted."""
        mask = np.ones(len(self.grid.clean), bool)
        mask[self.deleted] = False
        return mask

    @property
    def deletable_mask(self) -> NDArray[np.bool_]:
        """`[events]`, true for each clean event that is not deleted and lies in a voxel."""
        return self.retained_mask & (self.grid.event_voxels >= 0)

    @cached_property
    def events(self) -> Events:
        """The edited recording."""
        return splice_events(self.grid.clean, tuple(self.inserted.T[:VOXEL]), np.flatnonzero(~self.retained_mask))

    def with_edits(self, deleted: NDArray[np.int64], inserted: EventTable) -> Edits:
        """Return these edits plus the deletions `deleted` and the insertions `inserted`."""
        return Edits(self.grid, np.append(self.deleted, deleted), np.concatenate([self.inserted, inserted]))

    def with_insertions(self, table: EventTable) -> Edits:
        """Return these edits plus the insertions in `table`."""
        return self.with_edits(self.deleted[:0], table) if len(table) else self

    def select_masked(self, mask: NDArray[np.bool_]) -> Edits:
        """Return the edits where the per-edit `mask` is true."""
        deletion_mask, insertion_mask = np.split(mask, [len(self.deleted)])
        return Edits(self.grid, self.deleted[deletion_mask], self.inserted[insertion_mask])

    def select_best(self, count: int, scores: NDArray[Any]) -> Edits:
        """Return the `count` edits with the highest per-edit `scores`."""
        mask = np.zeros(len(self), bool)
        mask[_sort_descending(scores)[: max(count, 0)]] = True
        return self.select_masked(mask)

    def compute_scores(self, gradient: VoxelValues) -> NDArray[np.float32]:
        """Return each edit's first-order effect on the objective whose gradient is `gradient`."""
        return np.concatenate([-gradient[self.grid.event_voxels[self.deleted]], gradient[self.inserted[:, VOXEL]]])

    def count_voxel_events(self) -> NDArray[np.intp]:
        """Return the `[voxels]` event counts of the edited recording."""
        voxels = np.concatenate([self.grid.event_voxels[self.retained_mask], self.inserted[:, VOXEL]])
        return np.bincount(voxels + 1, minlength=self.grid.size + 1)[1:]

    def compute_max_edits(self, budget: float) -> int:
        """Return the number of edits that `budget`, a fraction of the clean events, allows."""
        return int(budget * len(self.grid.clean) + 1e-9)


def fix_frame_edges(binning: Binning) -> Binning:
    """Return `binning` if its frames depend only on the window, and otherwise as many equal parts of the window."""
    if binning.has_fixed_edges:
        return binning
    return replace(binning, step=None, split_by="time", align="window", drop_remainder=False)


def find_top_indices(values: NDArray[Any], count: int) -> NDArray[np.int64]:
    """Return the indices of the `count` largest positive `values`, or of all if there are fewer, largest first."""
    if count <= 0:
        return np.zeros(0, np.int64)
    # A sample gives a bound that about twice `count` values exceed, so that only those are sorted.
    sample = np.sort(values[::_SAMPLE_STRIDE])
    bound = max(sample[max(len(sample) - 2 * count // _SAMPLE_STRIDE - 8, 0)], 0) if len(sample) else 0
    if len(indices := np.flatnonzero(values > bound)) < count and bound > 0:
        indices = np.flatnonzero(values > 0)
    return indices[_sort_descending(values[indices])[:count]]


def _sort_descending(values: NDArray[Any]) -> NDArray[np.int64]:
    """Return `np.argsort(-values, kind="stable")`. Sorting float32 with the index attached is 5 times as fast."""
    if values.dtype != np.float32:
        return np.argsort(-values, kind="stable")
    # Subtracting from zero avoids -0. Inverting the magnitude of a negative float orders it like an integer.
    bits = (0 - values).view(np.int32).astype(np.int64)
    return np.sort((bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | np.arange(len(values))) & 0xFFFFFFFF
