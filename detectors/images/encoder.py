"""The saliency-ordered spike encoder for images. The feature order is part of the bundle format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numba
import numpy as np
from numpy.typing import NDArray

from spikegate.inputs import Image, describe_size
from spikegate.utils import ParameterError, PositiveInteger, compile_kernel, divide_rounding_up, validate_value

# The summary counts the tiles whose measure exceeds each threshold. The thresholds lie between 8-bit levels.
HISTOGRAM_THRESHOLDS = ((np.array([0, 1, 2, 4, 6, 9, 14, 22, 36, 64]) + 0.4) / 255).astype(np.float32)
# A tile's measures: mean intensity, edge contrast and checkerboard contrast. Colour adds the last two between channels.
INTENSITY, EDGE, CHECKER, COLOUR_EDGE, COLOUR_CHECKER = range(5)
# A lookup table gives the histogram bin of a measure, in fifths of an 8-bit level.
_TABLE_SCALE = 5 * 255
_BIN_TABLE = np.searchsorted(
    np.rint(HISTOGRAM_THRESHOLDS * _TABLE_SCALE), np.arange(int(HISTOGRAM_THRESHOLDS[-1] * _TABLE_SCALE) + 3), "right"
)


@dataclass(frozen=True)
class ImageEncoder:
    """Encodes an image as the rates of its salient pixels, then summary features of the whole image.

    Pixels are ranked in 2x2 tiles, since a perturbation shows in the differences between neighbours. The summary
    holds the square roots of cumulative histograms over all tiles, one for each measure.

    Args:
        shape: `(channels, height, width)`.
        salient: The row-major indices of the tiles that are read, the most salient first.
        has_summary: Without the summary, which is AdverQuil's mode, a perturbation of unread pixels is undetectable.

    Raises:
        ParameterError: If `salient` does not fit `shape`.
    """

    shape: tuple[int, int, int]
    salient: NDArray[np.int64]
    has_summary: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(validate_value("shape", size, PositiveInteger) for size in self.shape))
        if len(self.shape) != 3 or np.any((self.salient < 0) | (self.salient >= self.tile_count)):
            raise ParameterError(f"salient has indices outside an image of shape {self.shape}", "salient", self.salient)

    @classmethod
    def from_all_features(cls, shape: Sequence[int], has_summary: bool = True) -> Self:
        """Return an encoder that reads every tile of `[C, H, W]` images of this `shape`."""
        channels, height, width = shape
        encoder = cls((channels, height, width), np.zeros(0, np.int64), has_summary)
        return encoder.select_features(np.arange(encoder.tile_count))

    def select_features(self, salient: NDArray[np.int64]) -> Self:
        """Return a copy that reads the tiles with the indices `salient`."""
        return replace(self, salient=salient)

    @property
    def tile_count(self) -> int:
        """The number of 2x2 tiles in one channel."""
        return divide_rounding_up(self.shape[1], 2) * divide_rounding_up(self.shape[2], 2)

    @property
    def measure_count(self) -> int:
        """The number of histograms in the summary."""
        return 0 if not self.has_summary else 3 if self.shape[0] == 1 else 5

    @property
    def summary_feature_count(self) -> int:
        """The number of inputs that follow the salient pixels."""
        return self.measure_count * len(HISTOGRAM_THRESHOLDS)

    @property
    def input_count(self) -> int:
        """The number of detector inputs."""
        return 4 * self.shape[0] * len(self.salient) + self.summary_feature_count

    @property
    def pixel_count(self) -> int:
        """The number of pixels, with each channel counted separately, as in `input_count`."""
        return int(np.prod(self.shape))

    @property
    def addition_count(self) -> int:
        """The summary's additions for one image: eight to measure a tile, four to count it, six for colour."""
        if not self.has_summary:
            return 0
        return self.tile_count * self.shape[0] * (12 if self.shape[0] == 1 else 18) + self.summary_feature_count

    @cached_property
    def salient_pixel_indices(self) -> NDArray[np.int64]:
        """The flat index of each pixel that is read, tile by tile."""
        channels, height, width = self.shape
        tiles = self._compute_tile_indices(stagger=0)[self.salient]
        return (np.arange(channels)[:, None] * height * width + tiles[:, None]).ravel()

    @cached_property
    def staggered_tiles(self) -> NDArray[np.int64]:
        """`[tile_count, 4]` flat indices into a channel: the summary's tiles, with odd rows shifted by a pixel.

        The gradient of a model that starts by pooling is constant within an aligned tile, but not within these.
        """
        return self._compute_tile_indices(stagger=1)

    def __call__(self, sample: Image, event_scores: object = None) -> NDArray[np.float32]:
        """Return the `[input_count]` detector input.

        Args:
            sample: A `[C, H, W]` image.
            event_scores: Ignored, since images have no events.

        Raises:
            ParameterError: If `sample` is not an image of `shape`.
        """
        if getattr(sample, "shape", None) != self.shape:
            raise ParameterError(f"the detector reads only {describe_size('images', self.shape)}", "sample", sample)
        planes = sample.reshape(self.shape[0], -1)
        return _encode_image(
            planes,
            self.salient_pixel_indices,
            self.staggered_tiles,
            self.measure_count,
            _BIN_TABLE,
            len(HISTOGRAM_THRESHOLDS),
        )

    def _compute_tile_indices(self, stagger: int) -> NDArray[np.int64]:
        """Tiles that extend past an odd height or width repeat the edge."""
        _, height, width = self.shape
        columns = divide_rounding_up(width, 2)
        row, column = np.divmod(np.arange(self.tile_count)[:, None], columns)
        x = (2 * column + stagger * (row % 2) + [0, 1, 0, 1]) % (2 * columns)
        return np.minimum(2 * row + [0, 0, 1, 1], height - 1) * width + np.minimum(x, width - 1)


