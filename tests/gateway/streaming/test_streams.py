import itertools
import threading
import tracemalloc

import numpy as np
import pytest

from spikegate import Events, Gateway
from spikegate.alleviators import MaskFilter
from spikegate.classifiers import FunctionClassifier
from spikegate.gateway import Debounce
from spikegate.utils import ParameterError
from support import make_random_events, split_into_packets
from support.certified import make_certified_gateway, make_event_classifier
from support.gateways import (
    DURATION,
    TOY_POLICY,
    add_hot_pixel,
    add_noise,
    make_clean_recording,
    make_linear_model,
    make_toy_gateway,
)


@pytest.fixture(scope="module")
def gateway():
    return make_toy_gateway()


def generate_packets(pattern):
    """Yield one window per character: "." clean, "b" borderline flagged, "n" noise, "h" hot pixel, "_" empty."""
    for index, character in enumerate(pattern):
        window = make_random_events(index, {"b": 245, "_": 0}.get(character, 220), start=index * DURATION)
        yield {"n": add_noise, "h": add_hot_pixel}.get(character, lambda unchanged: unchanged)(window)


def concatenate_packets(packets):
    t, x, y, p = map(np.concatenate, zip(*(packet.columns for packet in packets), strict=True))
    return Events(t=t, x=x, y=y, p=p, width=13, height=9)


@pytest.mark.parametrize("hop", [None, "30ms"])
def test_stream_matches_classification_of_single_windows(gateway, hop):
    recording = concatenate_packets(generate_packets("..nn.h__.."))
    verdicts = list(gateway.stream(split_into_packets(recording, range(0, len(recording), 37)), hop))
    assert verdicts == [gateway(recording.window(verdict.start, DURATION)) for verdict in verdicts]
    assert {verdict.route for verdict in verdicts} == {"direct", "denoise", "mask", "sparse"}
    single_packet_verdicts = list(gateway.stream(recording, hop))
    assert [verdict.as_dict() for verdict in verdicts] == [verdict.as_dict() for verdict in single_packet_verdicts]


@pytest.mark.parametrize("shadow", [False, True])
def test_workers_change_no_result_and_call_model_on_calling_thread(shadow):
    model_threads, linear_model = set(), make_linear_model()

    def compute_scores(batch):
        model_threads.add(threading.current_thread())
        return linear_model(batch).scores

    gateway = make_toy_gateway(model=FunctionClassifier(compute_scores), shadow=shadow)
    packets = list(generate_packets("..nn.h__.."))

    def collect_results(workers):
        verdicts = gateway.stream(packets, "30ms", max_events=500, workers=workers)
        screened = gateway.screen(packets, "30ms", workers=workers)
        return [verdict.as_dict() for verdict in verdicts], list(screened), gateway.classify(packets, workers=workers)

    assert collect_results(3) == collect_results(1)
    assert model_threads == {threading.current_thread()}


def test_stream_yields_verdict_before_reading_next_packet(gateway):
    def read_camera():
        yield make_clean_recording(0)
        raise AssertionError("the second packet must not be read")

    assert next(gateway.stream(read_camera())) == gateway(make_clean_recording(0))


@pytest.mark.parametrize("field_names", ["t,x,y,p", "timestamp,x,y,polarity", "t,x,y,on"])
def test_stream_accepts_structured_arrays(gateway, field_names):
    recording = concatenate_packets(generate_packets(".n."))
    array = np.rec.fromarrays(recording.columns, names=field_names)
    assert list(gateway.stream([array[:0], array[:99], array[99:]])) == list(gateway.stream(recording))


def test_windows_yields_calibrated_length(gateway):
    packets = list(generate_packets(".n."))
    assert list(gateway.windows(packets)) == packets


def test_stream_flags_flood_in_bounded_memory(gateway):
    burst = make_random_events(count=50_000, duration=1, start=150_000)
    packets = [make_clean_recording(0), *itertools.repeat(burst, 100), make_clean_recording(1, start=200_000)]
    tracemalloc.start()
    verdicts = list(gateway.stream(packets, max_events=100_000))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [(verdict.route, verdict.attacked, verdict.alarm) for verdict in verdicts] == [
        ("direct", False, False),
        ("flood", True, True),
        ("direct", False, False),
    ]
    assert verdicts[1].label is None
    assert peak_bytes < 20e6, "the flood itself is 85 MB"


@pytest.mark.parametrize(
    ("pattern", "alarm_indices"),
    [
        ("..b..b.b..", []),
        ("..nnnnnn..", [2]),
        ("nn..nn....n", [0]),
        ("nn..nn....h", [0, 10]),
        ("nn.....h", [0, 7]),
        ("..bbbbbbbb", [8]),
    ],
)
def test_stream_debounces_alarms(gateway, pattern, alarm_indices):
    verdicts = list(gateway.stream(generate_packets(pattern), debounce=Debounce(level=10, quiet="500ms")))
    assert [verdict.attacked for verdict in verdicts] == [character != "." for character in pattern]
    assert [index for index, verdict in enumerate(verdicts) if verdict.alarm] == alarm_indices


