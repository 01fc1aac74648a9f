"""Every name that the manual of release 0.1.0 shows must keep working."""

import inspect
from annotationlib import Format
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

from spikegate import Gateway, Policy
from spikegate.calibration import Suite
from spikegate.classifiers import FunctionClassifier
from spikegate.cli import main

ATTACK_PARAMETERS = {
    "Noise": "magnitude pixels persistent step",
    "Frame": "step",
    "Corner": "queries step",
    "Dash": "queries step",
    "MaskAwareDash": "th dwell lines queries step",
    "SparseGradient": "budget steps frames aware_of",
    "BlindSpot": "budget steps frames aware_of",
    "GreedyFlips": "budget steps flips minimal",
    "Blend": "budget steps flips minimal",
    "Retiming": "budget steps reach",
    "QuerySearch": "budget queries",
    "GatewayAware": "budget steps restarts draws queries",
    "FlickeringLight": "radius frequency depth drift queries",
    "Recorded": "path time_unit columns",
    "MainsFlicker": "share frequency",
    "EventRate": "factor",
    "Vibration": "amplitude frequency",
    "NewHotPixels": "pixels rate",
    "GaussianNoise": "sigma",
    "FGSM": "epsilon",
    "PGD": "epsilon steps targeted",
    "ImageBlindSpot": "epsilon steps targeted",
    "CarliniWagner": "confidence steps searches targeted",
    "ImageGatewayAware": "epsilon steps queries",
}
EXECUTION = "suite seed max_queries checkpoints workers cluster device progress"
ADAPTER = "encoding layout readout output output_layout normalise batch_size pad"

# A dotted path below `spikegate`, and the keyword parameters that the object accepts.
PARAMETERS = {
    ":Events": "t x y p width height start duration",
    ":Events.select": "",
    ":Events.window": "",
    ":Events.pixel_counts": "",
    ":Events.from_frames": "",
    ":Gateway": "model policy calibrated classifiers shadow keep",
    ":Gateway.load": "path model policy classifiers shadow keep check_model",
    ":Gateway.classify": "",
    ":Gateway.stream": "hop window debounce max_events",
    ":Gateway.screen": "hop window debounce max_events",
    ":Gateway.windows": "",
    ":Gateway.with_policy": "",
    ":Gateway.refit": "",
    ":Gateway.refit_alarms": "per_hour hop",
    ":Gateway.save": "",
    ":Policy.from_text": "",
    ":Policy.load": "",
    ":Requirements": "min_worst_case max_false_alarms max_clean_loss",
    ":Requirements.unmet": "",
    ":Verdict": "label class_name scores strength attacked kind route removed start alarm guarded",
    ":calibrate": f"model samples labels window false_alarm_rate alarms_per_hour latency_budget {EXECUTION} "
    "evaluation evaluation_labels hardened",
    ":evaluate": "gateway samples labels suite seed workers cluster device progress baseline",
    ":explain": "",
    ":read_dataset": "split labels",
    ":read_events": "",
    ":read_packets": "",
    ":register_attack": "",
    ":register_filter": "",
    ":write_report": "gateway path report samples pictures",
    ".inputs:Binning": "steps step binary crop downsample",
    ".inputs:Binning.encode": "",
    ".inputs:RateCoding": "steps mode",
    ".inputs:RateCoding.encode": "",
    ".inputs:SimulatedFootage": "duration width height busy seed",
    ".inputs:SimulatedFootage.labelled": "",
    ".inputs:write_events": "from_zero",
    **{
        f".inputs:{name}": ""
        for name in (
            *("Events", "Dataset", "as_dataset", "dataset_splits", "read_dataset", "read_events", "read_image"),
            *("read_packets", "simulate_saccades", "simulated_digits", "simulated_gestures"),
        )
    },
    ".classifiers:Classifier.predict": "samples key",
    ".classifiers:Classifier.differentiable": "",
    ".classifiers:FunctionClassifier": "encoding batched",
    ".classifiers:TorchClassifier": f"{ADAPTER} eval_mode",
    ".classifiers:OnnxClassifier": "encoding layout readout output normalise batch_size state threads providers",
    ".classifiers:NirClassifier": "encoding dt reset multi_spike floor",
    ".classifiers.export:save_onnx": "sample",
    ".classifiers.reference:save_onnx": "",
    ".classifiers.reference:train_reference": "encoding architecture epochs",
    ".classifiers.image_reference:train_image_reference": "effort",
    ".alleviators:BackgroundActivityFilter": "radius window",
    ".alleviators:MaskFilter": "threshold",
    ".alleviators:MedianFilter": "size",
    ".alleviators:Purify": "threshold",
    ".attacks:Attack.perturb": "target samples labels rng",
    ".attacks:Attack.__call__": "seed",
    ".attacks:Target": "model samples surrogate_queries",
    ".attacks:Target.ask": "",
    ".attacks:HarmlessChange.changed": "",
    **{f".attacks:{name}": parameters for name, parameters in ATTACK_PARAMETERS.items()},
    ".calibration:Suite.from_text": "",
    ".calibration:Suite.load": "",
    ".calibration:estimate_costs": "prices",
    ".calibration:Prices": "add_pj multiply_add_pj read_pj core_size core_watts seconds_per_input",
    ".gateway:FlaggedStore": "folder max_bytes",
    ".gateway:Debounce": "level quiet",
    ".gateway.report:Report.model_validate_json": "",
}

