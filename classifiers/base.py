"""The interface of every classifier: samples in, validated predictions out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikegate.inputs import Encoding, Sample, as_samples, get_input_kind, is_empty
from spikegate.networks import Differentiable
from spikegate.utils import Keyword, ModelError, ParameterError

NO_DECISION = -1
_MAX_SCORE = np.float64(1e30)


@dataclass(frozen=True)
class Predictions:
    """A classifier's output for a batch.

    Args:
        labels: `[N]` classes. `NO_DECISION` marks an empty recording, or a tie for the highest score.
        scores: `[N, classes]` scores, or `None` if the model returns only labels or was not queried.
    """

    labels: NDArray[np.int64]
    scores: NDArray[np.float32] | None

    @classmethod
    def from_scores(cls, scores: NDArray[np.float32]) -> Self:
        """Return the predictions for `[N, classes]` `scores`: the argmax, or `NO_DECISION` for a tie."""
        labels = scores.argmax(axis=1)
        # In a tie, the first maximum and the last have different indices.
        labels[labels + scores[:, ::-1].argmax(axis=1) != scores.shape[1] - 1] = NO_DECISION
        return cls(labels, scores)

    def to_scores(self, class_count: int) -> NDArray[np.float32]:
        """Return `scores` or, if there are none, the labels as `[N, class_count]` one-hot rows."""
        if self.scores is not None:
            return self.scores
        return (self.labels[:, None] == np.arange(class_count)).astype(np.float32)


class Classifier(ABC):
    """The base of the adapters. A subclass implements `predict`, and must be thread-safe.

    Attributes:
        encoding: The encoding that converts samples to the model's spikes, if one is declared.
    """

    encoding: Encoding | None = None

    def __call__(self, samples: Iterable[Sample | ArrayLike], *, key: bytes = b"") -> Predictions:
        """Classify a batch. Empty recordings are not passed to the model.

        Args:
            samples: Recordings, or `[C, H, W]` images (uint8, or float in [0, 1]), all of one size.
            key: Seeds a random encoding.

        Raises:
            ParameterError: If the samples are invalid, or not of the kind that `encoding` accepts.
            ModelError: If the model's output is neither valid scores nor valid labels.
        """
        batch = as_samples(samples)
        if batch and self.encoding is not None and (kind := get_input_kind(batch[0])) != self.encoding.accepts:
            raise ParameterError(f"this model's encoding takes {self.encoding.accepts}, not {kind}", "samples", kind)
        nonempty_indices = [index for index, sample in enumerate(batch) if not is_empty(sample)]
        if nonempty_indices and len(nonempty_indices) == len(batch):
            return _validate_output(self.predict(batch, key), len(batch))
        labels = np.full(len(batch), NO_DECISION)
        if not nonempty_indices:
            return Predictions(labels, None)
        nonempty_samples = [batch[index] for index in nonempty_indices]
        predictions = _validate_output(self.predict(nonempty_samples, key), len(nonempty_samples))
        labels[nonempty_indices] = predictions.labels
        if predictions.scores is None:
            return Predictions(labels, None)
        scores = np.zeros((len(batch), predictions.scores.shape[1]), np.float32)
        scores[nonempty_indices] = predictions.scores
        return Predictions(labels, scores)

    @abstractmethod
    def predict(self, samples: Sequence[Sample], key: bytes) -> ArrayLike:
        """Run the model.

        Args:
            samples: Validated samples. Neither the batch nor a recording is empty.
            key: Seeds a random encoding.

        Returns:
            `[N, classes]` scores, or `[N]` labels.
        """

    def differentiable(self) -> Differentiable | None:
        """Return the model's differentiable forward function, or `None` if it has no gradients."""
        return None


def create_shape_error(output: NDArray[np.generic], sample_count: int) -> ModelError:
    """Return the error for an `output` that is neither scores nor labels for `sample_count` samples."""
    return ModelError(
        f"the model must return [{sample_count}, classes] scores or [{sample_count}] labels for {sample_count} "
        f"samples, but returned {output.dtype} with shape {list(output.shape)}"
    )


def _validate_output(output: ArrayLike, sample_count: int) -> Predictions:
    array = np.asarray(output)
    is_labels = array.shape == (sample_count,)
    is_scores = array.ndim == 2 and len(array) == sample_count and array.shape[1] >= 2
    if array.shape == (sample_count, 1):
        raise ModelError(
            t"the model returned shape {list(array.shape)}; for one output neuron set {Keyword('threshold')}",
            "threshold",
        )
    if array.dtype.kind not in "biuf" or not (is_labels or is_scores):
        raise create_shape_error(array, sample_count)
    is_float = array.dtype.kind == "f"
    # Negative infinity is allowed, since it is a valid log-probability.
    if is_float and not array.max() < np.inf:
        raise ModelError("the model returned NaN or infinite scores")
    if is_scores:
        return Predictions.from_scores(np.minimum(np.maximum(array, -_MAX_SCORE), _MAX_SCORE).astype(np.float32))
    if (is_float and (array != np.rint(array)).any()) or array.min() < NO_DECISION:
        raise ModelError(
            t"the model returned one number per sample, so they must be class labels; got {array[:3].tolist()}. "
            t"For one output neuron set {Keyword('threshold')}"
        )
    return Predictions(array.astype(np.int64), None)
