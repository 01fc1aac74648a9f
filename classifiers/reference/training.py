"""Training of the event reference networks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from spikegate.classifiers.adapters.pytorch.classifier import TorchClassifier
from spikegate.classifiers.reference.network import Architecture, ReferenceNetwork
from spikegate.inputs import (
    Binning,
    Events,
    EventStatistics,
    PoseVariation,
    as_labels,
    as_samples,
    select_random_window,
    warp_randomly,
)
from spikegate.networks import TrainingConfig, forward_and_reset, initialize_weights, resolve_device, train_network
from spikegate.utils import ParameterError, PositiveInteger, to_microseconds, validate_arguments

_BATCH_SIZE = 32
_COARSE_STEPS = 10
_INPUT_RMS = 0.5
_LOGITS_PER_RATE = 8.0
_MAX_SHIFT_FRACTION = 0.04
_AFFINE_STD = 0.1
_MAX_LOG_GAIN = 0.5
_MAX_MEASURED_RECORDINGS = 400


@validate_arguments
def train_reference(
    recordings: Sequence[Events],
    labels: ArrayLike,
    *,
    encoding: Binning,
    architecture: Architecture = "mlp",
    seed: int = 0,
    epochs: PositiveInteger = 60,
    device: str | torch.device | None = None,
) -> TorchClassifier:
    """Train an SNN that is sized from the data, and whose scores are its output spike counts.

    Args:
        recordings: The training set, all from one sensor size.
        labels: One class index per recording.
        encoding: Converts a recording to the network's frames.
        architecture: "mlp" has one hidden layer of 512 neurons: 2312-512-10 on N-MNIST. "gesture" has 4x4 pooling,
            a 16-channel and a 32-channel convolution, each followed by 2x2 pooling, and two dense layers.
        seed: Seeds the weights and the augmentation.
        epochs: The number of passes over `recordings`.
        device: The training device. By default, a GPU if one is available.

    Raises:
        ParameterError: If an argument is invalid, `labels` has one class, or `encoding` covers no event.
    """
    targets = as_labels(labels, len(recordings))
    update_count = epochs * max(len(targets) // _BATCH_SIZE, 1)
    if not isinstance(encoding, Binning):
        raise ParameterError(f"encoding must be a Binning(...); got {encoding!r}", "encoding", encoding)
    if len(classes := np.unique(targets).tolist()) < 2:
        raise ParameterError(f"labels must have at least two classes; got {classes}", "labels", classes)
    rng, device = np.random.default_rng(seed), resolve_device(device)
    probe_batch = as_samples(recordings[int(index)] for index in rng.permutation(len(targets))[:_BATCH_SIZE])
    coarse_steps = min(encoding.steps, _COARSE_STEPS)
    network = ReferenceNetwork(architecture, encoding.get_frame_shape(probe_batch[0]), int(targets.max()) + 1)
    network = initialize_weights(network, rng).to(device)
    # The first layer's input is scaled to a fixed RMS, so that training does not depend on the camera's event rate.
    input_rms = float(network[0](_encode_merged_frames(probe_batch, encoding, coarse_steps)).square().mean().sqrt())
    if not input_rms:
        raise ParameterError(f"the recordings have no events inside the frames of {encoding}", "encoding", encoding)
    measured_indices = np.arange(0, len(targets), 1 + len(targets) // _MAX_MEASURED_RECORDINGS)
    measured = as_samples(recordings[int(index)] for index in measured_indices)
    statistics = EventStatistics.from_recordings([*probe_batch, *measured])
    variation = PoseVariation.from_recordings(measured, targets[measured_indices], statistics)
    uses_windows = variation.has_random_phase and encoding.has_fixed_edges
    # A frame of a window has fewer events than a merged one.
    input_gain = _INPUT_RMS / input_rms * (encoding.steps / coarse_steps if uses_windows else 1)

    def encode_random_windows(batch: list[Events], steps: int) -> Tensor:
        frame_duration = to_microseconds(encoding.step) if encoding.step else statistics.duration / encoding.steps
        windows = (select_random_window(recording, statistics, steps, frame_duration, rng) for recording in batch)
        warped = [warp_randomly(window, statistics, rng, variation.position_std) for window in windows]
        frames = replace(encoding, steps=steps, step=None).encode(warped)
        frames *= np.exp(rng.uniform(-_MAX_LOG_GAIN, _MAX_LOG_GAIN, (len(batch), 1, 1, 1, 1)), dtype=np.float32)
        return torch.from_numpy(frames).transpose(0, 1)

    def compute_loss(indices: NDArray[np.intp], steps: int) -> Tensor:
        batch = [recordings[int(index)] for index in indices]
        if uses_windows:
            frames = encode_random_windows(batch, steps)
        else:
            frames = _encode_merged_frames([_apply_random_affine(events, rng) for events in batch], encoding, steps)
        rates = forward_and_reset(network, frames.to(device).mul_(input_gain)).mean(0)
        true_labels = torch.tensor(targets[indices], device=device)
        return nn.functional.cross_entropy(_LOGITS_PER_RATE * rates, true_labels, label_smoothing=0.1)

    # Most updates use a few frames, which are faster to simulate: merged ones, or a window if the phase is random.
    for steps, update_fraction, learning_rate in ((coarse_steps, 0.85, 3e-3), (encoding.steps, 0.15, 7.5e-4)):
        network.set_time_constants(encoding.steps if uses_windows else steps)
        config = TrainingConfig(math.ceil(update_fraction * update_count), _BATCH_SIZE, learning_rate)
        train_network(network, partial(compute_loss, steps=steps), len(targets), config, rng)
    network.zero_grad()
    with torch.no_grad():
        next(network.parameters()).mul_(input_gain)
    return TorchClassifier(network, encoding=encoding, layout="TNCHW")


def _encode_merged_frames(recordings: Sequence[Events], encoding: Binning, steps: int) -> Tensor:
    """Return `[steps, N, C, H, W]` sums of consecutive frames."""
    full_steps, *frame_shape = encoding.get_frame_shape(recordings[0])
    frame_size = math.prod(frame_shape)
    merged = np.empty((steps, len(recordings), frame_size), np.float32)
    for index, recording in enumerate(recordings):
        voxels = encoding.compute_voxel_indices(recording)
        voxels = np.unique(voxels[voxels >= 0]) if encoding.binary else voxels[voxels >= 0]
        step, offset = np.divmod(voxels, frame_size)
        merged_voxels = step.astype(np.int64) * steps // full_steps * frame_size + offset
        merged[:, index] = np.bincount(merged_voxels, minlength=steps * frame_size).reshape(steps, frame_size)
    return torch.from_numpy(merged).unflatten(2, frame_shape)


def _apply_random_affine(recording: Events, rng: np.random.Generator) -> Events:
    """Translate, rotate and scale the coordinates. Unlike `warp_randomly`, it leaves the timestamps unchanged."""
    width, height = recording.width, recording.height
    matrix = np.eye(2) + rng.normal(0, _AFFINE_STD, (2, 2))
    if recording.is_spike_train:
        matrix[1] = 0, 1
    center = np.array([[width - 1], [height - 1]]) / 2
    shifted_center = center * (1 + rng.uniform(-2 * _MAX_SHIFT_FRACTION, 2 * _MAX_SHIFT_FRACTION, (2, 1)))
    x, y = np.rint(matrix @ (np.stack([recording.x, recording.y]) - center) + shifted_center).astype(np.int32)
    return recording.replace_columns(x=x, y=y).select((x >= 0) & (x < width) & (y >= 0) & (y < height))
