import pytest

from spikegate import Policy
from spikegate.evaluation import DIRECT_ROUTE, RouteSpec, build_trial_policy

DENOISE = RouteSpec("denoise", (("baf", {"radius": 1, "window": "5ms"}),))
VOTE = RouteSpec("vote", (("purify", {"threshold": 0.5}),), {"hardened": 1, "model": 0.35})


@pytest.mark.parametrize(
    ("route", "title"),
    [
        (DIRECT_ROUTE, "direct"),
        (DENOISE, "baf radius=1 window=5ms"),
        (RouteSpec("hardened", (), {"hardened": 1}), "hardened"),
        (VOTE, "purify threshold=0.5, vote hardened=1 model=0.35"),
    ],
)
def test_route_spec_keeps_title_and_equality_through_policy(route, title):
    restored = RouteSpec.from_policy(build_trial_policy([route]), "r0")
    assert restored.title == route.title == title
    assert {restored} == {route}


def test_route_specs_with_different_settings_are_distinct_keys():
    assert len({DENOISE, RouteSpec("denoise", (("baf", {"radius": 2, "window": "5ms"}),))}) == 2


def test_from_policy_returns_none_for_reject_route():
    assert RouteSpec.from_policy(Policy.from_routes({"drop": {"reject": True}}), "drop") is None
