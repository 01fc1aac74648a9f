"""Benchmark on gesture recordings of 1.45 s.

python benchmarks/gestures.py people [reference | function]   a calibration on 14 people, evaluated on five others
python benchmarks/gestures.py real   attacks and filters on ten 128x128 gestures, with a published snnTorch network
"""

import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from certified import print_proven_accuracy
from gesture_models import load_convolutional_model, load_thesis_model
from reference_models import RESULTS_DIRECTORY, get_data_path, read_gestures, wrap_as_function

from spikegate import Events, Gateway, calibrate, read_events
from spikegate.alleviators import BackgroundActivityFilter, MaskFilter, Purifier
from spikegate.attacks import (
    Attack,
    Blend,
    Corner,
    Dash,
    Frame,
    GatewayAware,
    MaskAwareDash,
    Noise,
    SparseGradient,
    Target,
)
from spikegate.classifiers import Classifier
from spikegate.detectors import train_event_scorer
from spikegate.inputs import EventStatistics

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def calibrate_real_gestures(model_name: str = "reference") -> None:
    """Calibrate with the defaults on subjects 1 to 14, and print the results on subjects 15 to 19."""
    training_set, test_set = read_gestures()
    model = {"reference": load_thesis_model, "function": load_convolutional_model}[model_name](training_set)
    guarded_model = wrap_as_function(model) if model_name == "function" else model
    start_time, cpu_start_time = time.perf_counter(), time.process_time()
    gateway = calibrate(guarded_model, training_set, evaluation=test_set, checkpoints=RESULTS_DIRECTORY)
    seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - cpu_start_time
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    gateway.save(RESULTS_DIRECTORY / f"gestures-{model_name}.spikegate")
    print(gateway.policy, gateway.report, sep="\n")
    print(f"\ncalibration: {seconds:.0f} s ({cpu_seconds:.0f} s of CPU), {peak_megabytes:.0f} MB peak memory")
    print_proven_accuracy(gateway, list(test_set), test_set.labels)
    evaluate_unseen_attacks(gateway.replace(model=model), list(test_set), test_set.labels, model_name == "function")


def evaluate_unseen_attacks(gateway: Gateway, recordings: list[Events], labels: np.ndarray, is_function: bool) -> None:
    """Print results for attacks that the calibration did not run, with the true gradients of `gateway.model`."""
    target = Target(gateway.model, recordings).with_gateway(gateway)

    def run_attack(attack: Attack) -> Callable[[list[Events], np.ndarray], list[Events]]:
        return lambda batch, batch_labels: attack(target, batch, batch_labels, seed=1).samples

    attacks = {
        "clean": lambda batch, batch_labels: batch,
        **{f"frame, {step}": run_attack(Frame(step=step)) for step in ("5ms", "50ms")},
        "copied events, 5%": partial(copy_influential_events, gateway.model),
    }
    if is_function:
        attacks["sparse gradient, 10%"] = run_attack(SparseGradient(0.1))
        attacks["blend, 15%"] = run_attack(Blend(0.15))
        attacks["gateway-aware, 5%"] = run_attack(GatewayAware(0.05))
        recordings, labels = recordings[::2], labels[::2]
    print(f"\n{len(recordings)} recordings        bare  gateway  flagged")
    for name, attack in attacks.items():
        rows = []
        for start in range(0, len(recordings), 8):
            batch_labels = labels[start : start + 8]
            attacked = attack(recordings[start : start + 8], batch_labels)
            outcomes = zip(gateway.model(attacked).labels, gateway.classify(attacked), batch_labels, strict=True)
            rows += [(bare == label, verdict.label == label, verdict.attacked) for bare, verdict, label in outcomes]
        print(f"{name:22}", *(f"{100 * rate:7.1f}" for rate in np.mean(rows, axis=0)), flush=True)


def copy_influential_events(model: Classifier, recordings: list[Events], labels: np.ndarray) -> list[Events]:
    """Add 5% more events in five steps, each of which copies the events with the largest gradient of the loss."""
    differentiable, quotas = model.differentiable(), [len(recording) // 100 for recording in recordings]
    for _ in range(5):
        frames = torch.from_numpy(model.encoding.encode(recordings)).requires_grad_()
        scores, is_true = differentiable.forward(frames), torch.tensor(labels)[:, None] == torch.arange(11)
        margins = scores.masked_fill(is_true, -torch.inf).amax(1) - scores[is_true]
        gradients, attacked = torch.autograd.grad(margins.sum(), frames)[0].flatten(1).numpy(), []
        for recording, gradient, quota in zip(recordings, gradients, quotas, strict=True):
            indices = np.argsort(-gradient[model.encoding.compute_voxel_indices(recording)])[:quota]
            attacked.append(recording.with_added(**{name: getattr(recording, name)[indices] for name in "txyp"}))
        recordings = attacked
    return recordings


def attack_real_gestures() -> None:
    """Print the number of correct predictions for each attack and filter."""
    from support.published import load_gesture_snntorch

    model = load_gesture_snntorch(get_data_path("."))
    recordings = [read_events(path, width=128, height=128) for path in sorted(get_data_path("dvs-gesture").iterdir())]
    labels = np.arange(10)
    # Each half of the recordings is purified by an event scorer fitted on the other half.
    halves = [recordings[1::2], recordings[::2]]
    purifiers = [
        Purifier(train_event_scorer(half, EventStatistics.from_recordings(half), np.random.default_rng(0)))
        for half in halves
    ]
    filters = {
        "bare": lambda index, recording: recording,
        "BAF 3, 1ms": lambda index, recording: BackgroundActivityFilter(3, "1ms")(recording),
        "MF 200": lambda index, recording: MaskFilter(200)(recording),
        "purifier": lambda index, recording: purifiers[index % 2](recording),
    }
    attacks = {
        "clean": Noise(0),
        "frame": Frame(step="1ms"),
        "corner": Corner(step="1ms"),
        "dash": Dash(step="1ms"),
        **{f"mf-aware dash, th {th}": MaskAwareDash(th=th, step="1ms") for th in (50, 100, 150)},
    }
    print(f"{'correct, of 10':24}", *(f"{name:>11}" for name in filters))
    for name, attack in attacks.items():
        attacked = attack(model, recordings, labels).samples
        filtered = (map(apply_filter, range(10), attacked, strict=True) for apply_filter in filters.values())
        counts = (np.sum(model(batch).labels == labels) for batch in filtered)
        print(f"{name:24}", *(f"{count:11}" for count in counts), flush=True)


if __name__ == "__main__":
    commands = {"people": calibrate_real_gestures, "real": attack_real_gestures}
    commands[sys.argv[1]](*sys.argv[2:])
