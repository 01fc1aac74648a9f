import subprocess
import sys

import numpy as np
import pytest
import torch

from spikegate import Gateway
from spikegate.attacks import FGSM, PGD, CarliniWagner, GaussianNoise, ImageBlindSpot, ImageGatewayAware, MinimalPGD
from spikegate.classifiers import TorchClassifier
from spikegate.inputs import DirectCoding, as_samples, is_eight_bit
from spikegate.utils import ModelError, ParameterError
from support.images import build_template_model, generate_blob_images

IMAGES, LABELS = generate_blob_images(20, channels=3)
CLEAN = np.stack(as_samples(IMAGES))
MODEL = build_template_model(channels=3)
GRADIENT_ATTACKS = [FGSM(0.1), PGD(0.1), CarliniWagner(steps=10), MinimalPGD(0.1), ImageGatewayAware(0.1, steps=4)]


@pytest.mark.parametrize("attack", [GaussianNoise(0.1), *GRADIENT_ATTACKS], ids=repr)
def test_attack_returns_reproducible_8_bit_images_within_budget(attack):
    gateway = Gateway(MODEL, "direct")
    result = attack(gateway, IMAGES, LABELS, seed=3)
    assert np.array_equal(result.samples, attack(gateway, IMAGES, LABELS, seed=3).samples)
    assert is_eight_bit(result.samples)
    assert 0 < np.abs(result.samples - CLEAN).max() <= (attack.limit or 1)
    assert np.array_equal(result.success, MODEL(result.samples).labels != LABELS)
    assert isinstance(attack, GaussianNoise) or result.success.all()


@pytest.mark.parametrize("attack_class", [FGSM, PGD])
def test_epsilon_is_quantized_only_for_8_bit_images(attack_class):
    assert not attack_class(0.003)(MODEL, IMAGES, LABELS).sizes.any()
    assert attack_class(0.003)(MODEL, CLEAN * 0.99, LABELS).sizes == pytest.approx(0.003, abs=1e-6)


def test_fgsm_follows_weight_sign_with_large_scores():
    (images, labels), model = generate_blob_images(10, classes=2), build_template_model(classes=2)
    weights = model.net[1].weight.data.mul_(1e6).numpy()
    difference = np.stack(FGSM(0.1)(model, images, labels).samples) - as_samples(images)
    assert np.allclose(difference.reshape(10, -1), 25 / 255 * np.sign(weights[1 - labels] - weights[labels]))


@pytest.mark.parametrize("attack", [PGD(0.1, targeted=True), CarliniWagner(targeted=True)], ids=repr)
def test_targeted_attack_reaches_next_class(attack):
    assert np.array_equal(attack(MODEL, IMAGES, LABELS).answers, (LABELS + 1) % 3)


def test_carlini_wagner_has_smaller_l2_distance_than_pgd():
    carlini_wagner, pgd = (attack(MODEL, IMAGES, LABELS).samples for attack in (CarliniWagner(), PGD(0.1)))
    assert np.linalg.norm(carlini_wagner - CLEAN) < 0.7 * np.linalg.norm(pgd - CLEAN)


def test_carlini_wagner_returns_clean_image_on_failure():
    assert not CarliniWagner(confidence=10, steps=1, searches=1)(MODEL, IMAGES, LABELS).sizes.any()


@pytest.mark.parametrize("scale", [1, 0.99])
def test_minimal_pgd_finds_least_budget_of_linear_model(scale):
    (images, labels), model = generate_blob_images(10, classes=2), build_template_model(classes=2)
    images, weights = np.float32(scale) * np.stack(as_samples(images)), model.net[1].weight.detach().numpy()
    expected = np.abs(np.diff(model(images).scores)[:, 0]) / np.abs(weights[0] - weights[1]).sum()
    result = MinimalPGD()(model, images, labels)
    assert result.success.all()
    assert result.sizes == pytest.approx(np.ceil(255 * expected) / 255 if scale == 1 else expected, rel=0.06)


@pytest.mark.parametrize("attack", GRADIENT_ATTACKS, ids=repr)
def test_attack_succeeds_with_direct_coding(attack):
    network = torch.nn.Sequential(torch.nn.Flatten(2), MODEL.net[1])
    model = TorchClassifier(network, encoding=DirectCoding(3), layout="TNCHW")
    assert attack(Gateway(model, "direct"), IMAGES, LABELS).success.all()


def test_gateway_aware_outperforms_pgd_against_median_filter():
    gateway = Gateway(MODEL, "always-smooth")

    def compute_margin(attack):
        scores = np.stack([verdict.scores for verdict in gateway.classify(attack(gateway, IMAGES, LABELS).samples)])
        return np.mean(scores[np.arange(20), LABELS] - np.where(np.eye(3)[LABELS], -np.inf, scores).max(axis=1))

    assert compute_margin(ImageGatewayAware(0.02, queries=0)) < compute_margin(PGD(0.02)) < compute_margin(FGSM(0))


def test_gateway_aware_random_search_succeeds_without_gradients():
    result = ImageGatewayAware(0.2, steps=0, queries=60)(Gateway(MODEL, "direct"), IMAGES, LABELS)
    assert result.success.mean() > 0.5
    assert result.queries <= 63 * len(IMAGES)


class RoundingNetwork(torch.nn.Module):
    def forward(self, images):
        return MODEL.net(images).round()


@pytest.mark.parametrize("attack", GRADIENT_ATTACKS, ids=repr)
def test_attack_rejects_zero_gradient(attack):
    with pytest.raises(ModelError, match="FunctionClassifier"):
        attack(Gateway(TorchClassifier(RoundingNetwork()), "direct"), IMAGES, LABELS)


def test_attack_rejects_label_outside_model_classes():
    with pytest.raises(ParameterError, match="3 classes"):
        FGSM()(MODEL, IMAGES, LABELS + 5)


def test_blind_spot_requires_calibrated_gateway():
    with pytest.raises(ParameterError, match="calibrated"):
        ImageBlindSpot()(Gateway(MODEL, "direct"), IMAGES, LABELS)


def test_import_foolbox_emits_no_deprecation_warning():
    code = "from spikegate.attacks.images.foolbox_adapter import import_foolbox; import_foolbox()"
    subprocess.run([sys.executable, "-W", "error::DeprecationWarning", "-c", code], check=True)
