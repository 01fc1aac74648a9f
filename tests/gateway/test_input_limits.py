"""Ordinary sensor faults: the gateway keeps the bare model's accuracy, or gives no decision."""

from dataclasses import replace

import numpy as np
import pytest

from spikegate import Events, Gateway, Policy
from spikegate.inputs import compute_flood_limit
from support import digits, make_random_events
from support.gateways import make_linear_model

ORIGIN = 1_000_000


def rebuild_recording(recording, t):
    """Return the events as a file with no stored window gives them."""
    return Events(t=t, x=recording.x, y=recording.y, p=recording.p, width=34, height=34)


def move_events(offsets):
    def apply_fault(recording):
        t = recording.t + ORIGIN
        t[10 : 10 + len(offsets)] = np.add(offsets, ORIGIN)
        return rebuild_recording(recording, t)

    return apply_fault


def add_hot_pixel(recording):
    return recording.with_added(t=np.arange(0, 300_000, 4000), x=np.full(75, 3), y=np.full(75, 30), p=np.ones(75))


FAULTS = {
    "early event": move_events([-95_000]),
    "slightly early event": move_events([-20_000]),
    "zeroed timestamp": move_events([-ORIGIN]),
    "several early events": move_events([-ORIGIN, -200_000, -199_000, -40_000]),
    "late event": move_events([5_000_000]),
    "early and late event": move_events([-95_000, 700_000]),
    "hot pixel": add_hot_pixel,
    "half of the events lost": lambda recording: recording.select(np.arange(len(recording)) % 2 == 0),
    "ends early": lambda recording: recording.window(0, 240_000),
}


@pytest.fixture(scope="module")
def gateway():
    return digits.get_calibrated_gateway()


@pytest.mark.parametrize("fault", FAULTS)
def test_fitted_policy_keeps_bare_accuracy_under_sensor_fault(gateway, fault):
    recordings, labels = digits.get_test_samples(60)
    faulty = list(map(FAULTS[fault], recordings))
    assert digits.compute_accuracy(gateway, faulty, labels) >= np.mean(gateway.model(faulty).labels == labels) - 0.04


@pytest.mark.parametrize("fault", [name for name in FAULTS if "event" in name.split()[-1] or "timestamp" in name])
def test_every_route_ignores_stray_timestamps(gateway, fault):
    recordings, labels = digits.get_test_samples(30)
    faulty = list(map(FAULTS[fault], recordings))
    for route in gateway.policy.document.data["routes"].values():
        single = gateway.with_policy(Policy.from_routes({"only": route}))
        assert (
            digits.compute_accuracy(single, faulty, labels)
            >= digits.compute_accuracy(single, recordings, labels) - 0.07
        )


def test_window_with_stated_start_is_never_moved(gateway):
    recording = FAULTS["slightly early event"](digits.get_test_samples(1)[0][0])
    assert gateway(recording).start > recording.start
    assert gateway(recording.with_window(recording.start)).start == recording.start


@pytest.mark.parametrize("count", [0, 1, 3, 10, 30])
def test_nearly_empty_window_gets_no_decision_and_no_alarm(gateway, count):
    window = make_random_events(count, count, 34, 34, duration=300_000)
    for verdict in (gateway(window), *gateway.stream([window])):
        assert (verdict.label, verdict.route, verdict.attacked, verdict.alarm) == (None, "sparse", False, False)


def test_recording_mostly_after_its_window_gets_no_decision(gateway):
    recording = digits.get_test_samples(1)[0][0]
    t = recording.t // 3 + 310_000
    t[:200] = np.arange(200)
    verdict = gateway(rebuild_recording(recording, t).with_window(0))
    assert (verdict.label, verdict.route, verdict.removed) == (None, "overrun", {"overrun": len(recording) - 200})


@pytest.mark.parametrize("excess", [0, 1])
def test_call_and_stream_have_one_flood_limit(excess):
    window = make_random_events(count=compute_flood_limit(13, 9, 100_000) + excess)
    gateway = Gateway(make_linear_model(), "direct")
    for verdict in (gateway(window), *gateway.stream([window], window="100ms")):
        assert (verdict.route, verdict.label is None, verdict.attacked) == (
            "flood" if excess else "direct",
            excess,
            excess,
        )


def test_flood_limit_stays_above_calibrated_recordings(gateway):
    assert replace(gateway.profile, largest_event_count=900_000).max_event_count == 3_600_000
    assert 4000 < gateway.profile.largest_event_count < gateway.profile.max_event_count / 4
