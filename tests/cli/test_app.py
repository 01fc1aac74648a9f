import subprocess
import sys
from importlib.metadata import version

import pytest

from spikegate.cli.app import COMMANDS, POLICY_COMMANDS

BLOCK_EXTRAS = """
import sys
class ExtraBlocker:
    def find_spec(self, name, *_):
        if name in "torch scipy sklearn onnx lz4 h5py PIL matplotlib jinja2 nir".split():
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, ExtraBlocker())
"""


def run_without_extras(script):
    return subprocess.run([sys.executable, "-c", BLOCK_EXTRAS + script], capture_output=True, text=True)


def test_version_prints_installed_version(run_cli):
    assert run_cli("--version").out == f"spikegate {version('spikegate')}\n"


@pytest.mark.parametrize("command", [*COMMANDS, *(f"policy {name}" for name in POLICY_COMMANDS)])
def test_help_describes_each_command(run_cli, command):
    assert f"spikegate {command}" in run_cli(f"{command} --help").out


def test_help_imports_none_of_the_library():
    result = run_without_extras("""
from contextlib import suppress
from spikegate.cli import main
for arguments in (["--help"], ["calibrate", "--help"]):
    with suppress(SystemExit):
        main(arguments)
assert not {"numba", "numpy", "yaml"} & set(sys.modules)
""")
    assert result.returncode == 0, result.stderr
    assert {*COMMANDS, "policy", "--suite"} <= set(result.stdout.split())


def test_serving_needs_no_extras_but_calibrate_names_its_extra(gateway):
    result = run_without_extras("""
import spikegate
from spikegate.classifiers import FunctionClassifier
gateway = spikegate.Gateway.load("toy.spikegate", FunctionClassifier(lambda _: [2]), check_model=False)
print(gateway(spikegate.read_events("noisy.npz")).class_name)
from spikegate import calibrate
""")
    assert result.stdout == "star\n", result.stderr
    assert result.stderr.endswith("pip install 'spikegate[calibration]'\n")
