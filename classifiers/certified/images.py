"""The certified classifier for images: interval bounds through layers of integrate-and-fire neurons."""

from bisect import bisect_left
from functools import cache

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers.certified.base import (
    MAX_INT32,
    MAX_LEVEL,
    Certificate,
    CertifiedClassifier,
    find_top_class,
    get_integer_array,
)
from spikegate.classifiers.certified.image_layer import PADDING, STRIDE, Layer, propagate_bounds
from spikegate.inputs import Image
from spikegate.networks import Differentiable, Weights
from spikegate.utils import ParameterError


class CertifiedImageClassifier(CertifiedClassifier):
    """A convolutional network of integrate-and-fire neurons under constant input, with a linear readout.

    A neuron's spike count never falls as its input current rises, so bounds on the pixels give bounds on every count.

    Args:
        shape: `(channels, height, width)` of an image.
        score_scale: Converts the integer readout to logits.
        weights: For each layer `i` from 0, "i.synapses", "i.biases" and "i.thresholds" (see `Layer`); and
            "readout.synapses", int32 `[classes, channels]`, and "readout.biases", int32 `[classes]`.

    Raises:
        ParameterError: If the arguments are inconsistent, or a current could exceed 32 bits.
    """

    accepts = "images"
    confidence_name = "margin"

    def __init__(self, shape: tuple[int, int, int], score_scale: float, weights: Weights) -> None:
        self.shape, self.score_scale, self.weights = shape, score_scale, weights
        layer_count = max(sum(name.endswith(".thresholds") for name in weights), 1)
        self.layers = [
            Layer(
                get_integer_array(weights, f"{index}.synapses", np.int8, 4),
                get_integer_array(weights, f"{index}.biases", np.int32, 1),
                get_integer_array(weights, f"{index}.thresholds", np.int32, 1),
                PADDING if index < layer_count - 1 else 0,
            )
            for index in range(layer_count)
        ]
        self._readout = get_integer_array(weights, "readout.synapses", np.int32, 2).astype(np.int64)
        self._readout_biases = get_integer_array(weights, "readout.biases", np.int32, 1).astype(np.int64)
        if not (self._is_consistent() and 1e-20 < score_scale < 1e10):
            raise ParameterError("the certified classifier's weights are inconsistent or could overflow", "weights")

    def certify(self, sample: Image) -> Certificate:
        """Return the certificate of `sample`, whose pixels are rounded to 8 bits."""
        levels, max_rounding = self._quantize_image(sample)
        potentials = self._compute_potentials(levels)
        label, gap = find_top_class(potentials)

        @cache
        def bound_margin(level_count: int) -> float:
            return self.score_scale * (self._bound_gap(levels, level_count, label) if level_count else gap)

        # Wider bounds contain narrower ones, so the levels that verify are consecutive from 0.
        level_count = bisect_left(range(1, MAX_LEVEL + 1), True, key=lambda k: bound_margin(k) <= 0) if gap else 0
        # A pixel close to the midpoint of two levels may round the other way after a shift by whole levels.
        rounding_loss = max(max_rounding - 0.49, 0)
        return Certificate(label, self._to_scores(potentials), level_count, None, rounding_loss, bound_margin)

    def compute_confidence(self, sample: Image) -> float:
        """Return the margin. Interval training makes the radius as large for wrong predictions as for correct ones."""
        return self.score_scale * find_top_class(self._compute_potentials(self._quantize_image(sample)[0]))[1]

    def compute_scores(self, sample: Image) -> NDArray[np.float32]:
        """Return `[classes]` logits, relative to the highest."""
        return self._to_scores(self._compute_potentials(self._quantize_image(sample)[0]))

    def differentiable(self) -> Differentiable:
        """Return the same function of `[N, C, H, W]` pixels in torch, with straight-through rounding."""
        from spikegate.classifiers.certified.integer_network import IntegerNetwork

        return Differentiable(IntegerNetwork(self.layers, self._readout, self._readout_biases, self.score_scale), None)

    def _is_consistent(self) -> bool:
        channel_count, height, width = self.shape
        for synapses, biases, thresholds, padding in self.layers:
            max_currents = MAX_LEVEL * np.abs(synapses, dtype=np.int64).sum(axis=(0, 1, 2))
            height = (height + 2 * padding - synapses.shape[0]) // STRIDE + 1
            width = (width + 2 * padding - synapses.shape[1]) // STRIDE + 1
            if not (
                synapses.shape[2:] == (channel_count, len(biases))
                and thresholds.shape == biases.shape
                and min(thresholds.min(), height, width) >= 1
                and np.all(max_currents + np.abs(biases, dtype=np.int64) <= MAX_INT32)
            ):
                return False
            channel_count = len(biases)
        class_count = len(self._readout_biases)
        # With 2**20 channels, the readout's 32-bit weights and 8-bit counts stay inside 64 bits.
        is_valid_readout = self._readout.shape == (class_count, channel_count) and channel_count <= 2**20
        return height == width == 1 and class_count >= 2 and is_valid_readout

    def _quantize_image(self, sample: Image) -> tuple[NDArray[np.int32], float]:
        """Return `[H, W, C]` levels, and the largest rounding error in levels."""
        if getattr(sample, "shape", None) != self.shape:
            raise ParameterError(f"the certified classifier takes images of shape {list(self.shape)}", "sample")
        scaled = np.multiply(sample.transpose(1, 2, 0), MAX_LEVEL, dtype=np.float64, order="C")
        levels = np.rint(scaled)
        return levels.astype(np.int32), float(np.abs(scaled - levels).max())

    def _to_scores(self, potentials: NDArray[np.int64]) -> NDArray[np.float32]:
        return ((potentials - potentials.max()) * self.score_scale).astype(np.float32)

    def _compute_potentials(self, levels: NDArray[np.int32]) -> NDArray[np.int64]:
        return self._readout @ self._bound_spike_counts(levels, 0)[0] + self._readout_biases

    def _bound_gap(self, levels: NDArray[np.int32], level_count: int, label: int) -> int:
        lower, upper = self._bound_spike_counts(levels, level_count)
        # Bounding each difference of two scores is tighter than bounding the scores.
        differences = self._readout[label] - self._readout
        margins = np.minimum(differences * lower, differences * upper).sum(axis=1)
        margins += self._readout_biases[label] - self._readout_biases
        return int(np.delete(margins, label).min())

    def _bound_spike_counts(self, levels: NDArray[np.int32], level_count: int) -> tuple[NDArray[np.int32], ...]:
        lower, upper = np.maximum(levels - level_count, 0), np.minimum(levels + level_count, MAX_LEVEL)
        for layer in self.layers:
            lower, upper = propagate_bounds(lower, upper, *layer)
        return lower.ravel(), upper.ravel()
