"""Control of the event detector: staying under its threshold, or triggering the kind that selects a weak route."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from spikegate import networks
from spikegate.attacks.events.optimization.voxel_edits import VOXEL, Edits, EventTable, VoxelGrid, VoxelValues, X, Y
from spikegate.attacks.gradients import project_orthogonal
from spikegate.detectors import EVIDENCE_INDEX, SUSPICION_THRESHOLD, Detector, EventEncoder, Kind
from spikegate.inputs import Events

# The fraction of edits removed in a step in which the recording is flagged.
_ROLLBACK_FRACTION = 0.25


def generate_trigger_events(kind: Kind | None, grid: VoxelGrid, max_events: int, rng: Generator) -> EventTable:
    """Return up to `max_events` events that the detector classifies as `kind`: one hot pixel, or uniform noise."""
    count = 0 if kind is None else max_events
    if kind == "hot_pixels":
        count = min(count, 4 * grid.statistics.pixel_count_p97)
    planes, plane_size = rng.choice(np.flatnonzero(grid.insertable_planes), count), math.prod(grid.shape[2:])
    table = grid.generate_events(planes * plane_size + rng.integers(plane_size, size=count), rng)
    if kind == "hot_pixels":
        table[:, [X, Y]] = 0
    return table


class DetectorEvasion:
    """Orthogonal PGD (Bryniarski et al. 2022) against an event detector.

    Args:
        detector: A detector for recordings.
        device: The torch device of its rebuilt network.
    """

    def __init__(self, detector: Detector, device: str | None = None) -> None:
        assert isinstance(detector.encoder, EventEncoder)
        self._threshold, self._encoder = detector.threshold, detector.encoder
        self._forward = networks.make_differentiable(detector.build_torch_network(), None, device).forward

    def remove_suspicious_events(self, recording: Events) -> Events:
        """Return the events of `recording` that the event scorer rates as real. No others are worth inserting."""
        return recording.select(self._encoder.scorer(recording) <= SUSPICION_THRESHOLD)

    def compute_step(self, edits: Edits, gradient: VoxelValues, recording: Events) -> tuple[Edits | None, VoxelValues]:
        """Return the rollback of `edits`, and the classifier's `gradient` made orthogonal to the detector's.

        The rollback is `None` if `recording`, which contains `edits`, is unflagged. Otherwise it is the edits that
        remain after a step down the detector's gradient, orthogonal to the classifier's.
        """
        event_scores = self._encoder.scorer(recording)
        evidence, detector_gradient = self._differentiate_evidence(edits.grid, recording, event_scores)
        attack_direction = project_orthogonal(gradient, detector_gradient)
        if evidence <= self._threshold:
            return None, attack_direction
        # The scorer counts events and has no gradient, so an insertion is penalized by its voxel's highest score.
        voxel_scores = np.zeros(edits.grid.size + 1, np.float32)
        np.maximum.at(voxel_scores, edits.grid.locate_events(recording), event_scores)
        penalties = np.append(np.zeros(len(edits.deleted)), voxel_scores[edits.inserted[:, VOXEL]])
        evasion_direction = project_orthogonal(-detector_gradient, gradient)
        scores = edits.compute_scores(evasion_direction) / (np.abs(evasion_direction).max() or 1) - penalties
        return edits.select_best(int(len(edits) * (1 - _ROLLBACK_FRACTION)), scores), attack_direction

    def _differentiate_evidence(
        self, grid: VoxelGrid, recording: Events, event_scores: NDArray[np.float32]
    ) -> tuple[float, VoxelValues]:
        """Return the detector's evidence, and its gradient for each voxel."""
        import torch

        spikes = self._encoder(recording, event_scores)
        with torch.enable_grad():
            inputs = torch.from_numpy(spikes[None]).requires_grad_()
            evidence = self._forward(inputs)[0, EVIDENCE_INDEX]
            input_gradient = torch.autograd.grad(evidence, inputs)[0][0].numpy()
        voxel_gradient = self._encoder.compute_voxel_gradient(spikes, input_gradient, recording)
        return evidence.item(), grid.resample_values(voxel_gradient.ravel(), self._encoder.grid)
