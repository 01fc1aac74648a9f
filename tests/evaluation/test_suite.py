from dataclasses import dataclass, field

import numpy as np
import pytest

from spikegate import Events, Gateway, evaluate, register_attack
from spikegate.attacks import Attack, Noise
from spikegate.calibration import Suite
from spikegate.configs import list_builtin_suites
from spikegate.evaluation import load_suite_for_samples
from support import digits


@pytest.mark.parametrize("name", list_builtin_suites())
def test_builtin_suites_load(name):
    assert Suite.load(name).evaluated


def test_lists_expand_to_every_combination():
    suite = Suite.from_text(
        "version: 1\nattacks: [noise: {magnitude: [0.1, 1]}]\nfilters: [mf, baf: {radius: [1, 2], window: [1ms, 2ms]}]"
    )
    assert suite.attacks == {"noise magnitude=0.1": Noise(0.1), "noise magnitude=1": Noise(1)}
    assert [len(grid.settings) for grid in suite.filters] == [0, 4]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("attacks:\n  - frame\n  - dahs", r"line 4: .*dash"),
        ("attacks:\n  - noise: {magnitud: 1}", r"line 3: .*magnitude"),
        ("attacks:\n  - noise: {magnitude: [0.5, 2]}", r"line 3: .*magnitude.* 1"),
        ("attacks:\n  - noise: {magnitude: []}", r"line 3: .*empty"),
        ("attacks: [frame]\nfilters:\n  - baf: {window: 5}", r"line 4: .*unit"),
        ("attacks: [frame]\nefort: 2", r"line 3: .*effort"),
        (f"attacks:\n  - dash: {{queries: {list(range(1, 502))}}}", r"line 3: .*limit"),
    ],
)
def test_suite_errors_report_line_number(body, message):
    with pytest.raises(ValueError, match=message):
        Suite.from_text(f"version: 1\n{body}")


def test_registered_attack_is_evaluated_with_its_init_fields_as_settings():
    @dataclass(frozen=True)
    class Blackout(Attack):
        keep: int = 0
        cache: dict = field(default_factory=dict, init=False)

        def perturb(self, target, samples, labels, rng):
            return [sample.select(np.arange(len(sample)) < self.keep) for sample in samples]

    register_attack("blackout", Blackout)
    suite = Suite.from_text("version: 1\nattacks: [blackout: {keep: [0, 1000000]}]")
    report = evaluate(Gateway(digits.build_black_box(), "always-mask"), *digits.get_test_samples(10), suite=suite)
    assert [row.accuracy["bare"].count for row in report.attacks] == [0, report.clean.accuracy["bare"].count]
    assert [row.settings for row in report.attacks] == [{"keep": 0}, {"keep": 1000000}]


def test_lists_expand_inside_nested_entries():
    suite = Suite.from_text("version: 1\nattacks: [sparse_gradient: {aware_of: {baf: {radius: [1, 2], window: 1ms}}}]")
    assert list(suite.attacks) == [f"sparse_gradient aware_of=(baf radius={radius} window=1ms)" for radius in (1, 2)]


@pytest.mark.parametrize(
    ("value", "expected"), [("true", (True, None)), ("false", (False, None)), ("{radius: 0.1}", (True, 0.1))]
)
def test_certified_is_flag_or_radius(value, expected):
    suite = Suite.from_text(f"version: 1\nattacks: [frame]\ncertified: {value}")
    assert (suite.certified, suite.certified_radius) == expected


def test_extends_merges_files_and_builtin_suite(tmp_path):
    (tmp_path / "shared").mkdir()
    base = "version: 1\nextends: quick\nattacks: [recorded: {path: hand.npz}]\nsamples: {tuning: 7}\nevader: null"
    (tmp_path / "shared/base.yaml").write_text(base)
    (tmp_path / "a.yaml").write_text(
        "version: 1\nextends: shared/base.yaml\nattacks: [noise: {magnitude: [0.1, 1]}]\neffort: 2"
    )
    suite, quick = Suite.load(tmp_path / "a.yaml"), Suite.load("quick")
    inherited = [title for title in quick.evaluated if not title.startswith("noise")]
    assert list(suite.evaluated) == [*inherited, "recorded path=hand.npz", "noise magnitude=0.1", "noise magnitude=1"]
    assert suite.evaluated["recorded path=hand.npz"].data_path == tmp_path / "shared/hand.npz"
    assert (suite.effort, suite.evader, suite.filters) == (2, None, quick.filters)
    assert suite.samples == quick.samples.model_copy(update={"tuning": 7})
    assert "extends" not in suite.text
    assert list(Suite.from_text(suite.text).evaluated) == list(suite.evaluated)
    assert Suite.from_text("version: 1\nextends: quick", kind="images").attacks == Suite.load("images-quick").attacks


@pytest.mark.parametrize(
    ("bodies", "message"),
    [
        (["extends: 1.yaml", "extends: ./0.yaml"], r"1\.yaml, line 2: .*cycle"),
        ([f"extends: {index + 1}.yaml" for index in range(12)], "limit of 8 levels"),
        (["extends: quik"], "line 2: there is no file quik"),
        (["extends: 1.yaml", "effort: 1\nattacks: [dahs]"], r"1\.yaml, line 3: .*dash"),
        (["effort: 1"], "attacks is missing or empty"),
    ],
)
def test_invalid_inheritance_names_file_and_line(tmp_path, bodies, message):
    for index, body in enumerate(bodies):
        (tmp_path / f"{index}.yaml").write_text(f"version: 1\n{body}")
    with pytest.raises(ValueError, match=message):
        Suite.load(tmp_path / "0.yaml")


def test_camera_attacks_on_spike_trains_are_omitted_only_from_builtin_suites():
    trains = [Events(t=[1], x=[2], width=8)]
    suite = load_suite_for_samples("quick", trains)
    assert suite.omitted == ["frame"]
    assert suite.evaluated.keys() == Suite.load("quick").evaluated.keys() - {"frame"}
    assert "frame" not in suite.attacks
    with pytest.raises(ValueError, match=r"line 3: .*spike trains"):
        load_suite_for_samples(Suite.from_text("version: 1\nextends: quick\nattacks: [frame]"), trains)
