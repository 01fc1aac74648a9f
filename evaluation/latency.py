"""Measures the latency of a gateway and of its bare model."""

from collections.abc import Callable, Sequence
from statistics import median
from time import perf_counter
from typing import Any

from spikegate.gateway import CallLatency, Gateway
from spikegate.inputs import Sample


def measure_latency(gateway: Gateway, samples: Sequence[Sample]) -> CallLatency:
    """Return the median time of one call of `gateway.model` and of `gateway`, over clean `samples`.

    The two calls alternate, so that other load on the machine affects both. One extra pair warms them up.
    The calls update the gateway's counters.
    """
    pairs = [(time_call(gateway.model, [sample]), time_call(gateway, sample)) for sample in [samples[-1], *samples]]
    bare_ms, gateway_ms = (1e3 * median(seconds) for seconds in zip(*pairs[1:], strict=True))
    return CallLatency(bare_ms=bare_ms, gateway_ms=gateway_ms, calls=len(samples))


def time_call(function: Callable[[Any], object], argument: Any) -> float:
    """Return the duration of `function(argument)` in seconds."""
    start_time = perf_counter()
    function(argument)
    return perf_counter() - start_time
