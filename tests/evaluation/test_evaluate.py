import json
from dataclasses import replace
from statistics import fmean, stdev

import numpy as np
import pytest
import torch

from spikegate import Gateway, Policy, Requirements, evaluate, read_dataset
from spikegate.classifiers import FunctionClassifier
from spikegate.evaluation import Suite, hash_samples
from spikegate.gateway import summarize_report
from spikegate.inputs import Dataset
from spikegate.utils import ParameterError
from support import digits
from support.gateways import make_clean_recording, make_linear_model
from support.images import build_template_model, generate_blob_images
from support.reports import evaluate_toy_suite, get_evaluated_gateway, make_recordings

NULL_SUITE = Suite.from_text("version: 1\nattacks: [noise: {magnitude: 0}]\nsamples: {evaluation: 40}")


def test_baseline_equals_separate_evaluation():
    gateway, report = get_evaluated_gateway()
    compared = evaluate_toy_suite(gateway.with_policy("direct"), baseline=gateway.policy)
    assert compared.baseline == report
    for new, old in zip(compared.attacks + compared.harmless, report.attacks + report.harmless, strict=True):
        assert (new.accuracy["gateway"], new.size) == (old.accuracy["bare"], old.size)


def test_evaluate_excludes_fitted_samples(tmp_path):
    digits.get_calibrated_gateway().save(tmp_path / "a.spikegate")
    gateway = Gateway.load(tmp_path / "a.spikegate", digits.build_black_box())
    suite, counts = Suite.from_text("version: 1\nattacks: [frame]\nsamples: {evaluation: 1}"), gateway.report.samples
    samples, labels = digits.get_splits()["calibration"]
    report = evaluate(gateway, samples, labels, suite=suite)
    assert report.clean.accuracy == gateway.report.clean.accuracy
    assert f"{counts['training'] + counts['tuning']} of 300 samples were excluded" in str(report)
    assert "excluded" not in str(evaluate(gateway, *digits.get_test_samples(5), suite=suite))

    fitted = next(
        sample for sample in samples if hash_samples([sample], gateway.calibrated.key) in gateway.report.fitted_on
    )
    with pytest.raises(ValueError, match="fitted on all"):
        evaluate(gateway, [fitted], suite=suite)
    assert hash_samples([fitted], b"another key") not in gateway.report.fitted_on


def make_fitted_gateway(samples, groups=None):
    """Return the toy gateway, as if it had been fitted on `samples`."""
    gateway, report = get_evaluated_gateway()
    report = report.model_copy(update={"fitted_on": hash_samples(samples, gateway.calibrated.key, groups)})
    return gateway.replace(calibrated=replace(gateway.calibrated, report=report))


def test_evaluate_excludes_fitted_samples_after_policy_change():
    gateway = make_fitted_gateway(make_recordings(5)).with_policy("direct")
    report = evaluate(gateway, make_recordings(8), suite=NULL_SUITE)
    assert report.clean.flagged.total == 3
    assert report.fitted_on == gateway.calibrated.report.fitted_on
    assert "model's training samples" in " ".join(report.notes)


def test_evaluate_notes_groups_that_calibration_saw():
    gateway = make_fitted_gateway([], ["Ann", "Bob"])
    notes = [
        evaluate(gateway, make_recordings(3), groups=groups, suite=NULL_SUITE).notes
        for groups in (["ann", 7, 8], [7, 8, 9])
    ]
    assert "fitted on 1 of these 3 groups" in notes[0][0]
    assert notes[1] == []
    with pytest.raises(ParameterError, match="one value for each of 3 samples"):
        evaluate(gateway, make_recordings(3), groups=[1, 2], suite=NULL_SUITE)


@pytest.mark.parametrize("passes_labels", [False, True])
def test_evaluate_matches_classes_by_name(passes_labels):
    gateway, recordings = get_evaluated_gateway()[0], make_recordings()
    labels = 2 - gateway.model(recordings).labels
    dataset = Dataset(recordings.__getitem__, np.arange(20), labels, ("Star", "square", "circle"))
    report = evaluate(gateway, dataset, labels if passes_labels else None, suite=NULL_SUITE)
    assert report.clean.accuracy["bare"].value == 1


def test_evaluate_notes_training_split():
    recordings = make_recordings(3)
    for split in ("train", "test"):
        dataset = Dataset(recordings.__getitem__, np.arange(3), split=split)
        report = evaluate(Gateway(make_linear_model(), "direct"), dataset, suite=NULL_SUITE)
        assert ("training samples" in " ".join(report.notes)) == (split == "train")


