"""Median smoothing of images."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs import Image, InputKind, as_sample
from spikegate.utils import ParameterError, PositiveInteger, ValidatedFields, compile_kernel, validate_value

# Positions sorted at a time, so that every row of the sorting network stays in the first-level cache.
_LANES = 256


@dataclass(frozen=True)
class MedianFilter(ValidatedFields):
    """Replaces each pixel by the median of its `size` x `size` window, channel by channel.

    The result equals `scipy.ndimage.median_filter` in `reflect` mode: a 2x2 window extends up and left and
    gives the upper of its two middle values. Smoothing costs accuracy on clean images, and an adaptive attacker
    can evade it (Xu et al. 2018, feature squeezing; He et al. 2017).

    Args:
        size: The window's side length in pixels.
    """

    size: Literal[2, 3, 5] = 3

    accepts: ClassVar[InputKind] = "images"

    def __post_init__(self) -> None:
        super().__post_init__()
        # A `Literal` also accepts an equal float, such as 3.0.
        validate_value("size", self.size, PositiveInteger)

    def __call__(self, image: Image) -> Image:
        """Return the smoothed `[C, H, W]` image."""
        sample = as_sample(image)
        if not isinstance(sample, np.ndarray):
            raise ParameterError("MedianFilter takes images, not events; use BackgroundActivityFilter", "image", image)
        return _compute_medians(sample, self.size, _NETWORKS[self.size])

    def smooth_planes(self, images: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the smoothed array, without validating it.

        Args:
            images: Non-negative values, `[..., H, W]`, such as a whole batch.
        """
        stack = np.ascontiguousarray(images, np.float32).reshape(-1, *images.shape[-2:])
        return _compute_medians(stack, self.size, _NETWORKS[self.size]).reshape(images.shape)

    @property
    def comparison_count(self) -> int:
        """The number of compare-and-swap operations per pixel."""
        return len(_NETWORKS[self.size])


def _build_selection_network(count: int) -> NDArray[np.intp]:
    """Return the comparators of Batcher's merge-exchange sort that the middle output depends on."""
    top_bit = 1 << (count - 1).bit_length() - 1
    pairs = []
    bit = top_bit
    while bit:
        span, match, distance = top_bit, 0, bit
        while distance:
            pairs += [(low, low + distance) for low in range(count - distance) if low & bit == match]
            span, match, distance = span >> 1, bit, span - bit
        bit >>= 1
    required_wires, comparators = {count // 2}, []
    for pair in reversed(pairs):
        if required_wires.intersection(pair):
            required_wires.update(pair)
            comparators.append(pair)
    return np.array(comparators[::-1], np.intp)


_NETWORKS = {size: _build_selection_network(size * size) for size in (2, 3, 5)}


@compile_kernel(inline="always")
def _reflect_index(index: int, length: int) -> int:
    while not 0 <= index < length:
        index = -1 - index if index < 0 else 2 * length - 1 - index
    return index


@compile_kernel()
def _compute_medians(planes: NDArray[np.float32], size: int, network: NDArray[np.intp]) -> NDArray[np.float32]:
    """With a padded plane laid out flat, each window position is one shifted run, which vectorises."""
    count, height, width = planes.shape
    pitch, radius = width + size - 1, size // 2
    # Non-negative floats sort like their bit patterns, and integer min and max need no NaN handling.
    bits: Any = planes.view(np.int32)
    smoothed = np.empty((count, height, width), np.int32)
    padded = np.zeros((height + size) * pitch + _LANES, np.int32)
    medians = np.empty(height * pitch + _LANES, np.int32)
    wires = np.empty((size * size, _LANES), np.int32)
    for plane in range(count):
        for y in range(height + size - 1):
            row, padded_row = bits[plane, _reflect_index(y - radius, height)], padded[y * pitch :]
            _copy_values(row, padded_row[radius:], width)
            for x in range(radius):
                padded_row[x] = row[_reflect_index(x - radius, width)]
            for x in range(radius + width, pitch):
                padded_row[x] = row[_reflect_index(x - radius, width)]
        for start in range(0, height * pitch, _LANES):
            for wire in range(size * size):
                _copy_values(padded[start + wire // size * pitch + wire % size :], wires[wire], _LANES)
            for step in range(len(network)):
                low, high = wires[network[step, 0]], wires[network[step, 1]]
                for lane in range(_LANES):
                    first, second = low[lane], high[lane]
                    low[lane], high[lane] = min(first, second), max(first, second)
            _copy_values(wires[size * size // 2], medians[start:], _LANES)
        for y in range(height):
            _copy_values(medians[y * pitch :], smoothed[plane, y], width)
    return smoothed.view(np.float32)


@compile_kernel(inline="always")
def _copy_values(source: NDArray[np.int32], target: NDArray[np.int32], count: int) -> None:
    for index in range(count):
        target[index] = source[index]
