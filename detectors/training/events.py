"""Training examples and training of the detector for recordings."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spikegate.detectors.detection import KINDS, Kind
from spikegate.detectors.detector import Detector
from spikegate.detectors.event_scorer.synthetic_injection import INJECTION_FAMILIES, InjectionGenerator
from spikegate.detectors.events.encoder import BORDER_INDEX, EventEncoder
from spikegate.detectors.events.network import EventDetectorNetwork
from spikegate.detectors.training.base import (
    CLEAN,
    DetectorExamples,
    compute_balanced_accuracy,
    normalize_sizes,
    train_detector_network,
)
from spikegate.detectors.training.feature_pruning import select_salient_features
from spikegate.inputs import Events
from spikegate.networks import OnnxNetwork, TrainingConfig, export_onnx, initialize_weights

_MIN_SALIENT_FEATURES = 32
_BATCH_SIZE = 128
# Sizes are learnt on a log scale between these ratios of changed events to clean events.
_MIN_SIZE, _MAX_SIZE = 0.02, 30
# Unusual clean input, such as a scene with noisy pixels, raises the threshold. It never has a firing border, so an
# attack's evidence must also exceed this multiple of its border input, which keeps even a slow one above the threshold.
_BORDER_MARGIN = 2.5
# Dim light causes noise over the whole sensor, so one such clean recording may set the threshold. The evidence of that
# noise is limited in proportion to its size, so that other attacks remain above it.
_MAX_DIFFUSE_EVIDENCE = 18


def encode_event_examples(
    encoder: EventEncoder,
    clean: Sequence[Events],
    attacked: Sequence[Events],
    kind: Kind | None,
    sizes: NDArray[Any],
    sources: NDArray[np.int64],
) -> DetectorExamples:
    """Return the training examples of one attack.

    Args:
        encoder: Encodes `attacked`.
        clean: The recordings before the attack.
        attacked: The recordings after it.
        kind: The attack's kind, or `None` for a benign change. An example that the mask filter would repair is
            labelled `hot_pixels` instead.
        sizes: `[N]` ratios of changed events to clean events.
        sources: `[N]` indices of the clean recordings in the training set.
    """
    kinds = [
        KINDS.index("hot_pixels" if _is_hot_pixel_attack(before, after, encoder) else kind) if kind and size else CLEAN
        for before, after, size in zip(clean, attacked, sizes, strict=True)
    ]
    spikes = np.stack([encoder(recording).astype(np.float16) for recording in attacked])
    return DetectorExamples(spikes, np.array(kinds), normalize_sizes(sizes, _MIN_SIZE, _MAX_SIZE), sources)


def generate_event_examples(
    encoder: EventEncoder, recordings: Sequence[Events], count: int, rng: np.random.Generator
) -> DetectorExamples:
    """Return examples that need no model: clean, benignly perturbed, and with injections of every family.

    Args:
        encoder: Encodes the examples.
        recordings: Clean recordings.
        count: The approximate number of examples.
        rng: The source of all randomness.
    """
    generator, families = InjectionGenerator(recordings, encoder.scorer.statistics, rng), list(INJECTION_FAMILIES)
    nonempty_indices = np.flatnonzero([len(recording) for recording in recordings])
    examples = []

    def add_example(source: int, perturbed: Events, kind: Kind | None = None, size: float = 0) -> None:
        sizes, sources = np.array([size]), np.array([source])
        examples.append(encode_event_examples(encoder, [recordings[source]], [perturbed], kind, sizes, sources))

    for source in rng.permutation(len(recordings))[: count // 3]:
        add_example(source, recordings[source])
    for source in rng.choice(nonempty_indices, max(count // 3 - len(recordings), 0)):
        add_example(source, _augment_recording(recordings[source], encoder, rng))
    for index, source in enumerate(rng.choice(nonempty_indices, 2 * count // 3)):
        family, recording = families[index % len(families)], recordings[source]
        injection = generator.generate_events(family, recording)
        merged = recording.with_added(t=injection.t, x=injection.x, y=injection.y, p=injection.p)
        add_example(source, merged, INJECTION_FAMILIES[family].kind, len(injection) / len(recording))
    return DetectorExamples.concatenate(examples)


def train_event_detector(
    encoder: EventEncoder, examples: DetectorExamples, rng: np.random.Generator, training_scale: float = 1.0
) -> Detector:
    """Prune the encoder's features and train a detector on the rest.

    Args:
        encoder: Reads every feature.
        examples: Encoded by `encoder`.
        rng: The source of all randomness.
        training_scale: Multiplies the number of training steps.

    Returns:
        A detector whose threshold is not yet set.
    """
    feature_count = len(encoder.salient)
    clean = examples.spikes[examples.kinds == CLEAN].astype(np.float32)
    variance = clean.var(axis=(0, 1))
    network = untrained = initialize_weights(EventDetectorNetwork(encoder.input_count), rng, gain=0.3)
    network.centre = torch.from_numpy(clean.mean(axis=(0, 1)))
    # Thousands of single features would dominate the few summary features if all were scaled alike.
    offsets = np.repeat(np.array([4, 0.3], np.float32), [feature_count, encoder.input_count - feature_count])
    network.spread = torch.from_numpy(np.sqrt(variance) + offsets)
    (training, validation), current_inputs = examples.split_by_source(), np.arange(encoder.input_count)

    def append_summary_inputs(salient: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.append(salient, np.arange(feature_count, encoder.input_count))

    def retrain_network(salient: NDArray[np.int64]) -> tuple[float, NDArray[Any]]:
        nonlocal network, current_inputs, training, validation
        steps = int(training_scale * (80 if network is untrained else 3)) + 7
        indices = np.argsort(current_inputs)[np.searchsorted(np.sort(current_inputs), append_summary_inputs(salient))]
        network, current_inputs = network.select_inputs(indices), current_inputs[indices]
        training, validation = _select_inputs(training, indices), _select_inputs(validation, indices)
        train_detector_network(network, training, TrainingConfig(steps, _BATCH_SIZE, learning_rate=3e-3), rng)
        return compute_balanced_accuracy(network, validation), network.compute_connection_weights()[: len(salient)]

    # An accuracy loss within the validation set's sampling noise does not stop pruning.
    tolerance = 0.01 + 0.7 / math.sqrt(len(validation))
    salient = select_salient_features(
        variance[:feature_count], retrain_network, min_feature_count=_MIN_SALIENT_FEATURES, tolerance=tolerance
    )
    final_inputs = append_summary_inputs(salient)
    network, examples = untrained.select_inputs(final_inputs), _select_inputs(examples, final_inputs)
    config = TrainingConfig(int(900 * training_scale) + 300, _BATCH_SIZE, learning_rate=1e-2, weight_decay=0.05)
    border_inputs = examples.spikes[:, 0, len(salient) + BORDER_INDEX].astype(np.float32)
    is_diffuse = (examples.kinds == KINDS.index("noise")) & (border_inputs > 0)
    margins = _BORDER_MARGIN * border_inputs * ((examples.kinds != CLEAN) & ~is_diffuse)
    ceilings = np.where(is_diffuse, _MAX_DIFFUSE_EVIDENCE * examples.sizes, np.inf)
    train_detector_network(network, examples, config, rng, margins, ceilings)
    onnx = export_onnx(network, torch.zeros(2, *examples.spikes.shape[1:]))
    return Detector(encoder.select_features(salient), OnnxNetwork(onnx), network.export_weights())


def _select_inputs(examples: DetectorExamples, indices: NDArray[np.int64]) -> DetectorExamples:
    return replace(examples, spikes=examples.spikes.take(indices, axis=2))


def _is_hot_pixel_attack(clean: Events, attacked: Events, encoder: EventEncoder) -> bool:
    """Return whether over 90% of the added events lie on pixels that gained over twice `pixel_count_p97`."""
    added = np.maximum(attacked.pixel_counts() - clean.pixel_counts(), 0)
    return bool(added[added > 2 * encoder.scorer.statistics.pixel_count_p97].sum() > 0.9 * added.sum())


def _augment_recording(recording: Events, encoder: EventEncoder, rng: np.random.Generator) -> Events:
    """Shift by whole pixels and sometimes subsample. Warping would blur the fine structure that the scorer reads."""
    x_offset, y_offset = np.rint(rng.uniform(-0.06, 0.06, 2) * (recording.width, recording.height)).astype(int)
    # The sensor's own hot pixels are not shifted.
    is_shifted = encoder.pixel_weights[recording.y, recording.x] == 1
    shifted = recording.replace_columns(
        x=((recording.x + x_offset * is_shifted) % recording.width).astype(recording.x.dtype),
        y=((recording.y + y_offset * is_shifted) % recording.height).astype(recording.y.dtype),
    )
    return shifted.select(rng.random(len(shifted)) < rng.choice([1, rng.uniform(0.85, 1)]))
