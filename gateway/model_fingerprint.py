"""A model's fingerprint: its predictions for a few synthetic probes.

Probes are random strokes. Of the user's data they contain only the shape, the typical duration and the event count
rounded to a power of two, so a bundle discloses no sample. They also reveal retraining better than real samples
would: two well-trained models agree on real input, and seldom on random strokes.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers import Classifier, Predictions
from spikegate.inputs import Events, Image
from spikegate.utils import ParameterError

_CANDIDATE_COUNT, _PROBE_COUNT, _REPEAT_COUNT = 24, 12, 4
_MAX_PROBE_EVENTS = 2**14
# Scores may change by this fraction of their RMS, as they do when a model is exported to another runtime.
_SCORE_TOLERANCE = 0.1
# They may also change by this multiple of the model's own noise.
_NOISE_TOLERANCE = 2.5
# Seeds the model's randomness, so it is part of the bundle format.
_KEY = b"probe"


@dataclass(frozen=True, eq=False)
class ModelFingerprint:
    """A model's repeated predictions for the same probes.

    Attributes:
        probes: Recordings or images.
        labels: `[repeats, probes]`.
        scores: `[repeats, probes, classes]`, or `None` if the model returns only labels.
    """

    probes: list[Any]
    labels: NDArray[np.int64]
    scores: NDArray[np.float32] | None

    def __post_init__(self) -> None:
        if not (
            1 <= len(self.probes) <= _CANDIDATE_COUNT
            and self.labels.shape[1:] == (len(self.probes),)
            and len(self.labels) >= 2
            and (self.scores is None or self.scores.shape[:-1] == self.labels.shape)
        ):
            raise ParameterError(f"the labels or scores of {len(self.probes)} probes have the wrong shape", "labels")

    @classmethod
    def from_model(cls, model: Classifier, shape: tuple[int, int, int], duration: int | None, event_count: int) -> Self:
        """Generate probes and return the model's fingerprint.

        Args:
            model: The model to query.
            shape: `(channels, height, width)` of a probe.
            duration: A probe's duration in microseconds, or `None` for images.
            event_count: A probe's typical number of events.
        """
        rng = np.random.default_rng(0)
        candidates = [
            _generate_image(rng, shape) if duration is None else _generate_recording(rng, shape, duration, event_count)
            for _ in range(_CANDIDATE_COUNT)
        ]
        labels = model(candidates, key=_KEY).labels
        # Take one of every label before a second of any, since probes that share a label carry little information.
        ranks = [np.count_nonzero(labels[:index] == label) for index, label in enumerate(labels)]
        return cls.from_probes(model, [candidates[index] for index in np.argsort(ranks, kind="stable")[:_PROBE_COUNT]])

    @classmethod
    def from_probes(cls, model: Classifier, probes: list[Any]) -> Self:
        """Return the fingerprint of `model` on `probes`. It queries several times to measure the model's noise."""
        repeats = [model(probes, key=_KEY) for _ in range(_REPEAT_COUNT)]
        scores = [predictions.scores for predictions in repeats if predictions.scores is not None]
        labels = np.stack([predictions.labels for predictions in repeats])
        return cls(probes, labels, np.stack(scores) if scores else None)

    def query_model(self, model: Classifier) -> Predictions:
        """Return the predictions of `model` for the probes."""
        return model(self.probes, key=_KEY)

    def describe_difference(self, model: Classifier, predictions: Predictions) -> str | None:
        """Return how a model differs by more than its own noise, or `None`.

        Args:
            model: Queried twice more if `predictions` differ, since only a persistent difference counts.
            predictions: The result of `query_model(model)`.
        """
        if self._compare_predictions(predictions) is None:
            return None
        differences = [self._compare_predictions(self.query_model(model)) for _ in range(2)]
        return differences[-1] if all(differences) else None

    def _compare_predictions(self, predictions: Predictions) -> str | None:
        repeat_count, probe_count = self.labels.shape
        if self.scores is not None and predictions.scores is not None:
            stored, current = _centre_scores(self.scores), _centre_scores(predictions.scores)
            mean = stored.mean(axis=0)
            noise = _compute_rms(stored - mean) * np.sqrt((repeat_count + 1) / (repeat_count - 1))
            change, scale = _compute_rms(current - mean), _compute_rms(mean)
            if change <= _NOISE_TOLERANCE * noise + _SCORE_TOLERANCE * scale:
                return None
            return f"its scores on {probe_count} stored probes changed by {change / max(scale, change / 10):.0%}"
        noise_rate = np.mean(self.labels[:, None] != self.labels[None]) * repeat_count / (repeat_count - 1)
        change_rate = np.mean(self.labels != predictions.labels)
        if change_rate <= noise_rate + _NOISE_TOLERANCE * np.sqrt(noise_rate / probe_count) + 1.5 / probe_count:
            return None
        return f"it labels {change_rate:.0%} of {probe_count} stored probes differently"


def _centre_scores(scores: NDArray[np.float32]) -> NDArray[np.float64]:
    values = scores.astype(np.float64)
    return values - values.mean(axis=-1, keepdims=True)


def _compute_rms(values: NDArray[np.float64]) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _sample_stroke_points(rng: np.random.Generator, count: int) -> NDArray[np.float64]:
    """Return `[count, 2]` points in the unit square, along two to four connected strokes."""
    corners = rng.uniform(0.15, 0.85, (rng.integers(3, 6), 2))
    positions = rng.uniform(0, len(corners) - 1, count)
    points = np.stack([np.interp(positions, np.arange(len(corners)), axis) for axis in corners.T], axis=1)
    return points + rng.normal(0, 0.03, points.shape)


def _to_pixels(points: NDArray[np.float64], height: int, width: int) -> NDArray[np.intp]:
    return (np.clip(points, 0, 1 - 1e-9) * (width, height)).astype(np.intp).T


def _generate_recording(
    rng: np.random.Generator, shape: tuple[int, int, int], duration: int, event_count: int
) -> Events:
    _, height, width = shape
    count = int(np.clip(event_count * rng.choice([0.5, 1, 2]), 64, _MAX_PROBE_EVENTS))
    steps = rng.integers(1024, size=count)
    points = _sample_stroke_points(rng, count) + np.outer(steps / 1024 - 0.5, rng.uniform(-0.2, 0.2, 2))
    x, y = _to_pixels(points, height, width)
    t = steps * (duration // 1024) if duration >= 1024 else steps * duration // 1024
    return Events(t=t, x=x, y=y, p=rng.integers(2, size=count), width=width, height=height, start=0, duration=duration)


def _generate_image(rng: np.random.Generator, shape: tuple[int, int, int]) -> Image:
    channels, height, width = shape
    x, y = _to_pixels(_sample_stroke_points(rng, height * width), height, width)
    opacity = np.minimum(np.bincount(y * width + x, minlength=height * width) / 4, 1).reshape(height, width)
    # Half of the probes have a black background, like digits, and half have a coloured one.
    background = rng.random((channels, 1, 1)) * rng.integers(2)
    foreground = (background + rng.uniform(0.5, 1, background.shape)) % 1
    return np.divide(np.rint(255 * (background + opacity * (foreground - background))), 255, dtype=np.float32)
