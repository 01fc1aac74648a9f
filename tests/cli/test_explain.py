import json
import sys
from pathlib import Path

from spikegate.inputs import read_events, write_events
from support import make_random_events
from support.gateways import make_clean_recording

MODEL = "--model support.gateways:make_linear_model()"


def test_explain_reports_verdict_rule_and_picture(run_cli, gateway):
    result = json.loads(run_cli(f"explain toy.spikegate noisy.npz {MODEL} --json").out)
    assert result["verdict"] == gateway(read_events("noisy.npz")).as_dict()
    assert "kind: noise" in gateway.policy.text.splitlines()[result["rule"]["line"] - 1]
    assert Path(result["picture"]).read_bytes().startswith(b"\x89PNG")


def test_explain_needs_matplotlib_only_with_out_option(run_cli, gateway, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    output = run_cli(f"explain toy.spikegate noisy.npz {MODEL} --json")
    assert json.loads(output.out)["picture"] is None
    assert output.err.startswith("note: the picture needs matplotlib")
    assert "needs matplotlib" in run_cli(f"explain toy.spikegate noisy.npz {MODEL} -o a.png", status=1).err


def test_explain_selects_dataset_sample_by_index(run_cli, gateway):
    Path("clips").mkdir()
    for index in range(4):
        write_events(make_clean_recording(index), f"clips/{index}.npz")
    assert "select one with --index" in run_cli(f"explain toy.spikegate clips {MODEL}", status=1).err
    text = run_cli(f"explain toy.spikegate clips --index 3 -o last.png {MODEL}").out
    assert text.startswith(str(Path("clips/3.npz")))
    assert text.endswith("picture: last.png\n")


def test_explain_selects_window_in_footage(run_cli, gateway):
    footage, burst = make_random_events(count=2200, duration=1_000_000), make_random_events(1, 900, start=600_000)
    write_events(footage.with_added(t=burst.t, x=burst.x, y=burst.y, p=burst.p), "long.npz")
    command = f"explain toy.spikegate long.npz {MODEL}"
    assert run_cli(command).out.startswith("long.npz at 0.600s")
    assert run_cli(f"{command} --at 0.25").out.startswith("long.npz at 0.200s")
    assert "past its end" in run_cli(f"{command} --at 5", status=1).err


def test_explain_replaces_only_its_own_picture(run_cli, gateway):
    command = f"explain toy.spikegate noisy.npz {MODEL}"
    Path("noisy.explained.png").write_text("mine")
    assert "--force" in run_cli(command, status=1).err
    run_cli(f"{command} --force")
    assert "replaces the earlier picture" in run_cli(command).err
