"""Statistics of a gateway's verdicts, in constant memory."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from spikegate.gateway.input_limits import OVERRUN_ROUTE, SPARSE_ROUTE
from spikegate.gateway.report.schema import Rate
from spikegate.gateway.verdict import Verdict

RECENT_INPUT_COUNT = 2000
STRENGTH_BINS = 10
_DRIFT_CHECK_INTERVAL = 100

_logger = logging.getLogger("spikegate")


@dataclass(frozen=True)
class Counters:
    """Totals since the gateway was created. Recent values cover the last 2,000 inputs.

    Attributes:
        inputs: The number of inputs.
        attacked: The number of flagged inputs.
        undecided: The number of inputs with no decision.
        alarms: The number of stream alarms.
        changed: In shadow mode, the number of inputs whose label the gateway would have changed.
        routes: Input counts by route.
        kinds: Input counts by attack kind.
        strengths: A histogram of strengths, in bins of 0.1.
        latency_ms: The recent "median", "p99" and "max" milliseconds per input, including the model's time.
        recent_flag_rate: The fraction of recent inputs that were flagged, or `None` if none reached a detector.
        calibrated_flag_rate: The calibrated false-alarm rate, or `None` without a detector.
        drift: "above" if the recent rate is significantly over twice the calibrated one, "below" if it is
            significantly under a quarter of it, else `None`.
    """

    inputs: int
    attacked: int
    undecided: int
    alarms: int
    changed: int
    routes: dict[str, int]
    kinds: dict[str, int]
    strengths: tuple[int, ...]
    latency_ms: dict[str, float]
    recent_flag_rate: float | None
    calibrated_flag_rate: float | None
    drift: Literal["above", "below"] | None


class CounterAggregator:
    """Accumulates `Counters`. It is thread-safe.

    Args:
        calibrated_rate: The detector's false-alarm rate, or `None` to disable drift detection.
    """

    def __init__(self, calibrated_rate: float | None) -> None:
        self._calibrated_rate = calibrated_rate
        self._lock = threading.Lock()
        self._totals = dict.fromkeys(("inputs", "attacked", "undecided", "alarms", "changed"), 0)
        self._routes: Counter[str] = Counter()
        self._kinds: Counter[str] = Counter()
        self._strengths = [0] * STRENGTH_BINS
        self._recent_flags: deque[bool] = deque(maxlen=RECENT_INPUT_COUNT)
        self._recent_seconds: deque[float] = deque(maxlen=RECENT_INPUT_COUNT)
        self._has_logged_drift = False

    def record_verdicts(self, verdicts: Sequence[Verdict], seconds: float) -> None:
        """Count the `verdicts` of one batch, which took `seconds` in total."""
        totals = self._totals
        with self._lock:
            for verdict in verdicts:
                defended = verdict.guarded or verdict
                totals["inputs"] += 1
                totals["attacked"] += verdict.attacked
                totals["undecided"] += defended.label is None
                totals["alarms"] += verdict.alarm
                totals["changed"] += defended.label != verdict.label
                self._routes[defended.route] += 1
                if verdict.kind:
                    self._kinds[verdict.kind] += 1
                if verdict.strength is not None:
                    self._strengths[min(int(verdict.strength * STRENGTH_BINS), STRENGTH_BINS - 1)] += 1
                    # Idle footage never reaches the detector, so it says nothing about drift.
                    if defended.route not in (SPARSE_ROUTE, OVERRUN_ROUTE):
                        self._recent_flags.append(verdict.attacked)
                self._recent_seconds.append(seconds / len(verdicts))
                if totals["inputs"] % _DRIFT_CHECK_INTERVAL == 0:
                    self._log_drift()

    def get_counters(self) -> Counters:
        """Return a snapshot of the counters."""
        with self._lock:
            quantiles = np.quantile(self._recent_seconds, [0.5, 0.99, 1]) * 1000 if self._recent_seconds else ()
            return Counters(
                **self._totals,
                routes=dict(self._routes),
                kinds=dict(self._kinds),
                strengths=tuple(self._strengths),
                latency_ms=dict(zip(("median", "p99", "max"), map(float, quantiles), strict=False)),
                recent_flag_rate=self._compute_recent_rate().value if self._recent_flags else None,
                calibrated_flag_rate=self._calibrated_rate,
                drift=self._detect_drift(),
            )

    def _compute_recent_rate(self) -> Rate:
        return Rate(count=self._recent_flags.count(True), total=len(self._recent_flags))

    def _detect_drift(self) -> Literal["above", "below"] | None:
        if self._calibrated_rate is None or len(self._recent_flags) < _DRIFT_CHECK_INTERVAL:
            return None
        low, high = self._compute_recent_rate().interval
        # The factors allow for the calibration's sampling error, and for correlation between consecutive flags.
        return "above" if low > 2 * self._calibrated_rate else "below" if high < self._calibrated_rate / 4 else None

    def _log_drift(self) -> None:
        """Log once when the rate rises, and not again until it has returned to the calibrated rate."""
        rate = self._compute_recent_rate()
        if self._detect_drift() == "above" and not self._has_logged_drift:
            self._has_logged_drift = True
            _logger.info(
                "%d of the last %d inputs were flagged, well above the calibrated rate: "
                "either an attack is in progress, or the camera or scene has changed and needs gateway.refit(clean)",
                rate.count,
                rate.total,
            )
        elif rate.value <= (self._calibrated_rate or 0):
            self._has_logged_drift = False
