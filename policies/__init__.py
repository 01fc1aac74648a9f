"""Policies: YAML rules that select a route for each detection."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.policies.filter_registry import FILTERS, register_filter
    from spikegate.policies.json_schema import build_json_schema
    from spikegate.policies.policy import Policy, RoutePlan, read_filter_settings
    from spikegate.policies.schema import Bounds, Condition, PolicySchema, RouteSchema, Rule
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = [
    "FILTERS",
    "Bounds",
    "Condition",
    "Policy",
    "PolicySchema",
    "RoutePlan",
    "RouteSchema",
    "Rule",
    "build_json_schema",
    "read_filter_settings",
    "register_filter",
]
