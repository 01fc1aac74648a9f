"""Integer arithmetic."""

from typing import Any

from numpy.typing import NDArray


def divide_rounding_up[Value: (int, NDArray[Any])](numerator: Value, denominator: Any) -> Value:
    """Return the ceiling of `numerator / denominator`, exactly, for integers or integer arrays."""
    return -(-numerator // denominator)
