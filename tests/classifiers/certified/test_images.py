"""The certified image classifier against a step-by-step simulation of its neurons."""

import numpy as np
import pytest
import torch

from spikegate.classifiers import CertifiedImageClassifier, HardeningConfig, train_certified_image_classifier
from spikegate.inputs import as_samples
from spikegate.utils import ParameterError
from support.certified import make_image_classifier
from support.images import generate_blob_images


def simulate_neurons(classifier, image):
    """Each neuron integrates a constant current for 255 steps, fires at most once a step, and resets by subtraction."""
    counts = torch.tensor(image[None] * 255.0, dtype=torch.float64).round()
    for synapses, biases, thresholds, padding in classifier.layers:
        kernel, bias = torch.tensor(synapses).permute(3, 2, 0, 1).double(), torch.tensor(biases).double()
        currents = torch.nn.functional.conv2d(counts, kernel, bias, 2, padding)
        threshold = 255 * torch.tensor(thresholds)[:, None, None]
        potentials, counts = torch.zeros_like(currents), torch.zeros_like(currents)
        for _ in range(255):
            potentials += currents
            spikes = potentials >= threshold
            potentials, counts = potentials - spikes * threshold, counts + spikes
    logits = classifier.weights["readout.synapses"] @ counts.flatten().numpy() + classifier.weights["readout.biases"]
    return (logits - logits.max()) * classifier.score_scale


@pytest.mark.parametrize("seed", range(6))
def test_kernel_and_torch_network_match_simulated_neurons(seed):
    rng = np.random.default_rng(seed)
    classifier, image = make_image_classifier(rng, (2, 5, 6)), rng.random((2, 5, 6), np.float32)
    expected = simulate_neurons(classifier, image)
    np.testing.assert_allclose(classifier([image]).scores[0], expected, rtol=1e-5)
    scores = classifier.differentiable().forward(torch.tensor(image[None]))[0]
    np.testing.assert_allclose(scores - scores.max(), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("0.thresholds", np.zeros_like),
        ("0.biases", lambda biases: np.full_like(biases, 2**31 - 1)),
        ("1.synapses", lambda synapses: synapses[:, :, :1]),
        ("readout.synapses", lambda synapses: synapses[:, :2]),
    ],
)
def test_inconsistent_or_overflowing_weights_are_rejected(name, change):
    weights = make_image_classifier(np.random.default_rng(0)).weights
    with pytest.raises(ParameterError, match="certified classifier"):
        CertifiedImageClassifier((1, 4, 4), 0.01, weights | {name: change(weights[name])})


@pytest.mark.parametrize("radius", [0.05, None])
def test_trained_classifier_proves_most_images(radius):
    images, labels = generate_blob_images(250)
    images = as_samples(images)
    config = HardeningConfig(int(labels.max()) + 1, effort=0.04)
    classifier = train_certified_image_classifier(images[:200], labels[:200], config, np.random.default_rng(0), radius)
    certificates = map(classifier.certify, images[200:])
    assert (
        np.mean(
            [c.label == y and c.radius >= (radius or 0.02) / 2 for c, y in zip(certificates, labels[200:], strict=True)]
        )
        > 0.7
    )
