"""Policies, which select a route for each input."""

import os
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml

from spikegate.classifiers import Certificate, Guarantee
from spikegate.configs import list_builtin_policies, resolve_config
from spikegate.detectors import Detection
from spikegate.inputs import InputKind
from spikegate.policies.filter_registry import FILTERS
from spikegate.policies.rules import find_matching_rule, is_route_guaranteed, validate_rules
from spikegate.policies.schema import VERSION, PolicySchema, RouteSchema, Rule
from spikegate.utils import NAME_PATTERN, Document


@dataclass(frozen=True)
class RoutePlan:
    """A route as the policy defines it, before it is bound to classifiers and a calibration.

    Attributes:
        filter_names: The name of each filter. Repeats are numbered: `baf`, `baf#2`.
        filters: The filters, in order.
        classifier_weights: The weight of each classifier in the vote, by name. Empty for a rejecting route.
        is_fitted: Whether a calibration's settings replace those of the filters.
    """

    filter_names: tuple[str, ...]
    filters: tuple[Any, ...]
    classifier_weights: Mapping[str, float]
    is_fitted: bool = False


class Policy:
    """A validated policy. Create one with `load`, `from_text` or `from_routes`.

    Args:
        document: The parsed YAML.

    Attributes:
        routes: The routes, by name.
        rules: The rules, in order.
        radius_rule_index: The first rule with a condition on a certificate, or `None`.
        accepts: The input kind that the filters require, or `None` if no filter declares one.

    Raises:
        ParameterError: If the policy is invalid. The message names the file and line.
    """

    def __init__(self, document: Document) -> None:
        schema = document.validate_model(PolicySchema)
        self.document = document
        self.routes: Mapping[str, RoutePlan] = {
            name: _build_route_plan(document, name, route) for name, route in schema.routes.items()
        }
        self.rules: tuple[Rule, ...] = tuple(schema.rules)
        with document.locate_errors("rules"):
            validate_rules(self.rules, self.routes)
        has_radius = [bool(rule.when and rule.when.needs_certificate) for rule in self.rules]
        self.radius_rule_index = has_radius.index(True) if any(has_radius) else None
        filters = (route_filter for plan in self.routes.values() for route_filter in plan.filters)
        kinds = (getattr(route_filter, "accepts", None) for route_filter in filters)
        self.accepts: InputKind | None = next(filter(None, kinds), None)
        if self.accepts:
            self.validate_input_kind(self.accepts)

    @classmethod
    def from_text(cls, text: str | bytes, source: str = "<policy>") -> Policy:
        """Parse a policy.

        Args:
            text: The YAML, or its UTF-8 bytes.
            source: The file name that errors show.

        Raises:
            SpikegateError: If the YAML or the policy is invalid.
        """
        return cls(Document.parse(text, source))

    @classmethod
    def from_routes(
        cls, routes: Mapping[str, Mapping[str, Any] | None], rules: Sequence[Mapping[str, Any]] | None = None
    ) -> Policy:
        """Create a policy from plain data.

        Args:
            routes: The value of the YAML key `routes`.
            rules: The value of the YAML key `rules`. By default every input takes the first route.

        Raises:
            ParameterError: If the policy is invalid.
        """
        rules = [{"route": next(iter(routes), "")}] if rules is None else rules
        # A policy always has YAML text, which bundles store and errors refer to.
        data = {"version": VERSION, "routes": dict(routes), "rules": list(rules)}
        return cls.from_text(yaml.safe_dump(data, sort_keys=False))

    @classmethod
    def load(cls, policy: str | os.PathLike[str] | Policy) -> Policy:
        """Load a policy.

        Args:
            policy: A path, a built-in name such as "always-mask", or a `Policy`, which is returned as it is.
                A file takes precedence over a built-in policy of the same name.

        Raises:
            FileNotFoundError: If there is no such file or built-in policy.
            SpikegateError: If the YAML or the policy is invalid.
        """
        return policy if isinstance(policy, Policy) else cls(resolve_config("policy", policy, list_builtin_policies()))

    @property
    def text(self) -> str:
        """The YAML as written, with its comments."""
        return self.document.text

    @property
    def source(self) -> str:
        """The file name that errors show."""
        return self.document.source

    @property
    def is_conditional(self) -> bool:
        """Whether the route depends on the input."""
        return len(self.rules) > 1

    def select_route(self, detection: Detection, certificate: Certificate | None = None) -> str:
        """Return the route name of the rule at `find_rule_index`."""
        return self.rules[self.find_rule_index(detection, certificate)].route

    def find_rule_index(self, detection: Detection, certificate: Certificate | None = None) -> int:
        """Return the index of the first rule that matches `detection` and `certificate` (by default all 0)."""
        return find_matching_rule(
            self.rules, detection, certificate.compute_guarantee(0) if certificate else Guarantee()
        )

    def count_stable_steps(self, certificate: Certificate, route_names: Collection[str]) -> int:
        """Return how many of the steps of `certificate` an input can move and provably take one of `route_names`."""

        def can_leave_routes(step_count: int) -> bool:
            return not is_route_guaranteed(self.rules, route_names, certificate.compute_guarantee(step_count))

        if not can_leave_routes(certificate.step_count):
            return certificate.step_count
        return bisect_left(range(1, certificate.step_count + 1), True, key=can_leave_routes)

    def validate_input_kind(self, kind: InputKind) -> None:
        """Check that every filter accepts inputs of `kind`.

        Raises:
            DocumentError: For the first filter that does not.
        """
        for route, plan in self.routes.items():
            for index, (name, route_filter) in enumerate(zip(plan.filter_names, plan.filters, strict=True)):
                if (accepted_kind := getattr(route_filter, "accepts", kind)) != kind:
                    alternatives = [other for other in FILTERS if getattr(FILTERS[other], "accepts", None) == kind]
                    raise self.document.create_error(
                        ("routes", route, "filters", index),
                        f"{name} filters {accepted_kind}, but the input is {kind}; use {' or '.join(alternatives)}",
                    )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __str__(self) -> str:
        return self.text

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Show the YAML in IPython."""
        printer.text(self.text)

    def __repr__(self) -> str:
        return f"<Policy {self.source}: routes {', '.join(self.routes)}>"


def read_filter_settings(document: Document) -> dict[str, dict[str, Any]]:
    """Return the first settings of each filter in a policy's `document`, which need not have been validated."""
    settings: dict[str, dict[str, Any]] = {}
    with suppress(ValueError):
        for route in document.validate_model(PolicySchema).routes.values():
            for name, values in map(FILTERS.parse_entry, route.filters):
                settings.setdefault(name, values)
    return settings


def _build_route_plan(document: Document, route_name: str, route: RouteSchema) -> RoutePlan:
    if not NAME_PATTERN.fullmatch(route_name):
        message = f"a route name must be one word, such as 'denoise'; got {route_name!r}"
        raise document.create_error(("routes", route_name), message)
    filter_names: list[str] = []
    filters = []
    for index, entry in enumerate(route.filters):
        with document.locate_errors("routes", route_name, "filters", index):
            name, settings = FILTERS.parse_entry(entry)
            repeat_count = sum(previous.partition("#")[0] == name for previous in filter_names)
            filter_names.append(f"{name}#{repeat_count + 1}" if repeat_count else name)
            filters.append(FILTERS.build(name, settings))
    return RoutePlan(tuple(filter_names), tuple(filters), {} if route.reject else route.classifier, route.fitted)
