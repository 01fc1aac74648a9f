import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from spikegate.attacks import Corner, Dash, Frame, Noise
from spikegate.detectors import ATTACKED_STRENGTH
from spikegate.networks import forward_and_reset
from support import digits


@pytest.fixture(scope="module")
def detector():
    return digits.get_calibrated_gateway().calibrated.detector


def test_detector_rarely_flags_clean_input(detector):
    detections = detector.detect(digits.get_test_samples()[0])
    assert sum(detection.attacked for detection in detections) <= 7
    assert np.median([detection.strength for detection in detections]) < 0.02
    assert all(
        (detection.strength >= ATTACKED_STRENGTH) == detection.attacked == (detection.kind is not None)
        for detection in detections
    )


@pytest.mark.parametrize("attack", [Frame(), Corner(queries=5), Dash(queries=5), Noise(0.5)], ids=repr)
def test_detector_reports_attack_kind(detector, attack):
    detections = detector.detect(attack(digits.build_black_box(), *digits.get_test_samples(20)).samples)
    assert sum(detection.kind == attack.kind for detection in detections) >= 18


def test_strength_increases_with_noise_magnitude(detector):
    magnitudes = [0.02, 0.1, 0.3, 1]
    noisy = [
        sample
        for level in magnitudes
        for sample in Noise(level)(digits.build_black_box(), *digits.get_test_samples(10)).samples
    ]
    assert spearmanr(np.repeat(magnitudes, 10), [detection.strength for detection in detector.detect(noisy)])[0] >= 0.8


def test_detector_flags_two_hot_pixels_at_any_position(detector):
    clean = digits.get_test_samples(1)[0][0]
    t = clean.start + np.arange(400) * clean.duration // 400
    positions = [(x, y) for x in range(0, 33, 4) for y in range(0, 34, 3)]
    dashes = [clean.with_added(t=t, x=x + t % 2, y=np.full(400, y), p=np.arange(400) % 2) for x, y in positions]
    assert all(detection.attacked for detection in detector.detect(dashes))
    assert detector.spikes_saved > 0.5


def test_onnx_network_matches_torch_network(detector):
    spikes = np.stack([detector.encoder(sample) for sample in digits.get_test_samples(20)[0]])
    trained = forward_and_reset(detector.build_torch_network(), torch.from_numpy(spikes))
    np.testing.assert_allclose(detector.network.run_per_sample(spikes), trained.detach().numpy(), atol=1e-3)
