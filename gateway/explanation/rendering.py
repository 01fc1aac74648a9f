"""Samples, filter results and saliency maps as RGB arrays."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikegate.detectors import EventEncoder, ImageEncoder
from spikegate.inputs import Events, Sample
from spikegate.utils import divide_rounding_up

# Shape [height, width, 3], values in [0, 1].
type RgbImage = NDArray[np.floating[Any]]

_WHITE, _GRAY = np.ones(3), np.array([0.62, 0.66, 0.72])
_NAVY, _ORANGE = np.array([0.05, 0.17, 0.36]), np.array([0.93, 0.35, 0.0])
# A larger sensor is sum-pooled, so that a single hot pixel remains visible.
_MAX_SIDE_LENGTH = 128


class ElementDescription(NamedTuple):
    """The number of elements in a sample, their plural `noun`, and the `verb` for what a filter does to them."""

    element_count: int
    noun: str
    verb: str


def describe_elements(sample: Sample) -> ElementDescription:
    """Return the count of events or pixel values in `sample`, with the words that describe them."""
    if isinstance(sample, Events):
        return ElementDescription(len(sample), "events", "removed")
    return ElementDescription(sample.size, "values", "changed")


def render_sample(sample: Sample, reference: Sample) -> RgbImage:
    """Return an image unchanged, or a recording's event count per pixel on the intensity scale of `reference`."""
    if isinstance(sample, Events) and isinstance(reference, Events):
        return _blend_color(_WHITE, _NAVY, _compute_opacity(_pool_counts(sample), _pool_counts(reference)))
    return _to_rgb(np.asarray(sample))


def render_difference(original: Sample, filtered: Sample, reference: Sample) -> RgbImage:
    """Return `filtered` in gray, with its difference from `original` in orange, on the scale of `reference`."""
    if isinstance(original, Events) and isinstance(filtered, Events) and isinstance(reference, Events):
        # Trimming shortens the window, which would stretch a raster.
        if original.is_spike_train and filtered.duration < original.duration:
            filtered = filtered.with_window(original.start, original.duration)
        filtered_counts, reference_counts = _pool_counts(filtered), _pool_counts(reference)
        removed_counts = np.maximum(_pool_counts(original) - filtered_counts, 0)
        background = _blend_color(_WHITE, _GRAY, _compute_opacity(filtered_counts, reference_counts))
        return _blend_color(background, _ORANGE, _compute_opacity(removed_counts, reference_counts))
    difference = np.abs(np.asarray(original) - np.asarray(filtered)).max(axis=0)
    grayscale = _to_rgb(np.asarray(filtered)).mean(axis=2, keepdims=True)
    return _blend_color(0.7 + 0.3 * grayscale, _ORANGE, difference / (difference.max() or 1))


def render_saliency(encoder: object) -> RgbImage | None:
    """Return the pixels that `encoder` reads individually, darker where more salient; `None` for a custom encoder."""
    if isinstance(encoder, EventEncoder):
        height, width = encoder.pixel_weights.shape
        shape = encoder.grid.get_frame_shape(Events(t=[], x=[], y=[], p=[], width=width, height=height))[1:]
        salient_indices = encoder.salient
    elif isinstance(encoder, ImageEncoder):
        shape, salient_indices = encoder.shape, encoder.salient_pixel_indices
    else:
        return None
    opacity = np.zeros(shape)
    opacity.flat[salient_indices] = np.linspace(1, 0.3, len(salient_indices))
    return _blend_color(_WHITE, _NAVY, opacity.max(axis=0))


def _pool_counts(recording: Events) -> NDArray[np.intp]:
    """Return the event counts by pixel, or for a spike train a raster: a row per channel and a column per time bin."""
    if recording.is_spike_train:
        row_count = min(recording.width, _MAX_SIDE_LENGTH)
        columns = ((recording.t - recording.start) / max(recording.duration, 1) * _MAX_SIDE_LENGTH).astype(np.intp)
        cells = recording.x * row_count // recording.width * _MAX_SIDE_LENGTH + columns
        return np.bincount(cells, minlength=row_count * _MAX_SIDE_LENGTH).reshape(row_count, _MAX_SIDE_LENGTH)
    counts = recording.pixel_counts()
    cell_size = divide_rounding_up(max(counts.shape), _MAX_SIDE_LENGTH)
    for axis, side_length in enumerate(counts.shape):
        counts = np.add.reduceat(counts, np.arange(0, side_length, cell_size), axis)
    return counts


def _compute_opacity(counts: NDArray[np.intp], reference_counts: NDArray[np.intp]) -> NDArray[np.float64]:
    """Map any event to at least 0.1, and the 95th percentile of the nonzero `reference_counts` to 1."""
    saturation_count = np.quantile(reference_counts[reference_counts > 0], 0.95) if reference_counts.any() else 1
    return np.where(counts > 0, 0.1 + 0.9 * np.minimum(counts / saturation_count, 1), 0)


def _to_rgb(image: NDArray[Any]) -> RgbImage:
    return np.moveaxis(image[:3] if len(image) >= 3 else image.mean(axis=0)[None].repeat(3, axis=0), 0, 2)


def _blend_color(background: RgbImage, color: NDArray[np.float64], opacity: NDArray[Any]) -> RgbImage:
    return np.clip(background + (color - background) * opacity[..., None], 0, 1)
