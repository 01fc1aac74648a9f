"""The candidate routes of the policy search."""

from collections.abc import Mapping

import numpy as np

from spikegate.calibration.training.base import TrainingStrategy
from spikegate.classifiers import Predictions
from spikegate.evaluation import DIRECT_ROUTE, RouteSpec, Suite

CERTIFIED_ROUTE = RouteSpec("certified", (), {"certified": 1})

_ROUTE_NAMES = {"baf": "denoise", "mf": "mask"}
# The model's weight in a vote, relative to the weight that makes its median margin equal to the others' sum.
_RELATIVE_VOTE_WEIGHTS = 0.1, 0.17, 0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4, 5.6
# The certified classifier's weight on that scale. An edit moves its scores far less than the hardened model's.
_CERTIFIED_WEIGHT = 2


def list_candidates(
    suite: Suite, strategy: TrainingStrategy, predictions: Mapping[str, Predictions]
) -> list[RouteSpec]:
    """Return the distinct candidates in order of preference, with the cheaper routes first.

    Args:
        suite: Lists the filters.
        strategy: Supplies the settings that the suite omits.
        predictions: For clean samples, by classifier: "model", and "hardened" and "certified" where they exist.
    """
    candidates = [DIRECT_ROUTE]
    for grid in suite.filters:
        name, combinations = (
            _ROUTE_NAMES.get(grid.name, grid.name),
            grid.settings or strategy.build_filter_grid(grid.name),
        )
        candidates += [RouteSpec(name, ((grid.name, settings),)) for settings in combinations]
    if "certified" in predictions:
        candidates.append(CERTIFIED_ROUTE)
    if "hardened" in predictions:
        candidates += _list_hardened_routes(strategy, predictions)
    return list(dict.fromkeys(candidates))


def _list_hardened_routes(strategy: TrainingStrategy, predictions: Mapping[str, Predictions]) -> list[RouteSpec]:
    """Return the hardened model alone, with the certified classifier, and with the model too."""
    filter_name = strategy.hardened_filter_name
    filters = ((filter_name, strategy.build_filter_grid(filter_name)[0]),) if filter_name else ()
    margins = {name: _compute_median_margin(batch) for name, batch in predictions.items()}

    def scale_weight(name: str, relative_weight: float) -> float:
        return float(f"{relative_weight * margins['hardened'] / margins[name]:.2g}")

    weights: dict[str, float] = {"hardened": 1}
    routes, total_weight = [RouteSpec("hardened", filters, weights)], 1.0
    # A certified classifier that no filter protects is far less robust to large attacks than the hardened model.
    if filters and "certified" in predictions:
        weights = weights | {"certified": scale_weight("certified", _CERTIFIED_WEIGHT)}
        routes.append(RouteSpec("ensemble", filters, weights))
        total_weight += _CERTIFIED_WEIGHT
    model_weights = (scale_weight("model", total_weight * weight) for weight in _RELATIVE_VOTE_WEIGHTS)
    return routes + [RouteSpec("vote", filters, weights | {"model": weight}) for weight in model_weights]


def _compute_median_margin(predictions: Predictions) -> float:
    """Return the median positive difference between the two highest scores."""
    if predictions.scores is None:
        return 1.0
    ranked = np.sort(predictions.scores, axis=1)
    margins = ranked[:, -1] - ranked[:, -2]
    return float(np.median(margins[margins > 0])) if margins.any() else 1.0
