import gc
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from spikegate import Gateway, Policy
from spikegate.alleviators import BackgroundActivityFilter, MaskFilter
from spikegate.classifiers import FunctionClassifier
from spikegate.gateway import CalibrationArtifacts, Route
from spikegate.inputs import Binning
from spikegate.utils import SpikegateError
from support import make_random_events
from support.gateways import (
    TOY_POLICY,
    add_hot_pixel,
    add_noise,
    make_clean_recording,
    make_linear_model,
    make_mixed_batch,
    make_toy_gateway,
)

BATCH = make_mixed_batch()


def make_single_route_policy(route):
    return Policy.from_text(f"version: 1\nroutes: {{only: {route}}}\nrules: [route: only]")


def make_constant_model(*outputs):
    return FunctionClassifier(lambda batch: [outputs if len(outputs) > 1 else outputs[0]] * len(batch))


@pytest.mark.parametrize("timestamp", [140_000, 200_000, 365 * 86_400 * 10**6])
def test_gateway_trims_events_after_max_duration(timestamp):
    gateway, recording = make_toy_gateway("always-purify", serializable=True), add_noise(make_clean_recording(3))
    stretched = recording.with_window(0, timestamp + 1).with_added(t=[timestamp], x=[0], y=[0], p=[0])
    verdict = gateway(recording)
    assert gateway(stretched) == replace(verdict, removed={"overrun": 1, **verdict.removed})


def test_gateway_rejects_long_recording_or_path():
    with pytest.raises(SpikegateError, match=r"lasts 1 s.*at most 0\.1 s.*stream it"):
        make_toy_gateway()(make_random_events(count=2200, duration=1_000_000))
    for call in (make_toy_gateway(), make_toy_gateway().classify, make_toy_gateway().refit):
        with pytest.raises(SpikegateError, match=r"clip\.raw is a path"):
            call("clip.raw")


def test_gateway_routes_by_attack_kind():
    gateway = make_toy_gateway()
    direct, denoised, masked = gateway.classify(BATCH[:3])
    assert (direct.route, direct.attacked, direct.kind, direct.removed) == ("direct", False, None, {})
    assert direct.scores.tolist() == gateway.model([BATCH[0]]).scores[0].tolist()
    assert direct.class_name == ["circle", "square", "star"][direct.label]
    assert (denoised.route, denoised.kind) == ("denoise", "noise")
    assert denoised.removed == {"baf": len(BATCH[1]) - len(BackgroundActivityFilter()(BATCH[1]))}
    assert (masked.route, masked.attacked) == ("mask", True)
    assert masked.scores.tolist() == gateway.model([MaskFilter()(BATCH[2])]).scores[0].tolist()
    assert direct.strength < 0.2 <= masked.strength


def test_classify_calls_model_once_per_route():
    sizes, inner = [], make_linear_model()
    gateway = make_toy_gateway(model=FunctionClassifier(lambda batch: sizes.append(len(batch)) or inner.fn(batch)))
    verdicts = gateway.classify(iter(BATCH))
    assert sizes == [8, 8, 8]
    assert verdicts == [gateway(sample) for sample in BATCH] == gateway.classify(BATCH[::-1])[::-1]
    assert gateway.classify([]) == []


def test_unconditional_policy_needs_no_calibration():
    verdict = Gateway(make_linear_model(), policy="always-mask.yaml")(BATCH[2])
    assert (verdict.strength, verdict.attacked, verdict.route) == (None, False, "mask")
    assert verdict.removed["mf"] >= 200


def test_gateway_filters_images():
    image = np.zeros((1, 5, 7), np.uint8)
    image[0, 2, 2] = 255
    model = FunctionClassifier(lambda batch: [[0.5, sample.sum()] for sample in batch])
    assert Gateway(model, "direct")(image).label == 1
    verdict = Gateway(model, "always-smooth")(image)
    assert (verdict.label, verdict.removed, verdict.start) == (0, {"median": 1}, None)


def test_gateway_returns_no_decision_for_empty_tied_or_rejected_input():
    empty, only_hot = make_random_events(count=0), add_hot_pixel(make_random_events(count=0))
    gateway = make_toy_gateway("always-mask")
    for verdict in (gateway(empty), *gateway.classify([empty, only_hot, BATCH[0]])[:2]):
        assert (verdict.label, verdict.scores, verdict.class_name) == (None, None, None)
    assert Gateway(make_constant_model(1, 1), "direct")(BATCH[0]).label is None
    rejected = make_toy_gateway("reject-attacked")(BATCH[1])
    assert (rejected.label, rejected.scores, rejected.route) == (None, None, "reject")


def test_vote_sums_weighted_scores_or_labels():
    classifiers = {"hardened": make_constant_model(0, 1, 0), "chip": make_constant_model(2)}
    gateway = Gateway(
        make_constant_model(4, 0, 0),
        make_single_route_policy("{classifier: {model: 0.2, hardened: 1}}"),
        classifiers=classifiers,
    )
    assert gateway(BATCH[0]).scores.tolist() == pytest.approx([0.8, 1, 0])
    assert gateway.with_policy(make_single_route_policy("{classifier: {hardened: 1, chip: 2}}"))(BATCH[0]).label == 2
    assert Route([], [(make_constant_model(1), 1), (make_constant_model(2), 1)])(BATCH[:1]).labels.tolist() == [-1]
    with pytest.raises(SpikegateError, match="must share their classes, but they have 2 and 3"):
        Route([], [(make_constant_model(1, 0), 1), (make_constant_model(0, 1, 0), 1)])(BATCH[:1])


