import pytest

from spikegate import Events
from spikegate.utils import SpikegateError
from support import make_random_events
from support.gateways import add_noise, make_toy_gateway


def test_refit_subsamples_long_input_evenly():
    recordings = (make_random_events(count=count) for count in range(1, 2001))
    detector = make_toy_gateway().refit(recordings, false_alarm_rate=0.25).calibrated.detector
    assert detector.threshold == pytest.approx(1500, abs=20)


def test_refit_adapts_threshold_to_higher_event_rate():
    gateway = make_toy_gateway()
    long_recording = make_random_events(count=80_000, duration=20_050_000)
    recordings = [make_random_events(seed, 400) for seed in range(20)]
    assert all(verdict.attacked for verdict in gateway.classify(recordings))
    refitted = gateway.refit(long_recording)
    assert not any(verdict.attacked for verdict in refitted.classify(recordings))
    assert refitted(add_noise(recordings[0])).attacked
    assert refitted.calibrated.profile.false_alarm_rate == 0.01
    with pytest.raises(SpikegateError, match=r"at least 99 .* got 9\. .*false_alarm_rate=0\.1$"):
        gateway.refit(recordings[:9])
    small_refit = gateway.refit(recordings[:9], false_alarm_rate=0.1)
    assert small_refit.calibrated.detector.false_alarm_rate == 0.1, "the rate that nine samples support"
    assert small_refit.refit(long_recording, false_alarm_rate=0.01).calibrated.detector.false_alarm_rate == 0.01
    with pytest.raises(SpikegateError, match=r"gateway\.windows"):
        gateway.refit([long_recording.window(start, 1000) for start in range(0, 9000, 1000)])
    with pytest.raises(SpikegateError, match="only empty"):
        gateway.refit([Events(t=[], x=[], y=[], p=[], width=13, height=9)])
