import json
from pathlib import Path

from spikegate.inputs import read_events, write_events
from support import make_random_events
from support.gateways import make_clean_recording

MODEL = "--model support.gateways:make_linear_model()"


def write_dataset(*class_names):
    for name in class_names:
        Path("dataset", name).mkdir(parents=True)
        write_events(make_clean_recording(0), f"dataset/{name}/a.npz")


def parse_json_lines(output):
    return [json.loads(line) for line in output.out.splitlines()]


def test_classify_prints_library_verdict(run_cli, gateway):
    verdict = gateway(read_events("noisy.npz"))
    output = run_cli(f"classify toy.spikegate noisy.npz {MODEL} --json")
    assert parse_json_lines(output) == [{"input": "noisy.npz", **verdict.as_dict(), "true_label": None}]
    [line] = run_cli(f"classify toy.spikegate noisy.npz {MODEL}").out.splitlines()
    assert line.startswith(f"noisy.npz: label {verdict.label} ({verdict.class_name}), attacked (noise)")


def test_classify_streams_footage(run_cli, gateway):
    footage = make_random_events(count=2200, duration=1_000_000)
    write_events(footage, "long.npz")
    results = parse_json_lines(run_cli(f"classify toy.spikegate long.npz {MODEL} --json"))
    assert [result["scores"] for result in results] == [verdict.scores.tolist() for verdict in gateway.stream(footage)]
    lines = run_cli(f"classify always-mask long.npz {MODEL} --window 500ms --hop 250ms").out.splitlines()
    assert [line.split(":")[0] for line in lines] == [f"long.npz at {time}s" for time in ("0.000", "0.250", "0.500")]


def test_classify_keeps_class_indices_when_class_is_missing(run_cli, gateway):
    write_dataset("circle", "star")
    results = parse_json_lines(run_cli(f"classify toy.spikegate dataset {MODEL} --json"))
    assert [result["true_label"] for result in results] == [0, 2]
    Path("dataset/star").rename("dataset/moon")
    assert "'moon'" in run_cli(f"classify toy.spikegate dataset {MODEL}", status=1).err


def test_classify_imports_function_from_working_directory(run_cli):
    Path("local_model.py").write_text("def predict(frames):\n    return [frames.shape[1] - 3] * len(frames)\n")
    write_dataset("0", "1")
    results = parse_json_lines(run_cli("classify always-mask.yaml dataset -m local_model:predict --steps 4 --json"))
    assert [(result["label"], result["true_label"]) for result in results] == [(1, 0), (1, 1)]
