"""The subclasses of `GradientAttack`."""

import numpy as np
import pytest
import torch

from spikegate.alleviators import BackgroundActivityFilter
from spikegate.attacks import Blend, BlindSpot, GreedyFlips, MinimalEdits, Retiming, SparseGradient
from spikegate.attacks.distances import count_changed_events
from spikegate.classifiers import TorchClassifier
from spikegate.inputs import Binning
from spikegate.utils import ModelError
from support import digits, make_random_events


def test_blend_edits_only_occupied_voxels():
    recordings, labels = digits.get_test_samples(3)
    attacked = Blend(0.1)(digits.build_white_box(), recordings, labels).samples
    clean_frames = digits.ENCODING.encode(recordings)
    difference = digits.ENCODING.encode(attacked) - clean_frames
    assert difference.min() < 0
    assert difference.max() == 1
    assert not difference[clean_frames == 0].any()


def test_retiming_preserves_pixel_counts(make_linear_gateway):
    clean = make_random_events()
    [attacked] = Retiming(0.2)(make_linear_gateway(), [clean], [0]).samples
    assert count_changed_events(clean, attacked) == 200
    assert np.array_equal(attacked.pixel_counts(), clean.pixel_counts())


def test_greedy_flips_removes_unnecessary_edits():
    result = GreedyFlips(0.6, steps=1)(digits.build_white_box(), *digits.get_test_samples(10))
    assert result.success.all()
    assert result.sizes.mean() < 0.45


def test_minimal_edits_finds_least_budget_of_linear_model():
    # An insertion in the upper half, or a deletion in the lower half, lowers the lead of class 0 by exactly 1.
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(2 * 8 * 13, 2, bias=False))
    is_upper = (torch.arange(8) < 4)[:, None].expand(2, 8, 13).flatten()
    network[1].weight.data = torch.stack([~is_upper, is_upper]).float()
    model = TorchClassifier(network, encoding=Binning(1), layout="NTCHW")
    recordings = [make_random_events(seed, height=8) for seed in range(6)]
    leads = np.array([np.sum(np.where(recording.y < 4, -1, 1)) for recording in recordings])
    result = MinimalEdits()(model, recordings, [0] * 6)
    assert leads.min() < 0 < leads.max()
    assert result.success.all()
    assert result.sizes * 500 == pytest.approx(np.maximum(leads, 0))


def test_sparse_gradient_aware_of_filter_lowers_filtered_accuracy():
    event_filter, model = BackgroundActivityFilter(1, "1ms"), digits.build_white_box()
    recordings, labels = digits.get_test_samples(20)

    def compute_accuracy(attack):
        return np.mean(model(map(event_filter, attack(model, recordings, labels).samples)).labels == labels)

    assert compute_accuracy(SparseGradient(0.08, aware_of=event_filter)) < compute_accuracy(SparseGradient(0.08)) - 0.1


def test_sparse_gradient_rejects_zero_gradient(make_linear_gateway):
    gateway = make_linear_gateway()
    torch.nn.init.zeros_(gateway.model.net[1].weight)
    with pytest.raises(ModelError, match="gradients are all zero"):
        SparseGradient()(gateway, [make_random_events()], [0])


def test_blind_spot_is_flagged_outside_salient_prefix():
    gateway = digits.get_calibrated_gateway().replace(model=digits.build_white_box(), policy="direct")
    recordings, labels = digits.get_test_samples(16)
    attacked = BlindSpot(0.2)(gateway, recordings, labels).samples
    encoder = gateway.detector.encoder
    difference = (encoder.grid.encode(attacked) - encoder.grid.encode(recordings)).sum(axis=(0, 1)).ravel()
    assert difference.any()
    assert not difference[encoder.salient].any()
    assert np.mean([verdict.attacked for verdict in gateway.classify(attacked)]) >= 0.9
