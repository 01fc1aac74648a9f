"""The filters that a policy can name."""

from collections.abc import Callable
from typing import Any

from spikegate.alleviators import BackgroundActivityFilter, Filter, MaskFilter, MedianFilter, Purify
from spikegate.utils import Registry

FILTERS: Registry[Any] = Registry(
    "filter", {"baf": BackgroundActivityFilter, "mf": MaskFilter, "purify": Purify, "median": MedianFilter}
)


def register_filter(name: str, factory: Callable[..., Filter]) -> None:
    """Make a custom filter available to policies.

    Args:
        name: The filter's name in YAML.
        factory: A class or function, which is called with the YAML entry's settings as keyword arguments.

    Raises:
        ParameterError: If `name` is built in or not one word, or `factory` is not callable.
    """
    FILTERS.register(name, factory)
