import json
from pathlib import Path

import pytest

MODEL = "--model support.gateways:make_linear_model()"
REJECTING_POLICY = "version: 1\nroutes: {refuse: {reject: true}}\nrules: [{route: refuse}]"


def test_policy_show_prints_bundle_policy(run_cli, gateway):
    assert run_cli("policy show toy.spikegate").out == gateway.policy.text


def test_policy_show_lists_builtin_policies(run_cli):
    assert "\nalways-mask " in run_cli("policy show").out


def test_policy_check_lists_routes(run_cli):
    assert run_cli("policy check always-mask").out.splitlines()[1] == "  mask: MaskFilter(threshold=25) -> model"
    assert json.loads(run_cli("policy check reject-attacked --json").out)["routes"]["reject"]["reject"]


def test_policy_schema_prints_json_schema(run_cli):
    assert json.loads(run_cli("policy schema").out)["title"] == "spikegate policy"


@pytest.mark.parametrize(
    "command_line",
    [
        f"classify toy.spikegate noisy.npz {MODEL}",
        f"explain toy.spikegate noisy.npz {MODEL}",
        f"refit toy.spikegate noisy.npz -o new.spikegate {MODEL}",
        "filter noisy.npz out.npz --bundle toy.spikegate",
    ],
)
@pytest.mark.parametrize("edited_text", [REJECTING_POLICY, "routes: ["])
def test_command_refuses_edit_that_is_not_stored(run_cli, gateway, command_line, edited_text):
    Path("toy.policy.yaml").write_text(edited_text)
    assert "spikegate policy store toy.spikegate" in run_cli(command_line, status=1).err


def test_policy_store_applies_edit_and_keeps_previous_policy(run_cli, gateway):
    classify = f"classify toy.spikegate noisy.npz {MODEL}"
    Path("toy.policy.yaml").write_text(gateway.policy.text + "# a comment\n")
    assert "route denoise" in run_cli(classify).out
    Path("toy.policy.yaml").write_text(REJECTING_POLICY)
    assert "route denoise" in run_cli(f"{classify} --policy toy.spikegate").out
    run_cli("policy store toy.spikegate")
    assert "route refuse" in run_cli(classify).out
    assert Path("toy.policy.1.yaml").read_text() == gateway.policy.text
    run_cli("policy store toy.spikegate toy.policy.1.yaml")
    assert "route denoise" in run_cli(classify).out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "unknown classifier 'other'"),
        ("always-smooth", "filters images"),
        ("direct", "toy.policy.yaml exists"),
        ("direct -o noisy.npz", "noisy.npz exists"),
        ("direct --evaluation .", "needs --model"),
        ("direct --min-worst-case 50%", "need --evaluation"),
    ],
)
def test_policy_store_changes_no_file_on_error(run_cli, gateway, arguments, expected):
    Path("toy.policy.yaml").write_text(REJECTING_POLICY.replace("reject: true", "classifier: other"))
    contents = {path: path.read_bytes() for path in Path().iterdir()}
    assert expected in run_cli(f"policy store toy.spikegate {arguments}", status=1).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == contents
