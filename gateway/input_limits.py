"""Recordings that the gateway cannot judge, which get no decision before the detector runs."""

import math
from typing import NamedTuple

from spikegate.detectors import Detection

FLOOD_ROUTE, SPARSE_ROUTE, OVERRUN_ROUTE = "flood", "sparse", "overrun"
# Only a flood is flagged: idle footage and a wrong time window are no attacks.
LIMIT_DETECTIONS = {
    FLOOD_ROUTE: Detection(1.0, True, "noise", math.inf),
    OVERRUN_ROUTE: Detection(0.0, False, None, -1.0),
    SPARSE_ROUTE: Detection(0.0, False, None, -1.0),
}


class LimitCheck(NamedTuple):
    """The `route` of the limit that a recording violates, or `None` and the `edit_count` that cannot violate any."""

    route: str | None
    edit_count: int


def check_event_counts(total_count: int, window_count: int, min_count: int, max_count: int) -> LimitCheck:
    """Compare a recording with the limits. One edit changes the distance to each limit by at most 1.

    Args:
        total_count: The recording's events.
        window_count: Those inside the calibrated window.
        min_count: The fewest events inside the window that get a decision.
        max_count: The most events that get a decision.
    """
    distances = {
        FLOOD_ROUTE: max_count - total_count,
        OVERRUN_ROUTE: 2 * window_count - total_count,
        SPARSE_ROUTE: window_count - min_count,
    }
    if (edit_count := min(distances.values())) >= 0:
        return LimitCheck(None, edit_count)
    return LimitCheck(next(route for route, distance in distances.items() if distance < 0), 0)
