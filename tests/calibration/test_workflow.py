import threading

import numpy as np
import pytest
import torch

from spikegate import Events, Gateway, calibrate, evaluate
from spikegate.attacks import Corner, Dash, Frame, MaskAwareDash, Noise
from spikegate.calibration import Suite
from spikegate.classifiers import FunctionClassifier, HardenedNetwork
from spikegate.evaluation import JobExecutor
from spikegate.networks import forward_and_reset
from support import digits, make_random_events

TINY_SUITE = Suite.from_text("""
version: 1
attacks: [frame, sparse_gradient: {steps: 2}]
filters: [mf]
hardened: false
effort: 0.01
samples: {training: 3, tuning: 3, evaluation: 3}
""")


@pytest.mark.parametrize("attack", [Noise(0), Frame(), Corner(), Dash(), MaskAwareDash()], ids=repr)
def test_gateway_keeps_clean_accuracy_under_attack(attack):
    recordings, labels = digits.get_test_samples(40)
    attacked = attack(digits.build_white_box(), recordings, labels).samples
    clean = np.mean(digits.build_black_box()(recordings).labels == labels)
    assert digits.compute_accuracy(digits.get_calibrated_gateway(), attacked, labels) >= clean - 0.051


def test_report_compares_each_defense_with_bare_model():
    report = digits.get_calibrated_gateway().report
    assert report.samples == {"training": 180, "tuning": 75, "evaluation": 45, "attacked": 12}
    assert {"bare", "denoise", "mask", "purify", "hardened", "gateway"} <= set(report.clean.accuracy)
    dash = report.get_row("dash queries=20").accuracy
    assert dash["bare"].value <= 0.35 < 0.7 <= dash["mask"].value
    assert [(row.attack, row.knows_gateway) for row in report.attacks] == [
        ("noise", False),
        ("sparse_gradient", False),
        ("dash", False),
        ("gateway_aware", True),
        ("mf_aware_dash", False),
    ]
    assert [row.knowledge for row in report.attacks] == [
        attack.knowledge for attack in Suite.from_text(digits.SMALL_SUITE).evaluated.values()
    ]
    for defense, rate in report.worst.accuracy.items():
        assert rate.count <= min(row.accuracy[defense].count for row in report.attacks)


def test_held_out_attack_is_evaluated_but_not_fitted():
    report = digits.get_calibrated_gateway().report
    assert report.get_row("mf_aware_dash queries=5").accuracy["gateway"].total == 12
    assert "mf_aware_dash queries=5" not in report.sweeps[0].accuracy
    assert "dash queries=20" in report.sweeps[0].accuracy


def test_loaded_bundle_repeats_verdicts_and_supports_gradient_attacks(tmp_path):
    gateway = digits.get_calibrated_gateway()
    gateway.save(tmp_path / "digits.spikegate")
    loaded = Gateway.load(tmp_path / "digits.spikegate", digits.build_white_box())
    recordings, labels = digits.get_test_samples(8)
    assert [verdict.label for verdict in loaded.classify(recordings)] == [
        verdict.label for verdict in gateway.classify(recordings)
    ]
    assert loaded.report == gateway.report
    suite = Suite.from_text("version: 1\nattacks: [gateway_aware: {budget: 0.5, steps: 6, restarts: 1, queries: 0}]")
    report = evaluate(loaded, recordings, labels, suite=suite)
    assert report.worst.accuracy["hardened"].count < report.clean.accuracy["hardened"].count


def test_hardened_onnx_model_matches_torch_network():
    hardened, recordings = digits.get_calibrated_gateway().calibrated.hardened, digits.get_test_samples(20)[0]
    frames = torch.from_numpy(hardened.binning.encode(recordings))
    trained = forward_and_reset(HardenedNetwork.from_weights(hardened.weights), frames).detach().numpy()
    assert np.median(np.abs(hardened(recordings).scores - trained)) < 1e-3


def test_calibrate_resumes_to_identical_bundle_with_any_worker_count(tmp_path):
    queries, threads, stop_after = [], set(), np.inf

    def count_queries(batch):
        threads.add(threading.current_thread())
        if len(queries) > stop_after:
            raise KeyboardInterrupt
        queries.extend(batch)
        return digits.compute_scores(batch)

    def run_calibration(name, **options):
        queries.clear()
        calibrate(
            FunctionClassifier(count_queries), *digits.get_calibration_samples(), suite=TINY_SUITE, **options
        ).save(tmp_path / name)
        return len(queries)

    total_count = run_calibration("uninterrupted", workers=1)
    stop_after = total_count - 10
    with pytest.raises(KeyboardInterrupt):
        run_calibration("interrupted", checkpoints=tmp_path / "resume", workers=1)
    stop_after = np.inf
    assert run_calibration("resumed", checkpoints=tmp_path / "resume", workers=3) < total_count - 200
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "uninterrupted").read_bytes()
    assert threads == {threading.current_thread()}
    assert not list((tmp_path / "resume").iterdir())


