"""What a few queries reveal about a classifier's output: whether it is random, and whether it is saturating."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers import Classifier, Predictions
from spikegate.inputs import is_empty

type Activation = Literal["linear", "softmax", "sigmoid"]

_PROBE_SAMPLE_COUNT = 12
_PROBE_KEYS = b"", b"", b"", b"probe"
# Scores that differ by less than this fraction of their range differ only by rounding.
_ROUNDING_TOLERANCE = 1e-3
# A positive score below this comes from an exponential. A firing rate is a multiple of a larger value.
_SATURATION_LEVEL = 1e-4
_MIN_PROBABILITY = float(np.finfo(np.float32).smallest_subnormal)
_MIN_COMPLEMENT = float(np.finfo(np.float32).epsneg) / 2
# `Classifier` replaces a score of negative infinity by a value below this.
_NEGATIVE_INFINITY = -1e29


@dataclass(frozen=True)
class OutputTraits:
    """The properties of a classifier's output that an attack must allow for.

    Attributes:
        is_random: Whether repeated queries with one key give different answers.
        depends_on_key: Whether the key changes the answers, as with a random `RateCoding`.
        activation: The function that was applied to the logits. Log-probabilities and spike counts are "linear".
        logit_scale: The range of the scores divided by the range of the logits.
    """

    is_random: bool = False
    depends_on_key: bool = False
    activation: Activation = "linear"
    logit_scale: float = 1.0

    def compute_logits(self, scores: NDArray[np.float32]) -> NDArray[np.float64]:
        """Return the `[..., classes]` `scores` without `activation`, up to an offset. All values are finite."""
        values = scores.astype(np.float64)
        if self.activation == "linear":
            is_finite = values > _NEGATIVE_INFINITY
            lowest = values.min(axis=-1, keepdims=True, where=is_finite, initial=np.inf)
            underflow = values.max(axis=-1, keepdims=True) + np.log(_MIN_PROBABILITY)
            return np.where(is_finite, values, np.minimum(lowest, underflow))
        logits = np.log(np.maximum(values, _MIN_PROBABILITY))
        return logits if self.activation == "softmax" else logits - np.log(np.maximum(1 - values, _MIN_COMPLEMENT))

    def linearize_predictions(self, predictions: Predictions) -> Predictions:
        """Return `predictions` with logits as scores, scaled to the range of the original scores."""
        if predictions.scores is None or self.activation == "linear":
            return predictions
        logits = self.logit_scale * self.compute_logits(predictions.scores)
        return replace(predictions, scores=logits.astype(np.float32))


def probe_classifier(classifier: Classifier, samples: Sequence[Any]) -> OutputTraits:
    """Return the traits of `classifier`, from repeated queries of a few of the clean `samples`."""
    samples = [sample for sample in samples if not is_empty(sample)]
    samples = samples[:: max(len(samples) // _PROBE_SAMPLE_COUNT, 1)][:_PROBE_SAMPLE_COUNT]
    first, *repeats, rekeyed = (classifier(samples, key=key) for key in _PROBE_KEYS)
    traits = OutputTraits(any(_are_different(first, repeat) for repeat in repeats), _are_different(first, rekeyed))
    if first.scores is None or (activation := _infer_activation(first.scores)) == "linear":
        return traits
    traits = replace(traits, activation=activation)
    logit_range = np.ptp(traits.compute_logits(first.scores), axis=1).mean()
    return replace(traits, logit_scale=float(np.ptp(first.scores, axis=1).mean() / logit_range) if logit_range else 1.0)


def _are_different(first: Predictions, second: Predictions) -> bool:
    if first.scores is None or second.scores is None:
        return not np.array_equal(first.labels, second.labels)
    tolerance = _ROUNDING_TOLERANCE * np.ptp(OutputTraits().compute_logits(first.scores), axis=1, keepdims=True)
    return bool(np.any(np.abs(first.scores - second.scores) > tolerance))


def _infer_activation(scores: NDArray[np.float32]) -> Activation:
    if scores.min() < 0 or not (total := float(scores[0].sum())):
        return "linear"
    # A sum other than 1, as of percentages, could be equal by chance in a few rows.
    is_normalized = np.allclose(scores.sum(axis=1), total if len(scores) > 3 else 1, rtol=1e-3, atol=0)
    fractions = scores / total if is_normalized else scores
    intermediate = fractions[(fractions > 0) & (fractions < 1)]
    is_saturated = bool(np.any(intermediate < _SATURATION_LEVEL))
    if is_normalized:
        # Normalized spike counts have zeros, but no values near zero.
        return "softmax" if is_saturated or scores.all() or not len(intermediate) else "linear"
    return "sigmoid" if is_saturated and scores.max() <= 1 else "linear"
