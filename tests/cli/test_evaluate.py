import json
from pathlib import Path

import pytest

from spikegate import Gateway
from spikegate.inputs import write_events
from support import make_random_events
from support.reports import TOY_SUITE, get_evaluated_gateway, make_recordings

OPTIONS = "--suite suite.yaml --workers 1 --model support.gateways:make_linear_model()"
EVALUATE = f"evaluate toy.spikegate clips {OPTIONS}"
REJECTING_POLICY = "version: 1\nroutes: {refuse: {reject: true}}\nrules: [{route: refuse}]"


@pytest.fixture(autouse=True)
def report(working_directory):
    """The library's report on the bundle, suite and recordings in the working directory."""
    gateway, report = get_evaluated_gateway()
    gateway.save("toy.spikegate")
    Path("suite.yaml").write_text(TOY_SUITE)
    Path("clips").mkdir()
    for index, recording in enumerate(make_recordings()):
        write_events(recording, f"clips/{index:02}.npz")
    return report


def test_evaluate_writes_both_files_without_progress_output(run_cli, report):
    output = run_cli(f"{EVALUATE} --json")
    assert output.err == ""
    result = json.loads(output.out)
    assert result["files"] == {"report": "toy.evaluation.html", "figures": "toy.evaluation.json"}
    assert result["report"] == json.loads(Path("toy.evaluation.json").read_text())
    assert result["report"]["attacks"] == report.model_dump()["attacks"]
    assert "Weaknesses" in Path("toy.evaluation.html").read_text("utf-8")


def test_evaluate_runs_stored_policy_only_if_named_after_edit(run_cli):
    Path("toy.policy.yaml").write_text(REJECTING_POLICY)
    assert "--policy toy.policy.yaml" in run_cli(EVALUATE, status=1).err
    output = run_cli(f"{EVALUATE} --policy toy.spikegate --max-clean-loss 99%")
    assert "Added latency" in output.out
    assert "Changes against" not in output.out


def test_evaluate_compares_policies_and_fails_on_unmet_limit(run_cli, report):
    original_bundle = Path("toy.spikegate").read_bytes()
    Path("toy.policy.yaml").write_text(REJECTING_POLICY)
    output = run_cli(f"{EVALUATE} --policy toy.policy.yaml --max-clean-loss 0.99 -o ci/a.html", status=3)
    assert output.err == "failed: the clean loss is 100%, above the maximum of 99%\n"
    cells = output.out.partition("Changes against")[2].splitlines()[2].split()
    assert cells[:3] + cells[4:] == ["clean", str(report.clean.accuracy["gateway"]), "0", "worse"]
    assert "+routes: {refuse: {reject: true}}" in Path("ci/a.html").read_text("utf-8")
    assert Path("toy.spikegate").read_bytes() == original_bundle


@pytest.mark.parametrize("limit", ["1", "50", "-1%", "101%", "nan", "a lot", "0,5"])
def test_evaluate_rejects_ambiguous_limit(run_cli, limit):
    assert "write a percentage such as 5%" in run_cli(f"{EVALUATE} '--max-false-alarms={limit}'", status=2).err


def test_evaluate_measures_agreement_on_footage(run_cli):
    write_events(make_random_events(count=2200, duration=1_000_000), "long.npz")
    output = run_cli(f"evaluate always-mask long.npz --window 100ms {OPTIONS} --json")
    assert json.loads(output.out)["report"]["summary"]["measure"] == "agreement"


def test_evaluate_keeps_html_file_that_is_not_report(run_cli):
    Path("index.html").write_text("mine")
    assert "--force" in run_cli(f"{EVALUATE} -o index.html", status=1).err
    assert Path("index.html").read_text() == "mine"


def test_evaluate_fails_certified_limit_without_certified_classifier(run_cli):
    assert run_cli(f"{EVALUATE} --min-certified 1%", status=3).err.startswith("failed: ")


def test_audit_repeats_saves_and_exports(run_cli):
    attacks = "[frame, {minimal_edits: {steps: 1}}]"
    Path("suite.yaml").write_text(f"version: 1\nattacks: {attacks}\neffort: 0.01\nsamples: {{evaluation: 4}}")
    result = json.loads(run_cli(f"audit clips {OPTIONS} --seeds 2 --save-attacked attacked --tables tables --json").out)
    assert result["files"] == {
        "report": "audit.html",
        "figures": "audit.json",
        "tables": "tables",
        "attacked": "attacked",
    }
    assert any(Path("attacked").iterdir())
    assert Path("tables/seeds.csv").is_file()
    assert run_cli("table audit.json --format latex").out == Path("tables/accuracy.tex").read_text()
    assert "--force" in run_cli("table audit.json -o tables/accuracy.csv", status=1).err
    header = run_cli("compare audit.json audit.html --title first --title second --format csv").out.splitlines()[0]
    assert header.index("first") < header.index("second")


def test_policy_store_evaluates_change_and_stores_it_only_within_limits(run_cli):
    Path("toy.policy.yaml").write_text(REJECTING_POLICY)
    original_bundle, command = (
        Path("toy.spikegate").read_bytes(),
        f"policy store toy.spikegate --evaluation clips {OPTIONS}",
    )
    assert "Changes against" in run_cli(f"{command} --max-clean-loss 5%", status=3).out
    assert Path("toy.spikegate").read_bytes() == original_bundle
    assert "replaces the earlier report" in run_cli(command).err
    assert Gateway.load("toy.spikegate", None).report.clean.accuracy["gateway"].count == 0
