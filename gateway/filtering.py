"""Filtering a recording of any length without classifying it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from spikegate.alleviators import BackgroundActivityFilter, MaskFilter
from spikegate.gateway.artifacts import CalibrationArtifacts
from spikegate.gateway.input_limits import FLOOD_ROUTE, LIMIT_DETECTIONS, check_event_counts
from spikegate.gateway.pipeline import Pipeline
from spikegate.gateway.routes import bind_route
from spikegate.gateway.streaming.processor import StreamWindowing
from spikegate.inputs import MAX_EVENTS, Events, Window, concatenate_windows
from spikegate.policies import Policy
from spikegate.utils import Keyword, ParameterError, format_unknown_name, to_microseconds

# With no known window, a recording is one sample up to the first duration. Up to the second, it is one sample unless
# the mask filter would then remove more than this fraction of the pixels that fire, which hot pixels never are.
_SAMPLE_DURATION, _MAX_SAMPLE_DURATION, _MAX_MASKED_FRACTION = 500_000, 2_000_000, 0.02


class PacketFilter:
    """Applies a policy's filters to one recording, window by window and in bounded memory, and counts the results.

    Rules on the certified radius are skipped, since the proof does not cover the model that reads the output.

    Args:
        policy: Gives the routes and rules.
        calibrated: Gives the window length. Needed for `purify`, and for conditions unless `route` is given.
        route: The route to take. By default the rules select one for each window.
        window: The duration that the filters' settings are meant for, such as "300ms".

    Attributes:
        event_count: The number of events read so far.
        routes: The number of windows that took each route.
        removed: The number of events that each filter removed.
        dropped_window_count: The number of windows that were rejected or flooded, and so have no output.

    Raises:
        ParameterError: If the route is unknown, cannot be selected or rejects all input, or `window` contradicts
            the calibration.
    """

    def __init__(
        self,
        policy: Policy,
        calibrated: CalibrationArtifacts | None = None,
        route: str | None = None,
        window: str | None = None,
    ) -> None:
        policy.validate_input_kind("events")
        self._policy, self._profile = policy, calibrated.profile if calibrated else None
        self._route = policy.rules[0].route if route is None and not policy.is_conditional else route
        self._pipeline, self._max_event_count = None, MAX_EVENTS
        if self._route is None:
            if not (calibrated and calibrated.detector):
                message = t"{policy.source} has conditions, which need a calibrated {Keyword('bundle')}; or set "
                raise ParameterError(message + t"{Keyword('route')}", "route")
            self._pipeline = Pipeline(policy, calibrated, classifiers=None)
            self._pipeline.certified = None
            self._max_event_count = self._pipeline.max_event_count or MAX_EVENTS
        elif self._route not in policy.routes:
            raise ParameterError(format_unknown_name("route", route, policy.routes), "route", route)
        elif not policy.routes[self._route].classifier_weights:
            message = t"route {self._route!r} rejects every recording; set another {Keyword('route')}"
            raise ParameterError(message, "route", self._route)
        route_names = policy.routes if self._route is None else [self._route]
        self._bound_routes = {name: bind_route(policy, name, None, calibrated) for name in route_names}
        self._has_explicit_window = window is not None
        self._windowing = StreamWindowing.from_options(self._profile, window, None) if window or calibrated else None
        self.event_count = self.dropped_window_count = self._end = 0
        self.routes: Counter[str] = Counter()
        self.removed: Counter[str] = Counter()

    def filter_packets(self, packets: Iterable[Events]) -> Iterator[Events]:
        """Yield the remaining events, in packets that cover the same time as `packets`.

        Args:
            packets: One recording, as `read_packets` yields it.

        Raises:
            ParameterError: If the recording does not fit the calibration, or is too long for an unknown window.
        """
        packets = self._track_packets(packets)
        if self._windowing is None:
            [route] = self._bound_routes.values()
            match route.filters:
                case []:
                    yield from self._filter_continuously(packets, 0)
                    return
                case [BackgroundActivityFilter() as only_filter]:
                    yield from self._filter_continuously(packets, to_microseconds(only_filter.window))
                    return
        first_packets: list[Events] = []
        for packet in packets:
            first_packets.append(packet)
            if self._needs_windowing(self._end - first_packets[0].start):
                yield from self._filter_windows(chain(first_packets, packets))
                return
        if first_packets:
            recording = _concatenate_packets(first_packets)
            if self._windowing is None and recording.duration > _SAMPLE_DURATION:
                self._check_masked_fraction(recording)
            yield self._filter_window(Window(recording, flooded=False))

    def _track_packets(self, packets: Iterable[Events]) -> Iterator[Events]:
        for packet in packets:
            if self._profile:
                self._profile.check_sample(packet)
            self.event_count += len(packet)
            self._end = packet.start + packet.duration
            yield packet

    def _needs_windowing(self, duration: int) -> bool:
        if self._has_explicit_window:
            return duration > 0
        return self._profile.needs_windowing(duration) if self._profile else duration > _MAX_SAMPLE_DURATION

    def _check_masked_fraction(self, recording: Events) -> None:
        [route] = self._bound_routes.values()
        counts = recording.pixel_counts()
        for threshold in (mask.threshold for mask in route.filters if isinstance(mask, MaskFilter)):
            if np.sum(counts > threshold) > _MAX_MASKED_FRACTION * np.sum(counts > 0):
                raise _create_window_error(_SAMPLE_DURATION)

    def _filter_continuously(self, packets: Iterable[Events], history_duration: int) -> Iterator[Events]:
        """Filter each packet after the events of the `history_duration` before it, as if the recording were whole."""
        assert self._route is not None
        self.routes[self._route] = 1
        history: list[Events] = []
        for packet in packets:
            extended = _concatenate_packets([*history, packet])
            filtered = self._bound_routes[self._route].apply_filters(extended).window(packet.start, packet.duration)
            self.removed.update(
                dict.fromkeys(self._policy.routes[self._route].filter_names, len(packet) - len(filtered))
            )
            history_start = max(self._end - history_duration, extended.start)
            history = [extended.window(history_start, self._end - history_start)]
            yield filtered

    def _filter_windows(self, packets: Iterable[Events]) -> Iterator[Events]:
        if self._windowing is None:
            raise _create_window_error(_MAX_SAMPLE_DURATION)
        for window in self._windowing.split_packets(packets, self._max_event_count):
            # An empty window is only output, so that it counts neither as a route nor as dropped.
            events = self._filter_window(window) if len(window.events) else window.events
            yield events.window(events.start, min(events.duration, self._end - events.start))

    def _filter_window(self, window: Window) -> Events:
        events, route = window.events, self._route
        min_count = self._profile.min_event_count if self._profile else 0
        limit = check_event_counts(len(events), len(events), min_count, self._max_event_count).route
        if window.flooded or limit == FLOOD_ROUTE:
            return self._drop_window(events, FLOOD_ROUTE)
        if self._pipeline and not limit:
            _, route, filtered, removed, *_ = self._pipeline.filter_sample(events)
        else:
            # The detector cannot judge a nearly empty window, whose events are kept as clean ones are.
            route = route or self._policy.select_route(LIMIT_DETECTIONS[limit or ""])
            filtered, counts = self._bound_routes[route].trace_filters(events)
            removed = dict(zip(self._policy.routes[route].filter_names, counts, strict=True))
        if not self._policy.routes[route].classifier_weights:
            return self._drop_window(events, route)
        self.routes[route] += 1
        self.removed.update(removed)
        return filtered

    def _drop_window(self, events: Events, route: str) -> Events:
        self.routes[route] += 1
        self.dropped_window_count += 1
        return events.select(np.zeros(len(events), np.bool_))


def _concatenate_packets(packets: list[Events]) -> Events:
    start, end = packets[0].start, packets[-1].start + packets[-1].duration
    return concatenate_windows(packets, packets[0].with_window(start, end - start))


def _create_window_error(duration: int) -> ParameterError:
    return ParameterError(
        t"the recording is longer than {duration / 1e6:g} s, and these filters count events over a whole window, so "
        t"they would remove clean events; state the duration that their settings are meant for, as in "
        t"{Keyword('window', '300ms')}",
        "window",
    )
