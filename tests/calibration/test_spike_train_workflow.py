import numpy as np
import torch

from spikegate import Gateway, calibrate
from spikegate.calibration import Suite
from spikegate.classifiers import TorchClassifier
from spikegate.inputs import Binning, simulated_sounds

SUITE = """
version: 1
attacks:
  - noise: {magnitude: 1}
  - sparse_gradient: {budget: 0.2, steps: 2}
evader:
  gateway_aware: {budget: 0.05, steps: 1, restarts: 1, queries: 0}
filters: [baf, purify]
effort: 0.03
samples: {training: 8, tuning: 10, evaluation: 10}
"""
WIDTH = 32


def build_template_model(trains, labels):
    """Return a linear model from `[N, T, WIDTH]` counts to the similarity with each class's mean."""
    encoding = Binning(steps=6)
    frames = encoding.encode(trains).reshape(len(trains), -1)
    templates = np.stack([frames[labels == label].mean(axis=0) for label in range(10)])
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6 * WIDTH, 10, bias=False))
    network[1].weight.data = torch.from_numpy(templates / np.linalg.norm(templates, axis=1, keepdims=True))
    return TorchClassifier(network, encoding=encoding, layout="NTF")


def test_calibrate_guards_spike_trains(tmp_path):
    model = build_template_model(*simulated_sounds(100, seed=1, width=WIDTH))
    trains, labels = simulated_sounds(160, width=WIDTH)
    calibrate(model, trains, labels, suite=Suite.from_text(SUITE), false_alarm_rate=0.05).save(tmp_path / "a.spikegate")
    gateway = Gateway.load(tmp_path / "a.spikegate", model)

    trains, labels = simulated_sounds(50, seed=2, width=WIDTH)
    verdicts = gateway.classify(trains)
    assert np.mean([verdict.label for verdict in verdicts] == labels) >= 0.8
    assert np.mean([verdict.attacked for verdict in verdicts]) <= 0.2
    t = np.arange(0, 300_000, 500)
    for polarity in (0, 1):
        attacked = [train.with_added(t=t, x=np.full_like(t, 5), p=np.full_like(t, polarity)) for train in trains]
        assert np.mean([verdict.attacked for verdict in gateway.classify(attacked)]) >= 0.9
