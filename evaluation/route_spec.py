"""A route's settings as a hashable value."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from spikegate.evaluation.suite import format_title
from spikegate.policies import FILTERS, Policy


@dataclass(frozen=True)
class RouteSpec:
    """The filters and classifiers of a route. Two routes with equal settings are equal, whatever their names.

    Args:
        name: The route's name in a fitted policy. Candidates that differ only in their settings share it.
        filters: Each filter's name and settings, in order.
        weights: Each classifier's weight in the vote, by name.
    """

    name: str = field(compare=False)
    filters: tuple[tuple[str, dict[str, Any]], ...] = ()
    weights: dict[str, float] = field(default_factory=lambda: {"model": 1})

    def __hash__(self) -> int:
        # A filter's settings may be unhashable, so only equality compares them.
        return hash((tuple(name for name, _ in self.filters), frozenset(self.weights.items())))

    @property
    def title(self) -> str:
        """The label in reports, such as "baf radius=1 window=5ms, hardened"."""
        steps = [format_title(name, settings) for name, settings in self.filters]
        if list(self.weights) != ["model"]:
            steps.append(format_title("vote", self.weights) if len(self.weights) > 1 else next(iter(self.weights)))
        return ", ".join(steps) or "direct"

    def to_mapping(self) -> dict[str, Any]:
        """Return the route's entry under a policy's `routes` key."""
        entry: dict[str, Any] = {}
        if self.filters:
            entry["filters"] = [{name: dict(settings)} if settings else name for name, settings in self.filters]
        if list(self.weights) != ["model"]:
            entry["classifier"] = dict(self.weights) if len(self.weights) > 1 else next(iter(self.weights))
        return entry

    @classmethod
    def from_policy(cls, policy: Policy, route_name: str) -> RouteSpec | None:
        """Return the route `route_name` of `policy`, or `None` if it rejects its input."""
        weights = policy.routes[route_name].classifier_weights
        entries = (policy.document.data["routes"][route_name] or {}).get("filters", [])
        filters = tuple(map(FILTERS.parse_entry, [entries] if isinstance(entries, str) else entries))
        integral_weights = {name: int(weight) if weight == int(weight) else weight for name, weight in weights.items()}
        return cls(route_name, filters, integral_weights) if weights else None


DIRECT_ROUTE = RouteSpec("direct")


def build_trial_policy(routes: Iterable[RouteSpec]) -> Policy:
    """Return a policy that names `routes` "r0", "r1" and so on, and sends every input to "r0"."""
    return Policy.from_routes({f"r{index}": route.to_mapping() for index, route in enumerate(routes)})
