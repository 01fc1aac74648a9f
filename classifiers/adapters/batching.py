"""Preparation of a model's input: batching, padding, encoding and standardization."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikegate.classifiers.base import create_shape_error
from spikegate.inputs import Binning, Encoding, Events, Sample, get_shape
from spikegate.utils import ModelError, ParameterError

_MAX_BATCH_SIZE = 256
# The input values of a batch whose activations stay in a CPU's cache.
_MAX_CPU_VALUES = 2**21
# Leaves room for the backward passes of a convolutional SNN on several threads.
_GPU_BYTES_PER_VALUE = 8192


@dataclass(frozen=True)
class Batching:
    """The rule that splits samples into calls of a model.

    Args:
        size: The maximum number of samples per call, or `None` to derive it from `max_values`.
        pad: Whether to repeat the last sample until a call has exactly `size`.
        max_values: The maximum number of input values per call, if `size` is `None`.

    Raises:
        ParameterError: If `pad` is set without `size`.
    """

    size: int | None = None
    pad: bool = False
    max_values: int = _MAX_CPU_VALUES

    def __post_init__(self) -> None:
        if self.pad and self.size is None:
            raise ParameterError("pad=True needs the batch size that the model expects; set batch_size=", "batch_size")

    def compute_batch_size(self, values_per_sample: int) -> int:
        """Return the number of samples per call, for inputs of `values_per_sample` values each."""
        return self.size or min(max(self.max_values // values_per_sample, 1), _MAX_BATCH_SIZE)

    def run_batches(
        self, model: Callable[[Sequence[Sample]], Any], samples: Sequence[Sample], encoding: Encoding | None
    ) -> NDArray[Any]:
        """Call `model` on consecutive batches of `samples`, and concatenate its outputs without the padding.

        Raises:
            ModelError: If an output lacks one row per sample, or the rows' shape changes between calls.
        """
        batch_size = self.compute_batch_size(_count_input_values(samples[0], encoding))
        outputs: list[NDArray[Any]] = []
        for start in range(0, len(samples), batch_size):
            batch = list(samples[start : start + batch_size])
            padded = batch + batch[-1:] * (batch_size - len(batch)) if self.pad else batch
            # The length is read first, since the model may modify its argument.
            padded_count, output = len(padded), copy_to_array(model(padded))
            if output.shape[:1] != (padded_count,) or (outputs and output.shape[1:] != outputs[0].shape[1:]):
                raise create_shape_error(output, padded_count)
            outputs.append(output[: min(batch_size, len(samples) - start)])
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs)


@dataclass(frozen=True)
class Standardization:
    """Computes `(input - mean) / std`.

    Args:
        mean: `[1, 1, 1]`, or `[C, 1, 1]` for one value per channel.
        std: Likewise, and positive.
    """

    mean: NDArray[np.float32]
    std: NDArray[np.float32]

    @classmethod
    def from_option(cls, normalise: tuple[ArrayLike, ArrayLike] | None) -> Self | None:
        """Return the standardization for an adapter's `normalise=(mean, std)`, or `None` for `None`.

        Raises:
            ParameterError: If a value is not finite, or `std` is not positive.
        """
        if normalise is None:
            return None
        message = f"normalise must be (mean, std), with std above zero; got {normalise!r}"
        try:
            mean, std = (np.array(values, np.float32).reshape(-1, 1, 1) for values in normalise)
        except TypeError, ValueError:
            raise ParameterError(message, "normalise", normalise) from None
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and (std > 0).all()):
            raise ParameterError(message, "normalise", normalise)
        return cls(mean, std)

    def __call__(self, batch: Any) -> Any:
        """Standardize an array or tensor whose last axes are `[C, H, W]`."""
        channels = batch.shape[-3]
        if not {len(self.mean), len(self.std)} <= {1, channels}:
            message = (
                f"normalise must give one mean and std, or one for each of {channels} channels; "
                f"got {len(self.mean)} means and {len(self.std)} standard deviations"
            )
            raise ParameterError(message, "normalise", (self.mean, self.std))
        convert = getattr(batch, "new_tensor", np.asarray)
        return (batch - convert(self.mean)) / convert(self.std)


def compute_max_batch_values(device: str | None) -> int:
    """Return the number of input values per batch that suits the torch `device`. A CUDA device's memory sets it."""
    if device is None or not device.startswith("cuda"):
        return _MAX_CPU_VALUES
    import torch

    return max(int(torch.cuda.get_device_properties(device).total_memory) // _GPU_BYTES_PER_VALUE, _MAX_CPU_VALUES)


def encode_batch(samples: Sequence[Any], encoding: Encoding | None, key: bytes) -> NDArray[np.float32]:
    """Return `[N, T, C, H, W]` spikes seeded by `key` or, without an `encoding`, `[N, C, H, W]` images.

    Raises:
        ParameterError: If `samples` are recordings and `encoding` is `None`.
    """
    if encoding is not None:
        return encoding.encode(samples, key)
    if isinstance(samples[0], Events):
        message = "this model has no encoding, so it takes images; for events set encoding=Binning(...)"
        raise ParameterError(message, "encoding")
    return np.stack(samples)


def copy_to_array(output: Any) -> NDArray[Any]:
    """Copy a model's `output`: an array, a torch tensor on any device, or a list of either.

    Raises:
        ModelError: If the elements of a list differ in shape.
    """
    if hasattr(output, "detach"):
        tensor = output.detach().cpu()
        return np.array((tensor.double() if tensor.is_floating_point() else tensor).numpy())
    if isinstance(output, list | tuple) and output:
        rows = [copy_to_array(row) for row in output]
        if len(shapes := {row.shape for row in rows}) > 1:
            raise ModelError(
                "the model must return scores or labels of one shape, "
                f"but returned a mix of {' and '.join(str(list(shape)) for shape in sorted(shapes)[:3])}"
            )
        return np.stack(rows)
    return np.array(output)


def _count_input_values(sample: Sample, encoding: Encoding | None) -> int:
    if isinstance(sample, Events):
        return math.prod(encoding.get_frame_shape(sample)) if isinstance(encoding, Binning) else 1
    return math.prod(get_shape(sample)) * (1 if encoding is None else encoding.steps)
