"""The components that a calibration fits, on 1-D input."""

import numpy as np
import pytest

from spikegate.alleviators import BackgroundActivityFilter, MaskFilter
from spikegate.detectors.event_scorer.features import compute_event_features
from spikegate.detectors.event_scorer.synthetic_injection import INJECTION_FAMILIES, InjectionGenerator
from spikegate.inputs import Binning, Events, EventStatistics, is_idle, simulated_sounds, warp_randomly
from spikegate.utils import ParameterError

TRAINS, LABELS = simulated_sounds(60)


def test_events_without_y_are_a_spike_train():
    train = Events(t=[3, 1], x=[699, 0], width=700)
    assert train.is_spike_train
    assert train == Events(t=[1, 3], x=[0, 699], y=[0, 0], p=[0, 0], width=700, height=1)
    assert train == Events.from_structured(np.rec.fromarrays([train.t, train.x], names="t,x"), width=700)


@pytest.mark.parametrize(
    ("arguments", "parameter"), [({"height": 5}, "y"), ({"y": [0], "height": 5}, "p"), ({"y": [0], "p": [0]}, "height")]
)
def test_events_require_all_columns_of_two_dimensional_sensor(arguments, parameter):
    with pytest.raises(ParameterError) as error_info:
        Events(t=[0], x=[0], width=5, **arguments)
    assert error_info.value.parameter == parameter


def test_simulated_sounds_are_separable_by_nearest_neighbour():
    frames = Binning(6, downsample=2).encode(TRAINS).reshape(len(TRAINS), -1)
    distances = np.linalg.norm(frames[:, None] - frames, axis=2) + np.diag(np.full(len(TRAINS), np.inf))
    assert np.mean(LABELS[distances.argmin(axis=1)] == LABELS) > 0.8
    assert not is_idle(TRAINS).any()


def test_filters_read_adjacent_channels():
    train = Events(t=[0, 10, 20, 30, 40], x=[4, 5, 0, 0, 0], width=8)
    assert BackgroundActivityFilter()(train).x.tolist() == [5]
    assert MaskFilter(2)(train).x.tolist() == [4, 5]


def test_statistics_keep_both_polarities_of_line_sensor():
    lines = [train.replace_columns(p=(train.t % 2).astype(np.int8)) for train in TRAINS]
    for recordings, channel_count in ((TRAINS, 1), (lines, 2)):
        binning = EventStatistics.from_recordings(recordings).create_binning(5, 32)
        assert binning.get_frame_shape(recordings[0]) == (5, channel_count, 1, 32)


def test_event_features_ignore_unused_polarity():
    statistics, flipped = EventStatistics.from_recordings(TRAINS), TRAINS[0].replace_columns(p=1 - TRAINS[0].p)
    mask = np.ones(len(flipped), bool)
    assert np.array_equal(*(compute_event_features(train, statistics, mask)[0] for train in (TRAINS[0], flipped)))


def test_warp_keeps_events_in_one_dimension():
    statistics, rng = EventStatistics.from_recordings(TRAINS), np.random.default_rng(0)
    for train in TRAINS:
        warped = warp_randomly(train, statistics, rng)
        assert len(warped) > 0.75 * len(train)
        assert not warped.y.any()


@pytest.mark.parametrize("family", INJECTION_FAMILIES)
def test_injections_reach_spike_train(family):
    generator = InjectionGenerator(TRAINS, EventStatistics.from_recordings(TRAINS), np.random.default_rng(0))
    assert sum(bool(len(generator.generate_events(family, train))) for train in TRAINS) > 0.9 * len(TRAINS)
