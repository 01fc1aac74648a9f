"""Time `read_events` against another library for each format, which returns raw arrays without validation."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import faery
import h5py
import numpy as np

from benchmarks.reference_models import get_data_path
from benchmarks.speed.recordings import load_camera_file, load_digits, repeat_recording
from benchmarks.speed.timing import format_ratio, format_table, time_workloads
from spikegate import Events, read_events
from spikegate.inputs import write_events

type _Case = tuple[str, Path, dict[str, Any], str, Callable[[Path], object] | None]


def benchmark_readers(bundle_path: Path) -> Iterator[str]:
    """Yield the table for `read_events`."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for title, path, options, library, read_baseline in _create_cases(Path(directory)):
            read_file = partial(read_events, **options)
            timing, *baselines = time_workloads(*((reader, [path]) for reader in (read_file, read_baseline) if reader))
            cells = [baselines[0], format_ratio(timing, baselines[0])] if baselines else ["", ""]
            rows.append([title, f"{len(read_file(path)):,}", timing, library, *cells])
    yield format_table("Reading", ["Format", "Events", "`read_events`", "Library", "Library's time", "Ratio"], rows)


def _create_cases(directory: Path) -> Iterator[_Case]:
    formats_directory, davis = get_data_path("formats"), load_camera_file("davis240.aedat")
    yield "AEDAT 4", formats_directory / "dvxplorer.aedat4", {}, "faery", _read_aedat4
    yield "EVT2", formats_directory / "evt2.raw", {}, "faery", _read_evt
    yield "EVT3", formats_directory / "evt3.raw", {}, "faery", _read_evt
    yield "Event Stream", formats_directory / "dvs.es", {}, "faery", _read_event_stream
    yield "AEDAT 2", formats_directory / "davis240.aedat", {"convention": "upright"}, "none", None
    digit = load_digits()[0]
    cases: list[tuple[str, str, list[Events], str, Callable[[Path], object] | None]] = [
        ("HDF5", "h5", [digit, davis, repeat_recording(davis, 20)], "h5py", _read_hdf5),
        ("`.npy`", "npy", [digit, davis, repeat_recording(davis, 20)], "NumPy", np.load),
        ("`.npz`", "npz", [davis], "NumPy", _read_npz),
        ("CSV", "csv", [digit, davis], "NumPy", partial(np.loadtxt, dtype="i8", delimiter=",", skiprows=1)),
        ("DAT", "dat", [davis], "none", None),
        ("`.bin`", "bin", [digit], "none", None),
    ]
    for title, suffix, recordings, library, read_baseline in cases:
        for recording in recordings:
            write_events(recording, path := directory / f"recording.{suffix}")
            yield title, path, {"width": recording.width, "height": recording.height}, library, read_baseline


def _read_aedat4(path: Path) -> Any:
    with faery.aedat.Decoder(path) as decoder:
        return np.concatenate([packet for track, packet in decoder if track.data_type == "events"])


def _read_evt(path: Path) -> Any:
    with faery.evt.Decoder(path, (1280, 720), None) as decoder:
        return np.concatenate([packet["events"] for packet in decoder if "events" in packet])


def _read_event_stream(path: Path) -> Any:
    with faery.es.Decoder(path, 0) as decoder:
        return np.concatenate(list(decoder))


def _read_hdf5(path: Path) -> Any:
    with h5py.File(path) as file:
        return [file["events"][name][:] for name in "txyp"]


def _read_npz(path: Path) -> Any:
    with np.load(path) as file:
        return dict(file)