def test_structured_array_takes_calibrated_sensor_size():
    events = BATCH[0].with_window(BATCH[0].t[0].item())
    array = np.rec.fromarrays([events.x, events.y, events.t, events.p.astype(bool)], names="x,y,t,p")
    gateway = make_toy_gateway()
    assert [gateway(array)] == gateway.classify([array]) == [gateway(events)]
    with pytest.raises(SpikegateError, match="put it in a list"):
        gateway.classify(array)


def test_verdict_ignores_time_origin():
    gateway = make_toy_gateway("always-purify", serializable=True)
    assert gateway(add_noise(make_clean_recording(3))) == gateway(add_noise(make_clean_recording(3, start=10**15)))


@pytest.mark.parametrize("component", ["detector", "filter", "model"])
def test_gateway_propagates_component_failure(component):
    class FailingComponent:
        false_alarm_rate = 0.01

        def __call__(self, *_):
            raise RuntimeError("broken")

        detect = __call__

    gateway = make_toy_gateway(model=FunctionClassifier(FailingComponent()) if component == "model" else None)
    if component == "detector":
        gateway = Gateway(
            gateway.model,
            TOY_POLICY,
            calibrated=CalibrationArtifacts(gateway.calibrated.profile, b"", FailingComponent()),
        )
    if component == "filter":
        gateway.routes["denoise"] = Route([FailingComponent()], [(gateway.model, 1)])
    with pytest.raises(RuntimeError, match="broken"):
        gateway(BATCH[1])


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: Gateway(make_linear_model(), "routed"), "routed.yaml, line 23: a condition needs a calibrated"),
        (lambda: Gateway(make_linear_model(), "always-purify"), "line 5: purify needs a calibration"),
        (lambda: Gateway(len, "direct"), "model must be wrapped in an adapter"),
        (lambda: Gateway(None, "direct")(BATCH[0]), "no model, so it can only screen"),
        (lambda: make_toy_gateway("routed-images"), "line 10: median filters images, but the input is events"),
        (
            lambda: make_toy_gateway(make_single_route_policy("{classifier: hardened}")),
            "no hardened model was calibrated",
        ),
        (lambda: make_toy_gateway(make_single_route_policy("{classifier: modle}")), "did you mean 'model'"),
        (lambda: Gateway(make_linear_model(encoding=Binning(3)), "always-smooth"), "median filters images"),
        (lambda: Gateway(make_linear_model(), "always-mask")(np.zeros((1, 3, 3))), "line 7: mf filters events"),
        (lambda: make_toy_gateway()(make_random_events(width=9, height=13)), "calibrated on 13x9 events, but got 9x13"),
        (lambda: make_toy_gateway(model=make_linear_model(classes=4))(BATCH[0]), "for 3 classes, but .* has 4"),
        (lambda: Route([lambda _: None], []).apply_filters(BATCH[0]), "must return events"),
    ],
)
def test_gateway_error_describes_invalid_argument(invalid_call, message):
    with pytest.raises(SpikegateError, match=message):
        invalid_call()


def test_gateway_is_thread_safe():
    routed = TOY_POLICY.read_text().replace("- baf: {radius: 1, window: 5ms}", "- purify: {threshold: 0.6}")
    gateway = make_toy_gateway(Policy.from_text(routed), serializable=True)
    expected = [gateway(sample) for sample in BATCH]
    assert len({verdict.route for verdict in expected}) > 1
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(gateway, BATCH * 20)) == expected * 20
    finally:
        sys.setswitchinterval(interval)
    assert gateway.counters.inputs == len(BATCH) * 21


def test_gateway_memory_is_bounded():
    gateway = make_toy_gateway()

    def count_blocks_after(calls):
        for index in range(calls):
            gateway(BATCH[index % 3])
        gc.collect()
        return sys.getallocatedblocks()

    baseline = count_blocks_after(2500)
    assert count_blocks_after(2500) - baseline < 200


def test_gateway_is_picklable():
    gateway = Gateway(FunctionClassifier(np.array, batched=False), "always-mask")
    assert pickle.loads(pickle.dumps(gateway)).policy == gateway.policy


def test_replace_copies_omitted_arguments_with_new_counters(tmp_path):
    gateway = make_toy_gateway(shadow=True, keep=tmp_path)
    gateway(BATCH[0])
    copy = gateway.replace(policy="direct")
    assert (copy.model, copy.shadow, copy.keep) == (gateway.model, True, gateway.keep)
    assert copy.detector is gateway.calibrated.detector
    assert copy.profile is gateway.calibrated.profile
    assert (list(copy.routes), copy.counters.inputs) == (["direct"], 0)
    uncalibrated = copy.replace(calibrated=None, keep=None)
    assert (uncalibrated.detector, uncalibrated.profile, uncalibrated.keep) == (None, None, None)
