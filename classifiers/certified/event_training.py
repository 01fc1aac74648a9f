"""Training of the certified event classifier, and the search for its cells, frames, slices and knots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.classifiers.certified.base import MAX_INT32
from spikegate.classifiers.certified.event_augmentation import count_warped_events
from spikegate.classifiers.certified.event_network import EventNetwork, split_counts
from spikegate.classifiers.certified.events import MAX_WEIGHT, CertifiedEventClassifier
from spikegate.classifiers.hardened.classifier import HardeningConfig
from spikegate.inputs import Binning, Events, EventStatistics, PoseVariation, find_used_polarities
from spikegate.networks import TrainingConfig, train_network
from spikegate.utils import divide_rounding_up, format_duration

type LabelledRecordings = tuple[Sequence[Events], NDArray[np.int64]]

DEFAULT_RELATIVE_RADIUS = 0.05
# Multiply-adds of the final training at effort 1. A count, not a time, so that the result is reproducible.
_TRAINING_OPERATIONS = 8e11
_TRIAL_SAMPLES, _TRIAL_UNITS, _MAX_VALIDATION_SAMPLES = 3000, 3, 300
_MAX_UNITS, _MAX_TOTAL_UNITS = 24, 512
# The proven accuracy stops rising after about this many samples, within this range of epochs.
_SUFFICIENT_SAMPLES, _EPOCH_RANGE = 50_000, (100, 200)


@dataclass(frozen=True)
class Layout:
    """The searched settings.

    Attributes:
        slice_count: The slices that share their units, which suits motion with no fixed phase.
        frames_per_slice: The frames that one unit reads.
        max_shift: The largest spatial shift, in cells, which suits objects with no fixed position.
        cells_per_side: The most cells along the sensor's longer side. A 1-D sensor gets four times as many.
        knot_quantile: The quantile of the non-zero counts that scales the knots.
    """

    slice_count: int = 1
    frames_per_slice: int = 9
    max_shift: int = 0
    cells_per_side: int = 17
    knot_quantile: float = 0.9


# One round of coordinate descent, in this order.
_LAYOUT_CHANGES: list[list[dict[str, float]]] = [
    [{"knot_quantile": 0.75}, {"knot_quantile": 0.99}],
    [
        {"frames_per_slice": 3},
        {"slice_count": 6, "frames_per_slice": 3, "max_shift": 1},
        {"slice_count": 4, "frames_per_slice": 6, "max_shift": 1},
    ],
    [{"cells_per_side": 12}, {"cells_per_side": 24}],
]


def train_certified_event_classifier(
    training: LabelledRecordings,
    validation: LabelledRecordings,
    config: HardeningConfig,
    rng: np.random.Generator,
    relative_radius: float | None = None,
) -> CertifiedEventClassifier:
    """Select a layout by short trials, and train a classifier with it.

    Args:
        training: Non-empty recordings and their classes.
        validation: Other recordings, on which the trials are compared.
        config: The class count, the effort and the device.
        rng: The source of the initial units, the batches and the augmentation.
        relative_radius: The fraction of a recording's events to train for; by default 5%.
    """
    trainer = _Trainer(training, config, relative_radius or DEFAULT_RELATIVE_RADIUS)
    trial_seed = rng.integers(2**63)

    # Two layouts can give the same cells and frames.
    scores: dict[tuple[Layout, int, int], float] = {}

    def score_layout(layout: Layout) -> float:
        if (key := trainer.fit_layout(layout)) not in scores:
            scores[key] = run_trial(layout)
        return scores[key]

    def run_trial(layout: Layout) -> float:
        # Equal seeds give the trials equal batches and warps, which removes noise from their differences.
        sample_count = int(_TRIAL_SAMPLES * min(config.effort, 1) ** 0.5)
        classifier = trainer.train_classifier(layout, _TRIAL_UNITS, sample_count, np.random.default_rng(trial_seed))
        return trainer.compute_proven_accuracy(classifier, validation)

    # Only slices suit a random phase, but they learn more slowly, so a short trial would often reject them.
    best = Layout(4, 6, max_shift=1) if trainer.has_random_phase else Layout()
    for changes in _LAYOUT_CHANGES:
        best = max([best, *(replace(best, **change) for change in changes)], key=score_layout)  # type: ignore[arg-type]
    max_units = min(_MAX_UNITS // (1 + best.max_shift), _MAX_TOTAL_UNITS // config.class_count)
    unit_count = max(min(8 + len(training[0]) // config.class_count // 16, max_units), 2)
    return trainer.train_classifier(best, unit_count, None, rng)


class _Trainer:
    def __init__(self, training: LabelledRecordings, config: HardeningConfig, relative_radius: float) -> None:
        self._recordings, self._labels = training
        self._config, self._relative_radius = config, relative_radius
        self._statistics = EventStatistics.from_recordings(self._recordings)
        self.has_random_phase = PoseVariation.from_recordings(*training, self._statistics).has_random_phase
        self._polarities = find_used_polarities(self._recordings)
        # Warps stand in for missing samples, and only blur the units when there are many.
        self._warp_strength = float(np.clip((40 * config.class_count / len(self._labels)) ** 0.4, 0.2, 1))

    def train_classifier(
        self, layout: Layout, unit_count: int, sample_count: int | None, rng: np.random.Generator
    ) -> CertifiedEventClassifier:
        """Train on `sample_count` warped samples or, for `None`, on as many as the effort allows."""
        layout, frame_duration, cell_size = self.fit_layout(layout)
        frame_count, device = layout.slice_count * layout.frames_per_slice, self._config.device
        binning = Binning(frame_count, format_duration(frame_duration), downsample=cell_size, polarity="separate")
        _, _, rows, columns = binning.get_frame_shape(self._recordings[0])

        def draw_frames(indices: NDArray[np.intp]) -> Tensor:
            frames = np.zeros((len(indices), frame_count, len(self._polarities), rows, columns), np.float32)
            recordings = [self._recordings[index] for index in indices]
            grid = frame_duration, self._statistics.time_resolution, cell_size
            count_warped_events(recordings, frames, grid, self._warp_strength, layout.slice_count > 1, rng)
            return torch.from_numpy(frames)

        prototypes = draw_frames(self._draw_prototype_indices(unit_count, rng))[:, : layout.frames_per_slice]
        network = self._create_network(layout, prototypes).to(device)
        labels, step_index = torch.tensor(self._labels, device=device), 0
        if sample_count is None:
            # The element-wise work on a feature costs about as much as 100 units.
            cost = network.synapses[..., 0, 0].numel() * (network.biases.numel() + 100) * layout.slice_count
            max_sample_count = _TRAINING_OPERATIONS / (cost * (2 * layout.max_shift + 1) ** 2)
            epoch_count = np.clip(_SUFFICIENT_SAMPLES / len(self._labels), *_EPOCH_RANGE)
            sample_count = int(self._config.effort * min(max_sample_count, epoch_count * len(self._labels)))
        batch_size = int(np.clip(math.sqrt(sample_count) / 3, 16, 128))
        training = TrainingConfig(sample_count // batch_size + 10, batch_size, learning_rate=0.04, weight_decay=0.002)

        def compute_loss(indices: NDArray[np.intp]) -> Tensor:
            nonlocal step_index
            step_index += 1
            network.synapses.detach().clamp_(-0.5, 0.5)
            frames, targets = draw_frames(indices).to(device), labels[indices]
            radii = self._relative_radius * (frames.flatten(1).sum(1) + 1)
            scores = network(frames, 0.4 * radii * (1.01 - step_index / training.steps)) / radii[:, None]
            margins = 1.8 * nn.functional.one_hot(targets, self._config.class_count)
            losses = nn.functional.cross_entropy((scores - margins) / 0.36, targets, reduction="none")
            # The logarithm limits the pull of samples that cannot be certified at all.
            return (losses / 4).log1p().mean()

        train_network(network, compute_loss, len(self._labels), training, rng)
        weights = network.export_integer_weights(self._polarities)
        return CertifiedEventClassifier(frame_count, frame_duration, cell_size, layout.max_shift, weights)

    def compute_proven_accuracy(self, classifier: CertifiedEventClassifier, validation: LabelledRecordings) -> float:
        """Return the proven accuracy, averaged over all radii up to twice the target."""
        recordings, labels = (column[:_MAX_VALIDATION_SAMPLES] for column in validation)
        certificates = [classifier.certify(recording) for recording in recordings]
        is_correct = np.equal([certificate.label for certificate in certificates], labels)  # type: ignore[arg-type]
        radii = np.array([certificate.relative_radius for certificate in certificates])
        return float(np.mean(is_correct * np.minimum(radii / (2 * self._relative_radius), 1)))

    def fit_layout(self, layout: Layout) -> tuple[Layout, int, int]:
        """Return `layout` with the frames and cells that the sensor resolves, its frame duration and its cell size."""
        statistics = self._statistics
        tick_count = divide_rounding_up(statistics.duration, statistics.time_resolution)
        frames_per_slice = min(layout.frames_per_slice, tick_count)
        slice_count = min(layout.slice_count, tick_count // frames_per_slice)
        ticks_per_frame = divide_rounding_up(tick_count, slice_count * frames_per_slice)
        cell_size = statistics.compute_cell_size(layout.cells_per_side * (4 if statistics.height == 1 else 1))
        cells_per_side = divide_rounding_up(max(statistics.width, statistics.height), cell_size)
        layout = Layout(slice_count, frames_per_slice, layout.max_shift, cells_per_side, layout.knot_quantile)
        return layout, ticks_per_frame * statistics.time_resolution, cell_size

    def _draw_prototype_indices(self, unit_count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """Return `unit_count` samples of each class, or of any class for one that has none."""
        members = (np.flatnonzero(self._labels == label) for label in range(self._config.class_count))
        return np.concatenate([rng.choice(pool if len(pool) else len(self._labels), unit_count) for pool in members])

    def _create_network(self, layout: Layout, prototypes: Tensor) -> EventNetwork:
        """Return a network whose units are the centered, blurred and normalized `prototypes`."""
        counts = prototypes[prototypes > 0].numpy()
        scale = np.quantile(counts, layout.knot_quantile) if len(counts) else 1
        max_knot = MAX_INT32 // (4 * MAX_WEIGHT * prototypes[0].numel())
        knots = np.unique(np.clip(np.rint(scale * np.array([0.7, 2])), 1, max_knot)).astype(int).tolist()
        features = split_counts(prototypes, knots).movedim(-1, 1)
        blurred = nn.functional.avg_pool2d(nn.functional.pad(features.flatten(1, 3), (1, 1, 1, 1)), 3, 1)
        units = nn.functional.normalize(blurred.flatten(1)).view_as(features).movedim(1, -1)
        units = units - units.mean(0)
        synapses = (0.2 * units / (units.std() + 1e-9)).movedim(0, -1).unflatten(-1, (self._config.class_count, -1))
        bias_scale = 0.05 * self._statistics.event_count / layout.slice_count
        return EventNetwork(knots, synapses, torch.zeros(synapses.shape[-2:]), layout.max_shift, bias_scale)
