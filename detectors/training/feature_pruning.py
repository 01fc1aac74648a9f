"""AdverQuil's iterative pruning, which selects the salient features."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ACCURACY_WEIGHT = 5.0


def select_salient_features(
    variance: NDArray[Any],
    retrain: Callable[[NDArray[np.int64]], tuple[float, NDArray[Any]]],
    *,
    min_feature_count: int,
    tolerance: float = 0.01,
) -> NDArray[np.int64]:
    """Return the indices of the features to read, the most salient first.

    The tenth with the lowest variance is removed first, then in each round the tenth with the lowest weights.
    The selected round minimizes the fraction of features + 5 x the accuracy lost.

    Args:
        variance: The variance of each feature on clean samples, `[features]`.
        retrain: Trains the detector on the given features, and returns its accuracy and their connection weights.
        min_feature_count: Pruning stops at this many features.
        tolerance: Pruning stops before the round that loses more accuracy than this.
    """
    features = _drop_lowest_tenth(np.arange(len(variance)), variance, min_feature_count)
    rounds: list[tuple[NDArray[np.int64], float]] = []
    while True:
        accuracy, weights = retrain(features)
        if rounds and rounds[0][1] - accuracy > tolerance:
            break
        rounds.append((features[np.argsort(-weights, kind="stable")], accuracy))
        if len(features) <= min_feature_count:
            break
        features = _drop_lowest_tenth(features, weights, min_feature_count)

    def compute_cost(result: tuple[NDArray[np.int64], float]) -> float:
        return len(result[0]) / len(variance) + _ACCURACY_WEIGHT * max(rounds[0][1] - result[1], 0)

    return min(rounds, key=compute_cost)[0]


def _drop_lowest_tenth(features: NDArray[np.int64], scores: NDArray[Any], min_count: int) -> NDArray[np.int64]:
    return features[np.argsort(-scores, kind="stable")[: max(int(0.9 * len(features)), min_count)]]
