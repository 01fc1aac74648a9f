"""Calibrate on N-MNIST with one attack family held out, then evaluate against that family.

The family is removed from the suite, and the synthetic injections that resemble it are removed from the training of
the event scorer and the detector. Gateway-aware attacks are not evaluated, but the policy search still uses one.

python benchmarks/held_out.py [reference | nir] [FAMILY ...]
"""

import sys
from unittest.mock import patch

import yaml
from reference_models import MODEL_LOADERS, read_nmnist

from spikegate import calibrate
from spikegate.calibration import Suite
from spikegate.detectors import INJECTION_FAMILIES

# Maps each family to its attack names and to the synthetic injection that resembles those attacks.
FAMILIES = {
    "noise": ({"noise"}, "uniform_noise"),
    "gradient": ({"sparse_gradient", "greedy"}, "noisy_pixels"),
    "hot_pixels": ({"frame", "corner", "dash"}, "persistent_pixels"),
    "moving_dash": ({"mf_aware_dash"}, "moving_spot"),
}


def main(model_name: str = "reference", *families: str) -> None:
    model, training_set, test_set = MODEL_LOADERS[model_name](), read_nmnist("train"), read_nmnist("test")
    default_suite = Suite.load("default").document.data

    def get_attack_name(entry: str | dict) -> str:
        return entry if isinstance(entry, str) else next(iter(entry))

    for family in families or FAMILIES:
        attacks, similar_injection = FAMILIES[family]
        excluded_attacks = attacks | {"blind_spot", "gateway_aware"}
        suite_data = default_suite | {
            "attacks": [entry for entry in default_suite["attacks"] if get_attack_name(entry) not in excluded_attacks],
            "held_out": [entry for entry in default_suite["attacks"] if get_attack_name(entry) in attacks],
        }
        suite = Suite.from_text(yaml.safe_dump(suite_data))
        with patch.dict(INJECTION_FAMILIES):
            del INJECTION_FAMILIES[similar_injection]
            report = calibrate(model, training_set, evaluation=test_set, suite=suite).report
        for row in (report.clean, *(row for row in report.attacks if row.name.split()[0] in attacks)):
            accuracy = row.accuracy
            print(
                f"{family:12} {row.name:28} bare {accuracy['bare']!s:>3}  gateway {accuracy['gateway']!s:>3}  "
                f"flagged {row.flagged!s:>3}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
