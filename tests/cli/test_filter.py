import json
from pathlib import Path

import numpy as np
import pytest

from spikegate import Gateway
from spikegate.alleviators import BackgroundActivityFilter, MaskFilter
from spikegate.classifiers import FunctionClassifier
from spikegate.inputs import read_events, write_events
from support import make_random_events
from support.camera_files import generate_events, to_rows

EVENTS = generate_events(3000)
POLICY = """\
version: 1
routes:
  mask: {filters: [{mf: {threshold: 3}}]}
  denoise: {filters: [{baf: {radius: 2, window: 1ms}}]}
rules:
  - route: mask
"""


@pytest.fixture(autouse=True)
def input_files(working_directory):
    write_events(EVENTS, "in.dat")
    write_events(EVENTS, "in.csv")
    Path("policy.yaml").write_text(POLICY)


def test_filter_applies_named_filters_and_counts_removals(run_cli):
    output = run_cli("filter in.csv out.aedat4 --width 40 --height 30 --baf 2ms --radius 2 --mf 4 --json")
    masked = MaskFilter(4)(EVENTS)
    expected = BackgroundActivityFilter(2, "2ms")(masked)
    assert to_rows(read_events("out.aedat4")) == to_rows(expected)
    assert json.loads(output.out)["removed"] == {"mf": len(EVENTS) - len(masked), "baf": len(masked) - len(expected)}


def test_filter_uses_bundle_without_model(run_cli):
    Gateway(FunctionClassifier(lambda batch: [0] * len(batch)), "policy.yaml").save("a.spikegate")
    run_cli("filter in.dat out.h5 --bundle a.spikegate")
    assert read_events("out.h5") == MaskFilter(3)(EVENTS)
    assert "route denoise" in run_cli("filter in.dat out.h5 --bundle a.spikegate --route denoise --force").out
    assert read_events("out.h5") == BackgroundActivityFilter(2, "1ms")(EVENTS)


def test_filter_processes_footage_per_window(run_cli, gateway):
    footage = make_random_events(count=4000, duration=2_000_000)
    footage = footage.with_added(t=np.arange(50) + 300_000, x=[0] * 50, y=[0] * 50, p=[0] * 50)
    write_events(footage, "long.npz")
    run_cli("filter long.npz out.npz --bundle toy.spikegate --route mask")
    is_hot = (footage.x + footage.y == 0) & (footage.t // 100_000 == 3)
    assert read_events("out.npz").t.tolist() == footage.t[~is_hot].tolist()


def test_filter_replaces_file_only_with_force(run_cli):
    original = Path("in.csv").read_bytes()
    assert "pass --force" in run_cli("filter in.dat in.csv --mf 1", status=1).err
    assert Path("in.csv").read_bytes() == original
    run_cli("filter in.dat in.csv --mf 1 --force")
    assert Path("in.csv").read_bytes() != original


@pytest.mark.parametrize("option", ["--mf 25", "--policy always-mask"])
def test_filter_keeps_clean_events_of_long_recording(run_cli, option):
    footage = make_random_events(count=60_000, duration=30_000_000)
    write_events(footage, "long.npz")
    assert "--window 300ms" in run_cli(f"filter long.npz out.npz {option}", status=1).err
    assert not Path("out.npz").exists()
    run_cli(f"filter long.npz out.npz {option} --window 300ms")
    assert read_events("out.npz") == footage


def test_filter_reports_rejected_window(run_cli, gateway):
    footage, burst = make_random_events(count=1500, duration=1_000_000), make_random_events(1, 900, start=600_000)
    write_events(footage.with_added(t=burst.t, x=burst.x, y=burst.y, p=burst.p), "long.npz")
    output = run_cli("filter long.npz out.npz --bundle toy.spikegate --policy reject-attacked").out
    assert "1 of 10 windows rejected and dropped" in output
    assert read_events("out.npz").t.tolist() == footage.t[footage.t // 100_000 != 6].tolist()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("in.dat ./in.dat --mf 1 --force", "write to another file"),
        ("in.dat link.dat --mf 1", "write to another file"),
        ("in.dat out.dat", "--baf and --mf"),
        ("in.dat out.dat --baf 5", "with a unit"),
        ("in.csv out.dat --mf 1", "set --width and --height"),
        ("in.dat out.dat --policy policy.yaml --route other", "mask, denoise"),
        ("in.dat out.dat --policy routed", "--bundle"),
        ("missing.dat out.dat --mf 1", "missing.dat"),
    ],
)
def test_filter_error_changes_no_file(run_cli, arguments, expected):
    Path("link.dat").symlink_to("in.dat")
    [line] = run_cli(f"filter {arguments}", status=1).err.splitlines()
    assert expected in line
    assert read_events("in.dat") == EVENTS
    assert not Path("out.dat").exists()
