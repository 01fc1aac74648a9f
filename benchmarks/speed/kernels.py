"""Time the gateway, the filters and binning against other libraries."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np

from benchmarks.reference_models import get_data_path
from benchmarks.speed import baselines
from benchmarks.speed.gateways import adapt_artifacts, build_gateway
from benchmarks.speed.recordings import describe_recordings, load_digits, load_gestures, load_sensor_groups
from benchmarks.speed.timing import Workload, format_ratio, format_table, time_workloads
from spikegate.alleviators import BackgroundActivityFilter, MaskFilter, MedianFilter
from spikegate.inputs import Binning

_INPUT_HEADINGS = "Sensor", "Events"


def benchmark_guard(bundle_path: Path) -> Iterator[str]:
    """Yield the table for whole gateway calls, with the detector, around a model that does no work."""
    rows = []
    for recordings in load_sensor_groups():
        artifacts = adapt_artifacts(bundle_path, recordings)
        workloads = ((build_gateway(artifacts, route), recordings) for route in ("direct", "purifier"))
        baseline, *timings = time_workloads(baselines.build_dv_workload(recordings), *workloads, seconds=1.5)
        cells = (cell for timing in timings for cell in (timing, format_ratio(timing, baseline)))
        rows.append([*describe_recordings(recordings), baseline, *cells])
    baseline_heading = f"BAF of {_describe_package('dv-processing')}"
    headings = *_INPUT_HEADINGS, baseline_heading, "Direct route", "Ratio", "With the purifier", "Ratio"
    yield format_table("The gateway without a model", headings, rows)


def benchmark_filters(bundle_path: Path) -> Iterator[str]:
    """Yield the tables for BAF and MF."""
    baf_rows, mask_rows = [], []
    for recordings in load_sensor_groups():
        cells, build_baseline = describe_recordings(recordings), partial(baselines.build_dv_workload, recordings)
        baf_rows.append(cells + _compare_speed((BackgroundActivityFilter(1, "5ms"), recordings), build_baseline))
        # About ten pixels exceed this threshold. Tonic's time grows with their number.
        threshold = int(np.sort(recordings[0].pixel_counts(), axis=None)[-11])
        build_baseline = partial(baselines.build_tonic_mask_workload, recordings, threshold)
        mask_rows.append(cells + _compare_speed((MaskFilter(threshold), recordings), build_baseline))
    yield format_table(
        "BAF", [*_INPUT_HEADINGS, "BAF, radius 1", _describe_package("dv-processing"), "Faster"], baf_rows
    )
    yield format_table("MF", [*_INPUT_HEADINGS, "MF", _describe_package("tonic"), "Faster"], mask_rows)


def benchmark_binning(bundle_path: Path) -> Iterator[str]:
    """Yield the tables for `Binning`."""
    rows = []
    for recordings, steps in ((group, steps) for group in load_sensor_groups() for steps in (3, 30)):
        build_baseline = partial(baselines.build_tonic_binning_workload, recordings, steps)
        cells = _compare_speed((Binning(steps), recordings), build_baseline)
        megabytes = 4 * np.prod(Binning(steps).get_frame_shape(recordings[0])) / 1e6
        rows.append([*describe_recordings(recordings), f"{steps} ({megabytes:.3g} MB)", *cells])
    headings = *_INPUT_HEADINGS, "Frames", "Binning", _describe_package("tonic"), "Faster"
    yield format_table("Binning", headings, rows)

    rows = []
    for recordings in (load_digits(), load_gestures(), *load_sensor_groups()[1:]):
        build_baseline = partial(baselines.build_spikingjelly_workload, recordings, 16)
        cells = _compare_speed((Binning(16, split_by="count"), recordings), build_baseline)
        rows.append(describe_recordings(recordings) + cells)
    headings = *_INPUT_HEADINGS, "Binning", _describe_package("spikingjelly"), "Faster"
    yield format_table("Binning into 16 frames by count", headings, rows)


def benchmark_median(bundle_path: Path) -> Iterator[str]:
    """Yield the table for `MedianFilter`."""
    mnist = np.load(get_data_path("mnist.npz"))["x_test"][:100].reshape(100, 1, 28, 28)
    cifar = np.load(get_data_path("cifar10.npz"))["x_test"][:100].transpose(0, 3, 1, 2)
    rows = []
    for name, pixels in (("MNIST", mnist), ("CIFAR-10", cifar)):
        images = np.ascontiguousarray(pixels / np.float32(255))
        for size in (2, 3):
            median, build_baseline = MedianFilter(size), partial(baselines.build_art_workload, size=size)
            single_cells = _compare_speed((median, images), partial(build_baseline, images[:, None]))
            batch_cells = _compare_speed((median.smooth_planes, [images]), partial(build_baseline, [images]))
            rows += [name, size, 1, *single_cells], [name, size, 100, *batch_cells]
    art = _describe_package("adversarial-robustness-toolbox").replace("adversarial-robustness-toolbox", "ART")
    headings = "Images", "Window", "Batch", "Median filter", art, "Faster"
    yield format_table("Median smoothing", headings, rows)


def _compare_speed(workload: Workload, build_baseline: Callable[[], Workload]) -> list[object]:
    """Return table cells for both timings and the speed-up."""
    try:
        baseline = build_baseline()
    except ModuleNotFoundError as error:
        return [*time_workloads(workload), f"{error.name} is not installed", "not measured"]
    timing, baseline_timing = time_workloads(workload, baseline, seconds=0.4)
    return [timing, baseline_timing, format_ratio(baseline_timing, timing)]


def _describe_package(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return package
