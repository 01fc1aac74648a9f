"""The Blend attack, which edits only voxels that already contain events."""

from dataclasses import dataclass
from typing import Literal

from numpy.random import Generator

from spikegate.attacks.events.greedy_flips import GreedyFlips
from spikegate.attacks.events.optimization.edit_selection import EditSelector
from spikegate.attacks.events.optimization.voxel_edits import VoxelGrid
from spikegate.attacks.target import Target
from spikegate.utils import Flag


@dataclass(frozen=True)
class Blend(GreedyFlips):
    """`GreedyFlips` restricted to occupied voxels, so that no inserted event is isolated from the scene.

    Args:
        budget: The maximum number of edits, as a fraction of each recording's events.
        steps: The number of gradient steps.
        flips: "insert" only inserts events, at most one per voxel. "both" also deletes events.
        minimal: Whether to stop at the first misclassification and undo unnecessary edits.
    """

    flips: Literal["insert", "both"] = "both"
    minimal: Flag = False

    kind = "subtle"

    def _create_selector(self, target: Target, grid: VoxelGrid, rng: Generator) -> EditSelector:
        return EditSelector("occupied", allow_deletions=self.flips == "both")
