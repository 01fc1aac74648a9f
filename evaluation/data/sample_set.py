"""Samples with their labels and the model's predictions."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers import NO_DECISION, Classifier, Predictions
from spikegate.evaluation.data.model_validation import validate_class_order
from spikegate.inputs import InputKind, get_input_kind, hash_sample, is_empty, is_idle
from spikegate.utils import ModelError, ParameterError, divide_rounding_up

MIN_SAMPLES = 30
# Footage is mostly idle. Attacks and training use one idle window for this many active ones.
_ACTIVE_PER_IDLE = 3
_BATCH_SIZE = 64
# An attacked recording can be many times its clean size, and a job holds several filtered copies of each.
_MAX_CHUNK_RECORDINGS, _MAX_CHUNK_EVENTS, _MAX_CHUNK_IMAGES = 25, 400_000, 100


@dataclass(frozen=True)
class SampleSet:
    """Samples in random order. A slice or an index array selects a subset.

    Args:
        samples: Recordings or images.
        labels: Class indices `[N]`: the user's if `has_true_labels`, and otherwise the predicted ones.
        predictions: The model's predictions for the clean samples.
        has_true_labels: Whether the user supplied the labels.
        idle_mask: For footage, which windows are idle, `[N]`.
        block_indices: For footage, the time block of each window, `[N]`.
        groups: The person or camera of each sample, `[N]`, if known.
    """

    samples: list[Any]
    labels: NDArray[np.int64]
    predictions: Predictions
    has_true_labels: bool
    idle_mask: NDArray[np.bool_] | None = None
    block_indices: NDArray[np.int64] | None = None
    groups: NDArray[np.str_] | None = None

    @classmethod
    def from_model(
        cls,
        model: Classifier,
        samples: list[Any],
        labels: NDArray[np.int64] | None,
        is_footage: bool = False,
        groups: NDArray[np.str_] | None = None,
    ) -> SampleSet:
        """Query `model` once for each sample. With `is_footage`, also find the idle windows.

        Raises:
            ModelError: If the model makes no decision, changes its class count, orders the classes differently from
                `labels`, or is about as accurate as chance.
            ParameterError: If a label exceeds the model's class count.
        """
        batches = [model(samples[start : start + _BATCH_SIZE]) for start in range(0, len(samples), _BATCH_SIZE)]
        class_counts = {batch.scores.shape[1] for batch in batches if batch.scores is not None}
        if len(class_counts) > 1:
            raise ModelError(f"the model's number of classes changes between calls: {sorted(class_counts)}", "model")
        scores = np.concatenate([batch.to_scores(*class_counts) for batch in batches]) if class_counts else None
        predictions = Predictions(np.concatenate([batch.labels for batch in batches]), scores)
        idle_mask = is_idle(samples) if is_footage else None
        target_labels = predictions.labels if labels is None else labels
        dataset = cls(samples, target_labels, predictions, labels is not None, idle_mask, groups=groups)
        dataset._check_predictions()
        return dataset

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, selection: slice | NDArray[np.intp]) -> SampleSet:
        indices = np.arange(len(self))[selection]
        scores = None if self.predictions.scores is None else self.predictions.scores[indices]
        return SampleSet(
            [self.samples[index] for index in indices],
            self.labels[indices],
            Predictions(self.predictions.labels[indices], scores),
            self.has_true_labels,
            None if self.idle_mask is None else self.idle_mask[indices],
            None if self.block_indices is None else self.block_indices[indices],
            None if self.groups is None else self.groups[indices],
        )

    @property
    def kind(self) -> InputKind:
        """Whether the samples are events or images."""
        return get_input_kind(self.samples[0])

    @property
    def class_count(self) -> int:
        """The number of score columns, or else the number of classes that the labels imply."""
        if self.predictions.scores is not None:
            return int(self.predictions.scores.shape[1])
        return max(int(self.labels.max()), int(self.predictions.labels.max()), 1) + 1

    @property
    def correct_mask(self) -> NDArray[np.bool_]:
        """Which clean samples the model classifies correctly, `[N]`."""
        return self.predictions.labels == self.labels

    def select_usable(self) -> SampleSet:
        """Return the samples at `find_usable_indices()`."""
        return self[self.find_usable_indices()]

    def find_usable_indices(self) -> NDArray[np.intp]:
        """Return the indices of the samples to attack or train on: labelled, non-empty, with idle ones subsampled."""
        usable = (self.labels != NO_DECISION) & np.array([not is_empty(sample) for sample in self.samples], bool)
        if self.idle_mask is not None and (active_count := np.count_nonzero(usable & ~self.idle_mask)):
            idle = usable & self.idle_mask
            usable &= ~idle | (np.cumsum(idle) % max(_ACTIVE_PER_IDLE * idle.sum() // active_count, 1) == 0)
        return np.flatnonzero(usable)

    def compute_chunk_size(self) -> int:
        """Return the largest number of these samples that one job should hold in memory."""
        if self.kind == "images":
            return _MAX_CHUNK_IMAGES
        # On a large sensor, the number of injected events depends on the pixel count, however sparse the scene is.
        first = self.samples[0]
        event_count = max(sum(map(len, self.samples)) + 1, len(self) * first.width * first.height // 8)
        return int(np.clip(_MAX_CHUNK_EVENTS * len(self) // event_count, 2, _MAX_CHUNK_RECORDINGS))

    def split_into_chunks(self) -> list[SampleSet]:
        """Return chunks of at most `compute_chunk_size()` samples, of similar size so that workers finish together."""
        count = divide_rounding_up(len(self), self.compute_chunk_size())
        return [self[index * len(self) // count : (index + 1) * len(self) // count] for index in range(count)]

    def compute_digest(self, prefix: bytes = b"") -> bytes:
        """Return the SHA-256 digest of `prefix`, the samples, the labels and the groups."""
        groups = b"" if self.groups is None else self.groups.tobytes()
        parts = [prefix, *map(hash_sample, self.samples), self.labels.tobytes(), groups]
        return hashlib.sha256(b"".join(parts)).digest()

    def _check_predictions(self) -> None:
        if (max_label := int(self.labels.max())) >= self.class_count:
            raise ParameterError(
                f"the model scores {self.class_count} classes, but a label is {max_label}; "
                f"labels must be from 0 to {self.class_count - 1}",
                "labels",
                max_label,
            )
        predicted = self.predictions.labels
        if np.all(predicted == NO_DECISION):
            raise ModelError("the model made no decision on any clean sample; check its encoding and layout", "model")
        if not self.has_true_labels:
            return
        validate_class_order(self.labels, predicted)
        if len(self) < MIN_SAMPLES:
            return
        # The expected accuracy of these predictions against a random permutation of the labels.
        chance = sum(np.mean(predicted == label) * np.mean(self.labels == label) for label in np.unique(self.labels))
        accuracy = np.mean(self.correct_mask)
        if accuracy <= chance + 0.2 * (1 - chance) and accuracy < 1:
            raise ModelError(
                f"the model's accuracy on the clean samples is {accuracy:.0%}, near chance ({chance:.0%}); "
                "check that the labels match the samples, and check the model's encoding, layout and mode",
                "model",
            )
