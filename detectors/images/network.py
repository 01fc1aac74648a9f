"""AdverQuil's detector network for images, in torch. Serving never imports this module."""

import math
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.detectors.detection import OUTPUT_COUNT
from spikegate.detectors.images.encoder import CHECKER, EDGE, HISTOGRAM_THRESHOLDS, ImageEncoder
from spikegate.networks import MultiSpikeNeuron, StoredNetwork, Weights

_HIDDEN_SIZE = 40
# Whitening does not amplify noise below this amplitude.
_NOISE_FLOOR = 0.008


class ImageDetectorNetwork(StoredNetwork):
    """Three convolutions over the salient tiles, which are arranged in a square, and a dense layer.

    The first convolution reads one tile, and the other two have stride 2. Each tile has its own `gain`: the only
    weight that it shares with no other tile, and therefore its rank in pruning. The summary features pass through
    one layer of neurons (`cover`), which joins the convolutions at the dense layer.

    Args:
        tile_size: The number of values in a tile, over all channels.
        tile_count: The number of salient tiles.
        summary_feature_count: The number of summary features, which may be 0.
        width: The number of channels of each convolution.
    """

    stored_keys: ClassVar = {
        "tile_centre": "tile_centre",
        "whitening": "whitening",
        "centre": "centre",
        "spread": "spread",
        "gain": "gain",
        "first": "first",
        "strided": "strided",
        "cover": "cover",
        "dense": "dense",
    }

    tile_centre: Tensor
    whitening: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, tile_size: int, tile_count: int, summary_feature_count: int, width: int) -> None:
        super().__init__()
        self.register_buffer("tile_centre", torch.zeros(tile_size))
        self.register_buffer("whitening", torch.eye(tile_size))
        self.register_buffer("centre", torch.zeros(summary_feature_count))
        self.register_buffer("spread", torch.ones(summary_feature_count))
        self.gain = nn.Parameter(torch.ones(tile_count))
        self.first = nn.Linear(tile_size, width)
        self.strided = nn.ModuleList(nn.Conv2d(width, width, 2, 2) for _ in range(2))
        self.cover = nn.Linear(summary_feature_count, _HIDDEN_SIZE) if summary_feature_count else None
        self.dense = nn.Linear(width + (_HIDDEN_SIZE if summary_feature_count else 0), OUTPUT_COUNT)
        self.fire = MultiSpikeNeuron(64)

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        """Return the network whose `export_weights` gave `weights`."""
        width, tile_size = weights["first.weight"].shape
        return cls(tile_size, len(weights["gain"]), len(weights["centre"]), width).load_weights(weights)

    def fit_normalization(self, tiles: NDArray[np.float32], summaries: NDArray[np.float32]) -> None:
        """Set the buffers that normalize the inputs.

        Whitening on the smoother half of the tiles amplifies a faint perturbation to the neurons' range.

        Args:
            tiles: Clean tiles, `[N, tile_size]`.
            summaries: Summary features, `[M, summary_feature_count]`.
        """
        roughness = tiles.reshape(len(tiles), -1, 4).std(axis=2).sum(axis=1)
        smooth = tiles[roughness <= np.median(roughness)].astype(np.float64)
        centred = smooth - smooth.mean(axis=0)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(smooth))
        self.tile_centre = torch.tensor(smooth.mean(axis=0)).float()
        self.whitening = torch.tensor(axes / np.sqrt(variances + _NOISE_FLOOR**2) / 4).float()
        self.centre, self.spread = torch.tensor(summaries.mean(axis=0)), torch.tensor(summaries.std(axis=0) + 0.1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `[N, input_count]` encoder outputs to `[N, OUTPUT_COUNT]` outputs."""
        tile_count, salient_count = len(self.gain), len(self.gain) * len(self.tile_centre)
        # Constant once trained, so the export folds the whitening into the weights.
        weights = self.first.weight @ self.whitening.T
        centred = inputs[:, :salient_count].unflatten(1, (tile_count, -1)) - self.tile_centre
        currents = nn.functional.conv1d(centred.transpose(1, 2), weights[..., None])
        spikes = self.fire(currents * self.gain + self.first.bias[:, None])
        side_length = 4 * math.ceil(math.sqrt(tile_count) / 4)
        spikes = nn.functional.pad(spikes, (0, -tile_count % (4 * side_length))).unflatten(2, (-1, side_length))
        for convolution in self.strided:
            spikes = self.fire(convolution(spikes - 0.25) + 0.5)
        features = [4 * spikes.flatten(2).mean(2) - 2]
        if self.cover is not None:
            features.append(8 * self.fire(self.cover((inputs[:, salient_count:] - self.centre) / self.spread) / 8))
        return self.dense(torch.cat(features, 1))


def encode_differentiably(encoder: ImageEncoder, images: Tensor) -> Tensor:
    """Return the encoder's exact output, with the gradient of a summary whose thresholds are sigmoids.

    Args:
        encoder: The encoder to approximate.
        images: `[N, C, H, W]`, on the CPU.

    Returns:
        `[N, encoder.input_count]` detector inputs.
    """
    exact = torch.from_numpy(np.stack([encoder(image) for image in images.detach().numpy()]))
    features = [images.flatten(1)[:, encoder.salient_pixel_indices]]
    a, b, c, d = images.flatten(2)[:, :, encoder.staggered_tiles].unbind(3)
    edges, checker = torch.cat([a + b - c - d, a - b + c - d], 2), a - b - c + d
    measures = [(a + b + c + d) / 4, edges, checker]
    measures += [measures[index] - measures[index].roll(1, 1) for index in (EDGE, CHECKER)]
    log_thresholds = torch.from_numpy(HISTOGRAM_THRESHOLDS).log()
    for measure in measures[: encoder.measure_count]:
        exceeds = torch.sigmoid(3 * ((measure.abs().flatten(1) + 1e-3).log()[..., None] - log_thresholds))
        features.append((exceeds.sum(1) + 1).sqrt())
    approximation = torch.cat(features, 1)
    return exact + (approximation - approximation.detach())
