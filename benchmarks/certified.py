"""Proven accuracy of the certified classifier alone, and of the whole gateway, on test samples.

python benchmarks/certified.py frames | raw | gestures | mnist | cifar10

The gateways' figures come from nmnist.py, frames.py, gestures.py and adverquil.py, which call `print_proven_accuracy`.
"""

import sys
import time
from collections.abc import Sequence

import numpy as np
import torch
from image_cases import IMAGE_CASES
from reference_models import get_data_path, read_gestures, read_nmnist

from spikegate import Events, Gateway, read_dataset
from spikegate.classifiers import (
    CertifiedClassifier,
    HardeningConfig,
    train_certified_event_classifier,
    train_certified_image_classifier,
)
from spikegate.inputs import Sample, as_samples

EVENT_BUDGETS, IMAGE_BUDGETS = (0.025, 0.05, 0.1), (1 / 255, 2 / 255, 0.1, 0.3)
# The training radius and the effort.
IMAGE_SETTINGS = {"mnist": (0.3, 3), "cifar10": (2 / 255, 4)}
FRAMES_EFFORT = 3


def print_accuracy_curve(title: str, samples: Sequence[Sample], is_correct: np.ndarray, radii: Sequence[float]) -> None:
    """Print the clean accuracy, and the accuracy that `radii` prove at each budget."""
    is_events = isinstance(samples[0], Events)
    sizes = np.array([len(sample) if is_events else 1 for sample in samples])
    budgets = {
        budget: np.floor(budget * sizes) if is_events else budget
        for budget in (EVENT_BUDGETS if is_events else IMAGE_BUDGETS)
    }
    proven = [f"{budget:.3g}: {np.mean(is_correct & (radii >= distance)):.1%}" for budget, distance in budgets.items()]
    print(f"{title}, {len(samples)} samples: clean {is_correct.mean():.1%}; proven at {', '.join(proven)}", flush=True)


def print_classifier_accuracy(classifier: CertifiedClassifier, samples: Sequence[Sample], labels: np.ndarray) -> None:
    """Print the proven accuracy of `classifier` alone."""
    certificates = [classifier.certify(sample) for sample in samples]
    is_correct = np.equal([certificate.label for certificate in certificates], labels)
    print_accuracy_curve("classifier alone", samples, is_correct, np.array([c.radius for c in certificates]))


def print_proven_accuracy(gateway: Gateway, samples: Sequence[Sample], labels: np.ndarray) -> None:
    """Print the bare model's clean accuracy, and the proven accuracy of `gateway` and of its certified classifier."""
    samples = as_samples(samples)
    batches = [samples[start : start + 100] for start in range(0, len(samples), 100)]
    verdicts = [verdict for batch in batches for verdict in gateway.classify(batch)]
    print(
        f"bare model: clean {np.mean(np.concatenate([gateway.model(batch).labels for batch in batches]) == labels):.1%}"
    )
    is_correct = np.equal([verdict.label for verdict in verdicts], labels)
    print_accuracy_curve("whole gateway", samples, is_correct, np.array([v.certified_radius for v in verdicts]))
    print_classifier_accuracy(gateway.calibrated.certified, samples, labels)


def evaluate_event_classifier(name: str) -> None:
    """Train on the training set, less a fifth that selects the layout, and print the test set's figures."""
    effort = 1
    if name == "frames":
        path = get_data_path("nmnist-frames.npz")
        training_set, test_set = (read_dataset(path, split=split, step="34ms") for split in ("train", "test"))
        training_set, effort = training_set[:8000], FRAMES_EFFORT
    else:
        training_set, test_set = (read_nmnist("train"), read_nmnist("test")) if name == "raw" else read_gestures()
    rng = np.random.default_rng(0)
    # As in a calibration, the layout is selected on people whom the trials did not train on.
    order = rng.permutation(len(training_set)) if training_set.groups is None else np.arange(len(training_set))
    validation, training = np.split(order, [min(len(training_set) // 5, 300)])
    splits = [([training_set[index] for index in part], training_set.labels[part]) for part in (training, validation)]
    start_time = time.process_time()
    classifier = train_certified_event_classifier(*splits, HardeningConfig(len(set(training_set.labels)), effort), rng)
    print(f"{time.process_time() - start_time:.0f} s of CPU; synapses {classifier.weights['synapses'].shape}")
    print_classifier_accuracy(classifier, list(test_set), test_set.labels)


def evaluate_image_classifier(name: str) -> None:
    """Train on the whole training set, and print the figures of at most 2,000 test images."""
    case, (radius, effort) = IMAGE_CASES[name], IMAGE_SETTINGS[name]
    (images, labels), (test_images, test_labels) = case.training_set, case.test_set
    start_time, rng = time.process_time(), np.random.default_rng(0)
    config, mirror = HardeningConfig(10, effort), case.architecture == "photos"
    classifier = train_certified_image_classifier(as_samples(images), labels, config, rng, radius, mirror=mirror)
    print(f"{time.process_time() - start_time:.0f} s of CPU")
    print_classifier_accuracy(classifier, as_samples(test_images[:2000]), test_labels[:2000])


if __name__ == "__main__":
    torch.set_num_threads(1)
    (evaluate_image_classifier if sys.argv[1] in IMAGE_SETTINGS else evaluate_event_classifier)(sys.argv[1])
