"""Types that describe torch networks without importing torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from spikegate.inputs import Encoding

if TYPE_CHECKING:
    from torch import Tensor

# A network's parameters and buffers, keyed by their names in a bundle.
type Weights = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Differentiable:
    """A forward function of a model that supports gradients with respect to its input.

    Args:
        forward: Maps `[N, T, C, H, W]` event frames, or `[N, C, H, W]` pixels, to `[N, classes]` scores on the
            input's device.
        encoding: The model's encoding. For events, the `Binning` that produces the frames.
    """

    forward: Callable[[Tensor], Tensor]
    encoding: Encoding | None
