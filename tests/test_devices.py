"""Device handling. The `meta` device rejects CPU operands like a GPU, but holds no data; the other tests need CUDA."""

import copy

import numpy as np
import pytest
import torch

from spikegate import Gateway, calibrate
from spikegate.calibration import Suite
from spikegate.classifiers import (
    FunctionClassifier,
    HardenedNetwork,
    OnnxClassifier,
    TorchClassifier,
    save_onnx,
    train_image_reference,
)
from spikegate.classifiers.certified.event_network import EventNetwork
from spikegate.classifiers.certified.image_network import IntervalNetwork
from spikegate.classifiers.reference import ReferenceNetwork, train_reference
from spikegate.classifiers.surrogate.events import _SurrogateNetwork
from spikegate.detectors.events.network import EventDetectorNetwork
from spikegate.detectors.images.network import ImageDetectorNetwork
from spikegate.inputs import Binning
from spikegate.networks import RateNetwork, forward_and_reset, make_differentiable, move_to_device, plan_layers
from support import digits
from support.images import build_template_model, generate_blob_images

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

EVENT_SUITE = """
version: 1
attacks:
  - sparse_gradient: {budget: 0.2, steps: 3}
  - blend: {steps: 2}
  - retiming: {steps: 2}
  - gateway_aware: {budget: 0.05, steps: 2, restarts: 1, queries: 0}
evader: {gateway_aware: {budget: 0.05, steps: 2, restarts: 1, queries: 0}}
filters: [mf, purify: {threshold: 0.5}]
effort: 0.05
samples: {training: 4, tuning: 4, evaluation: 4}
"""
IMAGE_SUITE = """
version: 1
attacks:
  - fgsm: {epsilon: 0.1}
  - pgd: {epsilon: 0.1, steps: 2}
  - image_gateway_aware: {epsilon: 0.04, steps: 2, queries: 0}
evader: {image_gateway_aware: {epsilon: 0.04, steps: 2, queries: 0}}
filters: [median]
effort: 0.05
samples: {training: 10, tuning: 10, evaluation: 10}
"""
IMAGE_SHAPE, FRAME_SHAPE = (1, 14, 18), (4, 2, 16, 16)


def build_rate_network():
    return RateNetwork(IMAGE_SHAPE, 3, plan_layers(IMAGE_SHAPE, 4), np.random.default_rng(0))


# Each entry has a function that builds a network, and the shape of its input.
NETWORKS = {
    "rate": (build_rate_network, (2, *IMAGE_SHAPE)),
    "spiking": (lambda: build_rate_network().to_spiking(), (3, 2, *IMAGE_SHAPE)),
    "hardened": (lambda: HardenedNetwork(FRAME_SHAPE, 3), (2, *FRAME_SHAPE)),
    "hardened on motion": (lambda: HardenedNetwork(FRAME_SHAPE, 3, reads_motion=True), (2, *FRAME_SHAPE)),
    "event surrogate": (lambda: _SurrogateNetwork(FRAME_SHAPE, 3), (2, *FRAME_SHAPE)),
    "event detector": (lambda: EventDetectorNetwork(6), (2, 4, 6)),
    "image detector": (lambda: ImageDetectorNetwork(4, 5, 3, 4), (2, 23)),
    "certified": (
        lambda: EventNetwork([1, 2], torch.ones(2, 2, 16, 16, 2, 3, 2), torch.zeros(3, 2), 1),
        (2, *FRAME_SHAPE),
    ),
    "mlp reference": (lambda: ReferenceNetwork("mlp", FRAME_SHAPE, 3), (4, 2, *FRAME_SHAPE[1:])),
    "gesture reference": (lambda: ReferenceNetwork("gesture", FRAME_SHAPE, 3), (4, 2, *FRAME_SHAPE[1:])),
}


@pytest.fixture(params=["meta", pytest.param("cuda", marks=requires_cuda)])
def device(request):
    return request.param


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("is_training", [True, False], ids=["training", "evaluation"])
def test_network_computes_gradients_on_device(name, is_training, device):
    build_network, input_shape = NETWORKS[name]
    network = build_network().to(device).train(is_training)
    inputs = torch.ones(input_shape, device=device, requires_grad=True)
    forward_and_reset(network, inputs).sum().backward()
    assert {tensor.grad.device.type for tensor in (inputs, *network.parameters()) if tensor.requires_grad} == {device}


