"""The optimization runs that together cover every way to reach a route of a gateway for recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from spikegate.attacks.events.optimization.certified_route import RadiusRule
from spikegate.attacks.events.optimization.detector_evasion import DetectorEvasion
from spikegate.attacks.events.optimization.edit_selection import EditSelector
from spikegate.attacks.target import UNFLAGGED_DETECTIONS, Target, WeightedModels
from spikegate.detectors import ATTACKED_STRENGTH, KINDS, Detection, Kind

_TRIGGER_KINDS: tuple[Kind, ...] = "hot_pixels", "noise"
_ALL_DETECTIONS = UNFLAGGED_DETECTIONS + [
    Detection(strength, True, kind) for strength, kind in product(np.linspace(ATTACKED_STRENGTH, 1, 50).tolist(), KINDS)
]


@dataclass(frozen=True)
class Run:
    """One optimization against one route.

    Attributes:
        models: The route's classifiers.
        selector: Selects edits that pass the route's filters.
        evasion: Keeps the recording unflagged, if set.
        trigger_kind: The kind to trigger in the detector, so that the policy selects the route.
        radius_rule: The rule that the certified radius must get under, so that the policy selects the route.
    """

    models: WeightedModels
    selector: EditSelector
    evasion: DetectorEvasion | None
    trigger_kind: Kind | None
    radius_rule: RadiusRule | None


def plan_runs(target: Target) -> list[Run]:
    """Return a run for each route that is not certified, and further runs that control the detector."""
    gateway, certified = target.gateway, target.certified

    def create_run(
        name: str, detections: Sequence[Detection], evasion: DetectorEvasion | None = None, kind: Kind | None = None
    ) -> Run:
        route = gateway.routes[name]
        selector = EditSelector(
            allow_deletions=True,
            event_filter=route.apply_filters if route.filters else None,
            insertion_filter=evasion.remove_suspicious_events if evasion else None,
        )
        radius_rule = RadiusRule.find_for_route(certified, gateway.policy, name, detections) if certified else None
        models = [] if name in target.list_certified_routes() else target.get_route_models(route)
        return Run(models, selector, evasion, kind, radius_rule)

    runs = [create_run(name, _ALL_DETECTIONS) for name in target.list_routes()]
    if gateway.detector:
        evasion, unflagged_routes = DetectorEvasion(gateway.detector, target.device), target.list_unflagged_routes()
        runs += [create_run(name, UNFLAGGED_DETECTIONS, evasion) for name in unflagged_routes]
        for kind in _TRIGGER_KINDS:
            detection = Detection(0.5, True, kind)
            if (name := gateway.policy.select_route(detection)) not in unflagged_routes:
                runs.append(create_run(name, [detection], None, kind))
    return [run for run in runs if run.models]
