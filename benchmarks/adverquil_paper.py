"""The AdverQuil paper's method: a detector that reads only the salient features, trained on FGSM of one epsilon."""

from dataclasses import dataclass

import numpy as np
from image_cases import ImageCase
from matplotlib.figure import Figure
from reference_models import RESULTS_DIRECTORY

from spikegate.alleviators import MedianFilter
from spikegate.attacks import FGSM
from spikegate.classifiers import HardeningConfig, is_mirror_invariant, train_hardened_image_model
from spikegate.detectors import (
    Detector,
    DetectorExamples,
    build_candidate_encoder,
    encode_image_examples,
    train_image_detector,
)
from spikegate.evaluation import Prices, Suite, estimate_classifier_cost, estimate_detector_cost


@dataclass(frozen=True)
class PaperSettings:
    """The FGSM epsilons that the paper uses for one dataset."""

    detector_epsilons: tuple[float, ...]
    hardening_epsilon: float
    smoothing_epsilon: float


PAPER_SETTINGS = {
    "mnist": PaperSettings((0.01, 0.02, 0.04, 0.05), hardening_epsilon=0.05, smoothing_epsilon=0.3),
    "cifar10": PaperSettings((0.01, 0.02, 0.04, 0.08), hardening_epsilon=0.03, smoothing_epsilon=0.16),
}


def reproduce_paper(case: ImageCase) -> None:
    """Print the paper's tables for `case`, and plot its curves in `results/`."""
    settings, model, rng = PAPER_SETTINGS[case.name], case.model, np.random.default_rng(0)
    images, labels = list(case.training_set[0][:3000]), case.training_set[1][:3000]
    test_images, test_labels = list(case.test_set[0][:1000]), case.test_set[1][:1000]

    print("\nTables 1 and 2: training strength, detection accuracy on a balanced set, spikes saved")
    detectors = []
    for epsilon in settings.detector_epsilons:
        attack = FGSM(epsilon)
        detector = train_paper_detector(images, attack(model, images, labels).samples, rng)
        accuracy = compute_balanced_accuracy(detector, test_images, attack(model, test_images, test_labels).samples)
        print(f"  {epsilon:<6}{accuracy:8.1%}{detector.spikes_saved:8.1%}")
        detectors.append((accuracy, detector))
    # The paper selects the smallest epsilon with an acceptable accuracy.
    detector = next((candidate for accuracy, candidate in detectors if accuracy >= 0.98), detectors[-1][1])

    print("Tables 3 and 5 (estimates): cores, images per second per watt")
    prices = Prices()
    for name, cost in (
        ("detector", estimate_detector_cost(detector, test_images[:50], prices)),
        ("classifier", estimate_classifier_cost(model, test_images[:50], prices)),
    ):
        print(f"  {name:12}{cost.cores:6.0f}{prices.compute_inputs_per_joule(cost):14,.0f}")

    mirror, config = is_mirror_invariant(model, images), HardeningConfig(class_count=10, effort=0.5)
    hardened = train_hardened_image_model(images, labels, settings.hardening_epsilon, config, rng, mirror=mirror)
    suite = Suite.load("adverquil", "images")
    filters = [MedianFilter(**filter_settings) for filter_settings in suite.filters[0].settings]

    def compute_outcomes(samples: list[np.ndarray]) -> dict[str, np.ndarray]:
        predictions = {"original": model(samples), "adversarially trained": hardened(samples)}
        predictions |= {f"median {median.size}": model(map(median, samples)) for median in filters}
        correct = {name: result.labels == test_labels[: len(samples)] for name, result in predictions.items()}
        return correct | {"detected": detector.compute_evidence(samples) > 0}

    outcomes = {FGSM(0): compute_outcomes(test_images)}
    for attack in suite.attacks.values():
        count = len(test_images) if attack.kind != "subtle" else 100
        outcomes[attack] = compute_outcomes(attack(model, test_images[:count], test_labels[:count]).samples)

    smoothed = outcomes[FGSM(settings.smoothing_epsilon)]
    gains = {name: smoothed[name].mean() - smoothed["original"].mean() for name in smoothed if "median" in name}
    print(f"Table 4: points recovered at strength {settings.smoothing_epsilon}")
    print(*(f"  {name}: {100 * gain:+.1f}" for name, gain in gains.items()), sep="\n")

    points = {attack: compute_curve_point(outcome, max(gains, key=gains.get)) for attack, outcome in outcomes.items()}
    print("Figures 3, 4, 7 and 8, in percent:", ", ".join(points[FGSM(0)]))
    for attack, point in points.items():
        print("".join(f"{100 * value:7.1f}" for value in point.values()), attack, sep="  ")
    plot_curves({attack.epsilon: point for attack, point in points.items() if isinstance(attack, FGSM)}, case.name)


def train_paper_detector(clean: list[np.ndarray], attacked: list[np.ndarray], rng: np.random.Generator) -> Detector:
    """Return a detector without summary features, trained on equal numbers of `clean` and `attacked` images."""
    encoder, source_indices = build_candidate_encoder(clean, has_summary=False), np.arange(len(clean))
    examples = [
        encode_image_examples(encoder, clean, images, "structured", source_indices) for images in (clean, attacked)
    ]
    return train_image_detector(encoder, DetectorExamples.concatenate(examples), rng, training_scale=0.3)


def compute_balanced_accuracy(detector: Detector, clean: list[np.ndarray], attacked: list[np.ndarray]) -> float:
    """Return the mean of the true negative rate on `clean` and the true positive rate on `attacked`."""
    return float(np.mean(detector.compute_evidence(clean) <= 0) + np.mean(detector.compute_evidence(attacked) > 0)) / 2


def compute_curve_point(outcome: dict[str, np.ndarray], median_name: str) -> dict[str, float]:
    """Return the detection rate, and the accuracy with each defence always on and gated by the detector."""
    masks = {name: outcome[name] for name in ("original", median_name, "adversarially trained")}
    for name in (median_name, "adversarially trained"):
        masks[f"AdverQuil, {name}"] = np.where(outcome["detected"], outcome[name], outcome["original"])
    return {name: float(mask.mean()) for name, mask in (masks | {"detected": outcome["detected"]}).items()}


def plot_curves(points: dict[float, dict[str, float]], case_name: str) -> None:
    """Plot `points`, which maps each FGSM epsilon to the value of each curve."""
    figure = Figure(figsize=(13, 4), layout="constrained")
    panels = {
        "Smoothing (figures 3, 8a)": ("original", "median"),
        "Adversarial training (figures 4, 8b)": ("original", "trained"),
        "Detection (figure 7)": ("detected",),
    }
    for axes, (title, keywords) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for curve in points[0]:
            if any(keyword in curve for keyword in keywords):
                axes.plot(list(points), [100 * point[curve] for point in points.values()], ".-", label=curve)
        axes.set(title=f"{case_name}: {title}", xlabel="FGSM strength", ylabel="%", ylim=(0, 102))
        axes.legend()
    path = RESULTS_DIRECTORY / f"adverquil-{case_name}.png"
    figure.savefig(path, dpi=110)
    print(f"Wrote the curves to {path}")
