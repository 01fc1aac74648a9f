import json
from pathlib import Path

import pytest

from spikegate.inputs import write_events
from support import make_random_events

MODEL = "--model support.gateways:make_linear_model()"


def test_refit_adapts_threshold_to_higher_event_rate(run_cli, gateway):
    write_events(make_random_events(count=60_000, duration=10_000_000), "footage.npz")
    output = run_cli(f"refit toy.spikegate footage.npz -o new.spikegate {MODEL} --alarms-per-hour=1 --json")
    assert json.loads(output.out) == {"bundle": "new.spikegate", "false_alarm_rate": 0.01, "alarms_per_hour": 360}
    write_events(make_random_events(5, 500), "typical.npz")
    assert ", attacked" in run_cli(f"classify toy.spikegate typical.npz {MODEL}").out
    assert ", clean" in run_cli(f"classify new.spikegate typical.npz {MODEL}").out


@pytest.mark.parametrize("option", ["-o", "--out", "--output"])
def test_refit_keeps_existing_file(run_cli, gateway, option):
    original = Path("noisy.npz").read_bytes()
    assert "--force" in run_cli(f"refit toy.spikegate footage.npz {option} noisy.npz {MODEL}", status=1).err
    assert Path("noisy.npz").read_bytes() == original
