import pytest

from spikegate import Policy
from spikegate.gateway import Rate, RouteSettings, Sweep
from spikegate.reporting.sweep_table import build_sweep_rows
from support.reports import make_report


@pytest.mark.parametrize("has_settings", [True, False])
def test_sweep_rows_ascend_within_family_and_name_policy_routes(has_settings):
    """With settings the titles are arbitrary; without, as in older reports, they are parsed."""
    filters = [("mf", "threshold", 30), ("baf", "window", "1ms"), ("baf", "window", "500us"), ("mf", "threshold", 4)]
    sweeps = [
        Sweep(
            route=f"candidate {index}" if has_settings else f"{name} {key}={value}",
            accuracy={"clean": Rate(count=index, total=10)},
            settings=RouteSettings(filters=[(name, {key: value})], classifiers={"model": 1}) if has_settings else None,
        )
        for index, (name, key, value) in enumerate(filters)
    ]
    policy = Policy.from_routes({"denoise": {"filters": [{"baf": {"window": "1ms"}}]}, "refuse": {"reject": True}})
    rows = build_sweep_rows(make_report(sweeps=sweeps), policy)
    assert [(row.clean.count, row.route_names) for row in rows] == [(3, []), (0, []), (2, []), (1, ["denoise"])]