def test_evaluate_accepts_data_loader():
    images, labels = generate_blob_images(8)
    pairs = torch.utils.data.TensorDataset(torch.tensor(np.array(images)), torch.tensor(labels))
    gateway, suite = Gateway(build_template_model(), "direct"), Suite.from_text("version: 1\nattacks: [gaussian]")
    report = evaluate(gateway, torch.utils.data.DataLoader(pairs, batch_size=3, shuffle=True), suite=suite)
    assert report == evaluate(gateway, images, labels, suite=suite)


def test_requirements_fail_for_null_attack_and_single_sample():
    gateway = get_evaluated_gateway()[0]
    single = evaluate(gateway, [make_clean_recording(200)], suite=NULL_SUITE)
    worst_case, false_alarms = Requirements(min_worst_case=0.99, max_false_alarms=0.001).unmet(single)
    assert "at least 100 samples, but was measured on 1, and no attack is effective" in worst_case
    assert "at least 1,000 samples" in false_alarms
    [message] = Requirements(min_worst_case=0.5).unmet(evaluate(gateway, make_recordings(), suite=NULL_SUITE))
    assert "no attack is effective" in message


def test_seeds_equal_separate_evaluations():
    gateway, first = get_evaluated_gateway()
    repeated, second = evaluate_toy_suite(gateway, seeds=2), evaluate_toy_suite(gateway, seed=1)
    assert [run.rows for run in repeated.runs] == [first.rows, second.rows]
    values = [run.worst_case.accuracy["gateway"].value for run in (first, second)]
    expected = {"mean": fmean(values), "std": stdev(values), "min": min(values), "max": max(values)}
    assert summarize_report(repeated)["seeds"]["worst case (gateway)"] == expected
    assert "Percent over 2 seeds" in str(repeated)
    with pytest.raises(ParameterError, match="seeds"):
        evaluate_toy_suite(gateway, seeds=0)


def test_saved_samples_reproduce_gateway_accuracy(tmp_path):
    gateway = get_evaluated_gateway()[0]
    report = evaluate_toy_suite(gateway, save_attacked=tmp_path)
    for entry in json.loads((tmp_path / "index.json").read_text())["attacks"]:
        dataset = read_dataset(tmp_path / entry["path"])
        correct = [
            verdict.label == label for verdict, label in zip(gateway.classify(dataset), dataset.labels, strict=True)
        ]
        assert correct == entry["correct"]["gateway"]
        assert sum(correct) == report.get_row(entry["attack"]).accuracy["gateway"].count


def test_random_model_is_scored_by_new_queries():
    rng, model = np.random.default_rng(0), make_linear_model()
    recordings = make_recordings(200)

    def predict_with_errors(batch):
        return (model(batch).labels + (rng.random(len(batch)) < 0.2)) % 3

    suite = Suite.from_text("version: 1\nattacks: [noise: {magnitude: 0}]\nsamples: {evaluation: 200}")
    gateway = Gateway(FunctionClassifier(predict_with_errors), "direct")
    report = evaluate(gateway, recordings, model(recordings).labels, suite=suite, workers=1)
    assert "random at times" in " ".join(report.notes)
    assert report.attacks[0].accuracy["bare"].value == pytest.approx(0.8, abs=0.1)
    # Reused predictions would fail on the same samples each time.
    assert report.attacks[0].flagged_of_successful.total > 15


def test_report_opens_with_route_that_is_worse_than_bare_model():
    routes = "{thin: {filters: [baf: {radius: 1, window: 1ms}]}}"
    policy = Policy.from_text(f"version: 1\nroutes: {routes}\nrules: [route: thin]")
    report = evaluate(Gateway(make_linear_model(), policy), make_recordings(40), suite=NULL_SUITE)
    assert str(report).startswith("Weak guard: route thin is worse than the bare model on the clean samples")
    assert report.weak_routes[0].guarded == report.clean.accuracy["gateway"]
    assert "Weak guard" not in str(
        evaluate(Gateway(make_linear_model(), "direct"), make_recordings(), suite=NULL_SUITE)
    )


def test_evaluate_accepts_recording_below_input_limit():
    recordings = make_recordings(3)
    report = evaluate(
        get_evaluated_gateway()[0],
        [*recordings, recordings[0].select(np.arange(len(recordings[0])) < 1)],
        suite=NULL_SUITE,
    )
    assert report.clean.routes["sparse"] == 1
