"""Training examples and training of the detector for images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spikegate.detectors.detection import KINDS, Kind
from spikegate.detectors.detector import Detector
from spikegate.detectors.images.encoder import ImageEncoder
from spikegate.detectors.images.network import ImageDetectorNetwork
from spikegate.detectors.training.base import (
    CLEAN,
    DetectorExamples,
    compute_balanced_accuracy,
    normalize_sizes,
    train_detector_network,
)
from spikegate.detectors.training.feature_pruning import select_salient_features
from spikegate.detectors.training.image_perturbations import MAX_AMPLITUDE, PERTURBATIONS, augment_image
from spikegate.inputs import Image, is_eight_bit, to_eight_bits
from spikegate.networks import OnnxNetwork, TrainingConfig, Weights, export_onnx, initialize_weights
from spikegate.utils import divide_rounding_up

_MIN_TILES, _MAX_TILES = 16, 256
# Sizes are learnt on a log scale from this root-mean-square pixel change up to `MAX_AMPLITUDE`.
_MIN_SIZE = 0.01


def build_candidate_encoder(images: Sequence[Image], has_summary: bool = True) -> ImageEncoder:
    """Return the encoder to prune, which reads every tile or, in a large image, 256 evenly spaced tiles.

    Args:
        images: The first gives the shape.
        has_summary: Whether the encoder appends summary features.
    """
    encoder = ImageEncoder.from_all_features(images[0].shape, has_summary)
    tiles = np.linspace(0, encoder.tile_count - 1, _MAX_TILES).round().astype(np.int64)
    return encoder.select_features(np.unique(tiles))


def encode_image_examples(
    encoder: ImageEncoder,
    clean: Sequence[Image],
    attacked: Sequence[Image],
    kind: Kind | None,
    sources: NDArray[np.int64],
) -> DetectorExamples:
    """Return the training examples of one attack.

    Args:
        encoder: Encodes `attacked`.
        clean: The images before the attack.
        attacked: The images after it. An unchanged one is labelled clean.
        kind: The attack's kind, or `None` for a benign change.
        sources: `[N]` indices of the clean images in the training set.
    """
    sizes = np.array([np.sqrt(np.mean((before - after) ** 2)) for before, after in zip(clean, attacked, strict=True)])
    kinds = np.where(sizes > 0, CLEAN if kind is None else KINDS.index(kind), CLEAN)
    spikes = np.stack([encoder(image) for image in attacked])
    return DetectorExamples(spikes, kinds, normalize_sizes(sizes, _MIN_SIZE, MAX_AMPLITUDE), sources)


def generate_image_examples(
    encoder: ImageEncoder, images: Sequence[Image], count: int, rng: np.random.Generator
) -> DetectorExamples:
    """Return examples that need no model, so that the detector does not overfit to one model's gradients.

    Args:
        encoder: Encodes the examples.
        images: Clean images.
        count: The approximate number of examples.
        rng: The source of all randomness.
    """
    quantize = to_eight_bits if is_eight_bit(images) else np.asarray
    cycle = [(generate, kind) for generate, kind, frequency in PERTURBATIONS for _ in range(frequency)]
    batches = []
    for generate, kind in cycle * max(count // (64 * len(cycle)), 1):
        sources = rng.integers(len(images), size=64)
        clean = [augment_image(images[source], rng) for source in sources]
        perturbed = [quantize((image + generate(image, rng)).clip(0, 1).astype(np.float32)) for image in clean]
        batches.append(encode_image_examples(encoder, clean, perturbed, kind, sources))
    return DetectorExamples.concatenate(batches)


def train_image_detector(
    encoder: ImageEncoder, examples: DetectorExamples, rng: np.random.Generator, training_scale: float = 1.0
) -> Detector:
    """Prune the encoder's tiles and train a detector on the rest.

    Args:
        encoder: Reads the candidate tiles.
        examples: Encoded by `encoder`.
        rng: The source of all randomness.
        training_scale: Multiplies the number of training steps.

    Returns:
        A detector whose threshold is not yet set.
    """
    tile_count, tile_size = len(encoder.salient), 4 * encoder.shape[0]
    salient_count = tile_count * tile_size
    clean = examples.spikes[examples.kinds == CLEAN][:1000, :salient_count]
    width = tile_size + (0 if encoder.has_summary else 12)
    network = initialize_weights(ImageDetectorNetwork(tile_size, tile_count, encoder.summary_feature_count, width), rng)
    network.fit_normalization(clean.reshape(-1, tile_size), examples.spikes[:, salient_count:])
    gains = np.ones(tile_count, np.float32)
    training, validation = examples.split_by_source()
    weights_by_tile_count: dict[int, Weights] = {}

    def select_tiles(subset: DetectorExamples, tiles: NDArray[np.int64]) -> DetectorExamples:
        columns = np.append(
            tiles[:, None] * tile_size + np.arange(tile_size), np.arange(salient_count, encoder.input_count)
        )
        return replace(subset, spikes=subset.spikes.take(columns, axis=1))

    def retrain_network(tiles: NDArray[np.int64]) -> tuple[float, NDArray[Any]]:
        nonlocal network
        steps = int(training_scale * (60 if weights_by_tile_count else 500)) + 10
        network = network.from_weights(network.export_weights() | {"gain": gains[tiles]})
        subset = select_tiles(training[rng.permutation(len(training))[: 64 * steps]], tiles)
        train_detector_network(network, subset, TrainingConfig(steps, batch_size=64, learning_rate=1e-2), rng)
        weights = weights_by_tile_count[len(tiles)] = network.export_weights()
        gains[tiles] = weights["gain"]
        return compute_balanced_accuracy(network, select_tiles(validation, tiles)), np.abs(gains[tiles])

    variance = clean.reshape(len(clean), tile_count, tile_size).var(axis=0).sum(axis=1)
    min_tile_count = min(_MIN_TILES, divide_rounding_up(tile_count, 8))
    tiles = select_salient_features(variance, retrain_network, min_feature_count=min_tile_count)
    network = network.from_weights(weights_by_tile_count[len(tiles)] | {"gain": gains[tiles]})
    examples = select_tiles(examples, tiles)
    config = TrainingConfig(int(4000 * training_scale) + 300, batch_size=128, learning_rate=1e-2, weight_decay=0.02)
    train_detector_network(network, examples, config, rng)
    onnx = export_onnx(network, torch.zeros(2, examples.spikes.shape[1]))
    return Detector(encoder.select_features(encoder.salient[tiles]), OnnxNetwork(onnx), network.export_weights())
