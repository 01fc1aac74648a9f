"""The gateway-aware attacks against toy gateways for which the optimal attack is known."""

import numpy as np
import pytest
import torch

from spikegate import Events, Policy
from spikegate.attacks import GatewayAware, ImageGatewayAware
from spikegate.attacks.events.optimization import run_planning
from spikegate.attacks.images import gateway_aware
from spikegate.classifiers import CertifiedEventClassifier, CertifiedImageClassifier, TorchClassifier
from spikegate.inputs import Binning
from support.certified import make_certified_gateway

# 100 events in row 0 of an 8x4 sensor, and 100 in row 2.
RECORDING = Events(
    t=np.arange(200),
    x=np.arange(200) % 8,
    y=np.arange(200) // 100 * 2,
    p=np.zeros(200, int),
    width=8,
    height=4,
    start=0,
)
# The left half is brighter than the right half by 40 levels.
IMAGE = np.tile(np.array([140, 140, 100, 100], np.uint8), (1, 4, 1))


@pytest.fixture(autouse=True)
def disable_detector_evasion(monkeypatch):
    """The toy detector has no network to differentiate."""
    monkeypatch.setattr(run_planning, "DetectorEvasion", lambda detector, device: None)
    monkeypatch.setattr(gateway_aware, "ImageDetectorEvasion", lambda detector, device: None)


def build_gateway(certified, network, example, condition, **options):
    rules = [{"route": "certified"}] if condition is None else [{"when": condition, "route": "certified"}]
    routes = {"certified": {"classifier": "certified"}, "direct": {}}
    policy = Policy.from_routes(routes, rules + [{"route": "direct"}] * (condition is not None))
    gateway = make_certified_gateway(certified, example, policy, class_count=2)
    model = TorchClassifier(torch.nn.Sequential(torch.nn.Flatten(), network), **options)
    return gateway.replace(model=model)


def build_linear(lead_weights, bias=0.0):
    """Return a layer in which class 0 leads by `lead_weights` times the input, plus `bias`."""
    linear, weights = torch.nn.Linear(lead_weights.size, 2), torch.tensor(lead_weights.ravel(), dtype=torch.float32)
    linear.weight.data, linear.bias.data = torch.stack([weights, 0 * weights]), torch.tensor([bias, 0.0])
    return linear


def build_event_gateway(condition):
    """The certified gap is 100 edits in row 0. The model's lead is 20 edits in row 2."""
    synapses = np.zeros((1, 2, 4, 8, 1, 2, 1), np.int8)
    synapses[0, 0, 0, :, 0, :, 0] = 100, -100
    weights = {"knots": np.array([50], np.int32), "synapses": synapses, "biases": np.zeros((2, 1), np.int32)}
    lead_weights = np.zeros((2, 4, 8))
    lead_weights[0, 2] = 1
    certified = CertifiedEventClassifier(1, 200, 1, 0, weights)
    return build_gateway(
        certified, build_linear(lead_weights, -80.0), RECORDING, condition, encoding=Binning(1), layout="NTCHW"
    )


def build_image_gateway(condition):
    """The certified classifier reads the top two rows, and the model the bottom two. Both fail at 20 levels."""
    signs = np.tile([1, 1, -1, -1], (2, 1))
    synapses = np.zeros((4, 4, 1, 1), np.int8)
    synapses[:2, :, 0, 0] = signs
    weights = {
        "0.synapses": synapses,
        "0.biases": np.array([400], np.int32),
        "0.thresholds": np.array([4], np.int32),
        "readout.synapses": np.array([[1], [0]], np.int32),
        "readout.biases": np.array([-100, 0], np.int32),
    }
    certified = CertifiedImageClassifier((1, 4, 4), 0.1, weights)
    return build_gateway(certified, build_linear(np.vstack([0 * signs, signs]), -80 / 255), IMAGE, condition)


def compute_verdict(attack, gateway, sample):
    return gateway(attack(gateway, [sample], [0]).samples[0])


@pytest.mark.parametrize(("edit_count", "expected_label"), [(99, 0), (100, None)])
def test_event_attack_meets_certificate(edit_count, expected_label):
    gateway = build_event_gateway(None)
    assert gateway(RECORDING).certified_radius == 99
    assert compute_verdict(GatewayAware(edit_count / 200, queries=0), gateway, RECORDING).label == expected_label


@pytest.mark.parametrize(
    ("condition", "edit_count"),
    [
        ({"radius": {"at_least": 60}}, 64),
        ({"margin": {"at_least": 60}}, 64),
        ({"relative_radius": {"at_least": 0.3}}, 92),
    ],
)
def test_event_attack_splits_budget_between_radius_and_fallback_route(condition, edit_count):
    attack = GatewayAware(edit_count / 200, restarts=1, queries=0)
    verdict = compute_verdict(attack, build_event_gateway(condition), RECORDING)
    assert verdict.route == "direct"
    assert verdict.label != 0


def test_event_attack_makes_one_attempt_within_certificate():
    result = GatewayAware(0.1)(build_event_gateway({"radius": {"at_least": 60}}), [RECORDING], [0])
    assert result.queries == 2
    assert result.sizes[0] == 0.1


@pytest.mark.parametrize(("level_count", "expected_label"), [(19, 0), (21, 1)])
def test_image_attack_meets_certificate(level_count, expected_label):
    attack = ImageGatewayAware(level_count / 255, queries=0)
    assert compute_verdict(attack, build_image_gateway(None), IMAGE).label == expected_label


@pytest.mark.parametrize("condition", [{"radius": {"at_least": 10 / 255}}, {"margin": {"at_least": 2}}])
def test_image_attack_lowers_radius_and_fools_fallback_route(condition):
    gateway = build_image_gateway(condition)
    assert gateway(IMAGE).route == "certified"
    verdict = compute_verdict(ImageGatewayAware(12 / 255, queries=0), gateway, IMAGE)
    assert (verdict.route, verdict.label) == ("direct", 1)


def test_image_attack_makes_one_run_within_certificate():
    result = ImageGatewayAware(4 / 255, steps=3)(build_image_gateway({"radius": {"at_least": 10 / 255}}), [IMAGE], [0])
    assert result.queries == 4
    assert result.sizes[0] == pytest.approx(4 / 255)
