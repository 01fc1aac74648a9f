"""Calibrate on 3,000 N-MNIST recordings of nine count frames, with the model as a plain function.

The model's training set and the calibration set are disjoint. The attacks use the model's true gradients.
"""

import numpy as np
from certified import print_proven_accuracy
from reference_models import FITTING_SUITE, RESULTS_DIRECTORY, get_data_path, load_or_train_model, wrap_as_function

from spikegate import Events, calibrate, read_dataset
from spikegate.attacks import GreedyFlips, SparseGradient, Target
from spikegate.calibration import Suite
from spikegate.inputs import Binning


def main() -> None:
    path = get_data_path("nmnist-frames.npz")
    training_set, test_set = (read_dataset(path, split=split, step="34ms") for split in ("train", "test"))
    model = load_or_train_model("frames", training_set[5000:], Binning(9, "34ms"), epochs=5)
    gateway = calibrate(
        wrap_as_function(model),
        training_set[:3000],
        suite=Suite.from_text(FITTING_SUITE),
        checkpoints=RESULTS_DIRECTORY,
    )
    gateway.save(RESULTS_DIRECTORY / "frames.spikegate")
    print(gateway.policy)

    def print_row(name: str, recordings: list[Events], labels: np.ndarray) -> None:
        verdicts = [
            verdict
            for start_index in range(0, len(labels), 100)
            for verdict in gateway.classify(recordings[start_index : start_index + 100])
        ]
        bare, guarded = model(recordings).labels == labels, [verdict.label for verdict in verdicts] == labels
        flagged = np.array([verdict.attacked for verdict in verdicts])
        print(f"{name:28} bare {bare.mean():.2%}  gateway {guarded.mean():.2%}  flagged {flagged.mean():.2%}")

    print_proven_accuracy(gateway, list(test_set), test_set.labels)
    print_row("clean", list(test_set), test_set.labels)
    attack_set, target = test_set[:500], Target(model, list(training_set[:200]))
    print_row("clean, attacked subset", list(attack_set), attack_set.labels)
    for name, attack in (("sparse gradient, 10%", SparseGradient(0.1)), ("greedy, up to 25%", GreedyFlips(0.25))):
        print_row(name, attack(target, attack_set, attack_set.labels).samples, attack_set.labels)


if __name__ == "__main__":
    main()
