"""The examples for each framework train a network, and wrap it with no adapter code."""

import runpy
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


def run_example(name, capsys):
    """Return the two accuracies that the example prints, in percent."""
    pytest.importorskip(name.partition("_")[0])
    runpy.run_path(str(EXAMPLES_DIRECTORY / f"{name}.py"))
    return [int(line.split()[-1].removesuffix("%")) for line in capsys.readouterr().out.splitlines()]


def test_spikingjelly_example_keeps_accuracy_behind_gateway(capsys):
    assert min(run_example("spikingjelly_count_frames", capsys)) >= 70


@pytest.mark.parametrize("name", ["snntorch_direct_coding", "sinabs_spike_trains"])
def test_example_attack_lowers_accuracy(name, capsys):
    bare_accuracy, attacked_accuracy = run_example(name, capsys)
    assert bare_accuracy >= 75
    assert attacked_accuracy <= bare_accuracy - 20
