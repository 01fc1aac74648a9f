"""Simulated digits, a linear model of them and one small calibration, each computed once for all tests."""

import warnings
from functools import cache

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from spikegate import calibrate
from spikegate.calibration import Suite
from spikegate.classifiers import FunctionClassifier, TorchClassifier
from spikegate.inputs import Binning, simulated_digits

ENCODING = Binning(steps=10)
SMALL_SUITE = """
version: 1
attacks:
  - noise: {magnitude: 1}
  - sparse_gradient: {budget: 0.2, steps: 4}
  - dash: {queries: 20}
  - gateway_aware: {budget: 0.05, steps: 3, restarts: 1, queries: 2}
held_out:
  - mf_aware_dash: {queries: 5}
evader:
  gateway_aware: {budget: 0.05, steps: 3, restarts: 1, queries: 0}
filters:
  - baf: {radius: 1, window: [1ms, 5ms]}
  - mf
  - purify: {threshold: 0.5}
effort: 0.1
samples: {training: 10, tuning: 12, evaluation: 12}
"""


@cache
def get_splits():
    """Return recordings and labels: 300 to fit the model, 300 to calibrate and 100 to test."""
    recordings, labels = simulated_digits(700, seed=0)
    slices = {"model": slice(300), "calibration": slice(300, 600), "test": slice(600, 700)}
    return {name: (list(recordings[indices]), np.asarray(labels[indices])) for name, indices in slices.items()}


def get_calibration_samples(count=60):
    recordings, labels = get_splits()["calibration"]
    return recordings[:count], labels[:count]


def get_test_samples(count=100):
    recordings, labels = get_splits()["test"]
    return recordings[:count], labels[:count]


@cache
def get_weights():
    recordings, labels = get_splits()["model"]
    counts = ENCODING.encode(recordings).sum(axis=1).reshape(len(labels), -1)
    with warnings.catch_warnings(action="ignore"):  # The fit need not converge.
        fitted = LogisticRegression(C=0.01, fit_intercept=False, max_iter=60).fit(counts, labels).coef_
    # Like a network's untrained weights, these let rarely active pixels change the prediction.
    untrained = np.random.default_rng(0).normal(0, 1.5 * fitted.std(), fitted.shape) * (counts.mean(axis=0) < 0.3)
    return (fitted + untrained).astype(np.float32)


def build_white_box(encoding=ENCODING):
    network = torch.nn.Sequential(torch.nn.Flatten(2), torch.nn.Linear(get_weights().shape[1], 10, bias=False))
    network[1].weight.data = torch.from_numpy(get_weights().copy())
    return TorchClassifier(network, encoding=encoding, layout="TNCHW")


def compute_scores(recordings):
    return np.stack([get_weights() @ ENCODING(recording).sum(axis=0).ravel() for recording in recordings])


def build_black_box():
    return FunctionClassifier(compute_scores)


@cache
def get_calibrated_gateway():
    suite = Suite.from_text(SMALL_SUITE)
    return calibrate(build_black_box(), *get_splits()["calibration"], suite=suite, false_alarm_rate=0.02)


def compute_accuracy(gateway, recordings, labels):
    return np.mean([verdict.label for verdict in gateway.classify(recordings)] == labels)
