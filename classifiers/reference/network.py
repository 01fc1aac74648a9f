"""The layers of the event reference networks."""

import math
from collections.abc import Sequence
from typing import Literal

import onnx
from torch import nn

from spikegate.classifiers.reference.fused_lif import FusedLifLayer
from spikegate.classifiers.reference.onnx_graph import convert_to_onnx
from spikegate.classifiers.reference.sparse_linear import SparseInputLinear
from spikegate.classifiers.reference.sum_pooling import SumPooling
from spikegate.networks import layer
from spikegate.utils import ParameterError, validate_arguments

type Architecture = Literal["mlp", "gesture"]

_HIDDEN_SIZE = 512
# A potential decays by 1/e in a tenth of the recording, for any number of steps.
_TIME_CONSTANTS_PER_RECORDING = 10


class ReferenceNetwork(nn.Sequential):
    """LIF layers that map `[T, N, C, H, W]` frames to `[T, N, classes]` spikes.

    Args:
        architecture: See `train_reference`.
        shape: The input's `(T, C, H, W)`.
        class_count: The number of output neurons.

    Raises:
        ParameterError: If `architecture` is unknown, or is "gesture" with frames below 16x16.
    """

    @validate_arguments
    def __init__(self, architecture: Architecture, shape: Sequence[int], class_count: int) -> None:
        steps, channels, height, width = shape
        if architecture == "mlp":
            features = [nn.Flatten(2), SparseInputLinear(channels * height * width, _HIDDEN_SIZE)]
        else:
            if min(height, width) < 16:
                message = f"architecture 'gesture' needs frames of at least 16x16; got {width}x{height}"
                raise ParameterError(message, "architecture", architecture)
            features = [
                SumPooling(4),
                layer.Conv2d(channels, 16, 5, padding=2, bias=False, step_mode="m"),
                FusedLifLayer(),
                SumPooling(2),
                layer.Conv2d(16, 32, 3, padding=1, bias=False, step_mode="m"),
                FusedLifLayer(),
                SumPooling(2),
                nn.Flatten(2),
                nn.Linear(32 * (height // 16) * (width // 16), _HIDDEN_SIZE, bias=False),
            ]
        readout = nn.Linear(_HIDDEN_SIZE, class_count, bias=False)
        super().__init__(*features, FusedLifLayer(), readout, FusedLifLayer())
        self.shape = tuple(shape)
        self.set_time_constants(steps)

    def build_onnx_model(self) -> onnx.ModelProto:
        """Return this network as ONNX, without tracing. `save_onnx` looks for this method by name."""
        return convert_to_onnx(self, self.shape)

    def set_time_constants(self, steps: int) -> None:
        """Set the membrane time constants for a recording that is binned into `steps` frames."""
        for module in self:
            if isinstance(module, FusedLifLayer):
                module.tau = 1 / -math.expm1(-_TIME_CONSTANTS_PER_RECORDING / steps)
