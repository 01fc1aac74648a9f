import numpy as np
import pytest
import torch
from scipy.special import expit, log_softmax, softmax

from spikegate import Gateway, Policy
from spikegate.attacks import QuerySearch, Target
from spikegate.attacks.output_traits import probe_classifier
from spikegate.classifiers import FunctionClassifier, TorchClassifier
from spikegate.inputs import RateCoding, as_samples
from support import make_random_events
from support.images import build_template_model, generate_blob_images

RECORDINGS = [make_random_events(seed) for seed in range(8)]
WEIGHTS = np.random.default_rng(0).standard_normal((4, 9 * 13))
WEIGHTS -= WEIGHTS.mean(axis=1, keepdims=True)


def compute_logits(batch):
    return np.array([WEIGHTS @ recording.pixel_counts().ravel() for recording in batch]) / 2


def build_model(activation):
    return FunctionClassifier(lambda batch: activation(compute_logits(batch)))


@pytest.mark.parametrize(
    "activation",
    [
        lambda logits: softmax(logits, 1),
        lambda logits: 100 * softmax(logits, 1),
        lambda logits: log_softmax(logits, 1),
        lambda logits: expit(logits - 40),
        lambda logits: 1e-20 * logits,
        lambda logits: 7 * logits + 1000,
    ],
    ids=["softmax", "percent", "log_softmax", "sigmoid", "tiny", "affine"],
)
def test_query_search_does_not_depend_on_activation(activation):
    labels, attack = compute_logits(RECORDINGS).argmax(axis=1), QuerySearch(0.04, queries=12)
    expected, actual = (attack(Gateway(build_model(f), "direct"), RECORDINGS, labels) for f in (np.asarray, activation))
    assert actual.samples == expected.samples != RECORDINGS


@pytest.mark.parametrize("normalize", [False, True])
def test_probe_treats_firing_rates_as_linear(normalize):
    def compute_rates(logits):
        counts = np.rint(logits - logits.min(axis=1, keepdims=True))
        return counts / (counts.sum(axis=1, keepdims=True) if normalize else 100)

    assert probe_classifier(build_model(compute_rates), RECORDINGS).activation == "linear"


def test_logits_of_underflowed_log_probabilities_keep_margin():
    model = build_model(lambda logits: np.tile([0, -3, -np.inf], (len(logits), 1)))
    logits = probe_classifier(model, RECORDINGS).compute_logits(model(RECORDINGS).scores)
    assert logits[0] == pytest.approx([0, -3, -103.3], abs=0.1)


def test_probe_distinguishes_random_answers_from_seeded_encoding():
    images, rng = as_samples(generate_blob_images(12)[0]), np.random.default_rng(0)
    random_model = FunctionClassifier(lambda batch: (rng.random(len(batch)) < 0.1).astype(int))
    seeded_model = FunctionClassifier(lambda spikes: spikes.sum((1, 2, 3)), encoding=RateCoding(4))
    traits = [probe_classifier(model, images) for model in (build_template_model(), seeded_model, random_model)]
    assert [member.is_random for member in traits] == [False, False, True]
    assert [member.depends_on_key for member in traits[:2]] == [False, True]


def test_vote_weights_gradient_of_logits_at_scale_of_probabilities():
    images, linear_model = as_samples(generate_blob_images(12)[0]), build_template_model()
    softmax_model = TorchClassifier(torch.nn.Sequential(linear_model.net, torch.nn.Softmax(1)))
    policy = Policy.from_routes({"vote": {"classifier": {"model": 1, "linear": 1}}})
    gateway = Gateway(softmax_model, policy, classifiers={"linear": linear_model})
    expected = np.ptp(softmax_model(images).scores, axis=1).mean() / np.ptp(linear_model(images).scores, axis=1).mean()
    weights = [weight for _, weight in Target(gateway, images).get_route_models(gateway.routes["vote"])]
    assert sorted(weights) == pytest.approx(sorted([expected, 1]), rel=1e-3)
