"""Calibrate with the defaults on N-MNIST's 1,000 training recordings, and evaluate on its 100 test recordings.

python benchmarks/nmnist.py [reference | function | nir]
"""

import resource
import sys
import time

import numpy as np
from certified import print_proven_accuracy
from reference_models import MODEL_LOADERS, RESULTS_DIRECTORY, load_reference_model, read_nmnist, wrap_as_function
from scipy.stats import spearmanr

from spikegate import Gateway, calibrate
from spikegate.attacks import Corner, Dash, Frame, GreedyFlips, MaskAwareDash, Noise, SparseGradient, Target
from spikegate.inputs import Dataset

NMNIST_MODEL_LOADERS = MODEL_LOADERS | {
    "function": lambda: wrap_as_function(load_reference_model(), seconds_per_sample=0.005)
}


def evaluate_thesis_attacks(gateway: Gateway, target: Target, test_set: Dataset) -> None:
    """Print results for the thesis's attacks, with the true gradients even if the calibration had none."""
    print(f"\n{'':32} bare  routed  gateway  flagged  correct kind  flagged of successful")
    attacks = {
        "clean": Noise(0),
        "frame": Frame(step="1ms"),
        "corner": Corner(step="1ms"),
        "dash": Dash(step="1ms"),
        **{f"mf-aware dash, th {th}": MaskAwareDash(th=th, step="1ms") for th in (10, 15, 20)},
        "sparse gradient, 10%": SparseGradient(0.1),
        "greedy insertion, up to 25%": GreedyFlips(0.25),
    }
    clean_correct = target.model(test_set).labels == test_set.labels
    for name, attack in attacks.items():
        result = attack(target, test_set, test_set.labels, seed=1)
        verdicts = gateway.classify(result.samples)
        flagged = np.array([verdict.attacked for verdict in verdicts])
        masks = [
            ~result.success,
            [verdict.label for verdict in gateway.with_policy("routed").classify(result.samples)] == test_set.labels,
            [verdict.label for verdict in verdicts] == test_set.labels,
            flagged,
            [verdict.kind == attack.kind for verdict in verdicts if verdict.attacked and name != "clean"],
            flagged[result.success & clean_correct],
        ]
        print(f"{name:32}", *(f"{100 * np.mean(mask):7.1f}" if len(mask) else f"{'-':>7}" for mask in masks))

    magnitudes = np.repeat([0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 1], len(test_set))
    noisy_recordings = [
        recording
        for magnitude in np.unique(magnitudes)
        for recording in Noise(magnitude)(target, test_set, test_set.labels).samples
    ]
    strengths = [verdict.strength for verdict in gateway.classify(noisy_recordings)]
    print(f"rank correlation of strength with noise magnitude (0.01 to 1): {spearmanr(magnitudes, strengths)[0]:.3f}")


def main(model_name: str = "reference") -> None:
    model, training_set, test_set = NMNIST_MODEL_LOADERS[model_name](), read_nmnist("train"), read_nmnist("test")
    start_time, cpu_start_time = time.perf_counter(), time.process_time()
    gateway = calibrate(model, training_set, evaluation=test_set, checkpoints=RESULTS_DIRECTORY)
    seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - cpu_start_time
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    gateway.save(RESULTS_DIRECTORY / f"nmnist-{model_name}.spikegate")
    print(gateway.policy, gateway.report, sep="\n")
    print(f"\ncalibration: {seconds:.0f} s ({cpu_seconds:.0f} s of CPU), {peak_megabytes:.0f} MB peak memory")
    print_proven_accuracy(gateway, list(test_set), test_set.labels)
    print("flagged of successful:", {row.name: str(row.flagged_of_successful) for row in gateway.report.attacks})
    white_box_model = load_reference_model() if model_name == "function" else model
    gateway = gateway.replace(model=white_box_model)
    evaluate_thesis_attacks(gateway, Target(white_box_model, list(test_set)), test_set)


if __name__ == "__main__":
    main(*sys.argv[1:])
