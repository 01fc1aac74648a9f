"""Evaluate the gateway on images, and reproduce the AdverQuil paper's tables and curves.

python benchmarks/adverquil.py                     all cases; writes models, bundles and plots to results/
python benchmarks/adverquil.py cifar10 --only paper
"""

import argparse
import time

from adverquil_paper import PAPER_SETTINGS, reproduce_paper
from certified import print_proven_accuracy
from image_cases import IMAGE_CASES, ImageCase
from reference_models import FITTING_SUITE, RESULTS_DIRECTORY, wrap_as_function

from spikegate import Gateway, calibrate, evaluate
from spikegate.calibration import Suite, estimate_costs
from spikegate.gateway import BARE, GATEWAY, Report

SWEEP_SUITE = """
version: 1
attacks:
  - gaussian: {sigma: [0.02, 0.05, 0.1, 0.2, 0.3]}
  - fgsm: {epsilon: [0.004, 0.008, 0.012, 0.02, 0.04, 0.08, 0.16, 0.3]}
  - pgd: {epsilon: [0.008, 0.02, 0.04, 0.1, 0.3]}
  - image_blind_spot: {epsilon: 0.1}
samples: {most: 8000, evaluation: 1000}
"""
SLOW_SUITE = """
version: 1
attacks:
  - carlini_wagner: {confidence: 0.1, targeted: [false, true]}
  - image_gateway_aware: {epsilon: [0.02, 0.1, 0.3]}
samples: {most: 100, evaluation: 100}
"""


def load_or_calibrate_gateway(case: ImageCase) -> Gateway:
    """Calibrate with the model as a plain function, then load the bundle with the differentiable model."""
    path, model = RESULTS_DIRECTORY / f"{case.name}.spikegate", case.model
    if not path.exists():
        images, labels = (column[: case.calibration_count] for column in case.training_set)
        start_time = time.process_time()
        calibrate(wrap_as_function(model), images, labels, suite=Suite.from_text(FITTING_SUITE, kind="images")).save(
            path
        )
        print(f"Calibrated in {time.process_time() - start_time:.0f} s of CPU time")
    return Gateway.load(path, model, check_model=False)


def evaluate_case(case: ImageCase) -> None:
    """Print the policy, the costs and the accuracy under each attack."""
    gateway = load_or_calibrate_gateway(case)
    print_proven_accuracy(gateway, *(column[:2000] for column in case.test_set))
    sweep_report, slow_report = (
        evaluate(gateway, *case.test_set, suite=Suite.from_text(text), seed=1) for text in (SWEEP_SUITE, SLOW_SUITE)
    )
    costs = estimate_costs(gateway, case.test_set[0][:200])
    detector, model, clean = costs.stages["detector"], costs.stages["model"], sweep_report.clean
    epsilon = case.detection_epsilon
    print(
        gateway.policy.text, costs, format_accuracy_table(sweep_report), format_accuracy_table(slow_report), sep="\n\n"
    )
    print(
        f"\nClean accuracy: bare {clean.accuracy[BARE].value:.2%}, gateway {clean.accuracy[GATEWAY].value:.2%}",
        f"False alarms: {clean.flagged.value:.2%} of {clean.flagged.total}",
        f"FGSM detected at {epsilon}: {sweep_report.get_row(f'fgsm epsilon={epsilon}').flagged.value:.1%}",
        f"Blind spot detected at 0.1: {sweep_report.get_row('image_blind_spot epsilon=0.1').flagged.value:.1%}",
        f"Spikes saved: {sweep_report.spikes_saved:.1%}",
        f"Detector's operations over the model's: {detector.operations / model.operations:.1%}, "
        f"or {detector.dense_operations / model.dense_operations:.1%} counted densely",
        sep="\n",
    )


def format_accuracy_table(report: Report) -> str:
    """Return the percent correct, and the gateway's gap to the best of the bare, median and hardened columns."""
    columns = list(report.clean.accuracy)
    lines = [f"{'':48}" + "".join(f"{name:>10}" for name in (*columns, "gap", "flagged", "missed"))]
    for row in (report.clean, *report.attacks):
        accuracy = {name: rate.value for name, rate in row.accuracy.items()}
        gap = max(accuracy[name] for name in (BARE, "median", "hardened")) - accuracy[GATEWAY]
        metrics = *accuracy.values(), gap, row.flagged.value, row.wrong_unflagged.value
        lines.append(f"{row.name:48}" + "".join(f"{100 * metric:10.1f}" for metric in metrics))
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(IMAGE_CASES), help=", ".join(IMAGE_CASES))
    parser.add_argument("--only", choices=["gateway", "paper"])
    options = parser.parse_args()
    for case in [IMAGE_CASES[name] for name in options.cases]:
        print(f"\n# {case.name}\n")
        if options.only != "paper":
            evaluate_case(case)
        if options.only != "gateway" and case.name in PAPER_SETTINGS:
            reproduce_paper(case)


if __name__ == "__main__":
    main()
