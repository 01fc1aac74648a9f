import tracemalloc

import numpy as np
import pytest

from spikegate import Policy
from spikegate.alleviators import BackgroundActivityFilter, MaskFilter
from spikegate.gateway import PacketFilter
from spikegate.inputs import concatenate_windows
from spikegate.utils import ParameterError
from support import make_random_events
from support.certified import make_certified_gateway, make_event_classifier
from support.gateways import add_hot_pixel, make_clean_recording, make_toy_gateway


def test_packet_filter_equals_screen_and_keeps_nearly_empty_window():
    gateway = make_toy_gateway()
    packets = [make_clean_recording(200), add_hot_pixel(make_clean_recording(201, start=100_000))]
    expected = [segment.events for segment in gateway.screen(packets)]
    last_packet = make_random_events(count=1, start=200_000, duration=50_000)
    packet_filter = PacketFilter(gateway.policy, gateway.calibrated)
    assert list(packet_filter.filter_packets([*packets, last_packet])) == [*expected, last_packet]
    assert packet_filter.routes == {"direct": 2, "mask": 1}
    assert packet_filter.removed == {"mf": len(packets[1]) - len(expected[1])}


def test_packet_filter_with_explicit_route_needs_no_calibration():
    recording = add_hot_pixel(make_clean_recording(200))
    output = PacketFilter(Policy.load("routed"), route="mask").filter_packets([recording])
    assert list(output) == [MaskFilter()(recording)]


def test_packet_filter_baf_ignores_packet_boundaries():
    recording = make_random_events(count=3000, duration=3_000_000)
    packets = (recording.window(start, 3000) for start in range(0, recording.duration, 3000))
    output = PacketFilter(Policy.load("always-denoise")).filter_packets(packets)
    assert concatenate_windows(list(output), recording) == BackgroundActivityFilter()(recording)


def test_packet_filter_needs_window_if_mask_would_remove_scene():
    recording = make_random_events(count=3000, duration=1_500_000)
    with pytest.raises(ParameterError, match="window='300ms'"):
        list(PacketFilter(Policy.load("always-mask")).filter_packets([recording]))
    recording = add_hot_pixel(make_random_events(count=600, duration=1_500_000))
    assert list(PacketFilter(Policy.load("always-mask")).filter_packets([recording])) == [MaskFilter()(recording)]


def test_packet_filter_skips_rule_on_certified_radius():
    routes = {"certified": {"classifier": "certified"}, "mask": {"filters": ["mf"]}}
    policy = Policy.from_routes(
        routes, [{"when": {"radius": {"at_least": 1}}, "route": "certified"}, {"route": "mask"}]
    )
    classifier, recording = make_event_classifier(np.random.default_rng(0)), add_hot_pixel(make_clean_recording(0))
    gateway = make_certified_gateway(classifier, recording, policy)
    assert gateway(recording).route == "certified"
    assert list(PacketFilter(policy, gateway.calibrated).filter_packets([recording])) == [MaskFilter()(recording)]


def test_packet_filter_uses_bounded_memory():
    packets = (make_random_events(index, 20_000, start=index * 100_000) for index in range(100))
    packet_filter = PacketFilter(
        Policy.from_routes({"mask": {"filters": [{"mf": {"threshold": 999}}]}}), window="100ms"
    )
    MaskFilter(999)(make_random_events(count=1000))
    tracemalloc.start()
    kept_count = sum(map(len, packet_filter.filter_packets(packets)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert kept_count == 2_000_000
    assert peak_bytes < 8e6, "the recording is 34 MB"


@pytest.mark.parametrize(
    ("policy", "route", "message"),
    [
        ("routed", None, "has conditions"),
        ("routed", "masc", "did you mean 'mask'"),
        ("reject-attacked", "reject", "rejects every recording"),
    ],
)
def test_packet_filter_rejects_unusable_route(policy, route, message):
    with pytest.raises(ParameterError, match=message) as error:
        PacketFilter(Policy.load(policy), route=route)
    assert (error.value.parameter, error.value.value) == ("route", route)
