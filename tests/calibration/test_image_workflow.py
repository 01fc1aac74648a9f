import numpy as np
import pytest

from spikegate import Gateway, calibrate
from spikegate.attacks import FGSM, ImageBlindSpot, ImageGatewayAware
from spikegate.calibration import Suite, estimate_costs
from spikegate.classifiers import FunctionClassifier
from spikegate.inputs import as_samples
from support.images import build_template_model, generate_blob_images

SUITE = """
version: 1
attacks:
  - gaussian: {sigma: 0.2}
  - fgsm: {epsilon: [0.03, 0.1]}
filters: [median]
effort: 0.08
samples: {training: 40, tuning: 40, evaluation: 30}
"""
MODEL = build_template_model(channels=3)
IMAGES, LABELS = generate_blob_images(200, channels=3, seed=1)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """A gateway that was calibrated on a black box, saved, and loaded around the same model with gradients."""
    function = FunctionClassifier(lambda batch: MODEL(batch).scores)
    path = tmp_path_factory.mktemp("images") / "blobs.spikegate"
    calibrate(function, *generate_blob_images(500, channels=3), suite=Suite.from_text(SUITE)).save(path)
    return Gateway.load(path, MODEL)


def compute_flag_rate(gateway, images):
    return np.mean([verdict.attacked for verdict in gateway.classify(images)])


def test_detector_flags_white_box_attacks_but_not_clean_images(gateway):
    assert compute_flag_rate(gateway, IMAGES) < 0.05
    assert compute_flag_rate(gateway, FGSM(0.04)(MODEL, IMAGES, LABELS).samples) > 0.95
    assert gateway.report.spikes_saved > 0.7


def test_strength_increases_with_epsilon(gateway):
    attacked = [FGSM(epsilon)(MODEL, IMAGES[:30], LABELS[:30]).samples for epsilon in (0, 0.02, 0.06, 0.2)]
    strengths = [np.median([verdict.strength for verdict in gateway.classify(batch)]) for batch in attacked]
    assert strengths[0] < 0.1
    assert np.diff(strengths).min() > 0.05


def test_gateway_recovers_accuracy_under_fgsm(gateway):
    result = FGSM(0.06)(MODEL, IMAGES, LABELS)
    accuracy = np.mean([verdict.label for verdict in gateway.classify(result.samples)] == LABELS)
    assert accuracy > np.mean(~result.success) + 0.5


def test_detector_flags_attacks_outside_salient_pixels(gateway):
    attacked = ImageBlindSpot(0.1)(gateway, IMAGES[:50], LABELS[:50]).samples
    change = (np.stack(attacked) - as_samples(IMAGES[:50])).reshape(50, -1)
    assert not change[:, gateway.calibrated.detector.encoder.salient_pixel_indices].any()
    assert compute_flag_rate(gateway, attacked) > 0.95


def test_gateway_aware_attack_evades_detector_more_often_than_fgsm(gateway):
    def count_unflagged_errors(attack):
        verdicts = rejecting_gateway.classify(attack(rejecting_gateway, IMAGES[:20], LABELS[:20]).samples)
        return sum(not v.attacked and v.label != label for v, label in zip(verdicts, LABELS, strict=False))

    rejecting_gateway = gateway.with_policy("reject-attacked")
    assert count_unflagged_errors(ImageGatewayAware(0.1, queries=0)) > count_unflagged_errors(FGSM(0.1))


def test_costs_are_stored_and_routed_costs_include_detector(gateway):
    assert gateway.report.costs["rows"]["stage: model"] is None
    costs = estimate_costs(gateway, IMAGES[:5])
    stored, hardened = gateway.report.costs["rows"]["stage: hardened"], costs.stages["hardened"]
    assert (stored["dense_operations"], stored["cores"]) == (hardened.dense_operations, hardened.cores)
    assert stored["operations"] == pytest.approx(hardened.operations, rel=0.25)
    detector, encoder = costs.stages["detector"], gateway.calibrated.detector.encoder
    assert detector.spikes_read == encoder.input_count
    assert detector.operations > encoder.addition_count
    for route, standalone in costs.always_on.items():
        if route != "bare":
            assert costs.routed[route].operations == pytest.approx(standalone.operations + detector.operations)
