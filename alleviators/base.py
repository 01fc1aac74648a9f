"""The filter protocol."""

from typing import Any, Protocol

from spikegate.inputs import Events, InputKind, as_sample
from spikegate.utils import ParameterError


class Filter(Protocol):
    """Maps a sample to a sample of the same kind and shape, and keeps no state between calls."""

    @property
    def accepts(self) -> InputKind:
        """The kind of input that the filter processes."""

    def __call__(self, sample: Any, /) -> Any:
        """Return the filtered sample."""


def validate_recording(value: Any, event_filter: Filter) -> Events:
    """Return `value` as `Events`, or raise a `ParameterError` that names `event_filter`."""
    sample = as_sample(value)
    if not isinstance(sample, Events):
        raise ParameterError(f"{type(event_filter).__name__} takes Events, not an image", "recording", value)
    return sample
