import re
from pathlib import Path

import pytest

from spikegate.cli import app
from spikegate.cli.errors import format_option, report_error
from spikegate.inputs import write_events
from spikegate.utils import Keyword, ParameterError
from support import make_random_events

MODEL = "--model support.gateways:make_linear_model()"


@pytest.mark.parametrize(
    ("keyword", "expected"),
    [
        (Keyword("time_unit"), "--time-unit"),
        (Keyword("step", "10ms"), "--frame-step 10ms"),
        (Keyword("from_zero", True), "--from-zero"),
    ],
)
def test_format_option_spells_keyword(keyword, expected):
    assert format_option(keyword) == expected


def test_report_error_rewrites_only_keywords(capsys):
    assert report_error(ParameterError(t"no file named width=3; set {Keyword('width')}")) == 1
    assert capsys.readouterr().err == "error: no file named width=3; set --width\n"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def predict(batch):\n    raise KeyError('x')\n", "faulty.py, line 2: 'x'"),
        ("def predict(batch:\n", "SyntaxError"),
    ],
)
def test_error_in_user_code_prints_one_line(run_cli, gateway, monkeypatch, source, expected):
    Path("faulty.py").write_text(source)
    [line] = run_cli("classify direct noisy.npz -m faulty.py:predict", status=1).err.splitlines()
    assert expected in line
    monkeypatch.setenv("SPIKEGATE_TRACEBACK", "1")
    assert "Traceback" in run_cli("classify direct noisy.npz -m faulty.py:predict", status=1).err


@pytest.mark.parametrize(
    ("command_line", "status"),
    [
        ("filter NAME.npz NAME.csv --mf 9", 0),
        (f"classify direct NAME.npz {MODEL}", 0),
        (f"explain direct NAME.npz {MODEL}", 0),
        (f"classify direct NAME.raw {MODEL}", 1),
        ("policy check NAME.yaml", 0),
        ("NAME", 2),
    ],
)
def test_output_escapes_file_names(run_cli, command_line, status):
    name = "a\x1bc\x9b\u202eb"
    write_events(make_random_events(), f"{name}.npz")
    Path(f"{name}.yaml").write_text("version: 1\nroutes: {direct: {}}\nrules: [{route: direct}]")
    text = "".join(run_cli(command_line.replace("NAME", name), status))
    assert text
    assert text.replace("\n", "").isprintable()


def test_only_console_module_prints():
    sources = {path.name: path.read_text() for path in Path(app.__file__).parent.rglob("*.py")}
    assert [name for name, text in sources.items() if re.search(r"\bprint\(|\becho\(|\.write\(text", text)] == [
        "console.py"
    ]


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("policy check noisy.npz", "not a spikegate bundle"),
        ("policy check mine.yaml", "mine.yaml"),
        (f"classify toy.spikegate missing.raw {MODEL}", "missing.raw: No such file"),
        ("classify toy.spikegate noisy.npz -m model.pt", "module:attribute"),
        ("classify toy.spikegate noisy.npz -m json:nothing", "cannot load json:nothing"),
        ("classify toy.spikegate noisy.npz -m no_such_module:net", "no_such_module"),
        (f"classify toy.spikegate noisy.npz {MODEL} --steps 3", "omit the model options"),
        (f"classify toy.spikegate noisy.npz {MODEL} --split test", "--split is for datasets"),
        ("classify direct noisy.npz -m json:dumps --step 1ms", "--step needs --steps"),
        ("classify direct noisy.npz -m json:dumps --dt 1", "--dt does not apply"),
        ("classify direct noisy.npz -m json:JSONDecoder", "--model 'json:JSONDecoder()'"),
        ("classify direct noisy.npz -m json:dumps --steps 2 --binary --direct-coding", "different encodings"),
        ("classify direct noisy.npz -m json:dumps --layout TNCHW", "--steps 10"),
        ("classify direct noisy.npz -m json:dumps --steps 2 --direct-coding", "omit --direct-coding"),
        ("classify direct . -m json:dumps --format csv", "--format csv is for one recording"),
        ("classify direct noisy.npz -m missing.onnx", "missing.onnx: No such file"),
        (f"classify direct noisy.npz {MODEL} --classifier backup", "NAME=MODEL"),
        (f"classify direct noisy.npz {MODEL} --hop 1ms", "--window 100ms"),
    ],
)
def test_invalid_input_prints_one_line(run_cli, gateway, command_line, expected):
    [line] = run_cli(command_line, status=1).err.splitlines()
    assert line.startswith("error: ")
    assert expected in line


def test_sensor_mismatch_names_source_of_expected_size(run_cli, gateway):
    write_events(make_random_events(width=20), "wide.npz")
    message = run_cli(f"classify toy.spikegate wide.npz {MODEL}", status=1).err
    assert "wide.npz: the file's sensor is 20x9, not 13x9; the bundle fits only" in message
    assert "--width" in run_cli(f"classify toy.spikegate wide.npz {MODEL} --width 13 --height 9", status=1).err


def test_usage_error_prints_one_line(run_cli):
    [line] = run_cli("classify toy.spikegate noisy.npz", status=2).err.splitlines()
    assert "--model" in line
