"""A surrogate SNN for recordings, distilled from a model's predictions."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.classifiers.base import Predictions
from spikegate.classifiers.surrogate.targets import compute_score_targets
from spikegate.inputs import Binning, Events, EventStatistics, warp_randomly
from spikegate.networks import (
    Differentiable,
    TrainingConfig,
    forward_and_reset,
    initialize_weights,
    make_differentiable,
    neuron,
    surrogate,
    train_network,
)

_DEFAULT_FRAME_COUNT = 30
_MAX_POOLED_SIDE_LENGTH = 40
_MAX_POOLED_STEPS = 5
_HIDDEN_SIZE = 192
_BATCH_SIZE = 64


class _SurrogateNetwork(nn.Module):
    """One hidden layer of spiking neurons over frames that are pooled in time and space."""

    time_pool: Tensor

    def __init__(self, shape: Sequence[int], class_count: int) -> None:
        super().__init__()
        steps, channels, height, width = shape
        self.cell_size = math.ceil(max(height, width) / _compute_max_side_length(min(height, width)))
        pooled_steps = min(_MAX_POOLED_STEPS, steps)
        self.register_buffer("time_pool", nn.functional.one_hot(torch.arange(steps) * pooled_steps // steps).T.float())
        feature_count = channels * math.ceil(height / self.cell_size) * math.ceil(width / self.cell_size)
        self.synapses = nn.Linear(feature_count, _HIDDEN_SIZE)
        self.neurons = neuron.IFNode(v_reset=None, surrogate_function=surrogate.ATan(), step_mode="m")
        self.readout = nn.Linear(_HIDDEN_SIZE * pooled_steps, class_count)
        self.input_scale = self.output_scale = 1.0

    def pool_frames(self, frames: Tensor) -> Tensor:
        """Map `[N, T, C, H, W]` frames to `[N, pooled steps, features]`."""
        frames = (self.time_pool @ frames.flatten(2)).unflatten(2, frames.shape[2:]).flatten(1, 2)
        frames = nn.functional.avg_pool2d(frames, self.cell_size, ceil_mode=True, divisor_override=1)
        return frames.reshape(len(frames), -1, self.synapses.in_features)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map frames, or the result of `pool_frames`, to scores in the original model's units."""
        pooled = self.pool_frames(inputs) if inputs.ndim == 5 else inputs
        spikes = self.neurons(self.synapses(pooled / self.input_scale).transpose(0, 1) + 0.5)
        return self.readout(spikes.transpose(0, 1).flatten(1) - 0.5) * self.output_scale


def distill_event_surrogate(
    query_model: Callable[[Sequence[Events]], Predictions],
    binning: Binning | None,
    recordings: Sequence[Events],
    statistics: EventStatistics,
    rng: np.random.Generator,
    *,
    query_count: int = 4000,
    device: str | None = None,
) -> Differentiable:
    """Train a surrogate on a model's predictions for warped, mixed and noisy recordings.

    Args:
        query_model: Classifies a batch.
        binning: The model's encoding, or `None` to derive one from `statistics`.
        recordings: Clean recordings, of which at least one has events.
        statistics: The statistics of `recordings`.
        rng: The source of the queries and the weights.
        query_count: The number of recordings that the model classifies.
        device: The torch device to train on.

    Raises:
        ModelError: If the model's scores are constant.
    """
    binning = binning or statistics.create_binning(_DEFAULT_FRAME_COUNT, _compute_max_side_length(statistics.height))
    recordings = [recording for recording in recordings if len(recording)]
    shape = binning.get_frame_shape(recordings[0])
    pool_frames = _SurrogateNetwork(shape, 2).pool_frames
    query_batch_size = max(min(_BATCH_SIZE, 2**24 // math.prod(shape)), 1)
    inputs, predictions = [], []
    for start in range(0, query_count, query_batch_size):
        queries = [
            _generate_query(recordings, statistics, rng) for _ in range(min(query_batch_size, query_count - start))
        ]
        predictions.append(query_model(queries))
        inputs.append(pool_frames(torch.from_numpy(binning.encode(queries))))
    pooled, targets = torch.cat(inputs).to(device), torch.from_numpy(compute_score_targets(predictions)).to(device)

    network = initialize_weights(_SurrogateNetwork(shape, targets.shape[1]), rng, gain=0.3).to(device)
    network.input_scale, network.output_scale = float(pooled.std()), float(targets.std())

    def compute_loss(indices: NDArray[np.intp]) -> Tensor:
        errors = (forward_and_reset(network, pooled[indices]) - targets[indices]) / network.output_scale
        return errors.square().mean()

    config = TrainingConfig(10 * query_count // _BATCH_SIZE + 50, _BATCH_SIZE, learning_rate=7e-4, weight_decay=0.3)
    train_network(network, compute_loss, query_count, config, rng)
    return make_differentiable(network, binning)


def _compute_max_side_length(row_count: int) -> int:
    """A spike train has one row, which keeps as many cells as all rows of a square sensor."""
    return _MAX_POOLED_SIDE_LENGTH**2 if row_count == 1 else _MAX_POOLED_SIDE_LENGTH


def _generate_query(recordings: Sequence[Events], statistics: EventStatistics, rng: np.random.Generator) -> Events:
    """Return a recording near the data, with noisy pixels that reveal the model's weights where events are rare."""
    query, donor = (recordings[index] for index in rng.integers(len(recordings), size=2))
    if rng.random() < 0.5:
        query = warp_randomly(query, statistics, rng)
    if rng.random() < 0.4:
        donor_fraction = rng.uniform(0.2, 0.5)
        donor = donor.select(rng.random(len(donor)) < donor_fraction)
        query = query.select(rng.random(len(query)) >= donor_fraction)
        t = statistics.quantize_timestamps(donor.t - donor.start, query)
        query = query.with_added(t=t, x=donor.x, y=donor.y, p=donor.p)
    noise_count = int(statistics.event_count * rng.random() ** 2) + 1
    pixel_count = max(int(noise_count / statistics.pixel_count_p97 / rng.uniform(0.2, 2)), 1)
    limits = np.array([[statistics.width], [statistics.height], [statistics.polarity_count]])
    x, y, p = rng.integers(limits, size=(3, pixel_count))
    pixel_indices = rng.integers(pixel_count, size=noise_count)
    t = statistics.quantize_timestamps(rng.uniform(0, query.duration, noise_count), query)
    return query.with_added(t=t, x=x[pixel_indices], y=y[pixel_indices], p=p[pixel_indices])
