"""Debouncing of flagged windows into alarms, by Page's cumulative sum (CUSUM).

A window's score is the detector's margin, which is near -1 for clean input and positive if it is flagged. The margin
saturates, so it is multiplied by the estimated size of a large perturbation. Scores are summed with a floor of zero,
and an alarm is raised when the sum exceeds a level. A strong attack therefore raises it in its first window and a weak
one after a few, while a clean window cancels an isolated false positive.

Each alarm opens an episode. During it, windows are scored against the episode's own typical window, so a permanent
fault raises one alarm, and an attack on top of that fault raises another.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import median
from typing import Annotated, NamedTuple

from pydantic import Field

from spikegate.detectors import ATTACKED_STRENGTH, Detection
from spikegate.inputs import Events
from spikegate.utils import Duration, ParameterError, ValidatedFields, to_microseconds, validate_arguments

MAX_LEVEL = 1e6
_MICROSECONDS_PER_HOUR = 3_600_000_000
_BISECTION_STEPS = 16
# The log-odds of the size at strength 1/3. False positives stay below it, so their score is the margin alone.
_SMALL_SIZE_LOGIT = math.log(0.2)
_BASELINE_WINDOW_COUNT = 32
# A rise above an episode's median is significant from this many median absolute deviations.
_DEVIATION_FACTOR = 4
# A scene can fire one pixel this often, so only a higher peak counts: in events per second, and per window.
_SCENE_PEAK_RATE, _SCENE_PEAK_COUNT = 150, 32
# Below this fraction of an episode's median event count, the scene is quieter, and a fault only appears stronger.
_QUIET_SCENE_FRACTION = 0.8


@dataclass(frozen=True)
class Debounce(ValidatedFields):
    """The settings of a stream's alarm.

    Args:
        level: The sum of scores above which an alarm is raised.
        quiet: The time with no flagged window after which an episode ends.
        per_hour: For a fitted `level`, the false alarms per hour that its footage supports.

    Raises:
        ParameterError: If an argument is out of range.
    """

    level: Annotated[float, Field(ge=0, le=MAX_LEVEL)] = 1.0
    quiet: Duration = "500ms"
    per_hour: Annotated[float, Field(ge=0)] | None = None

    @validate_arguments
    def fit_level(
        self, windows: Iterable[tuple[Events, Detection | None]], per_hour: Annotated[float, Field(gt=0)], hop: int
    ) -> Debounce:
        """Return a copy with the lowest level that meets a false-alarm rate.

        The k-th highest peak in h hours is exceeded k times in h further hours, on average. Footage that is too short
        for k = 1 never lowers the level, and the result's `per_hour` is then the rate that it supports.

        Args:
            windows: Consecutive clean windows of equal length, each with its detection. They are not kept.
            per_hour: The requested false alarms per hour.
            hop: The time between window starts in microseconds.

        Raises:
            ParameterError: If `windows` is empty or `per_hour` is not positive.
        """
        severities, duration = [], hop
        for events, detection in windows:
            severities.append(Severity.from_window(events, detection))
            duration = events.duration
        if not severities:
            raise ParameterError("fitting an alarm rate needs at least one window of footage; got none", "windows")
        hours = len(severities) * hop / _MICROSECONDS_PER_HOUR
        rank = math.floor(min(per_hour * hours, len(severities)) + 1e-9)

        def count_alarms(level: float) -> int:
            alarm = CusumAlarm(replace(self, level=level), duration, hop)
            return sum(alarm.add_window(index * hop, severity) for index, severity in enumerate(severities))

        low, high = 0.0 if rank else self.level, MAX_LEVEL
        # Bisect on a logarithmic scale, since useful levels range from 0.01 to 100.
        for _ in range(_BISECTION_STEPS):
            middle = math.sqrt(max(low, 1e-3) * high)
            low, high = (low, middle) if count_alarms(middle) < max(rank, 1) else (middle, high)
        return replace(self, level=high, per_hour=per_hour if rank else 1 / hours)


class Severity(NamedTuple):
    """What the alarm needs to know of one window. Every value is finite.

    Attributes:
        margin: The detector's margin, which is positive exactly if the window is flagged.
        size_logit: For a flagged window, the log-odds of the detector's estimate of the perturbation's size.
        log_peak_count: For a flagged window, the logarithm of the highest event count of one pixel.
        event_count: The window's number of events.
    """

    margin: float
    size_logit: float = 0.0
    log_peak_count: float = 0.0
    event_count: float = 0

    @classmethod
    def from_window(cls, events: Events, detection: Detection | None) -> Severity:
        """Return the severity of the window `events`. `detection` is `None` without a detector."""
        if detection is None or not detection.attacked:
            return cls(detection.margin if detection else -1.0)
        size = min(max((detection.strength - ATTACKED_STRENGTH) / (1 - ATTACKED_STRENGTH), 1e-6), 1 - 1e-6)
        scene_peak_count = max(_SCENE_PEAK_RATE * events.duration / 1e6, _SCENE_PEAK_COUNT)
        return cls(
            min(detection.margin, MAX_LEVEL),
            math.log(size / (1 - size)),
            math.log(max(int(events.pixel_counts().max()), scene_peak_count)),
            len(events),
        )


class CusumAlarm:
    """The alarm state of one stream.

    Args:
        debounce: The settings.
        duration: The window length in microseconds.
        hop: The time between window starts in microseconds.
    """

    def __init__(self, debounce: Debounce, duration: int, hop: int) -> None:
        self._level = debounce.level
        self._timeout = to_microseconds(debounce.quiet) + hop
        self._duration = duration
        # Overlapping windows share events, which must count only once.
        self._weight = hop / duration
        self._cumulative_sum = 0.0
        # The open episodes. Each one started during the one before it.
        self._episodes: list[_Episode] = []

    def add_window(self, start: int, severity: Severity) -> bool:
        """Update the state with the window at `start` microseconds, and return whether it raises a new alarm."""
        for depth, episode in enumerate(self._episodes):
            if start - episode.last_start >= self._timeout:
                del self._episodes[depth:]
                self._cumulative_sum = 0.0
        score = severity.margin
        if score > 0:
            score *= math.exp(max(severity.size_logit - _SMALL_SIZE_LOGIT, 0))
        continued_episode = None
        for episode in self._episodes:
            if score <= 0:
                score = -1.0
                break
            continued_episode, episode.last_start = episode, start
            score = episode.score_window(start, severity)
        self._cumulative_sum = max(self._cumulative_sum + score * self._weight, 0.0)
        # The level is fitted to clean scores, whereas an episode's scores are scaled by its own spread.
        if self._cumulative_sum > (1 if self._episodes else self._level):
            self._cumulative_sum = 0.0
            self._episodes.append(_Episode(start, self._duration, severity))
            return True
        if continued_episode:
            continued_episode.update_baseline(start, severity)
        return False


class _Episode:
    """The period after one alarm, with a baseline of its recent non-overlapping windows.

    Attributes:
        last_start: The start of the last window that continued the episode, in microseconds.
    """

    # The least significant rise above the baseline's median, with a full baseline and with a baseline of one window.
    _MIN_RISES = (("margin", 0.05, 1.5), ("size_logit", 0.4, 2.0), ("log_peak_count", 0.5, 1.0))

    def __init__(self, start: int, duration: int, severity: Severity) -> None:
        self.last_start = start
        self._duration = duration
        self._onset_severity = severity
        self._next_baseline_start = start + duration
        self._baseline: deque[Severity] = deque(maxlen=_BASELINE_WINDOW_COUNT)

    def update_baseline(self, start: int, severity: Severity) -> None:
        """Add the window at `start`, unless it overlaps the previous one."""
        if start >= self._next_baseline_start:
            self._baseline.append(severity)
            self._next_baseline_start = start + self._duration

    def score_window(self, start: int, severity: Severity) -> float:
        """Return -1 at the baseline's median, and a positive score if a measure is significantly above it."""
        # The alarm's own window may hold only the attack's onset, so the next window is not compared with it.
        if not self._baseline and start < self._next_baseline_start + self._duration:
            return -1.0
        baseline = self._baseline or [self._onset_severity]
        is_quiet = severity.event_count < _QUIET_SCENE_FRACTION * median(entry.event_count for entry in baseline)
        score = -1.0
        for measure, min_rise, initial_rise in self._MIN_RISES[-1:] if is_quiet else self._MIN_RISES:
            values = [getattr(entry, measure) for entry in baseline]
            centre = median(values)
            spread = _DEVIATION_FACTOR * median(abs(value - centre) for value in values)
            rise = getattr(severity, measure) - centre
            score = max(score, rise / max(spread, min_rise, initial_rise / len(values)) - 1)
        return score