@compile_kernel()
def _encode_image(
    planes: NDArray[np.float32],
    salient_indices: NDArray[np.int64],
    tiles: NDArray[np.int64],
    measure_count: int,
    bin_table: NDArray[np.intp],
    threshold_count: int,
) -> NDArray[np.float32]:
    channel_count, salient_count = len(planes), len(salient_indices)
    inputs = np.zeros(salient_count + measure_count * threshold_count, np.float32)
    inputs[:salient_count] = planes.ravel()[salient_indices]
    if not measure_count:
        return inputs
    counts = np.zeros((measure_count, threshold_count + 1), np.int64)
    contrasts = np.empty((channel_count, 3), np.float32)
    for tile in tiles:
        for channel, plane in enumerate(planes):
            a, b, c, d = plane[tile[0]], plane[tile[1]], plane[tile[2]], plane[tile[3]]
            counts[INTENSITY, _find_bin((a + b + (c + d)) / 4, bin_table)] += 1
            contrasts[channel, 0], contrasts[channel, 1] = a + b - (c + d), a - b + (c - d)
            contrasts[channel, 2] = a - b - (c - d)
        for channel in range(channel_count):
            for direction in range(3):
                contrast = contrasts[channel, direction]
                counts[EDGE + direction // 2, _find_bin(abs(contrast), bin_table)] += 1
                if channel_count > 1:
                    colour_contrast = abs(contrast - contrasts[channel - 1, direction])
                    counts[COLOUR_EDGE + direction // 2, _find_bin(colour_contrast, bin_table)] += 1
    for measure in range(measure_count):
        cumulative_count = 0
        for threshold in range(threshold_count - 1, -1, -1):
            cumulative_count += counts[measure, threshold + 1]
            inputs[salient_count + measure * threshold_count + threshold] = np.sqrt(cumulative_count)
    return inputs


@numba.njit(inline="always")
def _find_bin(value: float, bin_table: NDArray[np.intp]) -> int:
    return bin_table[min(max(int(value * _TABLE_SCALE), 0), len(bin_table) - 1)]