def test_stream_and_single_call_share_flood_limit(gateway):
    limit = gateway.pipeline.max_event_count
    for count, is_flood in ((limit, False), (limit + 1, True)):
        recording = make_random_events(count=count)
        assert list(gateway.stream(recording)) == [gateway(recording)]
        assert (gateway(recording).route == "flood") == is_flood


@pytest.mark.parametrize("shadow", [False, True])
def test_stream_raises_no_alarm_or_drift_on_idle_footage(shadow):
    gateway = make_toy_gateway(shadow=shadow)
    packets = (make_random_events(index, index % 4, start=index * DURATION) for index in range(200))
    verdicts = list(gateway.stream(packets))
    assert {((verdict.guarded or verdict).label, verdict.alarm) for verdict in verdicts} == {(None, False)}
    assert (gateway.counters.routes, gateway.counters.recent_flag_rate) == ({"sparse": 200}, None)


def test_stream_limits_certified_radius_by_its_flood_limit():
    classifier = make_event_classifier(np.random.default_rng(0))
    recording = max(map(make_clean_recording, range(20)), key=lambda sample: classifier.certify(sample).radius)
    gateway = make_certified_gateway(classifier, recording, "always-certified")
    assert next(gateway.stream(recording)).certified_radius > 1
    assert next(gateway.stream(recording, max_events=len(recording) + 1)).certified_radius == 1
    assert next(gateway.replace(shadow=True).stream(recording)).certified_radius == 0


def test_stream_accepts_padded_structured_array(gateway):
    fields = {"names": ["timestamp", "x", "y", "polarity"], "formats": ["<i8", "<i2", "<i2", "i1"]}
    recording = concatenate_packets(generate_packets(".n."))
    packet = np.zeros(len(recording), np.dtype({**fields, "offsets": [0, 8, 10, 12], "itemsize": 16}))
    for name, column in zip(fields["names"], recording.columns, strict=True):
        packet[name] = column
    assert list(gateway.stream([packet])) == list(gateway.stream(recording))


def test_refit_alarms_reports_supported_rate_for_short_footage(gateway):
    packets = list(generate_packets("." * 30 + "b" * 20 + "." * 10))
    refitted = gateway.refit_alarms(packets, per_hour=1)
    assert refitted.calibrated.debounce.per_hour == pytest.approx(600)
    assert any(verdict.alarm for verdict in gateway.stream(packets))
    assert not any(verdict.alarm for verdict in refitted.stream(packets))


@pytest.mark.parametrize("hop", [100_000, 30_000])
def test_screen_passes_each_clean_event_once_within_delay_bound(gateway, hop):
    recording = make_random_events(count=1500, duration=10 * DURATION)
    current_time, segments = 0, []

    def read_camera():
        nonlocal current_time
        for current_time in range(1000, 10 * DURATION + 1, 1000):
            yield recording.window(current_time - 1000, 1000)

    for screened in Gateway(None, TOY_POLICY, calibrated=gateway.calibrated).screen(read_camera(), f"{hop}us"):
        assert current_time - screened.events.start <= (hop if segments else DURATION) + 1000
        assert (screened.verdict.route, screened.verdict.label) == ("direct", None)
        segments.append(screened.events)
    assert concatenate_packets(segments) == concatenate_packets([recording])


def test_screen_filters_attacked_window(gateway):
    packets = list(generate_packets(".h."))
    segments = list(gateway.screen(packets))
    assert [segment.events for segment in segments] == [packets[0], MaskFilter()(packets[1]), packets[2]]
    assert [segment.verdict.alarm for segment in segments] == [False, True, False]


@pytest.mark.parametrize(("policy", "max_events"), [("reject-attacked", None), (TOY_POLICY, 300)])
def test_screen_drops_rejected_or_flooded_window(gateway, policy, max_events):
    segments = gateway.with_policy(policy).screen(generate_packets(".h."), max_events=max_events)
    assert [len(segment.events) for segment in segments] == [220, 0, 220]


def test_screen_passes_every_event_in_shadow_mode():
    packets = list(generate_packets(".h."))
    assert [segment.events for segment in make_toy_gateway(shadow=True).screen(packets)] == packets


@pytest.mark.parametrize(
    ("call", "parameter", "message"),
    [
        (lambda gateway: gateway.stream([], hop="1s"), "hop", "100ms"),
        (lambda gateway: gateway.stream([], hop=10), "hop", "hop must be a positive number with a unit"),
        (lambda gateway: gateway.stream([], window="1s"), "window", "100ms"),
        (lambda gateway: gateway.stream("clip.raw"), "packets", "read_packets"),
        (lambda gateway: list(gateway.stream([make_random_events(width=20)])), "packets", "13x9 sensor; got 20x9"),
        (lambda gateway: list(gateway.stream([np.zeros((5, 4))])), "packets", "a packet is Events"),
        (lambda gateway: Gateway(make_linear_model(), "always-mask").stream([]), "window", "window='100ms'"),
    ],
)
def test_stream_rejects_invalid_arguments(gateway, call, parameter, message):
    with pytest.raises(ParameterError, match=message) as error_info:
        call(gateway)
    assert error_info.value.parameter == parameter
