"""The measurements by which the policy search compares routes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from spikegate.calibration.policy_search.latency_budget import LatencyBudget
from spikegate.detectors import Kind
from spikegate.evaluation import DIRECT_ROUTE, Outcome, RouteSpec

# The critical value of a one-sided test at the 5% level.
_Z_CRITICAL = 1.645
LOSS_TOLERANCE = 1e-9


def compute_loss_bound(reference_correct: NDArray[np.bool_], correct: NDArray[np.bool_]) -> float:
    """Return the accuracy lost against a reference, plus `0.5 * sqrt(2 * (min(b, c) - 1)) / sample_count`.

    `b` and `c` count the samples that only one of the two classifies correctly. The added term covers a loss that
    chance gains conceal. The first exchange is free, since on a small split it alone would exceed the budget.
    """
    lost_count, gained_count = np.sum(reference_correct & ~correct), np.sum(correct & ~reference_correct)
    exchanged_count = max(int(min(lost_count, gained_count)) - 1, 0)
    return float(lost_count - gained_count + 0.5 * np.sqrt(2 * exchanged_count)) / len(correct)


@dataclass(frozen=True)
class RouteMetrics:
    """The results of the candidate routes on the tuning split.

    Args:
        clean: The outcome on clean samples.
        attacks: The outcome of each attack, by title.
        max_clean_loss: The suite's `clean_cost`: the accuracy, as a fraction, that unflagged input may lose.
        evader_correct: For each route, which samples it classified correctly under all of the evader's attacks.
            Empty if the evader did not run.
        harmless: The outcome of each harmless change, by title.
        latency: The latency budget, if there is one.
    """

    clean: Outcome
    attacks: Mapping[str, Outcome]
    max_clean_loss: float
    evader_correct: Mapping[RouteSpec, NDArray[np.bool_]] = field(default_factory=dict)
    harmless: Mapping[str, Outcome] = field(default_factory=dict)
    latency: LatencyBudget | None = None

    def compute_clean_loss(self, route: RouteSpec) -> float:
        """Return the clean accuracy of the direct route minus that of `route`."""
        return float(self.clean.correct[DIRECT_ROUTE].mean() - self.clean.correct[route].mean())

    def compute_excess_loss(self, route: RouteSpec) -> float:
        """Return by how much `compute_loss_bound` of `route` against `direct` exceeds `max_clean_loss`, or 0."""
        loss = compute_loss_bound(self.clean.correct[DIRECT_ROUTE], self.clean.correct[route])
        return max(loss - self.max_clean_loss - LOSS_TOLERANCE, 0)

    def is_within_accuracy_budget(self, route: RouteSpec) -> bool:
        """Return whether `route` has no excess loss."""
        return not self.compute_excess_loss(route)

    def filter_by_harmless_loss(self, routes: Sequence[RouteSpec], kind: Kind | None) -> list[RouteSpec]:
        """Return the routes within `max_clean_loss` on harmless changes detected as `kind`, or else the closest."""

        def compute_loss(route: RouteSpec, outcome: Outcome) -> float:
            mask = np.array([verdict.kind == kind for verdict in outcome.verdicts])
            return float((outcome.correct[DIRECT_ROUTE] & mask).mean() - (outcome.correct[route] & mask).mean())

        outcomes = self.harmless.values()
        losses = [max((compute_loss(route, outcome) for outcome in outcomes), default=0) for route in routes]
        max_loss = max(self.max_clean_loss, min(losses)) + LOSS_TOLERANCE
        return [route for route, loss in zip(routes, losses, strict=True) if loss <= max_loss]

    def get_attacked_correct(self, route: RouteSpec) -> NDArray[np.bool_]:
        """Return which attacked samples `route` classified correctly, concatenated over `attacks`."""
        return np.concatenate([np.zeros(0, bool), *(outcome.correct[route] for outcome in self.attacks.values())])

    def is_significantly_weaker(self, route: RouteSpec, reference: RouteSpec) -> bool:
        """Return whether the evader succeeds more often against `route` than `reference`, by McNemar's test."""
        if not self.evader_correct:
            return False
        correct, reference_correct = self.evader_correct[route], self.evader_correct[reference]
        return bool(
            reference_correct.sum() - correct.sum() > _Z_CRITICAL * np.sqrt(np.sum(correct != reference_correct))
        )
