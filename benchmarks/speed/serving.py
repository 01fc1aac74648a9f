"""Measure the gateway's overhead, and how time and memory scale with the input size."""

import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.gateways import adapt_artifacts, build_gateway
from benchmarks.speed.onnx_exports import ENCODING, export_dense_model, export_sparse_model
from benchmarks.speed.recordings import load_camera_file, load_digits, select_last_events
from benchmarks.speed.timing import format_milliseconds, format_table, time_workloads
from spikegate import Events, Gateway, Policy
from spikegate.alleviators import BackgroundActivityFilter, MaskFilter
from spikegate.classifiers import OnnxClassifier
from spikegate.gateway import describe_encoding
from spikegate.inputs import Binning
from spikegate.networks import OnnxNetwork

_BATCH_SIZE = 32


def benchmark_gateway(bundle_path: Path) -> Iterator[str]:
    """Yield the overhead table. The baseline bins a recording and runs onnxruntime, without an adapter."""
    recordings, rows, predicted_labels = load_digits()[:_BATCH_SIZE], [], []
    for name, onnx in (("sparse", export_sparse_model()), ("`save_onnx`", export_dense_model())):
        network, fitted_gateway = OnnxNetwork(onnx), _load_gateway(bundle_path, onnx)

        def run_model(recording: Events, network: OnnxNetwork = network) -> Any:
            return network(ENCODING.encode([recording]))

        predicted_labels.append([run_model(recording).argmax() for recording in recordings])
        route_counts = Counter(verdict.route for verdict in fitted_gateway.classify(recordings))
        fitted_name = "fitted: " + ", ".join(f"{count} {route}" for route, count in route_counts.most_common())
        gateways = {
            "direct": fitted_gateway.with_policy("direct"),
            fitted_name: fitted_gateway,
            "fitted, without its certified rule": _remove_certified_rule(fitted_gateway),
        }
        # Routes differ in cost, so each measurement is of all recordings: a median of calls would omit the slow route.
        cases = {("none: the bare model", 1): partial(_call_per_recording, run_model)}
        cases |= {(policy, 1): partial(_call_per_recording, gateway) for policy, gateway in gateways.items()}
        cases["direct", _BATCH_SIZE] = gateways["direct"].classify
        timings = time_workloads(*((function, [recordings]) for function in cases.values()), seconds=4)
        for case, timing in zip(cases, timings, strict=True):
            overhead = f"{timing.median / timings[0].median - 1:+.0%}" if timing is not timings[0] else ""
            rows.append([name, *case, format_milliseconds(timing.median / _BATCH_SIZE), overhead])
    assert predicted_labels[0] == predicted_labels[1], "the sparse and dense exports predict different labels"
    yield format_table("The gateway with a model", ("Export", "Policy", "Batch", "Per recording", "Added"), rows)


def benchmark_scaling(bundle_path: Path) -> Iterator[str]:
    """Yield the table of time and peak memory for an input and for one ten times its size."""
    gateway, recording = _load_gateway(bundle_path, export_sparse_model()), load_camera_file("evt2.raw")
    camera_inputs = select_last_events(recording, len(recording) // 10), recording
    merged_digits, *other_digits = (digit.window(0, 300_000) for digit in load_digits()[:10])
    for digit in other_digits:
        merged_digits = merged_digits.with_added(t=digit.t, x=digit.x, y=digit.y, p=digit.p)
    subsampled_digits = merged_digits.select(np.arange(len(merged_digits)) % 10 == 0)
    purifying_gateway = build_gateway(adapt_artifacts(bundle_path, [recording]), "purifier")
    cases: dict[str, tuple[Callable[[Any], object], Any, Any]] = {
        "BAF, 640x480 events": (BackgroundActivityFilter(1, "5ms"), *camera_inputs),
        "MF, 640x480 events": (MaskFilter(5), *camera_inputs),
        "Binning, 640x480 events": (Binning(3), *camera_inputs),
        "Detector and purifier, 640x480 events": (purifying_gateway, *camera_inputs),
        "Fitted gateway, 34x34 events": (gateway, subsampled_digits, merged_digits),
        "Fitted gateway, recordings": (gateway.classify, load_digits()[:10], 10 * load_digits()[:10]),
    }
    rows = []
    for name, (function, *inputs) in cases.items():
        medians = [timing.median for timing in time_workloads(*((function, [argument]) for argument in inputs))]
        peaks = [_measure_peak_bytes(function, argument) for argument in inputs]
        sizes, megabytes = [f"{len(argument):,}" for argument in inputs], [f"{peak / 1e6:.2f}" for peak in peaks]
        ratios = [f"{large / small:.1f}x" for small, large in (medians, peaks)]
        ranges = [" to ".join(pair) for pair in (sizes, map(format_milliseconds, medians), megabytes)]
        rows.append([name, ranges[0], ranges[1], ratios[0], ranges[2], ratios[1]])
    headings = "Operation", "Size", "Median", "Growth", "Peak MB", "Growth"
    yield format_table("Scaling to ten times the input", headings, rows)


def _load_gateway(bundle_path: Path, onnx: bytes) -> Gateway:
    """Load the bundle with `onnx`, which is the calibrated model with shorter time steps."""
    gateway = Gateway.load(bundle_path, None)
    profile = replace(gateway.profile, encoding=describe_encoding(ENCODING))
    model = OnnxClassifier(onnx, encoding=ENCODING, layout="NTCHW")
    return Gateway(model, gateway.policy, calibrated=replace(gateway.calibrated, profile=profile))


def _remove_certified_rule(gateway: Gateway) -> Gateway:
    data, rule_index = gateway.policy.document.data, gateway.policy.radius_rule_index
    rules = [rule for index, rule in enumerate(data["rules"]) if index != rule_index]
    return gateway.with_policy(Policy.from_routes(data["routes"], rules))


def _call_per_recording(function: Callable[[Events], object], recordings: list[Events]) -> None:
    for recording in recordings:
        function(recording)


def _measure_peak_bytes(function: Callable[[Any], object], argument: Any) -> int:
    """Return the peak allocation of NumPy and numba. tracemalloc does not track onnxruntime's arena."""
    tracemalloc.start()
    function(argument)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
