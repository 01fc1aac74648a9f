"""Matching of a policy's rules, and detection of unreachable ones."""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise, product, starmap

from spikegate.classifiers import Guarantee
from spikegate.detectors import ATTACKED_STRENGTH, KINDS, Detection
from spikegate.policies.schema import Bounds, Rule
from spikegate.utils import DocumentError, format_unknown_name

# Rules times equivalence classes of inputs. 100 rules with distinct strengths need a third of this.
MAX_RULE_CHECKS = 1_000_000


def find_matching_rule(rules: Sequence[Rule], detection: Detection, guarantee: Guarantee) -> int:
    """Return the index of the first of the validated `rules` that matches `detection` and `guarantee`."""
    for index, rule in enumerate(rules):
        if rule.when is None or rule.when.matches(detection, guarantee):
            return index
    raise AssertionError("the last rule matches every detection")


def is_route_guaranteed(rules: Sequence[Rule], route_names: Collection[str], minimum: Guarantee) -> bool:
    """Return whether every input with at least the `minimum` values takes one of `route_names`, whatever its detection.

    The answer may be a false `False`, but never a false `True`.
    """
    for rule in rules:
        if rule.route in route_names:
            if rule.when is None or rule.when.matches_all_from(minimum):
                return True
        elif rule.when is None or not rule.when.matches_none_from(minimum):
            return False
    return False


def validate_rules(rules: Sequence[Rule], route_names: Collection[str]) -> None:
    """Check that every input matches a rule, and that every rule is reachable and names one of `route_names`.

    Raises:
        DocumentError: With a key path that starts at the index of the invalid rule.
    """
    for index, rule in enumerate(rules):
        if rule.route not in route_names:
            raise DocumentError(format_unknown_name("route", rule.route, route_names), index, "route", value=rule.route)
    last_index = len(rules) - 1
    if all(rule.when is not None for rule in rules):
        raise DocumentError("the rules need a final catch-all; end them with '- route: NAME' and no 'when'", last_index)
    cases = _enumerate_cases(rules)
    reachable = {find_matching_rule(rules, *case) for case in cases}
    # A catch-all is required, so it is valid even after rules that cover every detection.
    if all(rule.when for rule in rules[:-1]):
        reachable.add(last_index)
    for index, rule in enumerate(rules):
        if index in reachable:
            continue
        if rule.when is not None and not any(rule.when.matches(*case) for case in cases):
            raise DocumentError(
                "this rule is unreachable, since no input meets its condition "
                f"(an input is attacked and has a kind only from strength {ATTACKED_STRENGTH}); change it",
                index,
            )
        raise DocumentError("this rule is unreachable after the rules above; move it up or remove it", index)


def _enumerate_cases(rules: Sequence[Rule]) -> list[tuple[Detection, Guarantee]]:
    """Return an input of each equivalence class: every kind, at and between all the bounds."""
    conditions = [rule.when for rule in rules if rule.when]
    strengths = _enumerate_values((condition.strength for condition in conditions), ATTACKED_STRENGTH, 1.0)
    detections = [
        Detection(strength, strength >= ATTACKED_STRENGTH, kind)
        for strength in strengths
        for kind in (KINDS if strength >= ATTACKED_STRENGTH else [None])
    ]
    values = [_enumerate_values(getattr(condition, name) for condition in conditions) for name in Guarantee._fields]
    if len(rules) * len(detections) * math.prod(map(len, values)) > MAX_RULE_CHECKS:
        raise DocumentError("the rules have too many distinct bounds to check; use fewer radii or strengths", 0)
    return list(product(detections, starmap(Guarantee, product(*values))))


def _enumerate_values(all_bounds: Iterable[Bounds | None], *fixed_values: float) -> set[float]:
    bound_values = [value for bounds in all_bounds if bounds for value in bounds.model_dump(exclude_none=True).values()]
    values = {0.0, *fixed_values, *bound_values}
    if bound_values and not fixed_values:
        values.add(max(values) + 1)  # A radius has no upper limit.
    return values | {(low + high) / 2 for low, high in pairwise(sorted(values))}
