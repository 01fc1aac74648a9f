"""The effect of one more event in each voxel on the margin of a classifier, or of a weighted vote."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from spikegate.attacks.base import Labels
from spikegate.attacks.events.optimization.voxel_edits import Edits, VoxelGrid, VoxelValues
from spikegate.attacks.gradients import compute_margin_gradients, validate_gradient
from spikegate.attacks.target import Target, WeightedModels
from spikegate.classifiers import compute_max_batch_values
from spikegate.inputs import Binning, Events
from spikegate.networks import Differentiable
from spikegate.utils import ModelError

if TYPE_CHECKING:
    from torch import Tensor

# The events within this fraction of a frame from a boundary represent those that edits move across it.
_BOUNDARY_FRACTION = 0.25


def get_binning(model: Differentiable) -> Binning:
    """Return the encoding of `model`.

    Raises:
        ModelError: If it is not a `Binning`.
    """
    if not isinstance(model.encoding, Binning):
        message = f"gradients for recordings need a model whose encoding is a Binning; got {model.encoding!r}"
        raise ModelError(message, "encoding", model.encoding)
    return model.encoding


def generate_edit_batches(
    recordings: Sequence[Events], labels: Labels, binning: Binning, target: Target
) -> Iterator[tuple[list[Edits], Labels]]:
    """Yield empty edits of `recordings` with their `labels`, in batches that suit the device of `target`."""
    batch_size = max(compute_max_batch_values(target.device) // math.prod(binning.get_frame_shape(recordings[0])), 1)
    for start in range(0, len(recordings), batch_size):
        batch = slice(start, start + batch_size)
        yield [Edits(VoxelGrid(recording, binning, target.scales)) for recording in recordings[batch]], labels[batch]


def compute_voxel_gradients(
    models: WeightedModels,
    grids: Sequence[VoxelGrid],
    recordings: Sequence[Events],
    labels: Labels,
    *,
    target_classes: Labels | None = None,
    allow_zero: bool = False,
) -> NDArray[np.float32]:
    """Return the `[N, voxels]` margin gradients of the weighted sum of the models' scores.

    Args:
        models: Differentiable models with their weights.
        grids: `N` grids with one binning, onto which each model's gradient is resampled.
        recordings: The `N` recordings at which to differentiate.
        labels: `[N]` true labels.
        target_classes: As for `compute_margin_gradients`.
        allow_zero: Whether an all-zero result is valid. It always is if every recording is empty.

    Raises:
        ModelError: If the gradients are missing, not finite or, without `allow_zero`, all zero.
    """
    import torch

    def forward(*frames: Tensor) -> Tensor:
        scores = [weight * model.forward(inputs) for (model, weight), inputs in zip(models, frames, strict=True)]
        return sum(scores[1:], scores[0])

    binnings = [get_binning(model) for model, _ in models]
    frames = [torch.from_numpy(binning.encode(recordings)) for binning in binnings]
    gradients = compute_margin_gradients(forward, frames, labels, target_classes)
    terms = [
        _resample_gradients(gradient.flatten(1).numpy(), binning, grids, recordings)
        for binning, gradient in zip(binnings, gradients, strict=True)
    ]
    total = sum(terms[1:], terms[0])
    validate_gradient(total, allow_zero=allow_zero or not any(map(len, recordings)))
    return total


def _resample_gradients(
    gradients: NDArray[np.float32], binning: Binning, grids: Sequence[VoxelGrid], recordings: Sequence[Events]
) -> NDArray[np.float32]:
    if binning == grids[0].binning and binning.has_fixed_edges:
        return gradients
    resampled = []
    for grid, gradient, recording in zip(grids, gradients, recordings, strict=True):
        total = _add_boundary_effects(gradient, binning, recording) if binning.split_by == "count" else gradient
        resampled.append(grid.resample_values(total, binning, recording))
    return np.stack(resampled)


def _add_boundary_effects(gradient: VoxelValues, binning: Binning, recording: Events) -> VoxelValues:
    """Add the effect of the other events that an insertion moves between frames of equal event count.

    An insertion pushes one event forward across each later boundary. It also lengthens every frame by `1 / T` events
    on average, which moves `k / T` events backward across boundary `k`.
    """
    if len(recording) < binning.steps:
        return gradient
    frame_gradients, bounds = gradient.reshape(binning.steps, -1), binning.compute_frame_bounds(recording)
    reach = math.ceil(_BOUNDARY_FRACTION * bounds[1])
    voxels = binning.compute_voxel_indices(recording)[bounds[1:-1, None] + np.arange(-reach, reach)]
    boundaries, cells = np.arange(1, binning.steps), voxels % frame_gradients.shape[1]
    differences = frame_gradients[boundaries[:, None], cells] - frame_gradients[boundaries[:, None] - 1, cells]
    crossing_effects = np.mean(differences * (voxels >= 0), axis=1)
    later_effects = np.append(np.cumsum(crossing_effects[::-1])[::-1], 0)
    frame_effects = later_effects - crossing_effects @ boundaries / binning.steps
    return (frame_gradients + frame_effects[:, None].astype(np.float32)).ravel()
