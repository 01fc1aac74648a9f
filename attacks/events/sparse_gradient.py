"""The thesis's sparse gradient attack, and its variant that avoids the detector's salient features."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from spikegate.attacks.events.optimization.base import GradientAttack
from spikegate.attacks.events.optimization.edit_selection import EditSelector
from spikegate.attacks.events.optimization.voxel_edits import VoxelGrid
from spikegate.attacks.target import Target
from spikegate.detectors import EventEncoder
from spikegate.policies import FILTERS
from spikegate.utils import Fraction, ParameterError


@dataclass(frozen=True)
class SparseGradient(GradientAttack):
    """Spend the whole budget on insertions in the voxels with the largest gradient.

    This is the thesis's threat model A against an undefended model, B against a filter, and C with `aware_of`.

    Args:
        budget: The number of insertions, as a fraction of each recording's events.
        steps: The number of gradient steps.
        frames: The fraction of frames, drawn at random, that take insertions.
        aware_of: A filter, or its policy entry. It runs in the forward pass and is the identity in the backward pass.

    Raises:
        ParameterError: If a setting is out of range, or `aware_of` needs a calibration.
    """

    frames: Fraction = 1.0
    aware_of: Any = None

    kind = "noise"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.aware_of is not None and not callable(self._build_filter()):
            message = f"aware_of must be a filter that needs no calibration; got {self.aware_of!r}. Use gateway_aware"
            raise ParameterError(message, "aware_of", self.aware_of)

    @property
    def knowledge(self) -> str:
        return "model gradients" + ("" if self.aware_of is None else ", one filter")

    def _build_filter(self) -> Any:
        is_entry = isinstance(self.aware_of, str | dict)
        return FILTERS.build(*FILTERS.parse_entry(self.aware_of)) if is_entry else self.aware_of

    def _create_selector(self, target: Target, grid: VoxelGrid, rng: Generator) -> EditSelector:
        frame_mask = rng.permutation(grid.shape[0]) < math.ceil(self.frames * grid.shape[0])
        voxel_mask = None if frame_mask.all() else frame_mask.reshape(-1, 1, 1, 1)
        return EditSelector(voxel_mask=voxel_mask, event_filter=self._build_filter())


@dataclass(frozen=True)
class BlindSpot(SparseGradient):
    """`SparseGradient` that changes no feature in the detector's salient prefix. It takes the same arguments."""

    knows_gateway = True
    needs_detector = True
    knowledge = "model gradients, saliency map"

    def _create_selector(self, target: Target, grid: VoxelGrid, rng: Generator) -> EditSelector:
        detector = target.gateway.detector
        if not detector or not isinstance(detector.encoder, EventEncoder):
            raise ParameterError("BlindSpot needs a gateway calibrated on recordings as model", "model")
        binning = detector.encoder.grid
        salient_mask = np.zeros(binning.get_frame_shape(grid.clean), np.float32)
        salient_mask.reshape(binning.steps, -1)[:, detector.encoder.salient] = 1
        voxel_mask = grid.resample_values(salient_mask.ravel(), binning).reshape(grid.shape) == 0
        selector = super()._create_selector(target, grid, rng)
        if selector.voxel_mask is not None:
            voxel_mask &= selector.voxel_mask
        return replace(selector, voxel_mask=voxel_mask)
