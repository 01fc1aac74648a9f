"""The training strategy for images."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from spikegate.attacks import Target
from spikegate.calibration.training.base import AttackedBatch
from spikegate.classifiers import (
    CertifiedClassifier,
    Classifier,
    HardenedModel,
    HardeningConfig,
    SurrogateClassifier,
    estimate_training_epsilon,
    train_certified_image_classifier,
    train_hardened_image_model,
)
from spikegate.detectors import (
    Detector,
    DetectorExamples,
    EventScorer,
    build_candidate_encoder,
    encode_image_examples,
    generate_image_examples,
    train_image_detector,
)
from spikegate.evaluation import SampleSet

_DETECTOR_EXAMPLE_COUNT = 24_000
_MAX_ENCODED_PIXELS = 300_000_000


@dataclass(frozen=True)
class ImageTrainingStrategy:
    """Implements `TrainingStrategy` for images.

    Args:
        training: The training split.
        config: The class count, the suite's effort and the device.
        model: The guarded model.
        mirror: Whether horizontal flips keep the model's labels, and so may augment the training.
    """

    training: SampleSet
    config: HardeningConfig
    model: Classifier
    mirror: bool
    hardened_filter_name = None

    def get_surrogate(self, target: Target) -> Classifier | None:
        """Return the surrogate of a model that has no gradients.

        Attacks on a surrogate transfer poorly, so scoring them on the model would overrate the median filter.
        """
        return None if self.model.differentiable() else SurrogateClassifier(target.gradients)

    def resample_tuning_set(self, tuning: SampleSet, rng: np.random.Generator) -> SampleSet:
        """Return `tuning` unchanged."""
        return tuning

    def build_filter_grid(self, filter_name: str) -> list[dict[str, Any]]:
        """Return the median filter's sizes, and the default settings for any other filter."""
        return [{"size": size} for size in (3, 2, 5)] if filter_name == "median" else [{}]

    def train_scorer(self, rng: np.random.Generator) -> None:
        """Return `None`: images have no event scorer."""

    def train_hardened_model(self, scorer: EventScorer | None, rng: np.random.Generator) -> HardenedModel:
        """Train the hardened model adversarially, at an epsilon that the data allows."""
        dataset = self.training.select_usable()
        epsilon = estimate_training_epsilon(dataset.samples, dataset.labels)
        return train_hardened_image_model(
            dataset.samples, dataset.labels, epsilon, self.config, rng, mirror=self.mirror
        )

    def train_certified_classifier(
        self, tuning: SampleSet, radius: float | None, rng: np.random.Generator
    ) -> CertifiedClassifier:
        """Train the certified classifier on its interval bounds."""
        dataset = self.training.select_usable()
        return train_certified_image_classifier(
            dataset.samples, dataset.labels, self.config, rng, radius, mirror=self.mirror
        )

    def train_detector(
        self, scorer: EventScorer | None, batches: Iterable[AttackedBatch], rng: np.random.Generator
    ) -> Detector:
        """Train the detector on synthetic perturbations and on `batches`."""
        clean, effort = self.training.samples, self.config.effort
        encoder = build_candidate_encoder(clean)
        count = min(int(_DETECTOR_EXAMPLE_COUNT * min(effort, 2)), _MAX_ENCODED_PIXELS // clean[0].size)
        examples = [generate_image_examples(encoder, clean, count, rng)]
        for batch in batches:
            indices = batch.source_indices
            originals = [clean[index] for index in indices]
            examples.append(encode_image_examples(encoder, originals, batch.result.samples, batch.attack.kind, indices))
        return train_image_detector(encoder, DetectorExamples.concatenate(examples), rng, effort)
