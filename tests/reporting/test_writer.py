import json
import pickle
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from spikegate import Gateway, Policy, audit, evaluate, write_report
from spikegate.attacks import ATTACKS, Frame
from spikegate.calibration import Suite
from spikegate.classifiers import FunctionClassifier
from spikegate.gateway.report import Report
from spikegate.inputs import Dataset
from support import digits
from support.gateways import make_linear_model
from support.images import build_template_model, generate_blob_images
from support.reports import get_evaluated_gateway, make_recordings

MARKUP = r"</pre><script>alert(1)</script>{{7*7}}$\frac$"


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += f" {data}"

    def get_attribute_values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


@pytest.fixture(scope="module")
def written_report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "digits.html"
    return path, write_report(digits.get_calibrated_gateway(), path)


def test_page_is_complete_and_self_contained(written_report):
    page = ParsedPage(written_report[0])
    assert page.get_attribute_values("id") == ["summary", "attacks", "detector", "policy", "samples", "provenance"]
    assert all(source.startswith("data:image/") for source in page.get_attribute_values("src"))
    assert {link[1:] for link in page.get_attribute_values("href")} == set(page.get_attribute_values("id"))
    assert not re.search(r"url\(|@import|<script|<link", written_report[0].read_text("utf-8"))
    assert {"The saliency map", "The detector's ROC curves", "Clean: dash queries=20"} <= set(
        page.get_attribute_values("alt")
    )
    assert "baf radius=1 window=1ms" in page.text
    assert written_report[1].provenance.data in page.text
    assert digits.get_calibrated_gateway().calibrated.key.hex()[:16] not in page.text


def test_json_matches_page_metrics(written_report):
    path, report = written_report
    exported, text = json.loads(path.with_suffix(".json").read_text()), ParsedPage(path).text
    assert Report.model_validate(exported) == report.model_copy(update={"fitted_on": ""})
    worst = exported["summary"]["worst_case"]
    assert f"{worst['bare']:.0%} → {worst['gateway']:.0%}" in text
    assert f"{exported['summary']['added_latency_ms']:+.2f} ms" in text
    for row in report.attacks:
        true_labels = [0] * len(report.clean.strengths) + [1] * len(row.strengths)
        area = roc_auc_score(true_labels, report.clean.strengths + row.strengths)
        assert exported["area_under_roc"][row.name] == pytest.approx(area, abs=1e-4)


def test_serialized_report_omits_samples_and_latency(written_report, tmp_path):
    gateway = digits.get_calibrated_gateway()
    assert gateway.report.retained_samples.examples
    assert not pickle.loads(pickle.dumps(gateway.report)).retained_samples.examples
    gateway.save(tmp_path / "a.spikegate")
    loaded = Gateway.load(tmp_path / "a.spikegate", gateway.model)
    assert loaded.report == gateway.report
    assert loaded.report.latency is None
    assert not loaded.report.retained_samples.clean

    assert write_report(loaded, tmp_path / "bare.html").latency is None
    assert "Not measured" in ParsedPage(tmp_path / "bare.html").text
    assert write_report(loaded, tmp_path / "given.html", samples=digits.get_test_samples(5)[0]).latency.calls == 5
    assert "Attacked: noise magnitude=1" in ParsedPage(tmp_path / "given.html").get_attribute_values("alt")
    assert loaded.counters.inputs == 0


def test_write_report_without_pictures_limits_queries(tmp_path):
    (gateway, report), queries = get_evaluated_gateway(), []
    counting_model = FunctionClassifier(lambda batch: (queries.extend(batch), make_linear_model()(batch).scores)[1])
    gateway = Gateway(counting_model, gateway.policy, calibrated=gateway.calibrated)
    write_report(gateway, tmp_path / "a.html", report, pictures=False)
    assert 0 < len(queries) <= 34
    assert not [
        alt
        for alt in ParsedPage(tmp_path / "a.html").get_attribute_values("alt")
        if alt.startswith(("Clean", "Attacked"))
    ]


def test_report_separates_harmless_changes_from_attacks(tmp_path):
    gateway, report = get_evaluated_gateway()
    assert [row.attack for row in report.attacks] == ["noise", "noise", "frame"]
    assert [row.attack for row in report.harmless] == ["event_rate"]
    write_report(gateway, tmp_path / "a.html", report)
    assert "event_rate factor=0.5 (harmless)" in ParsedPage(tmp_path / "a.html").text
    assert "event_rate factor=0.5" in str(report).partition("Harmless changes")[2]


