"""Soundness of `Verdict.certified_radius`: no input within it gets another label from the served gateway."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import combinations_with_replacement, product

import numpy as np
import pytest

from spikegate import Events, Gateway, Policy
from spikegate.classifiers import FunctionClassifier
from spikegate.utils import DocumentError, ParameterError
from support import make_random_events
from support.certified import make_certified_gateway, make_event_classifier, make_image_classifier

ROUTES = {
    "certified": {"classifier": "certified"},
    "direct": {},
    "rejected": {"reject": True},
    "vote": {"classifier": {"certified": 0.01, "model": 1}},
}
# A 2x1 sensor with two timestamps has eight distinct events.
TINY_EVENTS = list(product((0, 3), range(2), (0,), range(2)))
MAX_ENUMERATED_RADIUS = 3


def build_policy(*rules):
    return Policy.from_routes(ROUTES, rules)


def draw_policy(rng, radius_unit):
    """Return a valid policy with random conditions before and after a rule for the certified route."""

    def draw_condition():
        bound = str(rng.choice(["at_least", "above", "below", "at_most"], p=[0.4, 0.2, 0.2, 0.2]))
        return [
            {"radius": {bound: radius_unit * int(rng.integers(1, 4))}},
            {"relative_radius": {bound: 0.03 * int(rng.integers(1, 4))}},
            {"margin": {bound: (1 if radius_unit == 1 else 10) * float(rng.uniform(0.5, 3))}},
            {"attacked": True},
            {"attacked": False, "radius": {bound: radius_unit}},
        ][rng.choice(5, p=[0.3, 0.25, 0.25, 0.1, 0.1])]

    while True:
        names = [str(name) for name in rng.choice(list(ROUTES), rng.integers(1, 4), p=[0.55, 0.15, 0.15, 0.15])]
        with suppress(DocumentError):
            return build_policy(*({"when": draw_condition(), "route": n} for n in names[1:]), {"route": names[0]})


def build_recording(counts):
    t, x, y, p = np.array(list(counts.elements()), int).reshape(-1, 4).T
    return Events(t=t, x=x, y=y, p=p, width=2, height=1, start=0, duration=4)


def enumerate_edits(counts, radius):
    """Yield every recording within `radius` insertions and deletions."""
    edits = [(event, sign) for event in TINY_EVENTS for sign in (1, -1)]
    for edit_count in range(1, radius + 1):
        for combination in combinations_with_replacement(edits, edit_count):
            edited = counts.copy()
            for event, sign in combination:
                edited[event] += sign
            if min(edited.values()) >= 0 and len({event for event, _ in combination}) == len(set(combination)):
                yield build_recording(edited)


def check_tiny_recordings(case_count, inflation=0):
    """Return how many recordings had a radius, and for how many an edit within it changed the label."""
    rng, proven_count, violation_count = np.random.default_rng(0), 0, 0
    while proven_count < case_count and violation_count < 3:
        counts = Counter({event: int(rng.integers(5)) for event in TINY_EVENTS})
        recording = build_recording(counts)
        classifier = make_event_classifier(rng, width=2, height=1, duration=4, saturated=rng.random() < 0.7)
        min_count = max(len(recording) - int(rng.integers(1, 12)), 0)
        gateway = make_certified_gateway(classifier, recording, draw_policy(rng, 1), min_event_count=min_count)
        gateway.pipeline.max_event_count = len(recording) + int(rng.integers(1, 12))
        verdict = gateway(recording)
        if 0 < verdict.certified_radius <= MAX_ENUMERATED_RADIUS - inflation:
            verdicts = gateway.classify(list(enumerate_edits(counts, verdict.certified_radius + inflation)))
            proven_count += 1
            violation_count += any(edited.label != verdict.label for edited in verdicts)
    return proven_count, violation_count


def check_tiny_images(case_count, inflation=0):
    """Like `check_tiny_recordings`, for the corners and random inner points of the ball around a 2x2 image."""
    rng, proven_count, violation_count = np.random.default_rng(0), 0, 0
    corners = np.array(list(product((-1, 1), repeat=4))).reshape(-1, 1, 2, 2)
    while proven_count < case_count and violation_count < 3:
        # Halves lie midway between two levels, where rounding is least predictable.
        image = (rng.integers(511, size=(1, 2, 2)) / 510).astype(np.float32)
        classifier = make_image_classifier(rng, (1, 2, 2), with_convolution=rng.random() < 0.5)
        gateway = make_certified_gateway(classifier, image, draw_policy(rng, 4 / 255))
        if (verdict := gateway(image)).certified_radius:
            offsets = np.concatenate([corners, rng.uniform(-1, 1, (8, 1, 2, 2))]) * (
                verdict.certified_radius + inflation
            )
            verdicts = gateway.classify(np.clip(image + offsets, 0, 1).astype(np.float32))
            proven_count += 1
            violation_count += any(moved.label != verdict.label for moved in verdicts)
    return proven_count, violation_count


def test_no_edit_within_radius_changes_label():
    assert check_tiny_recordings(40) == (40, 0)


def test_enumeration_detects_radius_inflated_by_one_edit():
    assert check_tiny_recordings(40, inflation=1)[1] == 3


def test_no_image_within_radius_changes_label():
    assert check_tiny_images(60) == (60, 0)


def test_search_detects_radius_inflated_by_one_level():
    assert check_tiny_images(60, inflation=1 / 255)[1] == 3


@pytest.fixture
def recording():
    return make_random_events(count=400)


@pytest.fixture
def classifier():
    classifier = make_event_classifier(np.random.default_rng(1))
    classifier.weights["biases"][2] += 10_000
    return classifier


@pytest.mark.parametrize(
    ("rules", "compute_expected"),
    [
        ([], lambda radius: radius),
        ([({"radius": {"at_least": 10}}, "certified"), (None, "direct")], lambda radius: radius - 10),
        ([({"radius": {"above": 10}}, "certified"), (None, "direct")], lambda radius: radius - 11),
        ([({"radius": {"below": 10}}, "rejected")], lambda radius: radius - 10),
        (
            [({"relative_radius": {"at_least": 0.02}}, "certified"), (None, "direct")],
            lambda radius: (radius - 8) // 1.02,
        ),
        ([({"radius": {"at_least": 1000}}, "direct")], lambda radius: 0),
        ([({"strength": {"above": 0.9}}, "rejected")], lambda radius: 0),
        ([({"attacked": True}, "certified")], lambda radius: radius),
        ([(None, "vote")], lambda radius: 0),
    ],
)
def test_radius_accounts_for_every_rule(classifier, recording, rules, compute_expected):
    entries = [{"route": route} | ({"when": when} if when else {}) for when, route in rules]
    entries += [] if entries and "when" not in entries[-1] else [{"route": "certified"}]
    radius = classifier.certify(recording).radius
    assert 20 < radius < 399
    verdict = make_certified_gateway(classifier, recording, build_policy(*entries))(recording)
    assert verdict.certified_radius == compute_expected(radius)


def test_radius_is_zero_for_filtered_route_replaced_classifier_inferred_window_and_shadow_mode(classifier, recording):
    gateway = make_certified_gateway(classifier, recording, "always-certified")
    assert gateway(recording).certified_radius > 0
    filtered = gateway.with_policy(Policy.from_routes({"masked": {"filters": ["mf"], "classifier": "certified"}}))
    replaced = gateway.replace(classifiers={"certified": FunctionClassifier(lambda batch: [[0, 0, 1]] * len(batch))})
    inferred = Events(t=recording.t, x=recording.x, y=recording.y, p=recording.p, width=13, height=9)
    verdicts = [filtered(recording), replaced(recording), gateway(inferred), gateway.replace(shadow=True)(recording)]
    assert [verdict.certified_radius for verdict in verdicts] == [0, 0, 0, 0]


def test_margin_rule_holds_for_every_image_within_radius():
    rng = np.random.default_rng(3)
    classifier, image = make_image_classifier(rng), (rng.integers(256, size=(1, 4, 4)) / 255).astype(np.float32)
    certificate = classifier.certify(image)
    policy = build_policy(
        {"when": {"margin": {"at_least": certificate.margin / 2}}, "route": "certified"}, {"route": "rejected"}
    )
    gateway = make_certified_gateway(classifier, image, policy)
    radius = gateway(image).certified_radius
    assert 0 < radius < certificate.radius
    moved = np.clip(image + radius * rng.choice([-1, 1], (100, 1, 4, 4)), 0, 1).astype(np.float32)
    assert {verdict.route for verdict in gateway.classify(moved)} == {"certified"}


def test_radius_of_stream_window_accounts_for_its_flood_limit(classifier, recording):
    gateway = make_certified_gateway(classifier, recording, "always-certified")
    assert list(gateway.stream(recording)) == [gateway(recording)]
    assert [verdict.certified_radius for verdict in gateway.stream(recording, max_events=403)] == [3]


def test_first_window_of_stream_with_inferred_start_has_no_radius(classifier, recording):
    footage = make_random_events(count=800, duration=200_000)
    inferred = Events(t=footage.t, x=footage.x, y=footage.y, p=footage.p, width=13, height=9)
    verdicts = make_certified_gateway(classifier, recording, "always-certified").stream(inferred)
    assert [verdict.certified_radius > 0 for verdict in verdicts] == [False, True]


def test_radius_accounts_for_events_past_calibrated_window(classifier, recording):
    late = make_random_events(1, count=395, start=100_000, duration=20_000)
    longer = recording.with_window(0, 120_000).with_added(t=late.t, x=late.x, y=late.y, p=late.p)
    assert make_certified_gateway(classifier, recording, "always-certified")(longer).certified_radius == 5


@pytest.mark.parametrize("kind", ["events", "images"])
def test_bundle_keeps_certificates(kind, classifier, recording, tmp_path):
    rng = np.random.default_rng(3)
    sample = recording if kind == "events" else rng.random((1, 4, 4), np.float32)
    gateway = make_certified_gateway(
        classifier if kind == "events" else make_image_classifier(rng), sample, "always-certified"
    )
    gateway = gateway.replace(calibrated=replace(gateway.calibrated, detector=None))
    gateway.save(tmp_path / "certified.spikegate")
    assert gateway(sample).certified_radius > 0
    assert Gateway.load(tmp_path / "certified.spikegate", None)(sample) == gateway(sample)


@pytest.mark.parametrize(
    "policy",
    ["always-certified", build_policy({"when": {"radius": {"below": 1}}, "route": "rejected"}, {"route": "direct"})],
)
def test_policy_that_needs_missing_certified_classifier_is_rejected(classifier, recording, policy):
    gateway = make_certified_gateway(classifier, recording, "direct")
    with pytest.raises(ParameterError, match="no certified model"):
        gateway.replace(policy=policy, calibrated=replace(gateway.calibrated, certified=None))
