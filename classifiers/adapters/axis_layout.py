"""The declared axis order of a model's input and output, for NumPy arrays and torch tensors."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from spikegate.inputs import Encoding
from spikegate.utils import Keyword, ModelError, ParameterError, ValidatedFields

type Readout = Literal["sum", "mean", "max", "last", "first-spike"]
type Threshold = Annotated[float, Field(ge=-1e30, le=1e30)]

_AXIS_PATTERN = r"\([A-Z]+\)|[A-Z]"
_EXAMPLES = "such as 'TNCHW' (time first), 'NTCHW' (batch first) or 'NCHW' (called once per step)"


@dataclass(frozen=True)
class AxisLayout(ValidatedFields):
    """The axis order of a model's input and output.

    Args:
        input: The order of N (batch), T (time), C, H and W. Letters in parentheses share one axis, and F is
            short for (CHW).
        output: The order of N, T and K (classes) in an output that has a time axis. By default it follows `input`.
        readout: The reduction of the output's time axis. "first-spike" counts the steps from a neuron's first spike
            to the end, so the earliest spike has the highest score.
        threshold: For a model with one output neuron, the value above which the class is 1.

    Raises:
        ParameterError: If an order omits or repeats an axis, or `readout` is unknown.
    """

    input: str
    output: str | None = None
    readout: Readout = "sum"
    threshold: Threshold | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if sorted("".join(self.axes)) not in (sorted("NTCHW"), sorted("NCHW")):
            message = f"layout must name each axis once, {_EXAMPLES}; got {self.input!r}"
            raise ParameterError(message, "layout", self.input)
        if self.output is not None and sorted("".join(_parse_axes(self.output))) != sorted("NTK"):
            message = f"output_layout must order N, T and K (classes), such as 'TNK'; got {self.output!r}"
            raise ParameterError(message, "output_layout", self.output)

    @classmethod
    def from_options(
        cls,
        layout: str | None,
        encoding: Encoding | None,
        output: str | None = None,
        readout: Readout = "sum",
        threshold: float | None = None,
    ) -> Self:
        """Return the layout for an adapter's options. `layout` may be `None` for plain images.

        Raises:
            ParameterError: If `encoding` is not an encoding, or does not match `layout`.
        """
        if encoding is not None and (isinstance(encoding, type) or not hasattr(encoding, "accepts")):
            message = f"encoding must be a Binning(...), a RateCoding(...) or a DirectCoding(...); got {encoding!r}"
            raise ParameterError(message, "encoding", encoding)
        if encoding is not None and layout is None:
            raise ParameterError(t"state the model's axis order with {Keyword('layout')}, {_EXAMPLES}", "layout")
        axis_layout = cls("NCHW" if layout is None else layout, output, readout, threshold)
        if encoding is None and axis_layout.has_time:
            message = f"layout {layout!r} has a time axis, so it needs encoding=Binning, RateCoding or DirectCoding"
            raise ParameterError(message, "layout", layout)
        return axis_layout

    @cached_property
    def axes(self) -> list[str]:
        """The letters of each input axis, such as `["NT", "C", "H", "W"]`."""
        return _parse_axes(self.input)

    @property
    def has_time(self) -> bool:
        """Whether the model takes all time steps in one call."""
        return "T" in self.input

    def arrange_input(self, batch: Any) -> Any:
        """Convert `[N, T, C, H, W]`, or `[N, C, H, W]` for a layout without T, to the order `input`."""
        source_order = "NTCHW" if self.has_time else "NCHW"
        sizes = dict(zip(source_order, batch.shape, strict=True))
        permuted = _permute_axes(batch, source_order, "".join(self.axes))
        return permuted.reshape([math.prod(sizes[letter] for letter in axis) for axis in self.axes])

    def extract_scores(self, output: Any, sample_count: int, steps: int) -> Any:
        """Return `[N, classes]` scores, or `[N]` values, from the `output` of one call that simulates all steps.

        Args:
            output: The model's output.
            sample_count: The number of samples in the call.
            steps: The number of input steps. It is ignored if `input` has no time axis.

        Raises:
            ModelError: If the output's shape does not match this layout.
        """
        shape, axes = list(output.shape), self.output_axes
        output = self._squeeze_spatial_axes(output)
        known_sizes = {"N": sample_count}
        if self.has_time:
            known_sizes |= {"T": steps, "NT": sample_count * steps, "TN": sample_count * steps}
        if self.threshold is not None and (self.has_time or self.output) and "K" in axes:
            # One output neuron may lack its axis.
            unit_shape = [1 if axis == "K" else known_sizes.get(axis, -1) for axis in axes]
            other_sizes = [size for size, axis in zip(unit_shape, axes, strict=True) if axis != "K"]
            if _matches_shape(output, other_sizes):
                output = output.reshape(unit_shape)
        if (self.has_time or self.output) and _matches_shape(output, [known_sizes.get(axis, -1) for axis in axes]):
            order = "".join(axes)
            sizes = known_sizes | {axis: size for axis, size in zip(axes, output.shape, strict=True) if len(axis) == 1}
            unflattened = output.reshape([sizes.get(letter, -1) for letter in order])
            return self.reduce_time(_permute_axes(unflattened, order, "TNK"))
        if output.ndim not in (1, 2) or len(output) != sample_count:
            expected = f"[{', '.join(axes)}]" if self.has_time or self.output else "[N] labels"
            raise ModelError(
                t"the model returned shape {shape} for N={sample_count} samples"
                t"{f' of T={steps} steps' if self.has_time else ''}, which is neither [N, K] scores nor {expected}; "
                t"check {Keyword('layout')} and {Keyword('output_layout')}"
            )
        if self.readout == "first-spike":
            raise ModelError(
                t"{Keyword('readout', self.readout)} needs an output with a time axis, but the model returned shape "
                t"{shape}; if these are spike times, return their negatives and omit the readout",
                "readout",
                self.readout,
            )
        return output

    def extract_step_output(self, output: Any, sample_count: int) -> Any:
        """Return the `output` of one time step as `[N, classes]`.

        Raises:
            ModelError: If it does not have one row for each of `sample_count` samples.
        """
        squeezed = self._squeeze_spatial_axes(output)
        if squeezed.ndim == 1 and self.threshold is not None:
            squeezed = squeezed[:, None]
        if squeezed.ndim != 2 or len(squeezed) != sample_count:
            raise ModelError(
                t"each step must return [{sample_count}, classes], or one value per sample with "
                t"{Keyword('threshold')}; got shape {list(output.shape)}"
            )
        return squeezed

    def reduce_time(self, outputs: Any) -> Any:
        """Reduce `[T, N, classes]` `outputs` to `[N, classes]` by `readout`."""
        match self.readout:
            case "last":
                return outputs[-1]
            case "max":
                return outputs.amax(0) if hasattr(outputs, "amax") else outputs.max(0)
            case "mean":
                return outputs.sum(0) / len(outputs)
            case "first-spike":
                scores = ((outputs > 0).cumsum(0) > 0).sum(0)
                # A straight-through gradient, in which an earlier spike has more weight.
                weighted = outputs.cumsum(0).sum(0)
                return scores + (weighted - weighted.detach() if hasattr(weighted, "detach") else 0.0)
        return outputs.sum(0)

    def compute_class_scores(self, values: Any) -> Any:
        """Apply `threshold` to the `values` from `extract_scores`, which gives the scores `[threshold, value]`.

        Without a threshold, `[N, classes]` scores and `[N]` integer labels are returned unchanged.

        Raises:
            ModelError: If the model has one output neuron and no threshold, or several and a threshold.
        """
        is_tensor, is_single_output = hasattr(values, "detach"), tuple(values.shape[1:]) in ((), (1,))
        if self.threshold is None:
            is_float = values.is_floating_point() if is_tensor else values.dtype.kind == "f"
            if is_single_output and (is_float or values.ndim == 2):
                raise ModelError(
                    t"the model returned one value per sample, as {values.dtype} with shape {list(values.shape)}; for "
                    t"one output neuron set {Keyword('threshold')}, and for class labels return [N] integers",
                    "threshold",
                )
            return values
        if not is_single_output:
            raise ModelError(
                t"{Keyword('threshold', self.threshold)} needs a model with one output neuron; got shape "
                t"{list(values.shape)}",
                "threshold",
                self.threshold,
            )
        column = (values.float() if is_tensor else values.astype(np.float32)).reshape(-1, 1)
        # A value at the threshold, such as no spike at 0, is class 0 and not a tie.
        first_column = self.threshold + (column == self.threshold) * (1e-6 * max(abs(self.threshold), 1))
        convert: Any = getattr(column, "new_tensor", np.float32)
        return first_column * convert([1, 0]) + column * convert([0, 1])

    def _squeeze_spatial_axes(self, output: Any) -> Any:
        """Convolutional heads, and every SLAYER layer, keep H and W axes of size 1."""
        if output.ndim == len(self.axes) and {"H", "W"} <= set(self.axes):
            shape = [size for size, axis in zip(output.shape, self.axes, strict=True) if axis not in ("H", "W")]
            if math.prod(shape) == math.prod(output.shape):
                return output.reshape(shape)
        return output

    @cached_property
    def output_axes(self) -> list[str]:
        """The letters of each axis of an output that is not yet reduced, such as `["T", "N", "K"]`."""
        if self.output is not None:
            return _parse_axes(self.output)
        return [letters for axis in self.axes if (letters := re.sub("[HW]", "", axis).replace("C", "K"))]


def _parse_axes(text: object) -> list[str]:
    if not isinstance(text, str) or not re.fullmatch(f"(?:{_AXIS_PATTERN})+", text):
        return []
    return [axis.strip("()").replace("F", "CHW") for axis in re.findall(_AXIS_PATTERN, text)]


def _matches_shape(array: Any, shape: list[int]) -> bool:
    """A size of -1 matches any length."""
    return array.ndim == len(shape) and all(
        size in (-1, length) for size, length in zip(shape, array.shape, strict=True)
    )


def _permute_axes(array: Any, source_order: str, target_order: str) -> Any:
    permutation = [source_order.index(letter) for letter in target_order]
    return array.permute(permutation) if hasattr(array, "permute") else array.transpose(permutation)
