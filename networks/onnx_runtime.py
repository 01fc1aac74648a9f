"""Serving of the ONNX networks that a bundle stores."""

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from spikegate.utils import ModelError


class OnnxNetwork:
    """A small ONNX network with one input and one output, run on the calling thread.

    Args:
        onnx: The serialized model.

    Raises:
        ModelError: If the model does not have exactly one input, or its first output is not float32.
    """

    def __init__(self, onnx: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self.onnx = onnx
        self._session = onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"], enable_fallback=0)
        inputs, output_types = self._session.get_inputs(), [output.type for output in self._session.get_outputs()]
        if len(inputs) != 1 or output_types[:1] != ["tensor(float)"]:
            raise ModelError(
                f"the network must have one input and a float32 output; got {len(inputs)} inputs and {output_types}"
            )
        self._input_name = inputs[0].name

    def __call__(self, batch: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the `[N, ...]` output for an `[N, ...]` `batch`."""
        return self._session.run(None, {self._input_name: batch})[0]

    def run_per_sample(self, batch: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the output for `batch` at batch size 1: rounding depends on the batch size, and can flip a spike."""
        return np.concatenate([self(sample[None]) for sample in batch])

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return OnnxNetwork, (self.onnx,)
