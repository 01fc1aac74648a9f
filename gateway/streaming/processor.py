"""Classification and screening of a stream, window by window."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from spikegate.classifiers import Classifier
from spikegate.gateway.concurrency import map_in_threads
from spikegate.gateway.cusum_alarm import CusumAlarm, Debounce, Severity
from spikegate.gateway.input_limits import FLOOD_ROUTE, LIMIT_DETECTIONS
from spikegate.gateway.input_profile import InputProfile
from spikegate.gateway.monitoring.shadow_mode import compute_shadow_verdicts, to_shadow_verdict
from spikegate.gateway.pipeline import FilterTrace, Pipeline
from spikegate.gateway.verdict import Verdict
from spikegate.inputs import MAX_EVENTS, Events, Sample, Window, generate_windows
from spikegate.utils import Keyword, ParameterError, format_duration, to_microseconds, validate_value

type _EventLimit = Annotated[int, Field(ge=1, le=MAX_EVENTS)] | None


@dataclass(frozen=True)
class Screened:
    """One segment of a screened stream.

    Attributes:
        events: The segment's filtered events. Empty if the route rejects, or the window is flooded or nearly empty.
        verdict: The verdict on the window that ends with this segment.
    """

    events: Events
    verdict: Verdict


@dataclass(frozen=True)
class StreamWindowing:
    """How a stream is divided into windows.

    Attributes:
        duration: A window's length, in microseconds.
        hop: The time between the starts of consecutive windows, in microseconds.
        sensor_size: The required `(width, height)`, or `None` to take the first packet's.
    """

    duration: int
    hop: int
    sensor_size: tuple[int, int] | None

    @classmethod
    def from_options(cls, profile: InputProfile | None, window: str | None, hop: str | None) -> StreamWindowing:
        """Resolve the options `window` and `hop` of `Gateway.stream` against the calibration's `profile`.

        Raises:
            ParameterError: If they contradict it or each other, or neither `window` nor `profile` gives a duration.
        """
        if profile and profile.duration is None:
            raise ParameterError("this gateway was calibrated on images, and only events can be streamed", "packets")
        duration = profile.duration if profile else None
        if window is not None:
            requested = to_microseconds(window, "window")
            if profile and duration and not 0.8 * duration <= requested <= (profile.max_duration or duration):
                message = (
                    t"the calibration is for windows of {format_duration(duration)}; omit {Keyword('window', window)}"
                )
                raise ParameterError(message, "window", window)
            duration = requested
        if duration is None:
            example = Keyword("window", "100ms")
            raise ParameterError(t"a gateway with no calibration needs the window length, as in {example}", "window")
        hop_us = duration if hop is None else to_microseconds(hop, "hop")
        if hop_us > duration:
            message = t"{Keyword('hop', hop)} would skip events; make it at most {format_duration(duration)}"
            raise ParameterError(message, "hop", hop)
        return cls(duration, hop_us, profile.sensor_size if profile else None)

    def split_packets(self, packets: Iterable[Any], max_events: int | None) -> Iterator[Window]:
        """Return the windows of `packets`, or of one recording. A window of more than `max_events` is flooded."""
        if isinstance(packets, str | os.PathLike):
            message = f"expected packets, not a path; pass read_packets({os.fspath(packets)!r})"
            raise ParameterError(message, "packets", packets)
        packets = [packets] if is_single_recording(packets) else packets
        return generate_windows(packets, self.duration, self.hop, self.sensor_size, max_events)


class _TracedWindow(NamedTuple):
    """A window's unfiltered `events`, the results that depend on no other window, and the `seconds` that they took."""

    events: Events
    trace: FilterTrace
    severity: Severity
    seconds: float


