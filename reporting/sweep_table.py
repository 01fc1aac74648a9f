"""The table of the candidate routes that the policy search measured."""

import re
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

from spikegate.evaluation import RouteSpec
from spikegate.gateway import Rate, Report, RouteSettings, Sweep
from spikegate.policies import Policy
from spikegate.utils import ParameterError, to_microseconds

# A number or duration in a title, for reports that stored no settings.
_TITLE_VALUE = re.compile(r"=(\d+(?:\.\d+)?)(us|ms|s)?\b")


@dataclass(frozen=True)
class SweepRow:
    """One candidate route's accuracy on the tuning samples.

    Attributes:
        title: The candidate's display title.
        clean: Its accuracy on clean input.
        mean_attacked: Its mean accuracy over the attacks, if any were run.
        worst_attack: The title of the attack with the lowest accuracy, and that accuracy.
        route_names: The policy's routes that have these settings.
    """

    title: str
    clean: Rate
    mean_attacked: float | None
    worst_attack: tuple[str, Rate] | None
    route_names: list[str]


def build_sweep_rows(report: Report, policy: Policy) -> list[SweepRow]:
    """Return the sweeps of `report`, each family by ascending settings, with the routes of `policy` that use them."""
    route_specs = {name: spec for name in policy.routes if (spec := RouteSpec.from_policy(policy, name))}
    # Calibration lists a family's settings by preference, but a sweep is read in order of value.
    families = [_split_settings(sweep)[0] for sweep in report.sweeps]

    def get_sort_key(sweep: Sweep) -> tuple[int, list[float]]:
        family, values = _split_settings(sweep)
        return families.index(family), values

    rows = []
    for sweep in sorted(report.sweeps, key=get_sort_key):
        attacks = {name: rate for name, rate in sweep.accuracy.items() if name != "clean"}
        mean_attacked = fmean(rate.value for rate in attacks.values()) if attacks else None
        worst_attack = min(attacks.items(), key=lambda item: item[1].value, default=None)
        route_names = [name for name, spec in route_specs.items() if _is_same_route(sweep, spec)]
        rows.append(SweepRow(sweep.route, sweep.accuracy["clean"], mean_attacked, worst_attack, route_names))
    return rows


def _is_same_route(sweep: Sweep, spec: RouteSpec) -> bool:
    if sweep.settings is None:
        return sweep.route == spec.title
    return sweep.settings == RouteSettings(filters=list(spec.filters), classifiers=dict(spec.weights))


def _split_settings(sweep: Sweep) -> tuple[object, list[float]]:
    """Return what identifies the sweep's family, and its numeric settings, with durations in microseconds."""
    if sweep.settings is None:
        matches = _TITLE_VALUE.findall(sweep.route)
        values = [_to_number(number + unit if unit else float(number)) or 0 for number, unit in matches]
        return _TITLE_VALUE.sub("", sweep.route), values
    family: list[object] = []
    values = []
    for name, settings in [*sweep.settings.filters, ("classifiers", sweep.settings.classifiers)]:
        numbers = {key: _to_number(value) for key, value in settings.items()}
        family.append((name, {key: value if numbers[key] is None else ... for key, value in settings.items()}))
        values += [number for number in numbers.values() if number is not None]
    return family, values


def _to_number(value: object) -> float | None:
    if isinstance(value, str):
        with suppress(ParameterError):
            return to_microseconds(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None
