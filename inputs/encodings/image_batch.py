"""Validation of the input of an image encoding."""

from collections.abc import Sequence

from spikegate.inputs.limits import MAX_VOXELS, check_limit
from spikegate.inputs.samples import Encoding, Image, as_samples, get_input_kind
from spikegate.utils import ParameterError


def validate_image_batch(samples: Sequence[Image], encoding: Encoding) -> list[Image]:
    """Return `samples` as float images.

    Raises:
        ParameterError: If they are not at least one image, all of one shape.
        LimitError: If `encoding` would give more than `MAX_VOXELS` values for one image.
    """
    images = as_samples(samples)
    if not images or get_input_kind(images[0]) != "images":
        message = f"{type(encoding).__name__} takes at least one image; for recordings use Binning"
        raise ParameterError(message, "samples")
    check_limit("steps x pixels", encoding.steps * images[0].size, MAX_VOXELS, "use fewer steps or pixels")
    return images
