"""The interface behind which calibration for events and for images differs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from spikegate.attacks import Attack, AttackResult, Target
from spikegate.classifiers import CertifiedClassifier, Classifier, HardenedModel
from spikegate.detectors import Detector, EventScorer
from spikegate.evaluation import SampleSet


@dataclass(frozen=True)
class AttackedBatch:
    """The `result` of `attack` on the training samples at `source_indices`."""

    attack: Attack
    source_indices: NDArray[np.int64]
    result: AttackResult


class TrainingStrategy(Protocol):
    """Trains the learned components on the training split. The `train_` methods run on worker threads."""

    @property
    def hardened_filter_name(self) -> str | None:
        """The filter that precedes the hardened model in training and in serving, if any."""

    def get_surrogate(self, target: Target) -> Classifier | None:
        """Return the classifier on which the policy search scores gradient attacks, or `None` for the model."""

    def resample_tuning_set(self, tuning: SampleSet, rng: np.random.Generator) -> SampleSet:
        """Return the samples on which routes are compared, changed where that removes the model's memory of them."""

    def build_filter_grid(self, filter_name: str) -> list[dict[str, Any]]:
        """Return the settings to search, in order of preference, for a filter that the suite lists without any."""

    def train_scorer(self, rng: np.random.Generator) -> EventScorer | None:
        """Return the event scorer, or `None` for images."""

    def train_hardened_model(self, scorer: EventScorer | None, rng: np.random.Generator) -> HardenedModel:
        """Return a classifier that is trained for robustness."""

    def train_certified_classifier(
        self, tuning: SampleSet, radius: float | None, rng: np.random.Generator
    ) -> CertifiedClassifier:
        """Return a classifier that is trained for proofs of `radius`, or of a default. `tuning` selects its layout."""

    def train_detector(
        self, scorer: EventScorer | None, batches: Iterable[AttackedBatch], rng: np.random.Generator
    ) -> Detector:
        """Return a detector without a fitted threshold. `batches` runs each attack lazily."""
