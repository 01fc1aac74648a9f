"""Training of the event scorer on clean recordings with random injections. It needs no model and no attack."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.detectors.event_scorer.features import compute_event_features
from spikegate.detectors.event_scorer.scorer import (
    LAYER_SHAPES,
    NOISE_FEATURES,
    NOISE_SLOPE,
    FusedEventScorer,
    compute_noise_bias,
)
from spikegate.detectors.event_scorer.synthetic_injection import INJECTION_FAMILIES, InjectionGenerator, merge_injection
from spikegate.inputs import Events, EventStatistics
from spikegate.networks import TrainingConfig, Weights, initialize_weights, train_network

# Feature rows sampled from each recording. Their ratio is the scorer's prior that an event is injected.
_REAL_ROW_COUNT, _INJECTED_ROW_COUNT = 240, 80
# Added to the usual background level, in events per pixel, since that of a quiet sensor is zero.
_LEVEL_MARGIN = 0.25
_MAX_TOTAL_EVENTS = 40_000_000


def train_event_scorer(
    recordings: Sequence[Events], statistics: EventStatistics, rng: np.random.Generator, *, training_scale: float = 1.0
) -> FusedEventScorer:
    """Return a scorer trained to distinguish real events from random injections.

    Args:
        recordings: Clean recordings.
        statistics: Their statistics.
        rng: The source of all randomness.
        training_scale: Multiplies the numbers of examples and training steps.
    """
    # Labelled as real, the sensor's own hot pixels would teach the scorer that every hot pixel is real.
    is_ordinary = statistics.compute_pixel_weights(recordings) == 1
    masked = (recording.select(is_ordinary[recording.y, recording.x]) for recording in recordings)
    nonempty = [recording for recording in masked if len(recording)]
    generator, families = InjectionGenerator(nonempty, statistics, rng), list(INJECTION_FAMILIES)
    requested_count = int(2400 * training_scale)
    injection_count = max(min(requested_count, _MAX_TOTAL_EVENTS // statistics.event_count), 10 * len(families))
    row_factor = max(requested_count // injection_count, 1)
    measured = nonempty[:: len(nonempty) // 200 + 1]
    levels = [compute_event_features(clean, statistics, np.zeros(len(clean), bool))[1][-1] for clean in measured]
    examples, usual_level = [], float(np.quantile(levels, 0.98)) + _LEVEL_MARGIN
    for index in range(injection_count):
        recording = nonempty[rng.integers(len(nonempty))]
        injection = generator.generate_events(families[index % len(families)], recording)
        merged, is_injected = merge_injection(recording, injection)
        mask = _sample_rows(is_injected, rng, row_factor)
        rows, background = compute_event_features(merged, statistics, mask)
        bias = compute_noise_bias(background, usual_level, recording.duration / statistics.duration)
        examples.append(
            (rows, bias - NOISE_SLOPE * rows[:, NOISE_FEATURES].sum(axis=1), is_injected[mask].astype(np.float32))
        )
    features, noise_logits, targets = (
        torch.from_numpy(np.concatenate(arrays)) for arrays in zip(*examples, strict=True)
    )
    weights = _fit_weights(features, noise_logits, targets, rng, training_scale)
    return FusedEventScorer(statistics, {**weights, "usual_level": np.array([[usual_level]])})


def _fit_weights(
    features: Tensor, noise_logits: Tensor, targets: Tensor, rng: np.random.Generator, training_scale: float
) -> Weights:
    """Fit the network to what the noise test leaves unexplained."""
    layers = [nn.Linear(columns - 1, rows) for rows, columns in LAYER_SHAPES.values()]
    network = initialize_weights(nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2]), rng)
    mean, spread = features.mean(0), features.std(0) + 0.3
    features = (features - mean) / spread

    def compute_loss(rows: NDArray[np.intp]) -> Tensor:
        indices = torch.from_numpy(rows)
        logits = network(features.index_select(0, indices))[:, 0].logaddexp(noise_logits.index_select(0, indices))
        return nn.functional.binary_cross_entropy_with_logits(logits, targets.index_select(0, indices))

    config = TrainingConfig(int(5000 * training_scale) + 200, batch_size=1024, learning_rate=2e-2)
    train_network(network, compute_loss, len(features), config, rng)
    with torch.no_grad():
        layers[0].weight.div_(spread)
        layers[0].bias.sub_(layers[0].weight @ mean)
        arrays = (torch.column_stack([layer.weight, layer.bias]).numpy() for layer in layers)
        return dict(zip(LAYER_SHAPES, arrays, strict=True))


def _sample_rows(is_injected: NDArray[np.bool_], rng: np.random.Generator, row_factor: int) -> NDArray[np.bool_]:
    """Return a mask of about equally many events per recording, so that large injections do not dominate."""
    mask = np.zeros(len(is_injected), bool)
    real, injected = np.flatnonzero(~is_injected), np.flatnonzero(is_injected)
    size_factor = min(max(2 * len(injected) / len(real), 1), 3)
    for indices, row_count in ((real, _REAL_ROW_COUNT), (injected, int(_INJECTED_ROW_COUNT * size_factor))):
        mask[rng.choice(indices, min(row_count * row_factor, len(indices)), replace=False)] = True
    return mask