def test_write_report_handles_unlabelled_images_without_detector(tmp_path):
    gateway = Gateway(build_template_model(3), "always-smooth")
    suite = Suite.from_text("version: 1\nattacks: [{fgsm: {epsilon: [0.05, 0.1]}}]")
    with matplotlib.rc_context({"text.usetex": True, "savefig.format": "pdf"}):
        write_report(gateway, tmp_path / "a.html", evaluate(gateway, generate_blob_images(8, 3)[0], suite=suite))
        assert matplotlib.rcParams["text.usetex"]
    page = ParsedPage(tmp_path / "a.html")
    assert "no detector" in page.text
    assert "Worst-case agreement" in page.text
    assert "accuracy" not in page.text.lower()
    assert "Changed: fgsm epsilon=0.1" in page.get_attribute_values("alt")


@dataclass(frozen=True)
class LabeledFrame(Frame):
    label: str = ""
    knowledge = MARKUP


@pytest.fixture(scope="module")
def markup_report(tmp_path_factory):
    """A report in which every name that a user gives is markup, and some are very long."""
    calibrated, route = get_evaluated_gateway()[0].calibrated, "ü" * 64
    calibrated = replace(calibrated, profile=replace(calibrated.profile, class_names=[MARKUP, "x" * 300, "数字"]))
    policy = {"version": 1, "routes": {route: {"filters": [{"mf": {"threshold": 999}}]}}, "rules": [{"route": route}]}
    text = f"# {MARKUP}\n{json.dumps(policy)}"
    gateway = Gateway(make_linear_model(), Policy.from_text(text), calibrated=calibrated)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ATTACKS._factories, "labeled", LabeledFrame)
        suite = Suite.from_text(f"version: 1\nattacks:\n  - labeled: {{label: '{MARKUP}{'y' * 200}'}}")
    path = tmp_path_factory.mktemp("markup_report") / "<img src=x>&amp;.html"
    write_report(gateway, path, evaluate(gateway, make_recordings(6), suite=suite, baseline="always-mask"))
    return path


def test_page_escapes_user_text(markup_report):
    page = ParsedPage(markup_report)
    assert "script" not in {tag for tag, _ in page.tags}
    assert "x" not in page.get_attribute_values("src")
    for expected in ("report: <img src=x>&amp;", f"label={MARKUP}", f"knew {MARKUP}", f"# {MARKUP}", f"{MARKUP}, xxx"):
        assert expected in page.text


def test_audit_page_escapes_sample_and_class_names(tmp_path):
    images, labels = generate_blob_images(3)
    names = np.array([f"{MARKUP}\u202e"] * 3, object)
    dataset = Dataset(images.__getitem__, np.arange(3), np.array(labels), (MARKUP,) * 3, names)
    model, suite = build_template_model(), Suite.from_text("version: 1\nattacks: [gaussian]")
    write_report(model, tmp_path / "a.html", audit(model, dataset, suite=suite, seeds=2))
    page = ParsedPage(tmp_path / "a.html")
    assert "script" not in {tag for tag, _ in page.tags}
    assert f"{MARKUP}? {MARKUP}" in page.text
    assert "over 2 seeds" in page.text


def test_write_report_rejects_invalid_report_or_path(tmp_path):
    gateway, report = get_evaluated_gateway()
    with pytest.raises(ValueError, match="has no report"):
        write_report(gateway, tmp_path / "a.html")
    with pytest.raises(ValueError, match="of another policy"):
        write_report(gateway.with_policy("direct"), tmp_path / "a.html", report)
    with pytest.raises(ValueError, match=r"must end in \.html"):
        write_report(gateway, tmp_path / "model.onnx", report)
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(ValueError, match="would be overwritten"):
        write_report(gateway, tmp_path / "config.html", report)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
def test_page_renders_in_browser_without_overflow(written_report, markup_report, tmp_path):
    frames = ""
    for index, (path, width) in enumerate(
        (path, width) for path in (written_report[0], markup_report) for width in (320, 1200)
    ):
        shutil.copy(path, tmp_path / f"{index}.html")
        frames += f'<iframe src="{index}.html" width="{width}" height="600"></iframe>'
    script = """onload = () => document.title = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
        const page = frame.contentDocument, root = page.documentElement;
        return [root.scrollWidth - root.clientWidth, [...page.images].filter(image => !image.naturalWidth).length,
                page.images.length];
    }))"""
    (tmp_path / "frames.html").write_text(f"<title></title>{frames}<script>{script}</script>")
    options = "headless no-sandbox disable-gpu disable-background-networking allow-file-access-from-files dump-dom"
    command = ["chromium", *(f"--{option}" for option in options.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*command, (tmp_path / "frames.html").as_uri()], capture_output=True, text=True, timeout=120)
    overflow, broken, images = np.transpose(json.loads(re.search(r"<title>(.*?)</title>", dom.stdout)[1]))
    assert overflow.tolist() == broken.tolist() == [0, 0, 0, 0]
    assert images.min() > 3
