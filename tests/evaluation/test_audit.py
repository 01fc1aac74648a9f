import json

import numpy as np
import pytest

from spikegate import Gateway, Requirements, audit, read_dataset, write_report
from spikegate.attacks import count_changed_events
from spikegate.classifiers import FunctionClassifier
from spikegate.evaluation import Suite
from spikegate.inputs import simulated_sounds
from spikegate.reporting import get_table, read_report
from spikegate.utils import ParameterError
from support import digits
from support.images import build_template_model, generate_blob_images

SUITE = """
version: 1
attacks: [frame, noise: {magnitude: [0.1, 1]}, minimal_edits: {budget: 0.2, steps: 5}, gateway_aware, blind_spot]
"""


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    directory = tmp_path_factory.mktemp("attacked")
    report = audit(
        digits.build_white_box(), *digits.get_test_samples(10), suite=Suite.from_text(SUITE), save_attacked=directory
    )
    return report, directory


def test_audit_reports_only_bare_model(audited):
    report = audited[0]
    assert [row.attack for row in report.attacks] == ["frame", "noise", "noise"]
    assert {defense for row in report.rows for defense in row.accuracy} == {"bare"}
    assert report.notes == ["These need a gateway and were omitted: gateway_aware, blind_spot."]
    assert report.worst_case.accuracy["bare"].count == sum(not sample.broken_by for sample in report.audit.samples)
    assert report.audit.queries["surrogate"] == 0 < report.audit.queries["least-budget search"]


def test_least_budgets_match_saved_samples(audited):
    (report, directory), (recordings, labels) = audited, digits.get_test_samples(10)
    index, least_budgets = json.loads((directory / "index.json").read_text()), np.full(10, np.inf)
    assert list(read_dataset(directory / index["clean"])) == [recordings[position] for position in index["indices"]]
    for entry in index["attacks"]:
        dataset = read_dataset(directory / entry["path"])
        assert dataset.labels.tolist() == labels[index["indices"]].tolist()
        for position, attacked in zip(index["indices"], dataset, strict=True):
            if digits.build_black_box()([attacked]).labels[0] != labels[position]:
                size = count_changed_events(recordings[position], attacked) / len(recordings[position])
                least_budgets[position] = min(least_budgets[position], size)
    assert [sample.least_budget for sample in report.audit.samples] == least_budgets.tolist()
    for point in report.audit.curve:
        assert point.accuracy.count == np.sum(least_budgets > point.budget)
    assert report.audit.median_budget == np.sort(least_budgets)[4]


def test_audit_meets_only_requirements_on_model(audited):
    assert Requirements(min_worst_case=0.1).unmet(audited[0]) == []
    messages = Requirements(0.99, 0.5, 0.5, 0.5).unmet(audited[0])
    assert "below the minimum" in messages[0]
    assert ["cannot be checked" in message for message in messages[1:]] == [True] * 3


def test_audit_page_and_json_are_complete(audited, tmp_path):
    report = write_report(digits.build_white_box(), tmp_path / "a.html", audited[0])
    assert read_report(tmp_path / "a.html") == report
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "Median least budget" in page
    assert 'alt="Added: frame"' in page
    assert "Guarded" not in page
    assert [row[0] for row in get_table(report, "samples").rows] == list(range(10))


def test_audit_saves_images_without_rounding(tmp_path):
    images, labels = generate_blob_images(6, 3)
    images, model = np.array(images) * np.float32(1 / 257), build_template_model(3)
    suite = Suite.from_text("version: 1\nattacks: [fgsm: {epsilon: 0.001}]")
    report = audit(model, images, labels, suite=suite, save_attacked=tmp_path)
    index = json.loads((tmp_path / "index.json").read_text())
    attacked = np.stack(list(read_dataset(tmp_path / index["attacks"][1]["path"])))
    assert np.abs(attacked - images[index["indices"]]).max(axis=(1, 2, 3)).tolist() == index["attacks"][1]["sizes"]
    assert report.attacks[0].size == pytest.approx(0.001, rel=1e-3)
    assert "no attack is effective" in Requirements(min_worst_case=0.5).unmet(report)[0]
    with pytest.raises(ParameterError, match="new or empty directory"):
        audit(model, images, labels, suite=suite, save_attacked=tmp_path)


def test_audit_of_black_box_on_spike_trains_counts_queries(tmp_path):
    trains, weights, batch_sizes = simulated_sounds(4, width=16)[0], np.random.default_rng(0).normal(size=(16, 3)), []

    def compute_scores(batch):
        batch_sizes.append(len(batch))
        return [train.pixel_counts().ravel() @ weights for train in batch]

    suite = Suite.from_text("version: 1\nextends: audit\neffort: 0.01\nattacks: [minimal_edits: {steps: 3}]")
    report = audit(FunctionClassifier(compute_scores), trains, suite=suite)
    assert "spike trains and were omitted: frame." in " ".join(report.notes)
    assert 0 < report.audit.queries["surrogate"] < sum(report.audit.queries.values()) < sum(batch_sizes)


def test_audit_rejects_gateway():
    with pytest.raises(ParameterError, match="use evaluate"):
        audit(Gateway(digits.build_black_box(), "direct"), *digits.get_test_samples(2))
