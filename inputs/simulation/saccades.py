"""Simulated recordings of still images under saccadic camera motion."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from spikegate.inputs.events import Events
from spikegate.inputs.limits import SensorSide
from spikegate.inputs.simulation.sensor_model import record_scene, split_into_blocks
from spikegate.utils import ParameterError, compile_kernel, require_extras, to_microseconds, validate_arguments

_BLACK_LEVEL = 0.15
# The fraction of the sensor's side that the image covers.
_IMAGE_FRACTION = 20 / 34
# The vertices of the camera's path, in units of the sensor's shorter side.
_PATH_VERTICES = np.array([(-1.0, -1.0), (0.0, 1.0), (1.0, -1.0), (-1.0, -1.0)]) * 0.075
_FRAMES_PER_SACCADE = 12
_DIGIT_COUNT = 1797


@validate_arguments
def simulate_saccades(
    image: ArrayLike,
    *,
    width: SensorSide = 34,
    height: SensorSide = 34,
    duration: str = "300ms",
    seed: int | np.random.Generator = 0,
    contrast: Annotated[float, Field(ge=0.01, le=10)] = 0.25,
    noise_rate: Annotated[float, Field(ge=0, le=10_000)] = 0.4,
) -> Events:
    """Record an image while the camera makes three saccades, as in N-MNIST.

    Args:
        image: A greyscale `[H, W]` image in [0, 1]. It is scaled to about 60% of the sensor, on black.
        width: The sensor width in pixels.
        height: The sensor height in pixels.
        duration: The recording's length.
        seed: A seed or a generator.
        contrast: The pixels' median threshold in log intensity.
        noise_rate: Background events per pixel and second.

    Raises:
        ParameterError: If an argument is out of range.
    """
    intensity = np.asarray(image, np.float32)
    if intensity.ndim != 2 or not intensity.size or not 0 <= intensity.min() <= intensity.max() <= 1:
        message = f"image must be greyscale, [H, W], with values in [0, 1]; got shape {list(intensity.shape)}"
        raise ParameterError(message, "image")
    rng = np.random.default_rng(seed)
    vertices = min(width, height) * (_PATH_VERTICES + rng.normal(0, 0.003, _PATH_VERTICES.shape))
    # Each saccade accelerates, decelerates and pauses.
    progress = (1 - np.cos(np.pi * np.minimum(np.arange(_FRAMES_PER_SACCADE) / (0.9 * _FRAMES_PER_SACCADE), 1))) / 2
    path = (vertices[:-1, None] + progress[:, None] * np.diff(vertices, axis=0)[:, None]).reshape(-1, 2)
    scale = _IMAGE_FRACTION * min(width / intensity.shape[1], height / intensity.shape[0])
    scene = (
        np.log(_render_shifted_image(np.pad(intensity, 1), scale, shifts, width, height) + np.float32(_BLACK_LEVEL))
        for shifts in split_into_blocks(path, width * height)
    )
    return record_scene(
        scene,
        frame_count=len(path),
        width=width,
        height=height,
        duration=to_microseconds(duration),
        contrast=float(contrast),
        noise_rate=noise_rate,
        rng=rng,
    )


@validate_arguments
def simulated_digits(
    count: Annotated[int, Field(ge=0, le=_DIGIT_COUNT)], *, seed: int = 0
) -> tuple[list[Events], NDArray[np.int64]]:
    """Simulate 34x34 recordings of scikit-learn's handwritten digits.

    Args:
        count: The number of distinct digits, at most 1,797.
        seed: The seed of their selection and of the sensor.

    Returns:
        The recordings and their `[count]` labels.

    Raises:
        ParameterError: If `count` is out of range.
    """
    with require_extras("simulated_digits"):
        from sklearn.datasets import load_digits

    digits = load_digits()
    rng = np.random.default_rng(seed)
    indices = rng.permutation(len(digits.target))[:count]
    recordings = [simulate_saccades(digits.images[index] / 16, seed=rng) for index in indices]
    return recordings, digits.target[indices].astype(np.int64)


@compile_kernel()
def _render_shifted_image(
    image: NDArray[np.float32], scale: float, shifts: NDArray[np.float64], width: int, height: int
) -> NDArray[np.float32]:
    """Return the zero-padded `image`, scaled about the sensor's centre and translated by each shift."""
    rows, columns = image.shape
    frames = np.zeros((len(shifts), height * width), np.float32)
    for frame in range(len(shifts)):
        source_x = (np.arange(width) - (width - 1) / 2 - shifts[frame, 0]) / scale + (columns - 1) / 2
        for y in range(height):
            source_y = (y - (height - 1) / 2 - shifts[frame, 1]) / scale + (rows - 1) / 2
            if not 0 <= source_y < rows - 1:
                continue
            row = int(source_y)
            line = image[row] + (source_y - row) * (image[row + 1] - image[row])
            for x in range(width):
                if 0 <= source_x[x] < columns - 1:
                    left = int(source_x[x])
                    frames[frame, y * width + x] = line[left] + (source_x[x] - left) * (line[left + 1] - line[left])
    return frames