def test_interval_network_computes_bounds_on_device(device):
    network = IntervalNetwork(IMAGE_SHAPE, 3, 4, np.random.default_rng(0)).to(device)
    _, bounds = network(torch.ones(2, *IMAGE_SHAPE, device=device), torch.tensor([0, 2], device=device), 0.1)
    bounds.sum().backward()
    assert {parameter.grad.device.type for parameter in network.parameters()} == {device}


def test_torch_classifier_applies_normalization_and_threshold_on_device(device):
    network = torch.nn.Sequential(torch.nn.Flatten(2), torch.nn.Linear(2 * 16 * 16, 1)).to(device)
    model = TorchClassifier(network, encoding=Binning(steps=4), layout="TNCHW", normalise=(0.5, 2), threshold=0.5)
    assert model.compute_scores(torch.ones(2, *FRAME_SHAPE, device=device)).device.type == device


def test_move_to_device_shares_lock_of_network():
    original = make_differentiable(torch.nn.Linear(3, 2), None)
    assert move_to_device(original, "cpu").forward._lock is original.forward._lock


def build_case(input_kind):
    """Return a model on the CPU, labelled calibration samples, labelled test samples and a suite."""
    if input_kind == "events":
        return digits.build_white_box(), digits.get_calibration_samples(300), digits.get_test_samples(40), EVENT_SUITE
    return build_template_model(), generate_blob_images(300), generate_blob_images(40, seed=1), IMAGE_SUITE


def check_calibration(input_kind, model_type, device, bundle_path):
    """Calibrate on `device`, and check that the loaded bundle serves on the CPU."""
    cpu_model, calibration_set, (samples, labels), suite = build_case(input_kind)
    if model_type == "function":
        model = FunctionClassifier(lambda batch: cpu_model(batch).scores)
    else:
        model = copy.deepcopy(cpu_model)
        model.net.to(device)
    gateway = calibrate(model, *calibration_set, suite=Suite.from_text(suite), device=device)
    gateway.save(bundle_path)
    if model_type == "network":
        assert {parameter.device.type for parameter in model.net.parameters()} == {device}
    gradient_attack = gateway.report.attacks[0]
    assert gradient_attack.accuracy["bare"].value < gateway.report.clean.accuracy["bare"].value

    loaded = Gateway.load(bundle_path, cpu_model)
    served_labels = np.array([verdict.label for verdict in loaded.classify(samples)])
    # The model's rounding depends on its device.
    assert np.mean(served_labels == [verdict.label for verdict in gateway.classify(samples)]) >= 0.95
    assert np.mean(served_labels == labels) >= np.mean(cpu_model(samples).labels == labels) - 0.15
    assert np.mean(loaded.calibrated.certified(samples).labels == labels) > 1.5 / (labels.max() + 1)
    assert np.mean(loaded.calibrated.hardened(samples).labels == labels) > 1.5 / (labels.max() + 1)


@requires_cuda
@pytest.mark.parametrize("model_type", ["function", "network"])
@pytest.mark.parametrize("input_kind", ["events", "images"])
def test_cuda_calibration_gives_bundle_that_serves_on_cpu(input_kind, model_type, tmp_path):
    torch.cuda.reset_peak_memory_stats()
    initial_bytes = torch.cuda.memory_allocated()
    check_calibration(input_kind, model_type, "cuda", tmp_path / "cuda.spikegate")
    assert torch.cuda.max_memory_allocated() > initial_bytes


def check_reference_model(input_kind, device, onnx_path):
    """Train on `device`, and check that the ONNX export classifies alike on the CPU."""
    _, training_set, (samples, labels), _ = build_case(input_kind)
    if input_kind == "events":
        model = train_reference(*training_set, encoding=digits.ENCODING, epochs=8, device=device)
    else:
        model = train_image_reference(*training_set, effort=0.05, device=device)
    predicted_labels = model(samples).labels
    assert np.mean(predicted_labels == labels) > 1.5 / (labels.max() + 1)
    save_onnx(model, onnx_path, sample=samples[0])
    assert np.mean(OnnxClassifier(onnx_path)(samples).labels == predicted_labels) >= 0.9
    assert {parameter.device.type for parameter in model.net.parameters()} == {device}


@requires_cuda
@pytest.mark.parametrize("input_kind", ["events", "images"])
def test_cuda_reference_model_exports_to_onnx(input_kind, tmp_path):
    check_reference_model(input_kind, "cuda", tmp_path / "reference.onnx")
