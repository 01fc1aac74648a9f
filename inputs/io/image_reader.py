"""Reading images from PNG, JPEG and BMP files."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from spikegate.inputs.io.errors import prefix_errors
from spikegate.inputs.io.formats.base import import_dependency
from spikegate.inputs.io.source_file import SourceFile
from spikegate.inputs.limits import MAX_SENSOR_SIDE, check_limit
from spikegate.inputs.samples import Image
from spikegate.utils import FileFormatError, ParameterError

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png")
_GREYSCALE_MODES = ("1", "L", "LA")


def read_image(path: str | PathLike[str], *, channels: int | None = None) -> Image:
    """Read an image, applying its EXIF orientation and dropping its alpha channel.

    Args:
        path: A PNG, JPEG or BMP file.
        channels: 1 or 3. By default a greyscale file has one channel, and any other file has three.

    Returns:
        A float32 array `[C, H, W]` with values in [0, 1].

    Raises:
        ParameterError: If `channels` is invalid.
        FileFormatError: If the file is corrupt or in another format.
        LimitError: If a side exceeds `MAX_SENSOR_SIDE` pixels.
    """
    if channels not in (None, 1, 3):
        raise ParameterError(f"channels must be 1 or 3; got {channels!r}", "channels", channels)
    with Path(path).open("rb") as file:
        return decode_image(SourceFile(str(path), file), channels)


def decode_image(source: SourceFile, channels: int | None = None) -> Image:
    """Decode an open file as `read_image` does."""
    pillow, image_operations = import_dependency("PIL.Image"), import_dependency("PIL.ImageOps")
    with prefix_errors(source.name):
        try:
            image = pillow.open(source.file, formats=("PNG", "JPEG", "BMP"))
            check_limit("the image's longer side", max(image.size), MAX_SENSOR_SIDE, "scale it down")
            image = image_operations.exif_transpose(image)
        except pillow.UnidentifiedImageError:
            raise FileFormatError("the file is corrupt, or is not a PNG, JPEG or BMP image") from None
        except (pillow.DecompressionBombError, SyntaxError) as error:
            raise FileFormatError(str(error)) from None
        return convert_pillow_image(image, channels)


def convert_pillow_image(image: Any, channels: int | None = None) -> Image:
    """Convert a Pillow image as `read_image` does, applying its palette and dropping its alpha channel.

    Raises:
        ParameterError: If the image has 32-bit values, whose range is unknown.
    """
    if image.mode in ("I", "F"):
        raise ParameterError(f"an image of mode {image.mode!r} has no fixed range; pass floats in [0, 1]", "image")
    if image.mode.startswith("I;16"):
        return np.repeat(np.asarray(image)[None] / np.float32(65535), channels or 1, axis=0)
    if "transparency" in image.info:
        image = image.copy()
        del image.info["transparency"]
    channels = channels or (1 if image.mode in _GREYSCALE_MODES else 3)
    pixels = np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))
    return np.ascontiguousarray(pixels.transpose(2, 0, 1) / np.float32(255))
