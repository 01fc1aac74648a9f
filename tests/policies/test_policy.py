import json
import pickle
from dataclasses import dataclass
from importlib.resources import files

import pytest

from spikegate import Policy, register_filter
from spikegate.alleviators import BackgroundActivityFilter, MaskFilter
from spikegate.configs import list_builtin_policies
from spikegate.detectors import Detection
from spikegate.policies import FILTERS, build_json_schema
from spikegate.utils import ParameterError, SpikegateError

POLICY = """\
version: 1  # a comment
routes:
  direct: {}
  denoise:
    filters:
      - baf: {radius: 1, window: 5ms}
  mask:
    filters:
      - mf:
          threshold: 25
  hardened:
    filters: [purify]
    classifier: hardened
rules:
  - when: {strength: {below: 0.2}}
    route: direct
  - when: {kind: noise}
    route: denoise
  - when: {kind: hot_pixels}
    route: mask
  - route: hardened
"""


@pytest.fixture
def isolated_registry(monkeypatch):
    monkeypatch.setattr(
        FILTERS, "_factories", {name: FILTERS[name] for name in FILTERS if name not in FILTERS.custom_factories}
    )


def test_select_route_uses_first_matching_rule():
    policy = Policy.from_text(POLICY)
    cases = [(0.19, False, None), (0.2, True, "noise"), (1, True, "hot_pixels"), (0.5, True, "subtle")]
    assert [policy.select_route(Detection(*case)) for case in cases] == ["direct", "denoise", "mask", "hardened"]
    assert policy.text == POLICY
    assert policy.routes["denoise"].filters == (BackgroundActivityFilter(1, "5ms"),)
    assert pickle.loads(pickle.dumps(policy)) == policy


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("{strength: {above: 0.5}}", [0.6]),
        ("{strength: {at_least: 0.5}}", [0.5, 0.6]),
        ("{strength: {at_least: 0.2, below: 0.6}}", [0.5]),
        ("{strength: {at_most: 0.5}, attacked: true}", [0.5]),
        ("{kind: [subtle, noise]}", [0.5, 0.6]),
        ("{attacked: no}", [0.1]),
    ],
)
def test_condition_matches_expected_strengths(when, expected):
    policy = Policy.from_text(f"version: 1\nroutes: {{a: , b: }}\nrules: [{{when: {when}, route: a}}, route: b]")
    cases = Detection(0.1, False, None), Detection(0.5, True, "noise"), Detection(0.6, True, "subtle")
    assert [case.strength for case in cases if policy.select_route(case) == "a"] == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", "line 1: .*version 1; got 2"),
        ("version: 1", "", "'version' is missing"),
        ("rules:", "rule:", "line 14: unknown key 'rule'; did you mean 'rules'"),
        ("filters: [purify]", "filter: [purify]", "line 12: unknown key 'filter'; did you mean 'filters'"),
        ("{below:", "{belw:", "line 15: unknown key 'belw'; did you mean 'below'"),
        ("  mask:", "  denoise:", "line 7: duplicate key 'denoise'"),
        ("route: mask", "route: masks", "line 20: unknown route 'masks'; did you mean 'mask'"),
        ("  - route: hardened\n", "", "line 19: .*final catch-all"),
        ("{kind: hot_pixels}", "{kind: noise, strength: {above: 0.5}}", "line 19: .*unreachable after"),
        ("{kind: hot_pixels}", "{attacked: false}", "line 19: .*unreachable after"),
        ("{kind: noise}", "{kind: noise, attacked: false}", "line 17: .*no input meets"),
        ("- when: {kind: noise}\n    route", "- route", "line 18: .*unreachable after"),
        (
            "{kind: noise}",
            "{kind: hot-pixels}",
            "line 17: unknown kind 'hot-pixels'; did you mean 'hot_pixels'",
        ),
        ("{kind: noise}", "", "line 17: when has no value"),
        ("{kind: noise}", "{}", "line 19: .*unreachable"),
        ("{below: 0.2}", "0.2", "line 15: this condition needs a bound"),
        ("below: 0.2", "below: 20", "line 15: below should be less than or equal to 1; got 20"),
        ("below: 0.2", "below: 0,2", "line 15: .*2"),
        ("- baf:", "- bfa:", "line 6: unknown filter 'bfa'"),
        ("window: 5ms", "window: 5", "line 6: baf: window must be a positive number with a unit"),
        ("threshold: 25", "treshold: 25", "line 10: unknown mf setting 'treshold'; did you mean 'threshold'"),
        ("threshold: 25", "threshold: lots", "line 10: mf: threshold must be a valid integer"),
        ("          threshold", "        threshold", "line 9: write each filter as"),
        ("[purify]", "[median]", "line 12: median filters images, but the input is events; use baf or mf"),
        ("[purify]", "", "line 12: filters has no value"),
        ("classifier: hardened", "reject: true", "line 13: a rejecting route has no filters"),
        ("classifier: hardened", "classifier: {model: -1}", "line 13: model should be greater than 0"),
        ("classifier: hardened", "classifier: [model]", "line 13: classifier is a name or a vote"),
    ],
)
def test_policy_error_names_file_and_line(old, new, message):
    assert old in POLICY
    with pytest.raises(SpikegateError, match=f"^custom.yaml, .*{message}") as error_info:
        Policy.from_text(POLICY.replace(old, new), source="custom.yaml")
    assert "\n" not in str(error_info.value)


