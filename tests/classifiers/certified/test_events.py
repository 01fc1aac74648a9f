"""The certified event classifier against a plain reference, and its bound on one edit."""

from itertools import product

import numpy as np
import pytest
import torch

from spikegate.classifiers import CertifiedEventClassifier, HardeningConfig, train_certified_event_classifier
from spikegate.inputs import Events
from spikegate.utils import ParameterError
from support import digits, make_random_events
from support.certified import make_event_classifier


def compute_reference_potentials(classifier, recording):
    knots, synapses, biases = (classifier.weights[name].astype(int) for name in ("knots", "synapses", "biases"))
    counts = classifier.binning(recording).astype(int)
    starts = np.array([0, *knots[:-1]])
    features = np.clip(counts[..., None] - starts, 0, knots - starts).reshape(-1, *synapses.shape[:5])
    (rows, columns), shift = counts.shape[2:], classifier.max_shift
    padded = np.pad(features, [(0, 0)] * 3 + [(shift, shift)] * 2 + [(0, 0)])
    y_offsets = range(2 * shift + 1) if rows > 1 else [shift]
    potentials = [
        np.tensordot(padded[:, :, :, y : y + rows, x : x + columns], synapses, 5) + biases
        for y, x in product(y_offsets, range(2 * shift + 1))
    ]
    return np.max(potentials, axis=(0, 3)).sum(axis=0)


@pytest.mark.parametrize("seed", range(12))
def test_kernel_and_torch_network_match_reference(seed):
    height = 9 if seed % 3 else 1
    classifier = make_event_classifier(np.random.default_rng(seed), height=height)
    recording = make_random_events(seed, 40 * height, height=height)
    potentials = compute_reference_potentials(classifier, recording)
    expected = (potentials - potentials.max()) / classifier.gap_per_edit
    np.testing.assert_allclose(classifier([recording]).scores[0], expected, rtol=1e-6)

    differentiable = classifier.differentiable()
    frames = torch.tensor(differentiable.encoding.encode([recording]), requires_grad=True)
    scores = differentiable.forward(frames)[0]
    np.testing.assert_allclose((scores - scores.max()).detach(), expected, atol=1e-3)
    assert 0 < torch.autograd.grad(scores[0] - scores[1], frames)[0].abs().max() <= 1 + 1e-6


@pytest.mark.parametrize("seed", range(12))
def test_one_edit_moves_each_score_gap_by_at_most_one(seed):
    rng = np.random.default_rng(seed)
    classifier, recording = make_event_classifier(rng, saturated=seed % 2), make_random_events(seed)
    deleted = [recording.select(np.arange(len(recording)) != index) for index in rng.choice(len(recording), 60)]
    changes = classifier(deleted).scores - classifier([recording]).scores
    assert 0.5 < np.ptp(changes, axis=1).max() <= 1 + 1e-4


def test_radius_leaves_one_event():
    classifier = make_event_classifier(np.random.default_rng(0))
    classifier.weights["biases"][0] = 10**6
    certificate = classifier.certify(make_random_events(count=5))
    assert (certificate.label, certificate.radius, certificate.relative_radius) == (0, 4, 0.8)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("knots", lambda knots: -knots),
        ("knots", lambda knots: knots * 2**22),
        ("synapses", lambda synapses: synapses.astype(np.int16)),
        ("synapses", lambda synapses: synapses[..., :1, :]),
        ("biases", lambda biases: np.full_like(biases, -(2**31))),
    ],
)
def test_inconsistent_or_overflowing_weights_are_rejected(name, change):
    weights = make_event_classifier(np.random.default_rng(0)).weights
    with pytest.raises(ParameterError, match="certified classifier"):
        CertifiedEventClassifier(4, 1000, 1, 0, weights | {name: change(weights[name])})


def test_other_sensor_size_is_rejected():
    with pytest.raises(ParameterError, match="not trained on"):
        make_event_classifier(np.random.default_rng(0)).certify(make_random_events(width=40))


def test_trained_classifier_proves_most_simulated_digits():
    recordings, labels = digits.get_test_samples()
    certificates = list(map(digits.get_calibrated_gateway().calibrated.certified.certify, recordings))
    is_proven = [c.label == label and c.relative_radius >= 0.02 for c, label in zip(certificates, labels, strict=True)]
    assert np.mean(is_proven) > 0.6


def test_training_on_spike_trains_is_reproducible_and_allows_a_missing_class():
    rng = np.random.default_rng(0)
    labels = np.arange(40) % 2
    trains = [
        Events(
            t=rng.integers(1000, size=80), x=20 * label + rng.integers(20, size=80), width=40, start=0, duration=1000
        )
        for label in labels
    ]
    config = HardeningConfig(class_count=3, effort=0.02)
    first, second = (
        train_certified_event_classifier((trains[:30], labels[:30]), (trains[30:], labels[30:]), config, rng)
        for rng in (np.random.default_rng(1), np.random.default_rng(1))
    )
    np.testing.assert_array_equal(first.weights["synapses"], second.weights["synapses"])
    assert first(trains).labels.tolist() == labels.tolist()
    assert min(first.certify(train).radius for train in trains) > 0
