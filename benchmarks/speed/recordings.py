"""The real recordings that the speed benchmarks process."""

from functools import cache

import numpy as np

from benchmarks.reference_models import get_data_path, read_nmnist
from spikegate import Events, read_events

_READ_OPTIONS = {
    "davis240.aedat": {"convention": "stored"},
    "evt2.raw": {"width": 640, "height": 480},
    "evt3.raw": {"width": 1280, "height": 720},
}


@cache
def load_digits() -> list[Events]:
    """Return the N-MNIST test recordings."""
    return list(read_nmnist("test"))


@cache
def load_gestures() -> list[Events]:
    """Return the 128x128 gesture recordings."""
    return [read_events(path, width=128, height=128) for path in sorted(get_data_path("dvs-gesture").glob("*.bin"))]


@cache
def load_camera_file(name: str) -> Events:
    """Return the recording `formats/NAME` under `SPIKEGATE_DATA`."""
    return read_events(get_data_path("formats") / name, **_READ_OPTIONS[name])


@cache
def load_sensor_groups() -> list[list[Events]]:
    """Return groups from 34x34 to 1280x720: many small recordings, three large ones, and the end of the last."""
    recordings = [load_camera_file(name) for name in _READ_OPTIONS]
    return [load_digits(), *([recording] for recording in recordings), [select_last_events(recordings[-1], 20_000)]]


def select_last_events(recording: Events, event_count: int) -> Events:
    """Return the final window of `recording` that contains `event_count` events."""
    start = int(recording.t[-event_count])
    return recording.window(start, recording.start + recording.duration - start)


def repeat_recording(recording: Events, count: int) -> Events:
    """Return `count` consecutive copies of `recording`."""
    t = np.add.outer(np.arange(count) * recording.duration, recording.t).ravel()
    x, y, p = (np.tile(column, count) for column in recording.columns[1:])
    return Events(t=t, x=x, y=y, p=p, width=recording.width, height=recording.height)


def describe_recordings(recordings: list[Events]) -> list[str]:
    """Return table cells for the sensor size and the mean event count."""
    return [f"{recordings[0].width}x{recordings[0].height}", f"{sum(map(len, recordings)) // len(recordings):,}"]
