"""The certified event classifier in torch, for training and for attacks."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from spikegate.classifiers.certified.event_product import SparseCountProduct
from spikegate.networks import Weights

# In training a weight lies in [-0.5, 0.5], which this maps to [-127, 127].
_INTEGER_SCALE = 254


class EventNetwork(nn.Module):
    """Computes the scores of `CertifiedEventClassifier` from count frames, in floating point.

    Args:
        knots: `[segments]`, the count at which each segment ends.
        synapses: `[frames in a slice, polarities, rows, columns, segments, classes, units]`.
        biases: `[classes, units]`, in multiples of `bias_scale`.
        max_shift: The largest shift on each axis, in cells.
        bias_scale: Lets one learning rate suit both the biases and the synapses.
    """

    def __init__(
        self, knots: list[int], synapses: Tensor, biases: Tensor, max_shift: int, bias_scale: float = 1
    ) -> None:
        super().__init__()
        self.knots, self.max_shift, self.bias_scale = knots, max_shift, bias_scale
        self.synapses, self.biases = nn.Parameter(synapses.contiguous()), nn.Parameter(biases)

    @classmethod
    def from_integer_weights(cls, weights: Weights, max_shift: int, gap_per_edit: int) -> Self:
        """Return the frozen network of a served classifier."""
        synapses, biases = (torch.tensor(weights[name]) / gap_per_edit for name in ("synapses", "biases"))
        return cls(weights["knots"].tolist(), synapses, biases, max_shift).requires_grad_(False)

    def export_integer_weights(self, polarities: list[int]) -> Weights:
        """Return the weights that are served. A polarity that is not among the trained `polarities` gets zeros."""
        trained = (_INTEGER_SCALE * self.synapses.detach().cpu().clamp(-0.5, 0.5)).round()
        synapses = np.zeros((len(trained), 2, *trained.shape[2:]), np.int8)
        synapses[:, polarities] = trained.numpy()
        biases = (_INTEGER_SCALE * self.bias_scale * self.biases.detach().cpu()).round().numpy().astype(np.int32)
        return {"knots": np.array(self.knots, np.int32), "synapses": synapses, "biases": biases}

    def forward(self, frames: Tensor, temperatures: Tensor | None = None) -> Tensor:
        """Map `[N, T, polarities, H, W]` counts to `[N, classes]` scores.

        `temperatures`, `[N]`, replace the maximum over units by a soft one, which trains more than the best unit.
        """
        slices = frames.unflatten(1, (-1, len(self.synapses)))
        currents = self._compute_currents(slices).view(*slices.shape[:2], -1, *self.biases.shape)
        potentials = currents + self.bias_scale * self.biases.to(frames.device)
        if temperatures is None:
            return potentials.amax((2, 4)).sum(1)
        scale = temperatures.view(-1, 1, 1, 1, 1) / slices.shape[1]
        return (scale * (potentials / scale).logsumexp((2, 4), keepdim=True)).sum((1, 2, 4))

    def _compute_currents(self, slices: Tensor) -> Tensor:
        """Return the input of each slice, shift, class and unit, in that order."""
        rows, columns = slices.shape[-2:]
        max_y, max_x = min(self.max_shift, rows - 1), min(self.max_shift, columns - 1)
        synapses = self.synapses.to(slices.device).flatten(-2)
        if synapses.requires_grad and slices.is_cpu and not slices.requires_grad:
            counts, weights = slices.flatten(2, 3).flatten(0, 1), synapses.flatten(0, 1)
            return SparseCountProduct.apply(counts, weights, self.knots, (max_y, max_x))
        features = split_counts(slices, self.knots)
        if self.max_shift:
            padded = nn.functional.pad(features, (0, 0, max_x, max_x, max_y, max_y))
            offsets = ((y, x) for y in range(2 * max_y + 1) for x in range(2 * max_x + 1))
            features = torch.stack([padded[..., y : y + rows, x : x + columns, :] for y, x in offsets], 2)
        return nn.functional.linear(features.flatten(-5), synapses.flatten(0, 4).T)


def split_counts(counts: Tensor, knots: list[int]) -> Tensor:
    """Return the part of each of `counts` that lies in each segment, along a new last axis."""
    # At a knot, torch.minimum gives the mean of the gradients of an insertion and a deletion.
    capped = [torch.minimum(counts, counts.new_tensor(knot)) for knot in knots]
    return torch.stack([capped[0], *map(torch.sub, capped[1:], capped, strict=False)], -1)
