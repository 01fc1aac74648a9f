"""One layer of the certified image classifier, and its interval bounds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers.certified.base import MAX_LEVEL
from spikegate.utils import compile_kernel

# Every convolution has this stride and padding. The last layer is dense: its kernel covers its whole input.
STRIDE, PADDING = 2, 1


class Layer(NamedTuple):
    """Neurons that fire once for each `thresholds` of input, at most `MAX_LEVEL` times.

    Attributes:
        synapses: `[kernel height, kernel width, input channels, channels]`.
        biases: `[channels]`.
        thresholds: `[channels]`, positive.
        padding: The zeros around the input.
    """

    synapses: NDArray[np.int8]
    biases: NDArray[np.int32]
    thresholds: NDArray[np.int32]
    padding: int


@compile_kernel()
def propagate_bounds(
    lower: NDArray[np.int32],
    upper: NDArray[np.int32],
    synapses: NDArray[np.int8],
    biases: NDArray[np.int32],
    thresholds: NDArray[np.int32],
    padding: int,
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Map bounds on `[H, W, C]` spike counts to bounds on the next layer's. Silent inputs cost nothing."""
    height, width, input_channels = lower.shape
    kernel_height, kernel_width, _, channel_count = synapses.shape
    rows, columns = (
        (height + 2 * padding - kernel_height) // STRIDE + 1,
        (width + 2 * padding - kernel_width) // STRIDE + 1,
    )
    bounds = np.empty((2, rows, columns, channel_count), np.int32)
    low_currents, high_currents = np.empty_like(biases), np.empty_like(biases)
    for row in range(rows):
        for column in range(columns):
            top, left = row * STRIDE - padding, column * STRIDE - padding
            low_currents[:], high_currents[:] = biases, biases
            for y in range(max(top, 0), min(top + kernel_height, height)):
                for x in range(max(left, 0), min(left + kernel_width, width)):
                    for source in range(input_channels):
                        low, high = lower[y, x, source], upper[y, x, source]
                        if high:
                            weights = synapses[y - top, x - left, source]
                            for channel in range(channel_count):
                                first, second = np.int32(weights[channel] * low), np.int32(weights[channel] * high)
                                low_currents[channel] += min(first, second)
                                high_currents[channel] += max(first, second)
            for channel in range(channel_count):
                threshold = np.uint32(thresholds[channel])
                bounds[0, row, column, channel] = min(np.uint32(max(low_currents[channel], 0)) // threshold, MAX_LEVEL)
                bounds[1, row, column, channel] = min(np.uint32(max(high_currents[channel], 0)) // threshold, MAX_LEVEL)
    return bounds[0], bounds[1]
