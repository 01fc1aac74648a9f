from dataclasses import replace

import numpy as np
import pytest
import torch

from spikegate.attacks.events.optimization.voxel_edits import VOXEL, Edits, VoxelGrid
from spikegate.attacks.events.optimization.voxel_gradients import compute_voxel_gradients
from spikegate.inputs import Binning, EventStatistics
from spikegate.networks import Differentiable
from support import make_random_events

CLEAN = make_random_events(count=2000)
STATISTICS = EventStatistics.from_recordings([CLEAN])
BINNINGS = [
    Binning(5, crop=(1, 2, 11, 6), downsample=2, flip_x=True, flip_y=True, transpose=True),
    Binning(5, polarity="swapped"),
    Binning(5, polarity="merged"),
    Binning(5, align="first-event"),
    Binning(5, split_by="count"),
]


def compute_gradient(weights, binning, grid, recording):
    def forward(frames):
        margins = (frames * torch.from_numpy(weights)).sum((1, 2, 3, 4))
        return torch.stack([0 * margins, margins], 1)

    return compute_voxel_gradients([(Differentiable(forward, binning), 1.0)], [grid], [recording], np.array([0]))[0]


@pytest.mark.parametrize("binning", BINNINGS, ids=repr)
def test_generated_events_lie_in_their_voxels(binning):
    grid = VoxelGrid(CLEAN, binning, STATISTICS)
    table = grid.generate_events(np.arange(grid.size), np.random.default_rng(0))
    assert np.array_equal(binning.locate_events(CLEAN, *table.T[:VOXEL]), np.arange(grid.size))


@pytest.mark.parametrize("binning", BINNINGS[:3], ids=repr)
def test_resampled_gradient_equals_effect_of_insertions(binning):
    grid, rng = VoxelGrid(CLEAN, Binning(10), STATISTICS), np.random.default_rng(0)
    weights = rng.standard_normal(binning.get_frame_shape(CLEAN), np.float32)
    edits = Edits(grid).with_insertions(grid.generate_events(rng.integers(grid.size, size=200), rng))
    expected = np.sum(weights * (binning(edits.events) - binning(CLEAN)))
    assert edits.compute_scores(compute_gradient(weights, binning, grid, CLEAN)).sum() == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize("frame", [0, 1, 3, 4])
def test_count_split_gradient_includes_moved_boundaries(frame):
    binning, rng = Binning(5, split_by="count"), np.random.default_rng(0)
    # Activity moves from left to right, so a moved boundary changes what a frame shows.
    recording = CLEAN.replace_columns(x=(CLEAN.t * 13 // CLEAN.duration).astype(np.int32))
    weights = np.zeros(binning.get_frame_shape(recording), np.float32) + np.outer(range(5), range(13))[:, None, None]
    grid = VoxelGrid(recording, binning, STATISTICS)
    edits = Edits(grid).with_insertions(grid.generate_events(np.full(100, frame * grid.frame_size), rng))
    expected = np.sum(weights * (binning(edits.events) - binning(recording)))
    actual = edits.compute_scores(compute_gradient(weights.astype(np.float32), binning, grid, recording)).sum()
    assert abs(expected) > 100
    assert actual == pytest.approx(expected, rel=0.15, abs=30)


def test_count_split_gradient_follows_edited_frames():
    binning = Binning(4, split_by="count")
    weights = np.zeros(binning.get_frame_shape(CLEAN), np.float32)
    weights[0, 0, 0, 0] = 1
    grid = VoxelGrid(CLEAN, replace(binning, split_by="time"), STATISTICS)
    # Without the first half, the first frame lasts until the middle of the third quarter.
    gradient = compute_gradient(weights, binning, grid, CLEAN.select(CLEAN.t >= 50_000)).reshape(grid.shape)
    assert gradient[:, 0, 0, 0] == pytest.approx([1, 1, 0.5, 0], abs=0.02)