READING = "--width --height --time-unit --columns --stream --frame-step"
MODEL = "--model --steps --step --binary --crop --downsample --rate-coding --layout --readout --batch-size --dt --reset"
REQUIREMENTS = "--min-worst-case --max-false-alarms --max-clean-loss"
OPTIONS = {
    "": "--version",
    "demo": "--images --seed",
    "calibrate": f"{READING} {MODEL} --multi-spike --floor --alarms-per-hour --cluster --device --force "
    "--latency-budget --max-queries --no-pictures --out --suite --window --workers --split --labels --seed "
    "--evaluation --false-alarm-rate --json --import",
    "classify": f"{READING} {MODEL} --classifier --hop --json --keep --policy --shadow --import",
    "evaluate": f"{READING} {MODEL} {REQUIREMENTS} --no-compare --out --policy --suite --json",
    "explain": f"{READING} --model --at --index --policy",
    "filter": f"{READING} --baf --mf --radius --bundle --policy --route --from-zero",
    "refit": f"{READING} --output --alarms-per-hour",
    "policy check": "",
    "policy show": "",
    "policy schema": "",
}


@pytest.mark.parametrize("path", PARAMETERS)
def test_public_callable_accepts_documented_parameters(path):
    module_name, attributes = path.split(":")
    function = reduce(getattr, attributes.split("."), import_module(f"spikegate{module_name}"))
    assert set(PARAMETERS[path].split()) <= set(inspect.signature(function, annotation_format=Format.STRING).parameters)


@pytest.mark.parametrize("command", OPTIONS)
def test_command_accepts_documented_options(command, capsys, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 200)
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit) as exit_info:
        main([*command.split(), "--help"])
    assert exit_info.value.code == 0
    assert set(OPTIONS[command].split()) <= set(capsys.readouterr().out.replace(",", " ").split())


def test_loaded_gateway_has_documented_attributes():
    path = Path(__file__).parent / "data/1/events.spikegate"
    gateway = Gateway.load(path, FunctionClassifier(lambda sample: [0, 1, 2], batched=False), check_model=False)
    assert gateway.calibrated.profile.duration > 0
    assert 0 < gateway.calibrated.detector.false_alarm_rate < 1
    assert gateway.calibrated.debounce.per_hour is None
    assert gateway.policy.document.data["version"] == 1
    assert "rules:" in gateway.policy.text
    assert list(gateway.report.harmless) == []
    counters = gateway.counters
    documented = "inputs attacked undecided alarms changed routes kinds strengths latency_ms recent_flag_rate drift"
    assert {*documented.split(), "calibrated_flag_rate"} <= set(
        counters if isinstance(counters, dict) else dir(counters)
    )


@pytest.mark.parametrize(
    "name",
    [
        *("direct", "always-mask", "always-denoise", "always-filter", "always-smooth", "always-purify"),
        *("routed", "routed-images", "reject-attacked"),
    ],
)
def test_builtin_policy_loads(name):
    assert Policy.load(name).routes


@pytest.mark.parametrize("name", ["quick", "default", "thorough", "live", "thesis-nmnist", "thesis-gestures"])
def test_builtin_event_suite_loads(name):
    suite = Suite.load(name)
    assert isinstance(suite.attacks, dict)
    assert suite.document.data["version"] == 1
