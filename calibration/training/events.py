"""The training strategy for event recordings."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from spikegate.alleviators import Purifier
from spikegate.attacks import Target
from spikegate.calibration.training.base import AttackedBatch
from spikegate.classifiers import (
    CertifiedClassifier,
    HardenedModel,
    HardeningConfig,
    train_certified_event_classifier,
    train_hardened_event_model,
)
from spikegate.detectors import (
    INJECTION_FAMILIES,
    Detector,
    DetectorExamples,
    EventEncoder,
    EventScorer,
    InjectionGenerator,
    encode_event_examples,
    generate_event_examples,
    train_event_detector,
    train_event_scorer,
)
from spikegate.evaluation import SampleSet
from spikegate.inputs import Binning, Encoding, EventStatistics, resample_poses
from spikegate.utils import format_duration

_DETECTOR_EXAMPLE_COUNT = 4500
_MAX_ENCODED_EVENTS = 130_000_000
_NOISE_FAMILY, _NOISY_SAMPLE_INTERVAL, _NOISE_LAYER_COUNT = "uniform_noise", 3, 3


class EventTrainingStrategy:
    """Implements `TrainingStrategy` for recordings.

    Args:
        training: The training split.
        config: The class count, the suite's effort and the device.
        encoding: The model's encoding. The hardened model uses the same crop.
    """

    hardened_filter_name = "purify"

    def __init__(self, training: SampleSet, config: HardeningConfig, encoding: Encoding | None) -> None:
        self._training, self._config = training, config
        self._crop = encoding.crop if isinstance(encoding, Binning) else None
        self._statistics = EventStatistics.from_recordings(training.samples)

    def get_surrogate(self, target: Target) -> None:
        """Return `None`: event attacks are scored on the model itself."""

    def resample_tuning_set(self, tuning: SampleSet, rng: np.random.Generator) -> SampleSet:
        """Return the recordings in new poses, unless the labels are the model's predictions for the original ones."""
        if not tuning.has_true_labels:
            return tuning
        return replace(tuning, samples=resample_poses(tuning.samples, tuning.labels, self._statistics, rng))

    def build_filter_grid(self, filter_name: str) -> list[dict[str, Any]]:
        """Return settings that are scaled to the event statistics."""
        statistics = self._statistics
        if filter_name == "baf":
            interval = min(statistics.inter_event_interval, statistics.duration // 20)
            windows = {
                max(_round_setting(interval * factor), statistics.time_resolution * min_steps)
                for factor, min_steps in ((0.2, 0), (1, 1), (3, 1))
            }
            return [
                {"radius": radius, "window": format_duration(window)}
                for radius in (1, 2)
                for window in sorted(windows, reverse=True)
            ]
        if filter_name == "mf":
            return [{"threshold": _round_setting(statistics.pixel_count_p97 * factor)} for factor in (2, 1.5, 4, 1)]
        return [{"threshold": threshold} for threshold in (0.5, 0.3, 0.8)] if filter_name == "purify" else [{}]

    def train_scorer(self, rng: np.random.Generator) -> EventScorer:
        """Train the scorer on the clean recordings."""
        return train_event_scorer(self._training.samples, self._statistics, rng, training_scale=self._config.effort)

    def train_hardened_model(self, scorer: EventScorer | None, rng: np.random.Generator) -> HardenedModel:
        """Train the hardened model on purified recordings."""
        assert scorer is not None
        dataset = self._training.select_usable()
        purifier, generator = Purifier(scorer), InjectionGenerator(dataset.samples, self._statistics, rng)
        purified = list(map(purifier, dataset.samples))
        # Under dense noise, the purifier leaves some of it and also removes real events.
        noisy = dataset[::_NOISY_SAMPLE_INTERVAL] if _NOISE_FAMILY in INJECTION_FAMILIES else dataset[:0]
        for recording in noisy.samples:
            merged = recording
            for _ in range(_NOISE_LAYER_COUNT):
                noise = generator.generate_events(_NOISE_FAMILY, recording)
                merged = merged.with_added(t=noise.t, x=noise.x, y=noise.y, p=noise.p)
            purified.append(purifier(merged))
        labels = np.append(dataset.labels, noisy.labels)
        return train_hardened_event_model(purified, labels, self._statistics, self._config, rng, crop=self._crop)

    def train_certified_classifier(
        self, tuning: SampleSet, radius: float | None, rng: np.random.Generator
    ) -> CertifiedClassifier:
        """Train the certified classifier on unfiltered recordings."""
        training, validation = ((part.samples, part.labels) for part in (self._training.select_usable(), tuning))
        return train_certified_event_classifier(training, validation, self._config, rng, radius)

    def train_detector(
        self, scorer: EventScorer | None, batches: Iterable[AttackedBatch], rng: np.random.Generator
    ) -> Detector:
        """Train the detector on synthetic injections and on `batches`."""
        assert scorer is not None
        clean, effort = self._training.samples, self._config.effort
        encoder = EventEncoder.from_all_features(scorer, clean)
        count = min(int(_DETECTOR_EXAMPLE_COUNT * min(effort, 2)), _MAX_ENCODED_EVENTS // self._statistics.event_count)
        examples = [generate_event_examples(encoder, clean, max(count, 300), rng)]
        for batch in batches:
            indices, result, kind = batch.source_indices, batch.result, batch.attack.kind
            originals = [clean[index] for index in indices]
            examples.append(encode_event_examples(encoder, originals, result.samples, kind, result.sizes, indices))
        return train_event_detector(encoder, DetectorExamples.concatenate(examples), rng, effort)


def _round_setting(value: float) -> int:
    """Round to two significant digits, and to at least 1, because users edit these values."""
    return max(int(float(f"{value:.2g}")), 1)
