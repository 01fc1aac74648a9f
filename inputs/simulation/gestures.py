"""Simulated recordings of a gesturing stick figure."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.events import Events
from spikegate.inputs.limits import SensorSide
from spikegate.inputs.simulation.sensor_model import record_scene, split_into_blocks
from spikegate.utils import NonNegativeInteger, compile_kernel, to_microseconds, validate_arguments

GESTURES = (
    "clap",
    "right hand wave",
    "left hand wave",
    "right arm clockwise",
    "right arm counter-clockwise",
    "left arm clockwise",
    "left arm counter-clockwise",
    "drums",
)

_FRAME_MICROSECONDS = 8_000


@validate_arguments
def simulated_gestures(
    count: NonNegativeInteger,
    *,
    width: SensorSide = 128,
    height: SensorSide = 128,
    duration: str = "1.45s",
    seed: int = 0,
) -> tuple[list[Events], NDArray[np.int64]]:
    """Simulate recordings in which each of `GESTURES` occurs equally often.

    Args:
        count: The number of recordings.
        width: The sensor width in pixels.
        height: The sensor height in pixels.
        duration: The length of each recording.
        seed: The seed of the motion and of the sensor.

    Returns:
        The recordings and their `[count]` indices into `GESTURES`.

    Raises:
        ParameterError: If an argument is out of range.
    """
    microseconds = to_microseconds(duration)
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(count) % len(GESTURES))
    return [record_gesture(label, width, height, microseconds, rng) for label in labels], labels.astype(np.int64)


def record_gesture(
    label: int,
    width: int,
    height: int,
    duration: int,
    rng: np.random.Generator,
    *,
    contrast: float | None = None,
    noise_rate: float = 0.12,
) -> Events:
    """Simulate one recording of a gesture.

    Args:
        label: The index into `GESTURES`.
        width: The sensor width in pixels.
        height: The sensor height in pixels.
        duration: The recording's length in microseconds.
        rng: The source of randomness.
        contrast: The pixels' median threshold in log intensity; by default random.
        noise_rate: Background events per pixel and second.
    """
    seconds = np.linspace(0, duration / 1e6, duration // _FRAME_MICROSECONDS + 2)
    limbs = _animate_figure(GESTURES[label], seconds, rng) * min(width, height)
    return record_scene(
        (_render_limbs(block, width, height) for block in split_into_blocks(limbs, width * height)),
        frame_count=len(seconds),
        width=width,
        height=height,
        duration=duration,
        contrast=contrast or rng.uniform(0.12, 0.16),
        noise_rate=noise_rate,
        rng=rng,
    )


def _animate_figure(gesture: str, seconds: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    """Return `[frame, limb, (x0, y0, x1, y1, radius)]`, from the sensor's centre in units of its shorter side."""
    phase = 2 * np.pi * (rng.uniform(1.0, 1.7) * seconds + rng.uniform())
    amplitude = rng.uniform(0.85, 1.15)
    origin = np.zeros(len(seconds), complex)
    # Points are complex numbers x + iy, with y pointing down. The figure faces the camera.
    limbs: list[Any] = [(origin - 0.27j, origin - 0.24j, 0.06), (origin - 0.04j, origin + 0.4j, 0.11)]
    for arm, sign in (("right", -1), ("left", 1)):
        shoulder = origin + 0.13 * sign - 0.1j
        elbow = origin + 0.18 * sign + 0.08j
        hand = origin + 0.16 * sign + 0.27j
        if gesture == "clap":
            hand = sign * (0.04 + 0.08 * amplitude * (1 + np.sin(1.5 * phase))) - 0.03j
        elif gesture == "drums":
            hand = 0.12 * sign + 0.02j + 0.1j * amplitude * sign * np.sin(1.5 * phase)
        elif gesture == f"{arm} hand wave":
            elbow = origin + 0.26 * sign - 0.02j
            hand = elbow - 0.23j * np.exp(0.65j * amplitude * np.sin(1.5 * phase))
        elif gesture.startswith(f"{arm} arm"):
            direction = -1 if "counter" in gesture else 1
            hand = 0.23 * sign - 0.06j + 0.17 * amplitude * np.exp(1j * direction * phase)
            elbow = (shoulder + hand) / 2 + 0.04 * sign + 0.05j
        limbs += [(shoulder, elbow, 0.032), (elbow, hand, 0.026), (hand, hand, 0.04)]
    scale = rng.uniform(0.85, 1.15)
    centre = complex(*rng.uniform(-0.06, 0.06, 2)) + 0.005 * np.sin(phase)
    endpoints = np.array([limb[:2] for limb in limbs]).transpose(2, 0, 1) * scale + centre[:, None, None]
    radii = np.broadcast_to(scale * np.array([limb[2:] for limb in limbs]), (len(seconds), len(limbs), 1))
    return np.concatenate([np.ascontiguousarray(endpoints).view(np.float64), radii], axis=2)


@compile_kernel()
def _render_limbs(limbs: NDArray[np.float64], width: int, height: int) -> NDArray[np.float32]:
    """Return the log intensity of anti-aliased capsules, each slightly brighter than the one behind it."""
    frames = np.zeros((len(limbs), height * width), np.float32)
    for frame in range(len(limbs)):
        for limb in range(limbs.shape[1]):
            x0, y0, x1, y1, radius = limbs[frame, limb]
            x0, x1, y0, y1 = x0 + width / 2, x1 + width / 2, y0 + height / 2, y1 + height / 2
            dx, dy, extent = x1 - x0, y1 - y0, radius + 1
            inverse_square = 1 / max(dx * dx + dy * dy, 1e-9)
            brightness = 0.8 if limb < 2 else 1.2 + 0.3 * ((limb - 2) % 3)
            for y in range(max(int(min(y0, y1) - extent), 0), min(int(max(y0, y1) + extent) + 1, height)):
                for x in range(max(int(min(x0, x1) - extent), 0), min(int(max(x0, x1) + extent) + 1, width)):
                    projection = min(max(((x - x0) * dx + (y - y0) * dy) * inverse_square, 0.0), 1.0)
                    distance = np.sqrt((x - x0 - projection * dx) ** 2 + (y - y0 - projection * dy) ** 2)
                    opacity = min(max((extent - distance) / 2, 0.0), 1.0)
                    frames[frame, y * width + x] += opacity * (brightness - frames[frame, y * width + x])
    return frames
