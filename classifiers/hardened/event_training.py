"""Adversarial training of a small convolutional SNN on recordings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.classifiers.hardened.classifier import HardenedModel, HardeningConfig
from spikegate.classifiers.hardened.event_network import HardenedNetwork
from spikegate.inputs import (
    Events,
    EventStatistics,
    PoseVariation,
    find_used_polarities,
    select_random_window,
    warp_randomly,
)
from spikegate.networks import TrainingConfig, export_onnx, initialize_weights, train_network

# Longer recordings are subsampled to this many events, which barely changes the coarse frames.
_MAX_EVENTS = 30_000
_MAX_SPIKE_TRAIN_CELLS, _MIN_MOTION_FRAMES = 96, 8


@dataclass(frozen=True)
class _TrainingPlan:
    """The input's size, the optimizer `steps` at effort 1, and the training attack's fraction of the events."""

    max_frames: int
    max_cells_per_side: int
    steps: int
    attack_budget: float
    attack_steps: int


_FRAME_PLAN = _TrainingPlan(10, 24, steps=1200, attack_budget=0.08, attack_steps=1)
# Motion features are products, so one gradient step finds a much weaker attack than two.
_MOTION_PLAN = _TrainingPlan(28, 18, steps=1400, attack_budget=0.07, attack_steps=2)


def train_hardened_event_model(
    recordings: Sequence[Events],
    labels: NDArray[np.int64],
    statistics: EventStatistics,
    config: HardeningConfig,
    rng: np.random.Generator,
    *,
    crop: tuple[int, int, int, int] | None = None,
) -> HardenedModel:
    """Train a classifier against event insertion, deletion and retiming.

    If the phase of the recordings is random, as in gestures, it reads motion features instead of single frames.

    Args:
        recordings: The training set, after the filters that will precede the model in serving.
        labels: `[N]` classes.
        statistics: The statistics of the clean recordings.
        config: The training settings.
        rng: The source of the weights, the augmentation and the attacks.
        crop: The sensor region that the model reads, as in `Binning`.
    """
    variation, device = PoseVariation.from_recordings(recordings, labels, statistics), config.device
    reads_motion = variation.has_random_phase and statistics.duration >= _MIN_MOTION_FRAMES * statistics.time_resolution
    plan = _MOTION_PLAN if reads_motion else _FRAME_PLAN
    max_cells = _MAX_SPIKE_TRAIN_CELLS if statistics.height == 1 else plan.max_cells_per_side
    binning = statistics.create_binning(plan.max_frames, max_cells, crop)
    if len(find_used_polarities(recordings)) == 1:
        # An untrained second channel would be wasted, and open to any attack.
        binning = replace(binning, polarity="merged")
    probe_frames = binning.encode(recordings[:: 1 + len(recordings) // 128])
    ceiling = _compute_relative_ceiling(probe_frames) if reads_motion else _compute_ceiling(probe_frames)
    network = HardenedNetwork(probe_frames.shape[1:], config.class_count, ceiling, reads_motion)
    network = initialize_weights(network, rng).to(device)
    subsampled = [events.select(rng.random(len(events)) * len(events) < _MAX_EVENTS) for events in recordings]
    count_scales = np.array(
        [len(original) / max(len(subset), 1) for original, subset in zip(recordings, subsampled, strict=True)],
        np.float32,
    )
    # Motion features are means over time, so half of the frames train them at half the cost.
    training_binning = replace(binning, steps=binning.steps // 2) if reads_motion else binning

    def augment_recording(recording: Events) -> Events:
        if reads_motion:
            frame_duration = recording.duration / binning.steps
            recording = select_random_window(recording, statistics, training_binning.steps, frame_duration, rng)
        return warp_randomly(recording, statistics, rng, variation.position_std)

    def compute_loss(indices: NDArray[np.intp]) -> Tensor:
        counts = training_binning.encode([augment_recording(subsampled[index]) for index in indices])
        counts *= (count_scales[indices] * rng.uniform(0.75, 1.25, len(indices))).reshape(-1, 1, 1, 1, 1)
        if reads_motion:
            counts += _draw_background(counts, rng)
        frames, true_labels = torch.from_numpy(counts).to(device), torch.from_numpy(labels[indices]).to(device)
        for _ in range(plan.attack_steps):
            frames = _perturb_frames(network, frames, true_labels, plan.attack_budget / plan.attack_steps, rng)
        return nn.functional.cross_entropy(network(frames), true_labels, label_smoothing=0.05)

    training = TrainingConfig(
        int(plan.steps * config.effort) + 20, batch_size=32, learning_rate=1e-2, weight_decay=0.05
    )
    train_network(network, compute_loss, len(recordings), training, rng)
    network.cpu()
    onnx = export_onnx(network, torch.zeros(2, *probe_frames.shape[1:]))
    return HardenedModel(onnx, binning, "events", network.export_weights())


def _compute_ceiling(frames: NDArray[np.float32]) -> float:
    return float(np.quantile(frames[frames > 0], 0.75)) if frames.any() else 1.0


def _compute_relative_ceiling(frames: NDArray[np.float32]) -> float:
    """Return a typical event's voxel count over its recording's mean. Most voxels hold only background activity."""
    levels = (frames / (frames.mean((1, 2, 3, 4), keepdims=True) + 1e-9)).ravel()
    return float(np.quantile(levels, 0.5, method="inverted_cdf", weights=levels)) if levels.any() else 1.0


def _draw_background(counts: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    """Return flickering noise, so that the network cannot tell people or classes apart by their lighting."""
    levels = counts.mean((1, 2, 3, 4), keepdims=True) * rng.random((len(counts), 1, 1, 1, 1), np.float32)
    return 2 * levels * rng.random((*counts.shape[:2], 1, 1, 1), np.float32) * rng.random(counts.shape, np.float32)


def _perturb_frames(
    network: HardenedNetwork, frames: Tensor, true_labels: Tensor, budget_fraction: float, rng: np.random.Generator
) -> Tensor:
    """Take one gradient step: allocate `budget_fraction` of the events to the voxels that raise the loss most."""
    ceiling = network.compute_ceilings(frames)
    loss = nn.functional.cross_entropy(network(frames.requires_grad_()), true_labels)
    gradient = torch.autograd.grad(loss, frames)[0]
    frames = frames.detach()
    # In a quarter of the batches, events move to an adjacent frame instead of being inserted or deleted.
    direction = int(rng.choice([-1, 1])) if rng.random() < 0.25 else 0
    if direction:
        edit_scores, capacity = gradient.roll(-direction, 1) - gradient, frames.minimum(ceiling)
        edit_scores[:, -1 if direction > 0 else 0] = 0
    else:
        capacity = torch.where(gradient > 0, ceiling * rng.uniform(0.3, 1), frames)
        edit_scores = gradient.abs()
    top_indices = (edit_scores * (capacity > 0)).flatten(1).topk(max(frames[0].numel() // 10, 1)).indices
    capacity = capacity.flatten(1).gather(1, top_indices)
    budget = budget_fraction * frames.flatten(1).sum(1, keepdim=True)
    allocation = (budget - capacity.cumsum(1) + capacity).clamp(min=0).minimum(capacity)
    change = torch.zeros_like(frames).flatten(1).scatter(1, top_indices, allocation).view_as(frames) * (edit_scores > 0)
    return frames + (change.roll(direction, 1) - change if direction else change * gradient.sign())
