import numpy as np

from spikegate.detectors.training.feature_pruning import select_salient_features


def test_pruning_selects_last_round_before_accuracy_loss():
    weights = np.arange(100.0)
    variance = np.where(weights == 99, 0, 1)

    def retrain_network(features):
        return (1.0 if len(features) >= 30 else 0.9), weights[features]

    salient = select_salient_features(variance, retrain_network, min_feature_count=1)
    assert 30 <= len(salient) < 34
    assert 99 not in salient
    assert list(salient) == sorted(salient, reverse=True)