def test_policy_accepts_quoted_numbers():
    quoted = Policy.from_text(POLICY.replace("1 ", "'1' ").replace("25", "'25'").replace("0.2", '"0.2"'))
    assert (quoted.routes, quoted.rules) == (Policy.from_text(POLICY).routes, Policy.from_text(POLICY).rules)


@pytest.mark.parametrize("name", list_builtin_policies())
def test_load_accepts_builtin_name(name):
    assert Policy.load(name) == Policy.load(f"{name}.yaml")


def test_register_filter_accepts_plain_dataclass(isolated_registry):
    @dataclass(frozen=True)
    class KeepPolarity:
        polarity: int
        accepts = "events"

        def __call__(self, events):
            return events.select(events.p == self.polarity)

    register_filter("polarity", KeepPolarity)
    policy = Policy.from_text(POLICY.replace("[purify]", "[polarity: {polarity: 1}, mf, mf]"))
    assert policy.routes["hardened"].filters == (KeepPolarity(1), MaskFilter(), MaskFilter())
    assert policy.routes["hardened"].filter_names == ("polarity", "mf", "mf#2")
    with pytest.raises(ParameterError, match="line 12: polarity needs the setting 'polarity'"):
        Policy.from_text(POLICY.replace("purify", "polarity"))
    with pytest.raises(ParameterError, match="built-in"):
        register_filter("mf", KeepPolarity)


def test_from_routes_equals_parsed_yaml():
    parsed = Policy.from_text(POLICY)
    policy = Policy.from_routes(parsed.document.data["routes"], parsed.document.data["rules"])
    assert (policy.routes, policy.rules) == (parsed.routes, parsed.rules)


def test_from_routes_defaults_to_first_route():
    policy = Policy.from_routes({"z": None, "a": {"filters": ["mf"]}})
    assert not policy.is_conditional
    assert policy.select_route(Detection(1, True, "noise")) == "z"


def test_published_json_schema_is_current(isolated_registry):
    """Regenerate it with `spikegate policy schema > configs/policy.schema.json`."""
    assert json.loads((files("spikegate.configs") / "policy.schema.json").read_text()) == build_json_schema()


def test_json_schema_describes_filter_settings(isolated_registry):
    register_filter("plain", lambda size=2, table=None: None)
    entry = build_json_schema()["$defs"]["RouteSchema"]["properties"]["filters"]["anyOf"][1]["items"]["anyOf"][1]
    settings = {name: schema["properties"] for name, schema in entry["properties"].items()}
    assert settings["plain"] == {"size": {"type": "integer", "default": 2}, "table": {}}
    assert settings["purify"] == {"threshold": {"type": "number", "minimum": 0, "maximum": 1, "default": 0.5}}
