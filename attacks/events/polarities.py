"""The polarities that an attack may inject."""

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs import Events, EventStatistics


def list_polarities(recording: Events, statistics: EventStatistics) -> NDArray[np.int64]:
    """Return both polarities, or only that of `recording` if the clean data has one, as most spike trains do."""
    if statistics.polarity_count == 2:
        return np.arange(2)
    return np.array([recording.p[0] if len(recording) else 0], np.int64)
