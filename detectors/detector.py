"""The detector at serving time: an encoder, a small spiking network and a calibrated threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from spikegate.detectors.detection import (
    ATTACKED_STRENGTH,
    EVIDENCE_INDEX,
    FIRST_KIND_INDEX,
    KINDS,
    OUTPUT_COUNT,
    SIZE_INDEX,
    Detection,
)
from spikegate.detectors.event_scorer.scorer import EventScores
from spikegate.detectors.images.encoder import ImageEncoder
from spikegate.inputs import Sample
from spikegate.networks import OnnxNetwork, Weights
from spikegate.utils import Fraction, ModelError, ParameterError, validate_value

if TYPE_CHECKING:
    from torch import nn


class Encoder(Protocol):
    """Reads the salient features of a sample, and summarizes the rest cheaply."""

    @property
    def input_count(self) -> int:
        """The number of detector inputs. A pooled cell counts as one."""

    @property
    def pixel_count(self) -> int:
        """The number of inputs that the detector would need without the encoder."""

    def __call__(self, sample: Any, event_scores: EventScores | None = None, /) -> NDArray[np.float32]:
        """Return the network's input for `sample`, reusing its `event_scores` if given."""


@dataclass(frozen=True)
class Detector:
    """Decides whether an input is attacked, and estimates the attack's strength and kind.

    Attributes:
        encoder: Converts a sample to the network's input.
        network: Returns `[N, OUTPUT_COUNT]` outputs.
        weights: The same network's arrays, for `build_torch_network`.
        threshold: An input whose evidence exceeds it is flagged.
        typical_evidence: The median evidence of clean samples.
        false_alarm_rate: The rate that the threshold's clean samples support, which may exceed the requested one.
    """

    encoder: Encoder
    network: OnnxNetwork
    weights: Weights = field(repr=False)
    threshold: float = 1.0
    typical_evidence: float = 0.0
    false_alarm_rate: float = 1.0

    @property
    def spikes_saved(self) -> float:
        """The fraction by which the encoder reduces the number of inputs."""
        return 1 - self.encoder.input_count / self.encoder.pixel_count

    def detect(
        self, samples: Sequence[Sample], event_scores: Sequence[EventScores | None] | None = None
    ) -> list[Detection]:
        """Return one detection per sample.

        Args:
            samples: Validated recordings or images.
            event_scores: The scorer's result for each sample, if the caller already has it.

        Raises:
            ModelError: If the network's outputs have the wrong shape or are not finite.
        """
        return [self._decode_outputs(outputs) for outputs in self._run_network(samples, event_scores)]

    def compute_evidence(
        self, samples: Sequence[Sample], event_scores: Sequence[EventScores | None] | None = None
    ) -> NDArray[np.float64]:
        """Return the `[N]` values that the threshold applies to. The arguments are those of `detect`."""
        return np.array([outputs[EVIDENCE_INDEX] for outputs in self._run_network(samples, event_scores)])

    def fit_threshold(self, clean: Sequence[Sample], false_alarm_rate: float) -> Self:
        """Return a copy whose threshold is set by split conformal prediction.

        A new clean sample exceeds the k-th highest of n scores with a probability of at most k / (n + 1).

        Args:
            clean: Clean samples that were not used in training.
            false_alarm_rate: The requested fraction of clean samples to flag.

        Raises:
            ParameterError: If `clean` is empty, or `false_alarm_rate` is outside [0, 1].
        """
        false_alarm_rate = validate_value("false_alarm_rate", false_alarm_rate, Fraction)
        if not len(clean):
            raise ParameterError("clean is empty; setting the threshold needs at least one sample", "clean", clean)
        evidence = np.sort(self.compute_evidence(clean))
        rank = min(max(math.floor(false_alarm_rate * (len(clean) + 1) + 1e-9), 1), len(clean))
        return replace(
            self,
            threshold=float(evidence[-rank]),
            typical_evidence=float(np.median(evidence)),
            false_alarm_rate=max(false_alarm_rate, rank / (len(clean) + 1)),
        )

    def build_torch_network(self) -> nn.Module:
        """Return a new torch module that equals `network`, for gradients and operation counts. It imports torch."""
        from spikegate.detectors.events.network import EventDetectorNetwork
        from spikegate.detectors.images.network import ImageDetectorNetwork

        network_class = ImageDetectorNetwork if isinstance(self.encoder, ImageEncoder) else EventDetectorNetwork
        return network_class.from_weights(self.weights)

    def _run_network(
        self, samples: Sequence[Sample], event_scores: Sequence[EventScores | None] | None
    ) -> list[list[float]]:
        rows = []
        for sample, scores in zip(samples, event_scores or [None] * len(samples), strict=True):
            outputs = self.network(self.encoder(sample, scores)[None])
            if outputs.shape != (1, OUTPUT_COUNT) or not math.isfinite(sum(row := outputs[0].tolist())):
                raise ModelError(f"the detector's network returned {outputs}, not {OUTPUT_COUNT} finite numbers")
            rows.append(row)
        return rows

    def _decode_outputs(self, outputs: list[float]) -> Detection:
        evidence, clean_range = outputs[EVIDENCE_INDEX], max(self.threshold - self.typical_evidence, 1e-6)
        margin = (evidence - self.threshold) / clean_range
        if evidence <= self.threshold:
            fraction = min(max(evidence - self.typical_evidence, 0) / clean_range, 0.999)
            return Detection(ATTACKED_STRENGTH * fraction**2, False, None, margin)
        size = 0.5 + 0.5 * math.tanh(outputs[SIZE_INDEX] / 2)
        kind_scores = outputs[FIRST_KIND_INDEX:]
        strength = ATTACKED_STRENGTH + (1 - ATTACKED_STRENGTH) * size
        return Detection(strength, True, KINDS[kind_scores.index(max(kind_scores))], margin)
