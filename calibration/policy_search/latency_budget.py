"""The latency that each route adds to the model's, measured on this machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers import Classifier
from spikegate.evaluation import DIRECT_ROUTE, RouteSpec, SampleSet, build_trial_policy, time_call
from spikegate.gateway import Gateway
from spikegate.utils import format_duration

_SAMPLE_COUNT, _REPEAT_COUNT = 25, 3


@dataclass(frozen=True)
class LatencyBudget:
    """The `max_microseconds` that unflagged input's route may add, and the `added_seconds` of each route."""

    max_microseconds: int
    added_seconds: Mapping[RouteSpec, float]

    def allows_route(self, route: RouteSpec) -> bool:
        """Return whether `route` is within the budget. The direct route is the fastest, so it is always allowed."""
        return route == DIRECT_ROUTE or self.added_seconds[route] <= self.max_microseconds / 1e6

    def format_latency(self, route: RouteSpec) -> str:
        """Return the added latency of `route` in milliseconds."""
        return f"{self.added_seconds[route] * 1e3:.2f} ms"

    @property
    def notes(self) -> list[str]:
        """A report note if even the direct route exceeds the budget."""
        if self.added_seconds[DIRECT_ROUTE] <= self.max_microseconds / 1e6:
            return []
        latency, budget = self.format_latency(DIRECT_ROUTE), format_duration(self.max_microseconds)
        return [f"The direct route adds {latency}, which exceeds the latency budget of {budget}."]


def measure_added_seconds(gateway: Gateway, routes: Sequence[RouteSpec], dataset: SampleSet) -> dict[RouteSpec, float]:
    """Return each route's median time in the detector, the filters and other classifiers, for the clean `dataset`."""
    stub = _ConstantClassifier(gateway.model, dataset.predictions.to_scores(dataset.class_count)[0])
    gateways = [gateway.replace(model=stub, policy=build_trial_policy([route])) for route in routes]
    samples = dataset.samples[:_SAMPLE_COUNT]
    seconds = [[[time_call(timed, sample) for sample in samples] for timed in gateways] for _ in range(_REPEAT_COUNT)]
    # The minimum over the repeats excludes compilation and other processes' load.
    return dict(zip(routes, np.median(np.min(seconds, axis=0), axis=1).tolist(), strict=True))


class _ConstantClassifier(Classifier):
    """Replaces the model, so that timing neither includes it nor uses its query budget."""

    def __init__(self, model: Classifier, scores: NDArray[np.float32]) -> None:
        self.encoding, self._scores = model.encoding, scores

    def predict(self, samples: Sequence[Any], key: bytes) -> NDArray[np.float32]:
        return np.tile(self._scores, (len(samples), 1))
