import json
from pathlib import Path

import pytest

from spikegate import Gateway
from spikegate.inputs import write_events
from support import digits, make_random_events
from support.gateways import make_toy_gateway

SUITE = """
version: 1
attacks: [noise]
filters: [mf]
hardened: false
certified: false
effort: 0.02
samples: {training: 4, tuning: 4, evaluation: 4}
"""
CALIBRATE = "calibrate digits --model support.digits:build_black_box() --suite suite.yaml"


@pytest.fixture
def dataset(working_directory):
    """The directory `digits`, with 70 training and 30 test recordings."""
    for index, (recording, label) in enumerate(zip(*digits.get_test_samples(), strict=True)):
        directory = Path("digits", "Train" if index < 70 else "Test", str(label))
        directory.mkdir(parents=True, exist_ok=True)
        write_events(recording, directory / f"{index}.npz")


def test_calibrate_writes_outputs_and_protects_them(run_cli, dataset):
    Path("suite.yaml").write_text(SUITE)
    result = json.loads(run_cli(f"{CALIBRATE} --json").out)
    assert result["report"]["samples"]["evaluation"] == 30
    outputs = {f"gateway.{suffix}" for suffix in ("spikegate", "policy.yaml", "report.html", "report.json")}
    assert set(result["files"].values()) == outputs
    assert {path.name for path in Path().iterdir()} == {"digits", "suite.yaml", *outputs}
    policy_path = Path(result["files"]["policy"])
    assert Gateway.load("gateway.spikegate", digits.build_black_box()).policy.text == policy_path.read_text()

    policy_path.write_text(edited_text := policy_path.read_text() + "# edited\n")
    assert "gateway.spikegate exists" in run_cli(CALIBRATE, status=1).err
    assert policy_path.read_text() == edited_text


def test_calibrate_keeps_existing_bundle_on_error(run_cli, dataset):
    make_toy_gateway(serializable=True).save("gateway.spikegate")
    original_bundle = Path("gateway.spikegate").read_bytes()
    Path("suite.yaml").write_text(SUITE.replace("noise", "nose"))
    [line] = run_cli(f"{CALIBRATE} --force", status=1).err.splitlines()
    assert "did you mean 'noise'?" in line
    assert Path("gateway.spikegate").read_bytes() == original_bundle


def test_calibrate_reads_directory_of_footage(run_cli):
    for seed in range(2):
        write_events(make_random_events(seed, duration=600_000), f"{seed}.npz")
    Path("footage_model.py").write_text("def model(batch):\n    return [0] * len(batch)\n")
    assert "--window 300ms" in run_cli("calibrate 0.npz -m footage_model.py:model", status=1).err
    assert "for good results; got 4" in run_cli("calibrate . --window 300ms -m footage_model.py:model", status=1).err