def test_calibrate_accepts_label_only_model_without_true_labels():
    rng = np.random.default_rng(0)
    frames = rng.poisson(0.05, (60, 4, 2, 6, 9))
    for index, sample in enumerate(frames):
        sample[:, :, 2:4, 1 + 5 * (index % 2) :][..., :3] += rng.poisson(2, (4, 2, 2, 3))
    recordings = [Events.from_frames(sample, step="20ms") for sample in frames]
    model = FunctionClassifier(lambda batch: [int(sample.x.mean() > 4) for sample in batch])
    gateway = calibrate(model, recordings, suite=TINY_SUITE, hardened=model)
    assert [verdict.label for verdict in gateway.classify(recordings[:10])] == [0, 1] * 5
    assert not gateway.report.labelled
    assert gateway.calibrated.hardened is None
    assert gateway.report.false_alarm_rate == pytest.approx(1 / 25)
    assert any("support a false-alarm rate of 4" in note for note in gateway.report.notes)


def test_detector_ignores_only_calibrated_hot_pixel():
    def add_hot_pixel(recordings, x):
        t = np.sort(np.random.default_rng(x).integers(290_000, size=(len(recordings), 300)))
        columns = {"x": np.full(300, x), "y": np.full(300, 3), "p": np.arange(300) % 2}
        return [recording.with_added(t=times, **columns) for recording, times in zip(recordings, t, strict=True)]

    gateway = calibrate(
        digits.build_black_box(), add_hot_pixel(digits.get_calibration_samples(150)[0], 5), suite=TINY_SUITE
    )
    test_recordings = add_hot_pixel(digits.get_test_samples(40)[0], 5)
    assert sum(verdict.attacked for verdict in gateway.classify(test_recordings)) <= 3
    assert all(verdict.attacked for verdict in gateway.classify(add_hot_pixel(test_recordings, 25)))


def build_constant_model(output):
    return FunctionClassifier(lambda batch: np.stack([output] * len(batch)))


@pytest.mark.parametrize(
    ("get_overrides", "message"),
    [
        (lambda x, y: {"samples": x[:10], "labels": y[:10]}, "at least 30 distinct samples"),
        (lambda x, y: {"samples": x[:1] * 60}, "at least 30 distinct samples"),
        (lambda x, y: {"samples": []}, "samples is empty"),
        (lambda x, y: {"samples": "directory"}, "read_dataset"),
        (lambda x, y: {"samples": [*x[1:], make_random_events()]}, "one kind and size"),
        (lambda x, y: {"labels": y[1:]}, "one label for each of 60"),
        (lambda x, y: {"labels": y + 1}, "a label is 10"),
        (lambda x, y: {"labels": (y + 1) % 10}, "permutation of the labels"),
        (lambda x, y: {"labels": np.random.default_rng(0).permutation(y)}, "near chance"),
        (lambda x, y: {"labels": y.astype(str)}, "class indices"),
        (lambda x, y: {"model": build_constant_model(np.full(10, np.nan))}, "NaN"),
        (lambda x, y: {"model": build_constant_model(np.ones((3, 10)))}, "shape"),
        (lambda x, y: {"model": build_constant_model(np.zeros(10))}, "no decision"),
        (lambda x, y: {"model": digits.compute_scores}, "FunctionClassifier"),
        (lambda x, y: {"evaluation": x[:5], "evaluation_labels": y[:5]}, "also a calibration sample"),
        (lambda x, y: {"false_alarm_rate": 1}, "false_alarm_rate"),
        (lambda x, y: {"device": "abacus"}, "cannot be used"),
        (lambda x, y: {"suite": "images-default"}, "is for images"),
    ],
)
def test_calibrate_rejects_invalid_input_before_first_job(get_overrides, message, monkeypatch):
    monkeypatch.setattr(JobExecutor, "run_jobs", lambda *_: pytest.fail("a job started"))
    recordings, labels = digits.get_calibration_samples()
    arguments = {"model": digits.build_black_box(), "samples": recordings, "labels": labels}
    with pytest.raises(ValueError, match=message):
        calibrate(**arguments | get_overrides(recordings, labels))


def test_sweep_scores_each_of_many_candidates_on_its_own_route():
    thresholds = [*range(1000, 1011), 1]
    suite = Suite.from_text(TINY_SUITE.text.replace("[mf]", f"[mf: {{threshold: {thresholds}}}]"))
    report = calibrate(digits.build_black_box(), *digits.get_calibration_samples(), suite=suite).report
    counts = {sweep.route: sweep.accuracy["clean"].count for sweep in report.sweeps}
    assert [title for title, count in counts.items() if count != counts["direct"]] == ["mf threshold=1"]
