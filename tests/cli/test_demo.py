import json
from functools import partial
from pathlib import Path

import pytest

from spikegate import Gateway, evaluate
from spikegate.calibration import Suite
from spikegate.cli import demo_workflow, output_files
from spikegate.reporting import resolve_report_paths, write_report
from spikegate.utils import ParameterError


@pytest.mark.parametrize(
    ("option", "attack", "expected_files"),
    [
        ("", "frame", {"clean.npz", "noise.npz", "dash.npz", "moving-dash.npz"}),
        ("--images", "gaussian", {"clean.png", "noise.png", "fgsm.png", "pgd.png"}),
    ],
)
def test_demo_writes_files_that_classify_accepts(run_cli, monkeypatch, option, attack, expected_files):
    """Training is shortened, and an evaluation of the direct policy replaces the calibration."""
    reports = []

    def skip_calibration(model, samples, labels, **options):
        gateway, suite = Gateway(model, "direct"), Suite.from_text(f"version: 1\nattacks: [{attack}]")
        reports.append(evaluate(gateway, samples[:4], labels[:4], suite=suite))
        return gateway

    def save_results(gateway, bundle):
        output_files.save_bundle(gateway, bundle)
        write_report(gateway, bundle.with_suffix(".report.html"), reports[0], pictures=False)
        return {"bundle": bundle, **resolve_report_paths(bundle.with_suffix(".report.html"))}

    def train_briefly(train_model, overrides, *arguments, **options):
        return train_model(*arguments, **options | overrides)

    for name, overrides in {"train_reference": {"epochs": 1}, "train_image_reference": {"effort": 0.01}}.items():
        monkeypatch.setattr(demo_workflow, name, partial(train_briefly, getattr(demo_workflow, name), overrides))
    for name in ("_TRAINING_RECORDING_COUNT", "_CALIBRATION_RECORDING_COUNT", "_TRAINING_IMAGE_COUNT"):
        monkeypatch.setattr(demo_workflow, name, 40)
    monkeypatch.setattr(demo_workflow, "calibrate", skip_calibration)
    monkeypatch.setattr(output_files, "save_results", save_results)

    suggested_command = run_cli(f"demo {option}").out.partition("Try: spikegate ")[2]
    lines = run_cli(f"{Path(suggested_command).as_posix()} --json").out.splitlines()
    assert {Path(json.loads(line)["input"]).name for line in lines} == expected_files


def test_demo_replaces_only_its_own_unchanged_files():
    path = Path("digits.onnx")
    for content in ("first", "second"):
        with demo_workflow.replace_earlier_demo(Path(), [path], force=False):
            path.write_text(content)
    path.write_text("my own model")
    with (
        pytest.raises(ParameterError, match="--force"),
        demo_workflow.replace_earlier_demo(Path(), [path], force=False),
    ):
        path.write_text("third")
    assert path.read_text() == "my own model"
