from dataclasses import replace

import numpy as np
import pytest

from spikegate.inputs import Events, EventStatistics
from spikegate.utils import ParameterError

RECORDING = Events.from_frames(np.ones((5, 2, 4, 6)) * [[[[1]], [[0]]]], step="2ms", start=1000)


def test_from_recordings_measures_every_field():
    assert EventStatistics.from_recordings([RECORDING]) == EventStatistics(
        width=6,
        height=4,
        duration=10_000,
        time_resolution=2000,
        inter_event_interval=2000,
        event_count=120,
        pixel_count_p97=5,
    )


def test_quantize_timestamps_clips_to_window_and_resolution():
    timestamps = EventStatistics.from_recordings([RECORDING]).quantize_timestamps(np.array([-5, 3999, 1e9]), RECORDING)
    assert timestamps.tolist() == [1000, 3000, 9000]


@pytest.mark.parametrize("change", [{"time_resolution": 0}, {"inter_event_interval": -1}, {"duration": 2**62}])
def test_statistics_reject_out_of_range_fields(change):
    with pytest.raises(ParameterError) as error_info:
        replace(EventStatistics.from_recordings([RECORDING]), **change)
    assert {error_info.value.parameter: error_info.value.value} == change