class StreamProcessor:
    """Computes the verdicts and alarms of one stream.

    Args:
        model: The guarded model.
        pipeline: Processes each window.
        shadow: Whether the gateway is in shadow mode.
        record_verdicts: Receives each window, its verdict and the `perf_counter()` value before processing.
        windowing: How the stream is divided.
        debounce: The alarm settings.
        max_events: Replaces the pipeline's flood limit for this stream.

    Raises:
        ParameterError: If `max_events` is out of range.
    """

    def __init__(
        self,
        model: Classifier,
        pipeline: Pipeline,
        shadow: bool,
        record_verdicts: Callable[[Sequence[Sample], Sequence[Verdict], float], None],
        windowing: StreamWindowing,
        debounce: Debounce,
        max_events: int | None,
    ) -> None:
        self._model, self._shadow, self._record_verdicts, self._windowing = model, shadow, record_verdicts, windowing
        self._alarm = CusumAlarm(debounce, windowing.duration, windowing.hop)
        # A certified radius depends on the distance to the limit, so the pipeline must know this stream's.
        self._pipeline = copy(pipeline)
        if validate_value("max_events", max_events, _EventLimit) is not None:
            self._pipeline.max_event_count = max_events

    def classify_packets(self, packets: Iterable[Any], workers: int) -> Iterator[Verdict]:
        """Return an iterator of the verdict on each window of `packets`. `workers` is as in `Gateway.stream`."""
        return (self._compute_verdict(window, call_model=True) for window in self._trace_windows(packets, workers))

    def screen_packets(self, packets: Iterable[Any], workers: int) -> Iterator[Screened]:
        """Return an iterator of the filtered events of the first window, then of each window's last hop."""
        windows = self._trace_windows(packets, workers)
        return (self._screen_window(window, is_first=not index) for index, window in enumerate(windows))

    def _trace_windows(self, packets: Iterable[Any], workers: int) -> Iterator[_TracedWindow]:
        windows = self._windowing.split_packets(packets, self._pipeline.max_event_count)
        return map_in_threads(self._trace_window, windows, workers)

    def _trace_window(self, window: Window) -> _TracedWindow:
        start_time = perf_counter()
        trace = trace_window(self._pipeline, window)
        severity = Severity.from_window(window.events, trace.detection)
        return _TracedWindow(window.events, trace, severity, perf_counter() - start_time)

    def _screen_window(self, window: _TracedWindow, is_first: bool) -> Screened:
        verdict, trace = self._compute_verdict(window, call_model=False), window.trace
        events = window.events if self._shadow else trace.filtered
        if not is_first:
            events = events.window(events.start + events.duration - self._windowing.hop, self._windowing.hop)
        if not self._shadow and (trace.is_undecidable or not self._pipeline.routes[trace.route].weighted_classifiers):
            events = events.select(np.zeros(len(events), np.bool_))
        return Screened(events, verdict)

    def _compute_verdict(self, window: _TracedWindow, call_model: bool) -> Verdict:
        """Run the steps that need the caller's thread or the stream's order: the classifiers, alarm and counters."""
        start_time = perf_counter() - window.seconds
        [verdict] = self._pipeline.classify_traces([window.trace], None if call_model else self._model)
        if self._shadow and call_model:
            [verdict] = compute_shadow_verdicts(self._model, self._pipeline, [window.events], [verdict])
        elif self._shadow:
            verdict = to_shadow_verdict(verdict)
        if self._alarm.add_window(window.events.start, window.severity):
            verdict = replace(verdict, alarm=True)
        self._record_verdicts([window.events], [verdict], start_time)
        return verdict


def trace_window(pipeline: Pipeline, window: Window) -> FilterTrace:
    """Return the trace of `window`, which is a flood if its buffer dropped events."""
    if window.flooded:
        return FilterTrace(LIMIT_DETECTIONS[FLOOD_ROUTE], FLOOD_ROUTE, window.events, {}, is_undecidable=True)
    return pipeline.trace_batch([window.events])[0]


def is_single_recording(value: Any) -> bool:
    """Return whether `value` is `Events` or a one-dimensional structured array, rather than a collection of them."""
    return isinstance(value, Events) or (isinstance(value, np.ndarray) and bool(value.dtype.names) and value.ndim == 1)
