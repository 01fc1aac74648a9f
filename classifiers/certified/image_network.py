"""The certified image classifier in torch, with interval bounds, for training."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.classifiers.certified.base import MAX_LEVEL
from spikegate.classifiers.certified.image_layer import PADDING, STRIDE
from spikegate.classifiers.certified.images import CertifiedImageClassifier
from spikegate.networks import Weights, initialize_weights

# The activation, in standard deviations of a neuron's input, at which it fires `MAX_LEVEL` times.
_MAX_ACTIVATION = 6.0
_KERNEL_SIZE, _MAX_DENSE_SIDE, _DENSE_WIDTH = 4, 8, 256


class IntervalNetwork(nn.Module):
    """Strided convolutions and one dense layer with batch normalization, whose spike counts are not yet rounded.

    Args:
        shape: `(channels, height, width)` of an image.
        class_count: The number of scores.
        width: The first convolution's channels. Later ones have twice as many.
        rng: The source of the weights.
    """

    def __init__(self, shape: tuple[int, int, int], class_count: int, width: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.shape, self.operation_count = shape, 0
        self.layers, self.norms = nn.ModuleList(), nn.ModuleList()
        channel_count, rows, columns = shape
        while max(rows, columns) > _MAX_DENSE_SIDE and min(rows, columns) > 1:
            output_count, rows, columns = width * min(len(self.layers) + 1, 2), rows // STRIDE, columns // STRIDE
            self.layers.append(nn.Conv2d(channel_count, output_count, _KERNEL_SIZE, STRIDE, PADDING, bias=False))
            self.operation_count += channel_count * output_count * _KERNEL_SIZE**2 * rows * columns
            channel_count = output_count
        self.layers.append(nn.Conv2d(channel_count, _DENSE_WIDTH, (rows, columns), bias=False))
        self.operation_count += channel_count * _DENSE_WIDTH * rows * columns
        self.norms.extend(nn.BatchNorm2d(layer.out_channels) for layer in self.layers)  # type: ignore[arg-type]
        self.readout = nn.Linear(_DENSE_WIDTH, class_count)
        initialize_weights(self, rng, gain=0.3)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, labels: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
        """Return the `[N, classes]` scores, and upper bounds within `epsilon` on each score minus that of `labels`."""
        values = images.contiguous(memory_format=torch.channels_last)
        lower, upper = (values - epsilon).clamp(min=0), (values + epsilon).clamp(max=1)
        layer: Any
        norm: Any
        for layer, norm in zip(self.layers, self.norms, strict=True):
            currents = _apply_synapses(layer, values, layer.weight)
            variance, mean = norm.running_var, norm.running_mean
            if self.training:
                # The bounds use the statistics of the clean batch (Shi et al. 2021).
                mean = currents.mean((0, 2, 3))
                variance = (currents - mean[:, None, None]).square().mean((0, 2, 3))
                norm.running_var.lerp_(variance.detach(), 0.05)
                norm.running_mean.lerp_(mean.detach(), 0.05)
            gain, bias = _fold_norm(norm, mean, variance)
            weight, bias = layer.weight * (gain / 2)[:, None, None, None], bias[:, None, None]
            center = _apply_synapses(layer, upper + lower, weight) + bias
            radius = _apply_synapses(layer, upper - lower, weight.abs())
            bounded = torch.addcmul(bias, currents, gain[:, None, None]), center - radius, center + radius
            values, lower, upper = (nn.functional.hardtanh(current, 0, _MAX_ACTIVATION) for current in bounded)
        differences = self.readout.weight - self.readout.weight[labels, None]
        bounds = differences @ (upper + lower)[..., 0] + differences.abs() @ (upper - lower)[..., 0]
        return self.readout(values.flatten(1)), bounds[..., 0] / 2 + self.readout.bias - self.readout.bias[labels, None]

    @torch.no_grad()
    def to_classifier(self) -> CertifiedImageClassifier:
        """Return the classifier with rounded weights. Its certificates do not depend on how well they round."""
        weights: Weights = {}
        input_unit, output_unit = 1 / MAX_LEVEL, _MAX_ACTIVATION / MAX_LEVEL
        layer: Any
        norm: Any
        for index, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            gain, bias = _fold_norm(norm, norm.running_mean, norm.running_var)
            synapses = layer.weight.permute(2, 3, 1, 0) * gain * input_unit / output_unit
            thresholds = (127 / synapses.abs().amax((0, 1, 2))).floor().clamp(1, 2**16)
            weights[f"{index}.synapses"] = _round_weights((synapses * thresholds).clamp(-127, 127), np.int8)
            # Half a threshold turns the neuron's rounding down into rounding to nearest.
            weights[f"{index}.biases"] = _round_weights((bias / output_unit + 0.5) * thresholds, np.int32)
            weights[f"{index}.thresholds"] = _round_weights(thresholds, np.int32)
            input_unit = output_unit
        score_scale = float(self.readout.weight.abs().max()) * output_unit / 4096
        weights["readout.synapses"] = _round_weights(self.readout.weight * output_unit / score_scale, np.int32)
        weights["readout.biases"] = _round_weights(self.readout.bias / score_scale, np.int32)
        return CertifiedImageClassifier(self.shape, score_scale, weights)


def _apply_synapses(layer: nn.Conv2d, inputs: Tensor, weight: Tensor) -> Tensor:
    if layer.padding != (0, 0):
        return nn.functional.conv2d(inputs, weight, None, layer.stride, layer.padding)
    # A matrix product is several times faster than a convolution whose kernel covers its input.
    return (inputs.permute(0, 2, 3, 1).flatten(1) @ weight.permute(0, 2, 3, 1).flatten(1).T)[..., None, None]


def _fold_norm(norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    gain = norm.weight / (variance + norm.eps).sqrt()
    return gain, norm.bias - gain * mean


def _round_weights(weights: Tensor, dtype: type) -> NDArray[Any]:
    return np.ascontiguousarray(weights.round().clamp(-(2**30), 2**30).cpu().numpy().astype(dtype))
