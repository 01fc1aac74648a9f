"""Validation and hashing of samples (recordings and images) and their labels."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikegate.inputs.events import Events
from spikegate.utils import ParameterError, SensorSizeError

# `[C, H, W]`, with values in [0, 1].
type Image = NDArray[np.float32]
type Sample = Events | Image
type InputKind = Literal["events", "images"]

_FLOAT32_ONE_BITS = 0x3F800000


class Encoding(Protocol):
    """Converts samples to a model's spike tensor. Implementations are frozen dataclasses."""

    @property
    def accepts(self) -> InputKind:
        """The kind of sample that it encodes."""

    @property
    def steps(self) -> int:
        """The number of time steps."""

    def encode(self, samples: Sequence[Any], key: bytes = b"") -> NDArray[np.float32]:
        """Return `[N, T, C, H, W]` spikes or currents. Any randomness depends only on `key` and the sample."""


def as_sample(value: Any, sensor: tuple[int, int] | None = None) -> Sample:
    """Validate one input, and convert it to a sample.

    Args:
        value: `Events`, a structured array of events, or a `[C, H, W]` image as uint8 or as floats in [0, 1].
        sensor: The `(width, height)` of a structured array, which does not record it.

    Raises:
        ParameterError: If `value` is none of these.
        SensorSizeError: If it is a structured array and `sensor` is `None`.
    """
    if isinstance(value, Events):
        return value
    if not isinstance(value, np.ndarray):
        reject_path(value)
    array = np.asarray(value)
    if not array.dtype.names:
        return _as_image(array, value)
    if sensor is None:
        message = "a structured array has no sensor size; pass Events.from_structured(array, width=, height=)"
        raise SensorSizeError(message, "sensor")
    return Events.from_structured(array, width=sensor[0], height=sensor[1])


def as_samples(values: Iterable[Any], sensor: tuple[int, int] | None = None) -> list[Any]:
    """Apply `as_sample` to each input of a batch.

    Raises:
        ParameterError: If `values` is not a batch, or its samples differ in kind or shape.
    """
    if isinstance(values, Events):
        raise ParameterError("expected a batch, but got one recording; put it in a list", "samples")
    reject_path(values)
    samples = [as_sample(value, sensor) for value in values]
    if len(samples) > 1 and len(signatures := {(get_input_kind(sample), get_shape(sample)) for sample in samples}) > 1:
        sizes = sorted(describe_size(*signature) for signature in signatures)
        raise ParameterError(f"all samples must have one kind and size; got {' and '.join(sizes[:3])}", "samples")
    return samples


def as_labels(values: ArrayLike, count: int) -> NDArray[np.int64]:
    """Return `values` as the class indices of `count` samples.

    Raises:
        ParameterError: If the shape is not `[count]`, or a value is not a non-negative integer.
    """
    labels = np.asarray(values)
    if labels.shape != (count,):
        message = f"expected one label for each of {count} samples; got shape {list(labels.shape)}"
        raise ParameterError(message, "labels", labels.shape)
    if labels.dtype.kind not in "biuf" or not np.all(np.isfinite(labels) & (labels == np.rint(labels))):
        raise ParameterError(f"labels must be class indices (0, 1, 2, ...); got {labels[:3].tolist()}", "labels")
    if count and labels.min() < 0:
        raise ParameterError(f"labels must be class indices from 0; got {labels.min()}", "labels", labels.min())
    return labels.astype(np.int64)


def reject_path(value: object) -> None:
    """Raise `ParameterError` if `value` is a path where samples are expected."""
    if isinstance(value, str | os.PathLike):
        message = f"{value} is a path, not a sample; open it with read_events, read_image or read_dataset"
        raise ParameterError(message, "sample", value)


def get_input_kind(sample: Sample) -> InputKind:
    """Return "events" for a recording and "images" for an image."""
    return "events" if isinstance(sample, Events) else "images"


def get_shape(sample: Sample) -> tuple[int, int, int]:
    """Return `(channels, height, width)`. A recording's channels are its two polarities."""
    if isinstance(sample, Events):
        return 2, sample.height, sample.width
    channels, height, width = sample.shape
    return channels, height, width


def describe_size(kind: InputKind, shape: Sequence[int]) -> str:
    """Return text such as "34x34 events" for a `(channels, height, width)` shape."""
    channels, height, width = shape
    if kind == "events" and height == 1:
        return f"{width}-channel spike trains"
    return f"{width}x{height} events" if kind == "events" else f"{width}x{height} {channels}-channel images"


def is_empty(sample: Sample) -> bool:
    """Return whether `sample` is a recording with no events."""
    return isinstance(sample, Events) and not len(sample)


def to_eight_bits(image: Image) -> Image:
    """Return `image` with each value rounded to a multiple of 1/255."""
    return np.divide(np.rint(image * np.float32(255)), 255, dtype=np.float32)


def is_eight_bit(samples: Iterable[Sample]) -> bool:
    """Return whether all `samples` are images whose values are multiples of 1/255."""
    return all(
        not isinstance(sample, Events) and np.abs(sample - to_eight_bits(sample)).max() < 1e-6 for sample in samples
    )


def hash_sample(sample: Sample, key: bytes = b"") -> bytes:
    """Return the SHA-256 digest of `key` and `sample`. Shifting a recording in time does not change it."""
    hasher = hashlib.sha256(key)
    hasher.update(repr(get_shape(sample)).encode())
    if isinstance(sample, Events):
        hasher.update(repr(sample.duration).encode())
        for column in (sample.t - sample.start, sample.x, sample.y, sample.p):
            hasher.update(column.data)
    else:
        hasher.update(sample.tobytes())
    return hasher.digest()


def create_sample_rng(sample: Sample, key: bytes = b"") -> np.random.Generator:
    """Return a generator seeded only by `sample` and `key`, so that an input always has the same verdict."""
    return np.random.default_rng(int.from_bytes(hash_sample(sample, key)))


def _as_image(array: NDArray[Any], value: object) -> Image:
    if array.ndim != 3 or not array.size or not (array.dtype == np.uint8 or array.dtype.kind == "f"):
        hint = "; for spike frames use Events.from_frames" if array.ndim == 4 and array.shape[1] == 2 else ""
        raise ParameterError(
            "a sample is Events, or a float or uint8 image [C, H, W]; "
            f"got {type(value).__name__} of {array.dtype} with shape {list(array.shape)}{hint}",
            "sample",
        )
    if array.shape[0] > 4 and array.shape[2] in (1, 3, 4):
        message = f"images are [C, H, W], but {list(array.shape)} has its channels last; transpose it"
        raise ParameterError(message, "sample", array.shape)
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array / np.float32(255))
    # Non-negative floats are ordered like their bit patterns, so one pass checks the common case.
    is_valid_float32 = array.dtype == np.float32 and np.maximum.reduce(array.view(np.uint32), None) <= _FLOAT32_ONE_BITS
    if not is_valid_float32 and not 0 <= array.min() <= array.max() <= 1:
        raise ParameterError(
            f"float images must lie in [0, 1], but this one spans {array.min():g} to {array.max():g}; "
            "standardise inside the model, not before it",
            "sample",
        )
    return np.ascontiguousarray(array, np.float32)
