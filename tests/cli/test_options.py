import dataclasses
import inspect
from annotationlib import Format
from pathlib import Path

import pytest

import spikegate
from spikegate import classifiers, inputs
from spikegate.cli.app import COMMANDS, _flatten_option_groups
from spikegate.cli.input_paths import read_groups
from spikegate.cli.model_loading import MODEL_OPTION_NAMES
from spikegate.cli.options import ModelOptions
from spikegate.gateway import Debounce, FlaggedStore, PacketFilter
from spikegate.utils import ParameterError
from support import make_random_events

ADAPTERS = ["FunctionClassifier", "TorchClassifier", "OnnxClassifier", "NirClassifier", "RemoteClassifier"]
# Each callable, the command that offers its keywords, and the keywords that need no option there.
CALLABLES = [
    (spikegate.audit, "audit", ""),
    (spikegate.calibrate, "calibrate", "evaluation_labels evaluation_groups"),  # They come from --labels and --groups.
    (spikegate.evaluate, "evaluate", ""),
    (spikegate.Requirements, "evaluate", ""),
    (spikegate.write_report, "evaluate", "report"),
    (spikegate.read_dataset, "audit", ""),
    (spikegate.read_packets, "filter", ""),
    (spikegate.Gateway.load, "classify", "classifiers"),  # --classifier is repeated.
    (spikegate.Gateway.stream, "classify", "debounce"),
    (Debounce, "classify", "per_hour"),  # A result of fitting.
    (FlaggedStore, "classify", ""),
    (spikegate.Gateway.refit, "refit", ""),
    (spikegate.Gateway.refit_alarms, "refit", ""),
    (PacketFilter, "filter", "calibrated"),
    (inputs.write_packets, "filter", ""),
]


def list_keywords(function):
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    return {parameter.name for parameter in parameters if parameter.default is not parameter.empty}


def list_options(command):
    return set(inspect.signature(_flatten_option_groups(COMMANDS[command])).parameters)


@pytest.mark.parametrize(("function", "command", "exempt_keywords"), CALLABLES)
def test_command_has_option_for_each_keyword(function, command, exempt_keywords):
    assert list_keywords(function) - list_options(command) == set(exempt_keywords.split())


def test_command_has_option_for_each_read_option():
    assert set(inputs.ReadOptions.__annotations__) - {"step"} | {"frame_step"} <= list_options("filter")


def test_model_options_equal_keywords_of_adapters_and_encodings():
    classes = [*(getattr(classifiers, name) for name in ADAPTERS), inputs.Binning, inputs.RateCoding]
    # A token on the command line would be visible to other users, and the URL holds the name and the version.
    keywords = set().union(*map(list_keywords, classes)) - {"token", "name", "version"}
    options = {field.name for field in dataclasses.fields(ModelOptions)}
    options -= {"model", "classifier", "hardened", "imports", "direct_coding"}
    assert {MODEL_OPTION_NAMES.get(keyword, keyword) for keyword in keywords} == options


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"split_by": "count", "flip_x": True}, inputs.Binning(4, split_by="count", flip_x=True)),
        ({"direct_coding": True}, inputs.DirectCoding(4)),
        ({"rate_coding": "bernoulli", "coding_seed": 7}, inputs.RateCoding(4, seed=7)),
    ],
)
def test_model_options_build_encoding(options, expected):
    assert ModelOptions("json:dumps", steps=4, **options).load_model().encoding == expected


def test_read_groups_takes_pattern_or_table():
    Path("clips").mkdir()
    for name in ("ann_1", "ann_2", "bob_1"):
        inputs.write_events(make_random_events(), f"clips/{name}.npz")
    Path("groups.csv").write_text("\ufeffann_1.npz;x\r\nann_2;y\r\nbob_1.npz;x\r\n", "utf-8")
    dataset = inputs.read_dataset("clips")
    assert read_groups(dataset, r"(\w+)_\d") == ["ann", "ann", "bob"]
    assert read_groups(dataset, "groups.csv") == ["x", "y", "x"]
    with pytest.raises(ParameterError, match="no group for bob_1"):
        read_groups(dataset, "ann")
