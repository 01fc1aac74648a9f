import math
from dataclasses import dataclass, replace

import numpy as np
import pytest

from spikegate import Events, Requirements, evaluate, write_report
from spikegate.attacks import ATTACKS, Attack
from spikegate.evaluation import CertificateError, Suite
from spikegate.evaluation.certificates import Perturbation, check_certificates, compute_distance
from spikegate.gateway import Verdict
from spikegate.reporting import get_table
from support.certified import make_certified_gateway, make_event_classifier, make_image_classifier
from support.reports import make_recordings


@dataclass(frozen=True)
class Truncation(Attack):
    """Deletes the first events. It stands in for the gateway-aware attack."""

    budget: float = 0.05
    knows_gateway = is_adaptive = True

    @property
    def limit(self):
        return self.budget

    def perturb(self, target, samples, labels, rng):
        return [sample.select(np.arange(len(sample)) >= int(self.budget * len(sample))) for sample in samples]


@pytest.fixture
def gateway(monkeypatch):
    monkeypatch.setitem(ATTACKS._factories, "truncation", Truncation)
    # The cost estimate needs a real detector or none.
    gateway = make_certified_gateway(
        make_event_classifier(np.random.default_rng(7)), make_recordings(1)[0], "always-certified"
    )
    return gateway.replace(model=gateway.calibrated.certified, calibrated=replace(gateway.calibrated, detector=None))


def evaluate_truncation(gateway, recordings, **options):
    suite = Suite.from_text("version: 1\nattacks: [truncation: {budget: [0.01, 0.9]}]\nsamples: {evaluation: 12}")
    return evaluate(gateway, recordings, suite=suite, **options)


def test_proven_accuracy_follows_clean_verdicts(gateway, tmp_path):
    recordings = make_recordings()
    radii = np.array([gateway(recording).certified_radius / len(recording) for recording in recordings])
    report = evaluate_truncation(gateway, recordings)
    assert 0 < np.sum(radii >= 0.01) < 20
    for point in report.certified.curve:
        assert (point.proven.count, point.proven.total) == (np.sum(radii >= point.budget), 20)
        assert (point.measured is not None) == (point.budget in (0, 0.01, 0.9))
        assert point.measured is None or point.proven_of_attacked.count <= point.measured.count
    proven = np.mean(radii >= 0.01)
    assert f"{proven:.0%} (" in str(report).partition("\nProven")[2].splitlines()[0]
    assert "under any attack within 1% of events" in str(report)
    assert Requirements(min_certified=proven).unmet(report) == []
    assert "at 1% of events is" in Requirements(min_certified=proven + 0.01).unmet(report)[0]
    assert Requirements(min_certified=proven, certified_budget=0.5).unmet(report)
    assert get_table(report, "certified").rows[1][:2] == [0.01, round(100 * proven, 1)]
    write_report(gateway, tmp_path / "a.html", report)
    assert "measured, of 12 attacked" in (tmp_path / "a.html").read_text("utf-8")


def test_recordings_without_start_prove_nothing(gateway):
    recordings = [Events(t=r.t, x=r.x, y=r.y, p=r.p, width=r.width, height=r.height) for r in make_recordings(6)]
    report = evaluate_truncation(gateway, recordings)
    assert report.certified.compute_accuracy(1e-9).count == 0
    assert "Nothing is proven for 6 of 6 recordings" in " ".join(report.notes)


def test_evaluate_raises_for_inflated_radius(gateway, monkeypatch):
    certify = type(gateway.model).certify
    monkeypatch.setattr(type(gateway.model), "certify", lambda *arguments: replace(certify(*arguments), step_count=500))
    with pytest.raises(CertificateError, match=r"truncation budget=0\.01 changed it .* at a distance of 2\."):
        evaluate_truncation(gateway, make_recordings())


def test_certificate_covers_its_radius_inclusively():
    original = Verdict(1, None, None, False, None, "certified", certified_radius=3)
    check_certificates("attack", [original], [[Perturbation(3, 1), Perturbation(4, 0)]])
    for label in (0, None):
        with pytest.raises(CertificateError):
            check_certificates("attack", [original], [[Perturbation(4, 0), Perturbation(3, label)]])


def test_distance_is_exact_and_requires_edits_inside_window():
    recording = make_recordings(1)[0]
    moved = recording.select(np.arange(len(recording)) > 0).with_added(t=[7], x=[1], y=[1], p=[1])
    assert compute_distance(recording, moved) == 2
    longer = recording.with_window(0, recording.duration + 1)
    assert compute_distance(recording, longer) == 0
    assert compute_distance(recording, longer.with_added(t=[recording.duration], x=[1], y=[1], p=[1])) == math.inf
    assert compute_distance(recording, recording.with_window(-1, recording.duration + 1)) == math.inf
    assert compute_distance(np.zeros((1, 1, 2), np.float32), np.array([[[0.25, 0.5]]], np.float32)) == 0.5


def test_image_certificates_withstand_gateway_aware_attack():
    rng = np.random.default_rng(0)
    classifier, images = make_image_classifier(rng), rng.integers(0, 256, (12, 1, 4, 4), np.uint8)
    gateway = make_certified_gateway(classifier, images[0], "always-certified")
    gateway = gateway.replace(model=classifier, calibrated=replace(gateway.calibrated, detector=None))
    suite = Suite.from_text("version: 1\nattacks: [image_gateway_aware: {epsilon: 0.01, steps: 3, queries: 0}]")
    report = evaluate(gateway, images, suite=suite)
    [point] = [point for point in report.certified.curve if point.budget == 0.01]
    assert 0 < point.proven.count == sum(verdict.certified_radius >= 0.01 for verdict in gateway.classify(images))
    assert point.proven.count <= point.measured.count
    assert "ε = 2/255" in str(report)
