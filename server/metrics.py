"""The gateway's counters and the server's own, in Prometheus format."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from spikegate.server.request_queue import RequestQueue
from spikegate.server.service import GatewayService

# Live counters would tell a client that is limited to labels whether each of its inputs was flagged.
SNAPSHOT_SECONDS = 10

_DURATION_BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10
# By field of `Counters`: the metric's name, its label and its help.
_TOTAL_METRICS = {
    "inputs": ("inputs", None, "Classified inputs."),
    "undecided": ("undecided", None, "Inputs with no decision."),
    "changed": ("shadow_changed", None, "In shadow mode, inputs whose label the gateway would have changed."),
    "kinds": ("flagged", "kind", "Flagged inputs, by kind of attack."),
    "routes": ("routed", "route", "Inputs by route."),
}
_QUANTILES = {"median": "0.5", "p99": "0.99", "max": "1"}


class Metrics(Collector):
    """The metrics of one application. Only its event loop may use it."""

    def __init__(self, service: GatewayService, queue: RequestQueue) -> None:
        self._service, self._queue = service, queue
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(namespace="spikegate", registry=self._registry)
        self._durations = Histogram(
            "spikegate_request_duration_seconds",
            "The time from an inference request's headers to its response.",
            buckets=_DURATION_BUCKETS,
            registry=self._registry,
        )
        self._status_counts: Counter[int] = Counter()
        self._snapshot, self._snapshot_time = b"", -math.inf

    def record_request(self, status: int, seconds: float) -> None:
        """Count an inference request."""
        self._status_counts[status] += 1
        self._durations.observe(seconds)

    def render_text(self, label_only: bool) -> bytes:
        """Return the metrics as text. With `label_only` they change at most once in `SNAPSHOT_SECONDS`."""
        if not label_only:
            return generate_latest(self._registry)
        if (now := time.monotonic()) - self._snapshot_time >= SNAPSHOT_SECONDS:
            self._snapshot, self._snapshot_time = generate_latest(self._registry), now
        return self._snapshot

    def collect(self) -> Iterator[Metric]:
        """Yield the current values, for the registry."""
        totals, counters = self._service.get_totals(), self._service.deployment.gateway.counters
        for field, (name, label, description) in _TOTAL_METRICS.items():
            values = {key: count for (total_field, key), count in totals.items() if total_field == field}
            yield _build_family(CounterMetricFamily, name, description, label, values)
        yield _build_family(CounterMetricFamily, "requests", "Inference requests.", "status", self._status_counts)
        yield _build_family(CounterMetricFamily, "reloads", "Reloads.", "result", self._service.reload_counts)
        latencies = {_QUANTILES[name]: milliseconds / 1000 for name, milliseconds in counters.latency_ms.items()}
        description = "The gateway's time per recent input, including the model's."
        yield _build_family(GaugeMetricFamily, "latency_seconds", description, "quantile", latencies)
        drift = {"above": 1, "below": -1, None: 0}[counters.drift]
        for name, description, value in (
            ("recent_flag_rate", "The flagged fraction of recent inputs.", counters.recent_flag_rate),
            ("calibrated_flag_rate", "The calibrated false-alarm rate.", counters.calibrated_flag_rate),
            ("drift", "1 if the recent flag rate is far above the calibrated one, -1 if far below, else 0.", drift),
            ("queued_requests", "Requests that are queued or running.", self._queue.length),
        ):
            yield _build_family(GaugeMetricFamily, name, description, None, {} if value is None else {"": value})


def _build_family(
    family_type: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    description: str,
    label: str | None,
    values: Mapping[Any, float],
) -> Metric:
    family = family_type(f"spikegate_{name}", description, labels=[label] if label else [])
    for key, value in values.items():
        family.add_metric([str(key)] if label else [], value)
    return family
