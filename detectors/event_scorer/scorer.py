"""The event scorer at serving time."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from spikegate.detectors.event_scorer.features import (
    CHUNK_SIZE,
    EVENT_FEATURE_COUNT,
    FeatureScales,
    fill_chunk,
    finish_scan,
    pack_recording,
    start_scan,
)
from spikegate.inputs import Events, EventStatistics
from spikegate.networks import Weights
from spikegate.utils import ParameterError, compile_kernel

# The injection probability of each event of one recording, `[events]`.
type EventScores = NDArray[np.float32]

_FIRST_SIZE, _SECOND_SIZE = 8, 8
# The `[outputs, inputs + 1]` shape of each layer by its stored name. The last column is the bias.
LAYER_SHAPES = {
    "layer0": (_FIRST_SIZE, EVENT_FEATURE_COUNT + 1),
    "layer1": (_SECOND_SIZE, _FIRST_SIZE + 1),
    "layer2": (1, _SECOND_SIZE + 1),
}
# `usual_level` is the highest background level that is usual in clean recordings.
WEIGHT_SHAPES = {**LAYER_SHAPES, "usual_level": (1, 1)}
# The noise test reads the counts of the neighbours in both windows, and of the blocks.
NOISE_FEATURES = 2, 3, 6
NOISE_SLOPE = 1.5
# The excess over the background, in its standard deviations, at which the test is undecided.
_NOISE_DEVIATIONS = 2.5
# No sum of three layers of such weights overflows a float32.
_MAX_WEIGHT = 1e6
# Unsigned indices avoid numba's check for negative ones.
_U = np.uint64
# Fused multiply-adds keep the order of the sums, and every chunk is whole, so a score depends only on its features.
_FAST_MATH = {"contract", "nnan", "nsz"}


class EventScorer(ABC):
    """Estimates each event's probability of being injected.

    Scoring is most of the detector's cost and is not cached. A caller that also purifies the recording passes the
    same scores to both.

    Args:
        statistics: The statistics of the training recordings.
    """

    def __init__(self, statistics: EventStatistics) -> None:
        self.statistics = statistics

    def __call__(self, recording: Events) -> EventScores:
        """Return the scores of `recording`."""
        return self._score_events(recording)

    @property
    @abstractmethod
    def feature_count(self) -> int:
        """The number of features computed for each event."""

    @property
    @abstractmethod
    def synapse_count(self) -> int:
        """The number of multiply-adds for each event."""

    @abstractmethod
    def _score_events(self, recording: Events) -> EventScores: ...


class FusedEventScorer(EventScorer):
    """Computes the features and a small dense network in one kernel, a cache-sized chunk of events at a time.

    A fixed test complements the network, so that dense noise is removed even if no training example had any: under
    a background far above the usual one, an event is noise unless its neighbourhood exceeds that background.

    Args:
        statistics: The statistics of the training recordings.
        weights: The arrays that `WEIGHT_SHAPES` describes.

    Raises:
        ParameterError: If `weights` has other names or shapes, or a value that is not from -1e6 to 1e6.
    """

    feature_count = EVENT_FEATURE_COUNT
    synapse_count = sum(rows * (columns - 1) for rows, columns in LAYER_SHAPES.values())

    def __init__(self, statistics: EventStatistics, weights: Weights) -> None:
        super().__init__(statistics)
        # The kernel does not check its indices.
        if (shapes := {name: array.shape for name, array in weights.items()}) != WEIGHT_SHAPES:
            raise ParameterError(f"the scorer's weights must have the shapes {WEIGHT_SHAPES}; got {shapes}", "weights")
        if not all(np.all(np.abs(array.astype(np.float64)) <= _MAX_WEIGHT) for array in weights.values()):
            raise ParameterError(f"the scorer's weights must be from {-_MAX_WEIGHT:g} to {_MAX_WEIGHT:g}", "weights")
        self.weights = {name: np.array(weights[name], np.float32, order="C") for name in WEIGHT_SHAPES}
        self._parameters = np.concatenate([array.ravel() for array in self.weights.values()])
        self._scales = FeatureScales.from_statistics(statistics)

    def _score_events(self, recording: Events) -> EventScores:
        return _run_network(
            pack_recording(recording, self.statistics, self._scales), self._parameters, self.statistics.duration
        )


_SECOND_OFFSET = _FIRST_SIZE * (EVENT_FEATURE_COUNT + 1)
_THIRD_OFFSET = _SECOND_OFFSET + _SECOND_SIZE * (_FIRST_SIZE + 1)


@compile_kernel()
def compute_noise_bias(background: NDArray[np.float32], usual_level: float, duration_ratio: float) -> float:
    """Return the noise test's logit for an event with no excess neighbours. It falls below twice the usual level.

    Args:
        background: The recording's `Scan.background`.
        usual_level: The highest usual background level.
        duration_ratio: The recording's duration over the typical one, since a longer recording has a higher level.
    """
    full_level = 2 * max(usual_level, 1e-6) * max(duration_ratio, 1)
    bias = 16 * math.log(min((background[-1] + 1e-6) / full_level, 1))
    for feature in NOISE_FEATURES:
        bias += NOISE_SLOPE * math.log2(1 + _NOISE_DEVIATIONS * math.sqrt(1 + background[feature]))
    return bias


# numba keys this kernel's cache on this file alone. Increment this number whenever a kernel in features.py changes: 2
@compile_kernel(error_model="numpy")
def _run_network(packed: tuple[Any, ...], parameters: NDArray[np.float32], typical_duration: int) -> EventScores:
    count = len(packed[0][0])
    scores = np.empty(count + CHUNK_SIZE, np.float32)
    features = np.zeros(EVENT_FEATURE_COUNT * CHUNK_SIZE, np.float32)
    first_layer, second_layer = (
        np.empty(_FIRST_SIZE * CHUNK_SIZE, np.float32),
        np.empty(_SECOND_SIZE * CHUNK_SIZE, np.float32),
    )
    scan = start_scan(packed)
    duration = packed[1][3]
    noise_bias = np.float32(compute_noise_bias(scan.background, parameters[-1], duration / typical_duration))
    for first in range(0, count, CHUNK_SIZE):
        fill_chunk(scan, first, min(CHUNK_SIZE, count - first), features)
        _apply_layer(features, parameters, first_layer, EVENT_FEATURE_COUNT, _FIRST_SIZE)
        _apply_layer(first_layer, parameters[_SECOND_OFFSET:], second_layer, _FIRST_SIZE, _SECOND_SIZE)
        _apply_readout(second_layer, parameters[_THIRD_OFFSET:], features, noise_bias, scores[first:])
    finish_scan(scan)
    return scores[:count]


@numba.njit(fastmath=_FAST_MATH)
def _apply_layer(
    inputs: NDArray[np.float32], weights: NDArray[np.float32], outputs: NDArray[np.float32], input_count: int, size: int
) -> None:
    """Compute ReLU neurons in tiles of 4 neurons by 8 inputs: LLVM vectorizes only a loop with no inner loop."""
    stride, step, one = _U(input_count + 1), _U(CHUNK_SIZE), _U(1)
    for neuron in range(0, size, 4):
        for index in range(neuron, neuron + 4):
            bias = weights[_U(index + 1) * stride - one]
            for event in range(step):
                outputs[_U(index) * step + event] = bias
        for first in range(0, input_count, 8):
            row = _U(neuron) * stride + _U(first)
            weights_0, weights_1 = _load_eight(weights, row, one), _load_eight(weights, row + stride, one)
            row += stride + stride
            weights_2, weights_3 = _load_eight(weights, row, one), _load_eight(weights, row + stride, one)
            floor = np.float32(0 if first + 8 == input_count else -np.inf)
            for event in range(step):
                values, position = _load_eight(inputs, _U(first) * step + event, step), _U(neuron) * step + event
                _accumulate_products(outputs, position, weights_0, values, floor)
                _accumulate_products(outputs, position + step, weights_1, values, floor)
                _accumulate_products(outputs, position + _U(2) * step, weights_2, values, floor)
                _accumulate_products(outputs, position + _U(3) * step, weights_3, values, floor)


@numba.njit(fastmath=_FAST_MATH, forceinline=True)
def _load_eight(array: NDArray[np.float32], first: np.uint64, step: np.uint64) -> tuple[np.float32, ...]:
    low = array[first], array[first + step], array[first + _U(2) * step], array[first + _U(3) * step]
    first += _U(4) * step
    return (*low, array[first], array[first + step], array[first + _U(2) * step], array[first + _U(3) * step])


@numba.njit(fastmath=_FAST_MATH, forceinline=True)
def _accumulate_products(
    sums: NDArray[np.float32], index: np.uint64, a: tuple[np.float32, ...], b: tuple[np.float32, ...], floor: np.float32
) -> None:
    total = sums[index] + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
    sums[index] = max(total + a[4] * b[4] + a[5] * b[5] + a[6] * b[6] + a[7] * b[7], floor)


@numba.njit(fastmath=_FAST_MATH, error_model="numpy")
def _apply_readout(
    inputs: NDArray[np.float32],
    weights: NDArray[np.float32],
    features: NDArray[np.float32],
    noise_bias: np.float32,
    scores: EventScores,
) -> None:
    """The sigmoid uses exp(x) = (1 + x / 1024) ** 1024, which is vectorized and within 0.0003 of the exact one."""
    one, limit = np.float32(1), np.float32(16)
    for event in range(CHUNK_SIZE):
        logit = weights[_SECOND_SIZE]
        for index in range(_SECOND_SIZE):
            logit += weights[index] * inputs[index * CHUNK_SIZE + event]
        noise_logit = noise_bias
        for index in range(len(NOISE_FEATURES)):
            noise_logit -= np.float32(NOISE_SLOPE) * features[NOISE_FEATURES[index] * CHUNK_SIZE + event]
        logit = max(logit, noise_logit)
        odds = one - max(min(logit, limit), -limit) * np.float32(1 / 1024)
        for _ in range(10):
            odds *= odds
        scores[event] = one / (one + odds)
