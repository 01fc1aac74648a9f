import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from spikegate import Gateway, Policy, explain
from spikegate.attacks import Frame
from spikegate.gateway import render_difference
from spikegate.inputs import Events
from support import make_random_events
from support.certified import make_certified_gateway, make_event_classifier
from support.gateways import add_hot_pixel, make_clean_recording, make_linear_model, make_toy_gateway
from support.images import build_template_model, generate_blob_images

POLICY = """\
version: 1
routes:
  direct: {}
  mask: {filters: [{mf: {threshold: 50}}]}
  refuse: {reject: true}
rules:
  - when: {attacked: false}
    route: direct
  # Two rules lead to one route.
  - {when: {kind: noise}, route: mask}
  - when: {kind: hot_pixels}
    route: mask
  - route: refuse
"""


@pytest.fixture(scope="module")
def gateway():
    return make_toy_gateway(Policy.from_text(POLICY, "mine.yaml"))


def is_orange(image):
    return image[..., 0] > image[..., 2] + 0.02


def test_explain_quotes_matched_rule_with_line(gateway):
    attacked = add_hot_pixel(make_clean_recording(1))
    explanation = explain(gateway, attacked)
    assert gateway.counters.inputs == 0
    assert explanation.verdict == gateway(attacked)
    assert explanation.bare.label == gateway.model([attacked]).labels[0]
    assert (explanation.rule.line, [rule.line for rule in explanation.skipped_rules]) == (11, [7, 10])
    assert "line 11: when: {kind: hot_pixels}, route: mask" in str(explanation)
    assert f"mf removed {attacked.pixel_counts()[0, 0]} of {len(attacked)} events" in str(explanation)
    assert explain(gateway, make_clean_recording(1)).rule.line == 7


def test_render_difference_marks_only_removed_events(gateway):
    explanation = explain(gateway, add_hot_pixel(make_clean_recording(1)))
    difference = render_difference(explanation.sample, explanation.filtered, explanation.sample)
    assert difference.shape == (9, 13, 3)
    assert np.argwhere(is_orange(difference)).tolist() == [[0, 0]]


def test_render_difference_shows_single_event_on_large_sensor():
    recording = Events(t=[0, 1], x=[3, 1279], y=[3, 719], p=[0, 1], width=1280, height=720)
    difference = render_difference(recording, recording.select(np.array([True, False])), recording)
    assert difference.shape == (72, 128, 3)
    assert np.argwhere(is_orange(difference)).tolist() == [[71, 127]]


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_explain_handles_image_without_detector(channels, tmp_path):
    image = np.full_like(generate_blob_images(1, channels)[0][0], 100)
    image[:, 5, 7] = 255
    explanation = explain(Gateway(build_template_model(channels), "always-smooth"), image)
    assert "no detector" in str(explanation)
    assert f"median changed {channels} of {image.size} values" in str(explanation)
    difference = render_difference(explanation.sample, explanation.filtered, explanation.sample)
    assert np.argwhere(is_orange(difference)).tolist() == [[5, 7]]
    explanation.save_picture(tmp_path / "$a^$.png")
    assert is_orange(np.asarray(Image.open(tmp_path / "$a^$.png")) / 255).any()


def test_save_picture_accepts_empty_input_but_only_png_paths(gateway, tmp_path):
    explanation = explain(gateway, Events(t=[], x=[], y=[], p=[], width=13, height=9))
    assert "no decision" in str(explanation)
    explanation.save_picture(tmp_path / "empty.png")
    with pytest.raises(ValueError, match=r"must end in \.png"):
        explanation.save_picture(tmp_path / "clip.aedat4")
    assert [path.name for path in tmp_path.iterdir()] == ["empty.png"]


def test_notebook_html_escapes_text():
    policy = Policy.from_text("version: 1\nroutes: {direct: {}}\nrules: [{route: direct}]", "<b>.yaml")
    html = explain(Gateway(make_linear_model(), policy), make_clean_recording(1))._repr_html_()
    assert "&lt;b&gt;.yaml" in html
    assert "data:image/png" in html


def test_gateway_text_lists_profile_rules_and_routes(gateway):
    assert str(gateway).splitlines() == [
        "Gateway        calibrated on 13x9 events, 3 classes",
        "Rules          when: {attacked: false}, route: direct",
        "               when: {kind: noise}, route: mask",
        "               when: {kind: hot_pixels}, route: mask",
        "               route: refuse",
        "Routes in use  direct: model",
        "               mask: mf -> model",
        "               refuse: reject",
    ]


def test_verdict_repr_wraps_its_text(gateway):
    verdict = gateway(make_clean_recording(1))
    assert repr(verdict) == f"<Verdict: {verdict}>"


def test_attack_result_repr_is_one_line_summary(gateway):
    result = Frame()(gateway.model, [make_clean_recording(seed) for seed in range(30)], [0] * 30)
    [line] = repr(result).splitlines()
    assert f"{result.success.sum()} of 30" in line


def test_explain_imports_no_extras():
    code = "import sys, spikegate; spikegate.explain; assert not {'torch', 'matplotlib', 'jinja2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_explain_gives_tested_values_and_votes():
    routes = {"direct": {}, "vote": {"classifier": {"model": 2, "backup": 1}}}
    policy = Policy.from_routes(routes, [{"when": {"strength": {"below": 0.2}}, "route": "direct"}, {"route": "vote"}])
    gateway = make_toy_gateway(policy, classifiers={"backup": make_linear_model(seed=1)})
    explanation = explain(gateway, add_hot_pixel(make_clean_recording(1)))
    assert explanation.values == {"strength": explanation.verdict.strength}
    assert {vote.name for vote in explanation.votes} == {"backup", "model"}
    total = sum(vote.weight * vote.verdict.scores for vote in explanation.votes)
    np.testing.assert_allclose(total, explanation.verdict.scores, rtol=1e-5)
    assert "backup, weight" in str(explanation)


def test_explain_states_certified_radius():
    classifier, recording = make_event_classifier(np.random.default_rng(0)), make_clean_recording(0)
    gateway = make_certified_gateway(classifier, recording, "always-certified")
    gateway = gateway.replace(calibrated=replace(gateway.calibrated, detector=None))
    radius = gateway(recording).certified_radius
    assert f"radius {radius}: no {radius} insertions and deletions" in str(explain(gateway, recording))


def test_explain_names_violated_limit(gateway):
    explanation = explain(gateway, make_random_events(count=1))
    assert explanation.as_dict()["rule"] is None
    assert "sparse, before any rule: too few events" in str(explanation)


def test_render_difference_shows_spike_train_as_raster():
    train = Events(t=[0, 640, 1279], x=[0, 5, 9], width=10, start=0, duration=1280)
    difference = render_difference(train, train.window(0, 1000), train)
    assert difference.shape == (10, 128, 3)
    assert np.argwhere(is_orange(difference)).tolist() == [[9, 127]]
