"""Text descriptions of a gateway, its rules and its routes."""

import math
from dataclasses import dataclass

import yaml

from spikegate.gateway.artifacts import CalibrationArtifacts
from spikegate.gateway.report.text_format import describe_headline_metrics
from spikegate.gateway.report.text_layout import format_sections
from spikegate.inputs import describe_size
from spikegate.policies import Policy
from spikegate.utils import Document


@dataclass(frozen=True)
class QuotedRule:
    """A policy rule as one line of YAML `text`, with the `line` number where it starts in the policy file."""

    line: int
    text: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.text}"


def quote_rules(policy: Policy) -> list[QuotedRule]:
    """Return the rules of `policy`, in order."""
    line_numbers = policy.document.line_numbers
    return [
        QuotedRule(
            # A rule that comes from a YAML alias has no line of its own.
            line_numbers.get(("rules", index), line_numbers.get(("rules",), 1)),
            yaml.safe_dump(rule, default_flow_style=True, sort_keys=False, width=math.inf, allow_unicode=True)[1:-2],
        )
        for index, rule in enumerate(policy.document.data["rules"])
    ]


def describe_route(policy: Policy, route: str) -> str:
    """Return the filters and classifiers of `route` in `policy`, such as "mask: mf -> model"."""
    plan = policy.routes[route]
    return f"{route}: {' -> '.join([*plan.filter_names, ' + '.join(plan.classifier_weights) or 'reject'])}"


def describe_gateway(policy: Policy, artifacts: CalibrationArtifacts | None) -> str:
    """Return the text of `str(gateway)`: input profile, rules, routes and the report's headline metrics."""
    status = "not calibrated"
    if artifacts:
        profile = artifacts.profile
        status = f"calibrated on {describe_size(profile.kind, profile.shape)}, {profile.class_count} classes"
    used_routes = dict.fromkeys(rule.route for rule in policy.rules)
    sections = {
        "Gateway": [status],
        "Rules": [rule.text for rule in quote_rules(policy)],
        "Routes in use": [describe_route(policy, route) for route in used_routes],
    }
    if artifacts and artifacts.report:
        if Document.parse(artifacts.report.provenance.policy or "{}").data == policy.document.data:
            sections |= describe_headline_metrics(artifacts.report)
        else:
            sections["Report"] = ["of another policy; evaluate this policy for its metrics"]
    return "\n".join(format_sections(sections))
