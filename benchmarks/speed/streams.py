"""Time `gateway.stream` on each route, on one core and on two, by replaying a real 640x480 recording."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks.speed.gateways import ROUTE_FILTERS, adapt_artifacts, build_gateway
from benchmarks.speed.recordings import load_camera_file, repeat_recording
from benchmarks.speed.timing import format_table
from spikegate import Events, Gateway
from spikegate.inputs import generate_complete_windows

_WINDOW_DURATIONS = 30_000, 300_000
# The stream has an even number of the longest windows, so that both workers are busy until its end.
_STREAM_DURATION, _PACKET_DURATION = 1_800_000, 1000
_RUN_COUNT = 3


def benchmark_streams(bundle_path: Path) -> Iterator[str]:
    """Yield the table of throughput in wall time."""
    recording = load_camera_file("evt2.raw")
    replay = repeat_recording(recording, _STREAM_DURATION // recording.duration + 1)
    starts = range(replay.start, replay.start + _STREAM_DURATION, _PACKET_DURATION)
    packets = [replay.window(start, _PACKET_DURATION) for start in starts]
    rows = []
    for duration in _WINDOW_DURATIONS:
        windows = list(islice(generate_complete_windows(packets, duration), max(_WINDOW_DURATIONS) // duration))
        artifacts = adapt_artifacts(bundle_path, windows)
        gateways = [build_gateway(artifacts, route) for route in ROUTE_FILTERS]
        for workers in (1, 2):
            seconds = np.array([_time_stream(gateway, packets, workers) for gateway in gateways])
            rates = sum(map(len, packets)) / seconds / 1e6
            cells = (f"{rate:.1f} ({rate * recording.duration / len(recording):.1f}x)" for rate in rates)
            rows.append([f"{duration // 1000} ms", workers, *cells])
    yield format_table("Streams", ["Window", "`workers`", *ROUTE_FILTERS], rows)


def _time_stream(gateway: Gateway, packets: list[Events], workers: int) -> float:
    durations = []
    for _ in range(_RUN_COUNT):
        start_time = perf_counter()
        list(gateway.stream(packets, workers=workers))
        durations.append(perf_counter() - start_time)
    return median(durations)
