"""Certificates, and the interface of the classifiers that issue them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers.base import NO_DECISION, Classifier
from spikegate.inputs import InputKind, Sample
from spikegate.networks import Weights
from spikegate.utils import ParameterError

MAX_LEVEL = 255
MAX_INT32 = 2**31 - 1


class Guarantee(NamedTuple):
    """The values of a certificate that a policy's conditions can test, under the same names."""

    radius: int | float = 0
    relative_radius: float = 0.0
    margin: float = 0.0


@dataclass(frozen=True)
class Certificate:
    """A prediction, and a proof that no input within `step_count` steps has another label.

    A step is one inserted or deleted event, or one 8-bit level in every pixel.

    Attributes:
        label: The class, or `NO_DECISION` for a tie.
        scores: `[classes]`, relative to the highest, so that float32 rounding cannot create a tie.
        step_count: The proven distance.
        event_count: The length of a recording; `None` for an image.
        rounding_loss: For an image, the fraction of a level that its rounding to 8 bits takes from the distance.
        bound_margin: Maps a number of steps to a lower bound on the `margin` of every input within them.
    """

    label: int
    scores: NDArray[np.float32]
    step_count: int
    event_count: int | None = None
    rounding_loss: float = 0.0
    bound_margin: Callable[[int], float] = field(default=lambda step_count: 0.0, repr=False, compare=False)

    @property
    def radius(self) -> int | float:
        """The proven distance as a number of events, or as an L∞ distance between images in [0, 1]."""
        return self.compute_guarantee(0).radius

    @property
    def relative_radius(self) -> float:
        """`radius` as a fraction of the event count. For an image it equals `radius`."""
        return self.compute_guarantee(0).relative_radius

    @property
    def margin(self) -> float:
        """The lead of the highest score over the second."""
        return self.bound_margin(0)

    def compute_guarantee(self, step_count: int) -> Guarantee:
        """Return lower bounds on the radii and the margin of every input within `step_count` steps."""
        remaining_steps, margin = self.step_count - step_count, self.bound_margin(step_count)
        if self.event_count is None:
            return Guarantee(remaining_steps / MAX_LEVEL, remaining_steps / MAX_LEVEL, margin)
        return Guarantee(remaining_steps, remaining_steps / max(self.event_count + step_count, 1), margin)

    def to_distance(self, step_count: int) -> int | float:
        """Return the distance from the sample as given, before any rounding, that stays within `step_count` steps."""
        return step_count if self.event_count is not None else max(step_count - self.rounding_loss, 0) / MAX_LEVEL


class CertifiedClassifier(Classifier):
    """A classifier in integer arithmetic that proves how far its input is from any other label.

    Attributes:
        accepts: The kind of input.
        confidence_name: The field of `Guarantee` on which a fitted policy's rule has its condition.
        weights: Its integer arrays, by their names in a bundle.
    """

    accepts: InputKind
    confidence_name: str
    weights: Weights

    @abstractmethod
    def certify(self, sample: Any) -> Certificate:
        """Return the certificate of this classifier alone for one validated sample.

        A recording's window counts as fixed. `Verdict.certified_radius` is the guarantee for a whole gateway.

        Raises:
            ParameterError: If `sample` has another size than the classifier was trained on.
        """

    @abstractmethod
    def compute_scores(self, sample: Any) -> NDArray[np.float32]:
        """Return the `scores` of the certificate of `sample`, without the cost of the proof."""

    @abstractmethod
    def compute_confidence(self, sample: Any) -> float:
        """Return the value that best separates correct from wrong predictions, which `confidence_name` names."""

    def predict(self, samples: Sequence[Sample], key: bytes) -> NDArray[np.float32]:
        """Return `[N, classes]` scores. See `Classifier.predict`."""
        return np.stack([self.compute_scores(sample) for sample in samples])


def find_top_class(potentials: NDArray[np.int64]) -> tuple[int, int]:
    """Return the index of the highest of `potentials`, or `NO_DECISION` for a tie, and its lead over the second."""
    values = potentials.tolist()
    second, first = sorted(values)[-2:]
    return (values.index(first) if first > second else NO_DECISION), first - second


def get_integer_array(weights: Weights, name: str, dtype: type, dimension_count: int) -> NDArray[Any]:
    """Return `weights[name]`, contiguous. Kernels trust its type, and it may come from a damaged bundle.

    Raises:
        ParameterError: If it is missing or empty, or has another `dtype` or `dimension_count`.
    """
    array = weights.get(name)
    if array is None or array.dtype != dtype or array.ndim != dimension_count or not array.size:
        message = f"the certified classifier's {name!r} must be a {dimension_count}-D array of {np.dtype(dtype)}"
        raise ParameterError(message, "weights", name)
    return np.ascontiguousarray(array)
