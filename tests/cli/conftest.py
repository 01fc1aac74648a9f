import shlex
import sys
from pathlib import Path

import pytest

from spikegate.cli import main
from spikegate.inputs import write_events
from support.gateways import add_noise, make_clean_recording, make_toy_gateway


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """An empty working directory, and a `sys.meta_path` that commands may change."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))


@pytest.fixture
def run_cli(capsys):
    """A function that runs a command line, asserts its exit status, and returns its `out` and `err`."""

    def run_command(command_line, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(command_line))
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return output

    return run_command


@pytest.fixture
def gateway(working_directory):
    """A toy gateway, saved as `toy.spikegate` beside the attacked recording `noisy.npz`."""
    gateway = make_toy_gateway(serializable=True)
    gateway.save(Path("toy.spikegate"))
    write_events(add_noise(make_clean_recording(1)), "noisy.npz")
    return gateway
