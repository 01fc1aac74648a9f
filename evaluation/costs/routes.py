"""The cost of each stage and route for one input. Operations are counted; energy and cores are estimated."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

import numpy as np

from spikegate.evaluation.costs.stages import (
    Cost,
    Prices,
    estimate_classifier_cost,
    estimate_detector_cost,
    estimate_filter_cost,
)
from spikegate.gateway import BARE, Gateway, format_table
from spikegate.inputs import as_samples, is_empty
from spikegate.utils import ParameterError

_HEADINGS = "spikes read", "operations", "dense", "nJ (est.)", "cores (est.)", "inputs/s/W (est.)"


@dataclass(frozen=True)
class Costs:
    """Mean costs for one input. A cost is `None` if it includes a black box, such as a `FunctionClassifier`.

    Args:
        prices: The hardware cost model.
        stages: The detector, each classifier, and each route's filters.
        always_on: The bare model, and each route without the detector.
        routed: Each route with the detector.
        gateway: The detector and the routes that the samples took. Its `cores` cover every stage that a rule uses.
    """

    prices: Prices
    stages: Mapping[str, Cost | None]
    always_on: Mapping[str, Cost | None]
    routed: Mapping[str, Cost | None]
    gateway: Cost | None

    @property
    def rows(self) -> dict[str, Cost | None]:
        """Every cost, by its label in the table."""
        return {
            **{f"stage: {name}": cost for name, cost in self.stages.items()},
            **{f"always on: {name}": cost for name, cost in self.always_on.items()},
            **{f"gateway: route {name}": cost for name, cost in self.routed.items()},
            "gateway: mean": self.gateway,
        }

    @property
    def note(self) -> str:
        """The table's caption."""
        return (
            "Means for one input. Operations skip zero inputs; dense operations do not. Energy, cores and inputs per "
            f"second per watt are estimates from {self.prices}."
        )

    def as_dict(self) -> dict[str, Any]:
        """Return the JSON values that `Report.costs` stores."""
        rows = {name: cost and asdict(cost) | self._estimate_energy(cost) for name, cost in self.rows.items()}
        return {"note": self.note, "prices": asdict(self.prices), "rows": rows}

    def __str__(self) -> str:
        table = [["", *_HEADINGS]]
        for name, cost in self.rows.items():
            if cost is None:
                table.append([name, "black box"])
                continue
            energy, efficiency = self._estimate_energy(cost).values()
            values = cost.spikes_read, cost.operations, cost.dense_operations, energy, cost.cores, efficiency
            table.append([name, *("-" if value is None else f"{value:,.0f}" for value in values)])
        return "\n".join([*format_table(table), "", self.note])

    def _estimate_energy(self, cost: Cost) -> dict[str, float | None]:
        return {
            "nanojoules": self.prices.compute_nanojoules(cost),
            "inputs_per_joule": self.prices.compute_inputs_per_joule(cost),
        }


def estimate_costs(gateway: Gateway, samples: Iterable[Any], prices: Prices | None = None) -> Costs:
    """Count the operations that `samples` cause in each stage of `gateway`.

    Args:
        gateway: The gateway. Its counters and flagged store are not changed.
        samples: Recordings or images. A few dozen are enough.
        prices: The hardware cost model, by default `Prices()`.

    Returns:
        The mean costs for one input. Printing them gives a table.

    Raises:
        ParameterError: If every sample is empty.
    """
    prices, batch = prices or Prices(), [sample for sample in as_samples(samples) if not is_empty(sample)]
    if not batch:
        raise ParameterError("samples must contain at least one sample that is not empty", "samples")
    verdicts = gateway.replace(shadow=False, keep=None).classify(batch)
    detector_costs = [estimate_detector_cost(gateway.detector, batch, prices)] if gateway.detector else []
    stages: dict[str, Cost | None] = {"detector": detector_costs[0]} if detector_costs else {}
    stages["model"] = estimate_classifier_cost(gateway.model, batch, prices)
    always_on, routed = {BARE: stages["model"]}, {}
    for name in gateway.routes:
        standalone_costs, routed_costs = _estimate_route_costs(gateway, name, batch, prices, stages)
        always_on[name], routed[name] = _sum_costs(standalone_costs), _sum_costs([*detector_costs, *routed_costs])
    policy = gateway.policy
    used_stages = {
        "detector",
        *(name for rule in policy.rules for name in policy.routes[rule.route].classifier_weights),
    }
    # A recording that violates an input limit takes none of the policy's routes.
    mean = _sum_costs([routed.get(verdict.route, Cost()) for verdict in verdicts], 1 / len(verdicts))
    total = _sum_costs([cost for name, cost in stages.items() if name in used_stages])
    return Costs(prices, stages, always_on, routed, total and mean and replace(mean, cores=total.cores))


def _estimate_route_costs(
    gateway: Gateway, route_name: str, batch: list[Any], prices: Prices, stages: dict[str, Cost | None]
) -> tuple[list[Cost | None], list[Cost | None]]:
    """Return the cost of each step of a route, without and with the detector, and add new steps to `stages`."""
    plan, route, filtered = gateway.policy.routes[route_name], gateway.routes[route_name], batch
    standalone_costs, routed_costs = [], []
    for name, sample_filter in zip(plan.filter_names, route.filters, strict=True):
        stages[f"{name} (in {route_name})"] = cost = estimate_filter_cost(sample_filter, filtered)
        standalone_costs.append(cost)
        # The detector's event scores stay valid until a filter changes the events.
        routed_costs.append(estimate_filter_cost(sample_filter, filtered, bool(gateway.detector) and filtered is batch))
        filtered = [sample_filter(sample) for sample in filtered]
    for name, (classifier, _) in zip(plan.classifier_weights, route.weighted_classifiers, strict=True):
        is_known = filtered is batch and name in stages
        cost = stages[name] if is_known else estimate_classifier_cost(classifier, filtered, prices)
        stages.setdefault(name, cost)
        standalone_costs.append(cost)
        routed_costs.append(cost)
    return standalone_costs, routed_costs


def _sum_costs(costs: Sequence[Cost | None], scale: float = 1) -> Cost | None:
    values = [astuple(cost) for cost in costs if cost is not None]
    if len(values) < len(costs):
        return None
    return Cost(*(scale * np.sum(values, axis=0)).tolist()) if values else Cost()
